"""One-click questions about the first four presets. Each answer compares two real runs: the changed and the usual."""

import math

from explorer.analysis import words
from explorer.analysis.flow import Flow
from explorer.presets.preset import Experiment
from explorer.trace.model import LeafGradient, Summary, Trace


def _gradient(trace: Trace, name: str, position: int = -1) -> LeafGradient:
    return next(found for found in trace.passes[position].leaves if trace.leaves[found.leaf].name == name)


def _norm(summary: Summary | None) -> str:
    return words.number(summary.norm if summary else None)


def _grad(trace: Trace, name: str) -> str:
    """The norm of .grad at the end."""
    return _norm(_gradient(trace, name).after)


def _added(trace: Trace, name: str, position: int = -1) -> str:
    return _norm(_gradient(trace, name, position).added)


def _loss(trace: Trace) -> str:
    return words.number(trace.passes[-1].loss)


def _let_through(trace: Trace, op: str) -> str:
    """The share of a one-number gradient that gets through all the nodes of one operation, in the last pass."""
    flow = Flow(trace, trace.passes[-1])
    nodes = [node for node, name in enumerate(flow.ops) if name == op]
    slopes = [flow.outgoing(node)[0].norm / flow.arriving(node) if flow.arriving(node) else math.nan for node in nodes]
    return words.number(math.prod(slopes))


_BATCH = "x, y = torch.rand(32, 16), torch.rand(1, 1)\n"
_LOOP = "\nfor step in range(5):\n"
_BACKWARD = "loss.backward()  # adds to .grad"
_WEIGHT = "model.weight"

LINEAR = (
    Experiment(
        "clear",
        "What if we clear between passes?",
        lambda changed, usual: (
            f"Then .grad holds one pass only. It ends with norm {_grad(changed, _WEIGHT)}, and the last pass alone "
            f"gave {_added(changed, _WEIGHT)}. Without zero_grad() the five add up to {_grad(usual, _WEIGHT)}."
        ),
        edit=(_BACKWARD, "model.zero_grad()\n    loss.backward()"),
    ),
    Experiment(
        "same-batch",
        "What if every pass sees one batch?",
        lambda changed, _: (
            f"Nothing moves the weights, so the same gradient is added again and again: norm "
            f"{_added(changed, _WEIGHT, 0)} in the first pass, {_added(changed, _WEIGHT)} in the last, and "
            f"{_grad(changed, _WEIGHT)} for all five."
        ),
        edit=(f"{_LOOP}    {_BATCH}", f"{_BATCH}{_LOOP}"),
    ),
    Experiment(
        "average",
        "What if we divide each loss by 5?",
        lambda changed, usual: (
            f"Every gradient below the division is divided too, so the five passes add up to their mean: .grad ends "
            f"with norm {_grad(changed, _WEIGHT)}, where the plain sum has {_grad(usual, _WEIGHT)}."
        ),
        edit=(_BACKWARD, "(loss / 5).backward()"),
    ),
)
SIGMOID = (
    Experiment(
        "deep",
        "What if the chain is 6 deep?",
        lambda changed, usual: (
            f"The slopes multiply. One sigmoid lets {_let_through(usual, 'sigmoid')} of the gradient through, and "
            f"these six {_let_through(changed, 'sigmoid')}. In the last pass the weight nearest the loss gets a "
            f"gradient of size {_added(changed, 'model.10.weight')}, and the farthest "
            f"{_added(changed, 'model.0.weight')}."
        ),
        settings={"depth": 6},
    ),
    Experiment(
        "tanh",
        "What if all 6 are tanh?",
        lambda changed, usual: (
            f"The slope of tanh reaches 1, and a sigmoid's only 0.25. In the last pass these six let "
            f"{_let_through(changed, 'tanh')} of the gradient through, and six sigmoids "
            f"{_let_through(usual, 'sigmoid')}. The rest of the shrinking comes from the weights."
        ),
        settings={"depth": 6},
        edit=("nn.Sigmoid()", "nn.Tanh()"),
    ),
    Experiment(
        "saturate",
        "What if the sigmoid saturates?",
        lambda changed, usual: (
            f"Far from 0 the curve is flat. With 8 added to its input the sigmoid gives {_loss(changed)}, and lets "
            f"{_let_through(changed, 'sigmoid')} of the gradient through. Without that it lets "
            f"{_let_through(usual, 'sigmoid')} through."
        ),
        edit=("loss = model(x)", "loss = model[1](model[0](x) + 8)"),
    ),
)
COSINE = (
    Experiment(
        "longer",
        "What if a is 10 times longer?",
        lambda changed, usual: (
            f"Only directions count, so the loss is {_loss(changed)}, as it was {_loss(usual)} before. But a longer "
            f"vector turns less for the same push: the norm of a.grad goes from {_grad(usual, 'a')} to "
            f"{_grad(changed, 'a')}, and that of b.grad from {_grad(usual, 'b')} to {_grad(changed, 'b')}."
        ),
        edit=("a = torch.randn(100, 128, requires_grad=True)", "a = (10 * torch.randn(100, 128)).requires_grad_()"),
    ),
    Experiment(
        "agree",
        "What if a and b already agree?",
        lambda changed, usual: (
            f"The 100 similarities add up to {_loss(changed)}, and cannot rise. The direct path and the path through "
            f"the norm cancel but for rounding: a.grad has norm {_grad(changed, 'a')}, against {_grad(usual, 'a')} "
            "for random vectors."
        ),
        edit=("b = torch.randn(100, 128, requires_grad=True)", "b = a.detach().clone().requires_grad_()"),
    ),
    Experiment(
        "short",
        "What if each is 3 numbers?",
        lambda changed, _: (
            f"Then every step can be checked by hand. Their cosine is {_loss(changed)}, and a.grad has norm "
            f"{_grad(changed, 'a')}. Click a to see each element as a sum over its paths."
        ),
        edit=("randn(100, 128,", "randn(1, 3,"),
    ),
)
MATMUL = (
    Experiment(
        "clone",
        "What if d is a clone of b?",
        lambda changed, usual: (
            f"A clone stays in the graph, so the second gradient reaches b through d as well. It has "
            f"norm {_added(changed, 'b')}, against norm {_added(usual, 'b')} with a deep copy."
        ),
        settings={"d": "clone"},
    ),
    Experiment(
        "no-graph",
        "What if first has no graph?",
        lambda changed, usual: (
            f"Without create_graph=True, first is a constant. Here d is a clone, so nothing raises, but the "
            f"second-order part is lost: the gradient for b has norm {_added(changed, 'b')}, against "
            f"norm {_added(usual, 'b')} with it."
        ),
        settings={"d": "clone"},
        edit=("d, create_graph=True)", "d)"),
    ),
)
