"""Repeats a call of torch's, to see the results of the nodes inside it.

Only a dispatch mode sees those, and under one some functions take another path. So the real call is never watched.
"""

import contextlib
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import Any, NamedTuple

import torch

from explorer.recorder import internals
from explorer.recorder.aside.fence import Fence
from explorer.recorder.aside.refusal import Refusal
from explorer.recorder.aside.seclusion import saved_as_they_are, warnings_ignored
from explorer.recorder.operations import tensors_in

Outputs = Sequence[torch.Tensor | None]
_UNDER_A_MODE = {"reshapealias": "view"}  # What `reshape` does instead, with the same result.


class RealCall(NamedTuple):
    again: Callable[[], Outputs]
    outputs: Outputs
    nodes: list[internals.Node]  # All that it made.
    random_state: torch.Tensor | None = None  # From just before it.


class _Listener(Fence):
    def __init__(self, wanted: set[str], random_state: torch.Tensor | None) -> None:
        generator = None if random_state is None else torch.Generator().set_state(random_state)
        super().__init__(own_generator=generator)
        self._wanted = wanted
        self.results: dict[tuple[int, str], list[torch.Tensor]] = {}  # By the sequence number and name of the node.

    def __torch_dispatch__(self, kernel: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if kernel.namespace != "aten":
            raise Refusal("outside")
        if internals.draws_random_numbers(kernel, args, kwargs or {}):
            if self.own_generator is None or not internals.takes(kernel, "generator"):
                raise Refusal("random")
            kwargs = (kwargs or {}) | {"generator": self.own_generator}
        result = super().__torch_dispatch__(kernel, types, args, kwargs)
        self._keep(kernel.overloadpacket.__name__, result)
        return result

    def _keep(self, kernel: str, result: Any) -> None:
        name = kernel.removesuffix("_forward").replace("_", "")
        if name not in self._wanted:
            return
        copies = [tensor.clone() for tensor in tensors_in((result,))]  # A later kernel may write to them.
        latest = internals.next_sequence_number() - 1  # A node is made just before its kernel runs.
        self.results.setdefault((latest, name), copies)
        if kernel.endswith("_"):  # One that works in place may get a copy of its input saved in between.
            self.results.setdefault((latest - 1, name), copies)


def results_inside(call: RealCall, wanted: Collection[internals.Node]) -> dict[internals.Node, list[torch.Tensor]]:
    """Empty unless the repeat makes the same graph, and the same outputs to the last bit."""
    listener = _Listener(set(map(_kernel_name, wanted)), call.random_state)
    try:
        with warnings_ignored(), saved_as_they_are(), _casts_made_afresh(), listener:
            repeated = call.again()
    except (Refusal, RuntimeError):
        return {}
    pairs = [(real, twin) for real, twin in zip(call.outputs, repeated) if real is not None and real.grad_fn]
    if not all(twin is not None and _are_equal(real, twin) for real, twin in pairs):
        return {}
    twins = _twins([(real.grad_fn, twin.grad_fn) for real, twin in pairs if twin is not None], set(call.nodes))
    found = {}
    for node in filter(twins.__contains__, wanted):
        shapes = internals.result_shapes(node)
        results = listener.results.get((internals.sequence_number(twins[node]), _kernel_name(node)), [])[: len(shapes)]
        if [list(result.shape) for result in results] == shapes:
            found[node] = results
    return found


@contextlib.contextmanager
def _casts_made_afresh() -> Iterator[None]:
    """Autocast would hand the repeat the real call's own casts of the weights."""
    was_enabled = torch.is_autocast_cache_enabled()
    torch.set_autocast_cache_enabled(False)
    try:
        yield
    finally:
        torch.set_autocast_cache_enabled(was_enabled)


def _are_equal(one: torch.Tensor, other: torch.Tensor) -> bool:
    if (one.shape, one.dtype) != (other.shape, other.dtype):
        return False
    return torch.allclose(one.detach(), other.detach(), rtol=0, atol=0, equal_nan=True)


def _twins(pairs: list[tuple[Any, Any]], inside: set[internals.Node]) -> dict[internals.Node, internals.Node]:
    """The repeat's node for each real one. Empty if the two graphs differ."""
    twins: dict[internals.Node, internals.Node] = {}
    for real, twin in pairs:  # Grows as it goes.
        if twin is None or _outline(real) != _outline(twin):
            return {}
        if real not in twins:
            twins[real] = twin
            children = zip(real.next_functions, twin.next_functions)
            pairs += [(child, other) for (child, _), (other, _) in children if child in inside]
    return twins


def _outline(node: internals.Node) -> tuple[object, ...]:
    return _kernel_name(node), len(node.next_functions), internals.result_shapes(node)


def _kernel_name(node: internals.Node) -> str:
    name = internals.op_name(node).partition("Backward")[0].lower()
    return _UNDER_A_MODE.get(name, name)
