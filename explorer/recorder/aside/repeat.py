"""Repeats a call of torch's, to see the results of the nodes inside it.

Only a dispatch mode sees those, and under one some functions take another path. So the real call is never watched.
"""

import _thread
from collections.abc import Callable, Collection, Sequence
from concurrent.futures import Future
from typing import Any, NamedTuple

import torch

from explorer.recorder import internals
from explorer.recorder.aside.kernels import KernelResults, kernel_name
from explorer.recorder.aside.refusal import Refusal
from explorer.recorder.aside.seclusion import warnings_ignored

Outputs = Sequence[torch.Tensor | None]


class RealCall(NamedTuple):
    again: Callable[[], Outputs]
    outputs: Outputs
    nodes: list[internals.Node]  # All that it made.
    random_state: torch.Tensor | None = None  # From just before it.


def results_inside(call: RealCall, wanted: Collection[internals.Node]) -> dict[internals.Node, list[torch.Tensor]]:
    """Empty unless the repeat makes the same graph, and the same outputs to the last bit."""
    kernels = KernelResults(wanted, call.random_state)
    repeated = _on_another_thread(call, kernels)
    pairs = [(real, twin) for real, twin in zip(call.outputs, repeated) if real is not None and real.grad_fn]
    if not all(twin is not None and _are_equal(real, twin) for real, twin in pairs):
        return {}
    twins = _twins([(real.grad_fn, twin.grad_fn) for real, twin in pairs if twin is not None], set(call.nodes))
    return {node: results for node in wanted if node in twins and (results := kernels.of(twins[node]))}


def _on_another_thread(call: RealCall, kernels: KernelResults) -> Outputs:
    """Here it would meet the program's hooks and profiler, and use up the numbers by which the engine orders nodes."""
    autocast, dtype = torch.is_autocast_enabled("cpu"), torch.get_autocast_dtype("cpu")
    outputs: Future[Outputs] = Future()

    def repeat() -> None:
        try:
            # Not with torch.autocast, whose end would clear the cache of casts that all threads share.
            torch.set_autocast_enabled("cpu", autocast)
            torch.set_autocast_dtype("cpu", dtype)
            torch.set_autocast_cache_enabled(False)
            with warnings_ignored(), kernels:
                repeated = call.again()
            outputs.set_result(repeated)
        except (Refusal, RuntimeError):  # Handed on, its traceback would keep the program's tensors alive.
            outputs.set_result([])
        except BaseException as error:
            outputs.set_exception(error)

    _thread.start_new_thread(repeat, ())  # The program would find a threading.Thread among its own.
    return outputs.result()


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
    return kernel_name(node), len(node.next_functions), internals.result_shapes(node)
