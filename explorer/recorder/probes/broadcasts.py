"""Follows an (n, 1) against (n,) broadcast, to see whether it is averaged away without anything else using it."""

import functools
import math

import numpy as np
import torch

from explorer.recorder.backward import Backward
from explorer.recorder.probe import NewNodes, Operation, Probe
from explorer.recorder.scene import Scene
from explorer.recorder.tags import Tags
from explorer.recorder.walk import Found
from explorer.trace.model import ABSENT, Broadcast, PlaceId

_ELEMENTWISE = {"add", "sub", "mul", "div", "__rsub__", "subtract", "multiply", "minimum", "maximum", "min", "max"}


class Broadcasts(Probe):
    def __init__(self, scene: Scene) -> None:
        self._scene = scene
        self._key = object()
        self._found: dict[int, Broadcast] = scene.log.rows["broadcasts"]
        self._ids: dict[PlaceId, int] = {}
        self._enlarged: Tags[int] = scene.tags()  # The broadcast that gave a tensor its shape.
        self._unsqueezed: Tags[PlaceId] = scene.tags()  # The place that made it by adding a dimension.

    def made_nodes(self, operation: Operation, nodes: NewNodes) -> None:
        reduced = self._follow(operation)
        if reduced != ABSENT:
            for tensor, node in nodes:
                if tensor.numel() == 1:
                    node.metadata[self._key] = reduced

    def made_constants(self, operation: Operation) -> None:
        if operation.outputs and operation.inputs:
            self._follow(operation)

    def nodes_found(self, backward: Backward, nodes: Found) -> None:
        for live in nodes if self._found else ():
            if self._key in live.metadata:
                backward.node_facts[live]["broadcast"] = live.metadata[self._key]

    def _follow(self, operation: Operation) -> int:
        """The broadcast behind this operation's results, or ABSENT."""
        inputs = operation.inputs
        index = self._inherited(inputs) if self._enlarged.by_id else ABSENT
        if len(inputs) == 1:
            output = operation.outputs[0]
            if output.ndim == inputs[0].ndim + 1 and not output.is_nested and output.shape[-1] == 1:
                self._unsqueezed.set(output, self._scene.here())
        elif index == ABSENT and inputs and _is_elementwise(operation.name):
            index = self._new(inputs[0], inputs[1])
        if index == ABSENT:
            return ABSENT
        for tensor in operation.outputs:
            if tensor.numel() == math.prod(self._found[index].result):
                self._enlarged.set(tensor, index)
        return index

    def _inherited(self, inputs: list[torch.Tensor]) -> int:
        """Meeting a tensor that has the large shape in its own right shows that the shape was meant."""
        behind = [index for tensor in inputs if (index := self._enlarged.get(tensor)) is not None]
        if not behind:
            return ABSENT
        size = math.prod(self._found[max(behind)].result)
        meant = any(self._enlarged.get(tensor) is None and tensor.numel() == size for tensor in inputs)
        return ABSENT if meant else max(behind)

    def _new(self, left: torch.Tensor, right: torch.Tensor) -> int:
        if abs(left.dim() - right.dim()) != 1 or left.is_nested or right.is_nested:
            return ABSENT
        short, long = (left, right) if left.dim() < right.dim() else (right, left)
        if long.shape != (*short.shape, 1) or short.numel() < 2:
            return ABSENT
        try:
            result = np.broadcast_shapes(left.shape, right.shape)  # Torch's own imports SymPy.
            if left.data_ptr() == right.data_ptr():  # A tensor against itself: all pairs are wanted.
                return ABSENT
        except (RuntimeError, TypeError, ValueError):
            return ABSENT
        place, unsqueezed = self._scene.here(), self._unsqueezed.get(long)
        spelled_out = unsqueezed is not None and self._scene.places.same_line(unsqueezed, place)
        index = self._ids.setdefault(place, len(self._found))
        self._scene.log.put(
            "broadcasts", index, Broadcast(place, tuple(left.shape), tuple(right.shape), result, spelled_out)
        )
        return index


@functools.cache
def _is_elementwise(name: str) -> bool:
    return name in _ELEMENTWISE or name.endswith(("_loss", "broadcast_tensors"))
