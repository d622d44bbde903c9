"""A gallery of classic faults. Each is one line away from its fix."""

from dataclasses import dataclass

from explorer.presets.preset import SEED, Preset, Settings, choice


@dataclass(frozen=True)
class Fault:
    title: str
    lesson: str
    body: str  # The inside of the training loop.
    broken: str
    fixed: str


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
    ),
    "broadcast": Fault(
        "A broadcast loss",
        "A column minus a row is a square: every prediction is compared with every target. The model learns the "
        "mean of the targets, and nothing warns.",
        "error = head(body(x)) - {}\nloss = (error**2).mean()\noptimizer.zero_grad()\nloss.backward()",
        "y.flatten()",
        "y",
    ),
}


def _program(settings: Settings) -> str:
    fault = GALLERY[settings["fault"]]
    body = fault.body.format(fault.fixed if settings["version"] == "fixed" else fault.broken).replace("\n", "\n    ")
    state = "state = torch.zeros(8, 4)\n" if "state" in body else ""
    return f"""\
import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed({settings["seed"]})
body, head = nn.Linear(4, 4), nn.Linear(4, 1)
optimizer = torch.optim.SGD([*body.parameters(), *head.parameters()], lr=0.05)
x, y = torch.randn(8, 4), torch.linspace(-1, 1, 8).view(8, 1)
{state}
for step in range(3):
    {body}
    optimizer.step()
"""


FAULTS = Preset(
    "faults",
    "Classic faults",
    (
        choice("fault", "Fault", {key: fault.title for key, fault in GALLERY.items()}),
        choice("version", "Version", {"broken": "Broken", "fixed": "Fixed"}),
        SEED,
    ),
    _program,
    lambda settings: GALLERY[settings["fault"]].lesson,
)
