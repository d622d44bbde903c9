"""Follows an (n, 1) against (n,) broadcast, to see whether it is averaged away without anything else using it."""

import math

import torch

from explorer.recorder.registry import Registry
from explorer.trace import ABSENT, Broadcast

_ELEMENTWISE = {"add", "sub", "mul", "div", "__rsub__", "subtract", "multiply", "minimum", "maximum", "min", "max"}


class Broadcasts:
    def __init__(self, registry: Registry) -> None:
        self._registry = registry
        self._ids: dict[int, int] = {}
        self.found: list[Broadcast] = []

    def follow(self, name: str, inputs: list[torch.Tensor], output: torch.Tensor, place: int) -> int:
        """The broadcast that `output` reduces to one number, or ABSENT."""
        notes = self._registry.tensors
        if output.is_nested or any(tensor.is_nested for tensor in inputs):
            return ABSENT
        if len(inputs) == 1 and output.dim() == inputs[0].dim() + 1 and output.shape[-1] == 1:
            notes.of(output).unsqueezed = place
        index = self._inherited(inputs) if self.found else ABSENT
        if (
            index == ABSENT
            and len(inputs) > 1
            and (name in _ELEMENTWISE or name.endswith(("_loss", "broadcast_tensors")))
        ):
            index = self._new(inputs[0], inputs[1], place)
        if index != ABSENT and output.numel() == math.prod(self.found[index].result):
            notes.of(output).broadcast = index
        return index if index != ABSENT and output.numel() == 1 else ABSENT

    def _inherited(self, inputs: list[torch.Tensor]) -> int:
        """Meeting a tensor that has the large shape in its own right shows that the shape was meant."""
        notes = self._registry.tensors.by_id
        marks = [note.broadcast if (note := notes.get(id(tensor))) else ABSENT for tensor in inputs]
        index = max(marks, default=ABSENT)
        if index == ABSENT:
            return ABSENT
        size = math.prod(self.found[index].result)
        return ABSENT if any(m == ABSENT and t.numel() == size for m, t in zip(marks, inputs)) else index

    def _new(self, left: torch.Tensor, right: torch.Tensor, place: int) -> int:
        short, long = (left, right) if left.dim() < right.dim() else (right, left)
        if long.dim() != short.dim() + 1 or long.shape != (*short.shape, 1) or short.numel() < 2:
            return ABSENT
        try:
            result = tuple(torch.broadcast_shapes(left.shape, right.shape))
            if left.data_ptr() == right.data_ptr():  # A tensor against itself: all pairs are wanted.
                return ABSENT
        except RuntimeError:
            return ABSENT
        spelled_out = self._registry.tensors.of(long).unsqueezed
        on_this_line = spelled_out != ABSENT and self._registry.places.same_line(spelled_out, place)
        index = self._ids.setdefault(place, len(self.found))
        self.found[index : index + 1] = [Broadcast(place, tuple(left.shape), tuple(right.shape), result, on_this_line)]
        return index
