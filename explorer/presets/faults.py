"""A gallery of classic faults. Each is one line away from its fix."""

from dataclasses import dataclass

from explorer.presets.preset import SEED, Preset, Settings, choice


@dataclass(frozen=True)
class Fault:
    title: str
    lesson: str
    body: str  # The inside of the training loop, up to the step.
    broken: str  # This or `fixed` takes the place of {} in the program.
    fixed: str
    setup: str = ""  # Lines before the loop.
    ending: str = "optimizer.step()"
    steps: int = 3
    outputs: int = 1


_BACKWARD = "loss = F.mse_loss(head(body(x)), y)\noptimizer.zero_grad()\nloss.backward()"
_CLIP = "nn.utils.clip_grad_norm_([*body.parameters(), *head.parameters()], 0.1)"


GALLERY = {
    "cut": Fault(
        "A detached layer",
        "detach() returns the same values with no history, so the gradient stops there. The loss still falls, "
        "because the layer above it learns, and nothing raises.",
        "code = {}\nloss = F.mse_loss(head(code), y)\noptimizer.zero_grad()\nloss.backward()",
        "body(x).detach()",
        "body(x)",
    ),
    "nan": Fault(
        "NaN from a square root",
        "The square root of 0 is fine, but its derivative is infinite. So the loss looks healthy while the gradient "
        "is already lost.",
        "over = head(body(x)) * (y > 0)\nloss = {}.mean()\noptimizer.zero_grad()\nloss.backward()",
        "(over**2).sqrt()",
        "(over**2 + 1e-8).sqrt()",
    ),
    "stale": Fault(
        "No zero_grad()",
        "backward() adds to .grad, and step() does not clear it. Without zero_grad(), every step repeats all the "
        "earlier gradients.",
        "loss = F.mse_loss(head(body(x)), y)\n{}loss.backward()",
        "",
        "optimizer.zero_grad()\n",
    ),
    "in-place": Fault(
        "An in-place edit",
        "tanh saves its result to compute its derivative later. Writing over that result leaves backward() with "
        "nothing to use, and it raises far from the cause.",
        "code = torch.tanh(body(x))\n{}\nloss = F.mse_loss(head(code), y)\noptimizer.zero_grad()\nloss.backward()",
        "code += x",
        "code = code + x",
    ),
    "second-backward": Fault(
        "Backward a second time",
        "backward() frees the tensors that its graph saved. A state carried into the next step still points into "
        "that graph, so the next pass runs into the freed part.",
        "state = torch.tanh(body(x) + {})\nloss = F.mse_loss(head(state), y)\noptimizer.zero_grad()\nloss.backward()",
        "state",
        "state.detach()",
        setup="state = torch.zeros(8, 4)\n",
    ),
    "broadcast": Fault(
        "A broadcast loss",
        "A column minus a row is a square: every prediction is compared with every target. The model learns the "
        "mean of the targets, and nothing warns.",
        "error = head(body(x)) - {}\nloss = (error**2).mean()\noptimizer.zero_grad()\nloss.backward()",
        "y.flatten()",
        "y",
    ),
    "missing-step": Fault(
        "No step()",
        "backward() only fills .grad, and step() moves the weights. Without its parentheses it is never called, so "
        "every pass gives the same loss and the same gradient.",
        _BACKWARD,
        "optimizer.step",
        "optimizer.step()",
        ending="{}",
        steps=12,
    ),
    "double-softmax": Fault(
        "Softmax twice",
        "cross_entropy applies softmax itself. Given probabilities, it sees scores between 0 and 1, so the loss cannot "
        "get near 0 and the gradient is weak.",
        "logits = head(body(x))\nloss = F.cross_entropy({}, labels)\noptimizer.zero_grad()\nloss.backward()",
        "logits.softmax(1)",
        "logits",
        setup="labels = torch.arange(8) % 3\n",
        outputs=3,
    ),
    "misplaced-clip": Fault(
        "A clip after the step",
        "Clipping changes .grad, and only step() carries .grad into the weights. A clip after the step shrinks "
        "gradients that have already been used.",
        _BACKWARD,
        f"optimizer.step()\n{_CLIP}",
        f"{_CLIP}\noptimizer.step()",
        ending="{}",
    ),
    "no-update": Fault(
        "A collapsed learning rate",
        "This schedule is meant to move once an epoch of 10 batches. Moved after every batch, it soon leaves updates "
        "too small to change a weight. The Training tab shows the collapse.",
        _BACKWARD,
        "scheduler.step()",
        "if step % 10 == 9:\n    scheduler.step()",
        setup="scheduler = torch.optim.lr_scheduler.ExponentialLR(optimizer, gamma=0.2)\n",
        ending="optimizer.step()\n{}",
        steps=30,
    ),
    "freeze-without-effect": Fault(
        "A freeze that does nothing",
        "requires_grad belongs to tensors. Set on a module, it is only a new attribute that nothing reads, so the "
        "layer goes on training.",
        _BACKWARD,
        "body.requires_grad = False",
        "body.requires_grad_(False)",
        setup="{}\n",
    ),
}


def _program(settings: Settings) -> str:
    fault = GALLERY[settings["fault"]]
    version = fault.fixed if settings["version"] == "fixed" else fault.broken
    body = f"{fault.body}\n{fault.ending}".format(version).replace("\n", "\n    ")
    return f"""\
import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed({settings["seed"]})
body, head = nn.Linear(4, 4), nn.Linear(4, {fault.outputs})
optimizer = torch.optim.SGD([*body.parameters(), *head.parameters()], lr=0.05)
x, y = torch.randn(8, 4), torch.linspace(-1, 1, 8).view(8, 1)
{fault.setup.format(version)}
for step in range({fault.steps}):
    {body}
"""


def _fixed_twin(settings: Settings) -> Settings | None:
    return settings | {"version": "fixed"} if settings["version"] == "both" else None


def _lesson(settings: Settings) -> str:
    lesson = GALLERY[settings["fault"]].lesson
    return f"A is the fixed program, and B the broken one. {lesson}" if _fixed_twin(settings) else lesson


FAULTS = Preset(
    "faults",
    "Classic faults",
    (
        choice("fault", "Fault", {key: fault.title for key, fault in GALLERY.items()}),
        choice("version", "Version", {"broken": "Broken", "fixed": "Fixed", "both": "Both"}),
        SEED,
    ),
    _program,
    _lesson,
    reference=_fixed_twin,
)
