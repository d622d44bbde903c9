"""Sends gradients through a graph by calling its nodes one by one, without the engine.

So no hook of the program's runs, no .grad is filled, and nothing is freed.
"""

from collections.abc import Callable, Iterator
from types import SimpleNamespace
from typing import Any

import torch

from explorer.recorder import internals
from explorer.recorder.aside.fence import Fence
from explorer.recorder.aside.refusal import Refusal
from explorer.recorder.aside.state import State
from explorer.recorder.backward import Gradients
from explorer.recorder.functions import backward_of
from explorer.recorder.walk import LiveNode

# Torch's own Functions that hand their gradients on. They are there for a module's hooks, and for DDP.
PASSING = ("BackwardHookFunctionBackward", "_DDPSinkBackward")


class NotRepeatable(Exception):
    """The message names the obstacle."""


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


def run_node(live: LiveNode, incoming: Gradients, is_users: Callable[[str], bool]) -> Gradients:
    """What it sends along each of its edges."""
    node = live.node
    if live.tensor is not None:
        return ()
    if not isinstance(node, internals.PythonNode):
        return run_native(node, incoming)
    if live.op in PASSING:
        other_arguments = (None,) * (len(node.needs_input_grad) - len(incoming))
        sent = _by_edge(node, other_arguments + incoming)
    else:
        try:
            sent = _by_edge(node, _run_python(node, incoming, is_users))
        except Refusal:
            raise NotRepeatable(f"{live.op}, which could not safely be run again") from None
    return _all_fitted(node, sent)


def run_native(node: internals.Node, incoming: Gradients) -> Gradients:
    """For a node whose backward is not written in Python."""
    return _all_fitted(node, _as_tuple(node(*incoming)))


def _all_fitted(node: internals.Node, sent: Gradients) -> Gradients:
    return tuple(_fitted(gradient, child, slot) for gradient, (child, slot) in zip(sent, node.next_functions))


def _run_python(node: internals.Node, incoming: Gradients, is_users: Callable[[str], bool]) -> Gradients:
    """Its backward takes zeros for what did not arrive."""
    device = next(gradient.device for gradient in incoming if gradient is not None)
    given = [_zeros(node, slot, device) if each is None else each.clone() for slot, each in enumerate(incoming)]
    # A backward may use up what was saved, even in a kernel that the fence cannot see. So it gets a copy of its ctx.
    saved = tuple(map(_copied, node.saved_tensors))
    attributes = {name: _copied(value) for name, value in vars(node).items()}
    ctx = SimpleNamespace(**attributes, saved_tensors=saved, needs_input_grad=node.needs_input_grad)
    copies = [value for value in (*given, *saved, *attributes.values()) if isinstance(value, torch.Tensor)]
    function = internals.function_of(node)
    state = State([function, *(value for value in attributes.values() if not torch.is_tensor(value))], is_users)
    try:
        with Fence().around(copies):
            return _as_tuple(backward_of(function)(ctx, *given))
    finally:
        state.restore()


def _by_edge(node: internals.Node, results: Gradients) -> Gradients:
    """A custom backward answers for each argument, tensor or not."""
    needed = iter([result for result, needs in zip(results, node.needs_input_grad) if needs])
    return tuple(None if child is None else next(needed) for child, _ in node.next_functions)


def _copied(value: Any) -> Any:
    return value.detach().clone().requires_grad_(value.requires_grad) if isinstance(value, torch.Tensor) else value


def _as_tuple(results: Any) -> Gradients:
    return results if isinstance(results, tuple) else (results,)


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
