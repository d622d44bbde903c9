"""Keeps the results of a repeated call's kernels, and tells which node each one belongs to."""

from collections.abc import Collection
from typing import Any, NamedTuple

import torch

from explorer.recorder import internals
from explorer.recorder.aside.fence import Fence
from explorer.recorder.aside.refusal import Refusal
from explorer.recorder.operations import tensors_in

_UNDER_A_MODE = {"reshapealias": "view"}  # What `reshape` runs instead, with the same result.


def kernel_name(node: internals.Node) -> str:
    """Such as "nllloss" for NllLossBackward0."""
    name = internals.op_name(node).partition("Backward")[0].lower()
    return _UNDER_A_MODE.get(name, name)


def _as_named_by_its_node(kernel: str) -> str:
    """Such as "nllloss" for nll_loss_forward."""
    return kernel.removesuffix("_forward").replace("_", "")


class _Result(NamedTuple):
    tensor: torch.Tensor  # It gets its place in the graph after the kernel, and may then be written to.
    copy: torch.Tensor


class KernelResults(Fence):
    def __init__(self, like: Collection[internals.Node], random_state: torch.Tensor | None) -> None:
        """It keeps those of nodes `like` these. Without `random_state`, it refuses to draw random numbers."""
        generator = None if random_state is None else torch.Generator().set_state(random_state)
        super().__init__(own_generator=generator)
        self._wanted = set(map(kernel_name, like))
        self._results: dict[tuple[int, str], list[_Result]] = {}  # By the node's sequence number and kernel name.

    def of(self, node: internals.Node) -> list[torch.Tensor]:
        """Empty if they were not seen."""
        shapes = internals.result_shapes(node)
        results = self._results.get((internals.sequence_number(node), kernel_name(node)), [])
        if len(results) > len(shapes):  # Some, such as indices, take no gradient.
            results = [result for result in results if result.tensor.requires_grad]
        copies = [result.copy for result in results]
        return copies if [list(copy.shape) for copy in copies] == shapes else []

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
        name = _as_named_by_its_node(kernel)
        if name not in self._wanted:
            return
        results = [_Result(tensor, tensor.clone()) for tensor in tensors_in((result,))]
        latest = internals.next_sequence_number() - 1  # A node is made just before its kernel runs.
        self._results.setdefault((latest, name), results)
        if kernel.endswith("_"):  # Before a kernel that works in place, one more node may save a copy of its input.
            self._results.setdefault((latest - 1, name), results)
