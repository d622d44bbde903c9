"""Sends gradients through a graph by calling its nodes one by one, without the engine.

So no hook of the program's runs, no .grad is filled, and nothing is freed.
"""

from collections.abc import Iterator

import torch

from explorer.recorder import internals, repeatable
from explorer.recorder.backward import Gradients
from explorer.recorder.walk import LiveNode


def in_running_order(root: LiveNode) -> Iterator[LiveNode]:
    """Each node after all that send to it. A leaf comes as soon as it can, so that its gradients are not held."""
    ready, arrived = [root], dict[LiveNode, int]()
    while ready:
        live = ready.pop()
        yield live
        for child in sorted(filter(None, live.children), key=lambda child: child.tensor is not None):
            arrived[child] = arrived.get(child, 0) + 1
            if arrived[child] == child.uses:
                ready.append(child)


def run_node(live: LiveNode, incoming: Gradients) -> Gradients:
    """What it sends along each of its edges."""
    node = live.node
    if isinstance(node, internals.PythonNode):
        sent = _run_python(node, incoming)
    else:
        with internals.measuring():
            sent = node(*incoming)
        sent = sent if isinstance(sent, tuple) else (sent,)
    with internals.measuring():
        return tuple(_fitted(gradient, child, slot) for gradient, (child, slot) in zip(sent, node.next_functions))


def _run_python(node: internals.Node, incoming: Gradients) -> Gradients:
    """Its backward takes zeros for what did not arrive, and answers for each argument, tensor or not."""
    device = next(gradient.device for gradient in incoming if gradient is not None)
    given = [
        _zeros(node, slot, device) if gradient is None else gradient.clone() for slot, gradient in enumerate(incoming)
    ]
    with repeatable.WritesRefused(given):
        results = node.apply(*given)
    results = results if isinstance(results, tuple) else (results,)
    needed = iter([result for result, needs in zip(results, node.needs_input_grad) if needs])
    return tuple(None if child is None else next(needed) for child, _ in node.next_functions)


def _zeros(node: internals.Node, slot: int, device: torch.device) -> torch.Tensor:
    return torch.zeros(internals.gradient_shape(node, slot), dtype=internals.gradient_dtype(node, slot), device=device)


def _fitted(gradient: torch.Tensor | None, child: internals.Node, slot: int) -> torch.Tensor | None:
    """As the engine does: undo broadcasting, and take the type of the input."""
    if gradient is None or child is None:
        return None
    shape, dtype = internals.gradient_shape(child, slot), internals.gradient_dtype(child, slot)
    if list(gradient.shape) != shape:
        gradient = gradient.sum_to_size(shape)
    return gradient.to(dtype)
