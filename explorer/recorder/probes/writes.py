"""The latest writes to each block of memory."""

import threading

import numpy as np
import torch
from msgspec import Struct

from explorer.recorder import internals
from explorer.recorder.backward import Backward
from explorer.recorder.operations import PARTIAL_WRITES
from explorer.recorder.probe import Operation, Probe
from explorer.recorder.probes.rewrites import Rewrites
from explorer.recorder.scene import Scene
from explorer.recorder.tags import Tags
from explorer.recorder.walk import LiveNode
from explorer.trace.model import PlaceId

MOST_STORAGES = 4096
MOST_REGIONS = 16  # Of one storage.
_BASIC_INDICES = (int, slice, type(None), type(...))


class Write(Struct, frozen=True, eq=False, gc=False):
    time: int
    sequence: int  # For nodes whose making was not seen. Each thread counts its own.
    thread: int
    place: PlaceId
    unchecked: bool  # It went through .data, and so round the version check.
    region: np.ndarray | None  # For one of those: the part of the storage that it wrote, if that is known.
    replaced: bool  # It gave the tensor other memory.

    def is_after(self, live: LiveNode) -> bool:
        if live.origin.time:
            return self.time > live.origin.time
        return self.thread == threading.get_ident() and self.sequence > internals.sequence_number(live.node)


class Writes(Probe):
    def __init__(self, scene: Scene) -> None:
        self._scene = scene
        self._unchecked: Tags[int] = scene.tags()  # A .data or a view of one, with the id of what it was taken from.
        self._writes: dict[int, list[Write]] = {}  # By the address of the storage, the latest last.
        self.addresses = self._writes.keys()
        self.last_time = 0
        self.rewrites = Rewrites(scene.meter)

    def latest(self, address: int, tensor: torch.Tensor) -> Write | None:
        """The last write that touched `tensor`. Any checked write to its storage counts, as it does for PyTorch."""
        for write in reversed(self._writes.get(address, ())):
            if write.region is None or np.shares_memory(write.region, _region(tensor)):
                return write
        return None

    def made_constants(self, operation: Operation) -> None:
        if operation.name == "data" or (self._unchecked.by_id and self._is_view_of_unchecked(operation)):
            for output in operation.outputs:
                self._unchecked.set(output, id(operation.inputs[0]))

    def wrote(self, operation: Operation) -> None:
        site, _ = self._scene.site(operation.caller)
        for tensor in operation.written:
            unchecked = bool(self._unchecked.get(tensor))
            part = _part_written(operation, tensor) if unchecked else None
            self._note(tensor, operation.first, site.place, unchecked, part)

    def data_assigned(self, leaf: torch.Tensor, data: torch.Tensor) -> None:
        if data is not leaf and self._unchecked.get(data) != id(leaf):  # `w.data -= 1` gives w its own data back.
            self._note(leaf, 0, self._scene.here(), unchecked=True, part=None, replaced=True)

    def step_began(self, optimizer: torch.optim.Optimizer, leaves: list[torch.Tensor], place: PlaceId) -> None:
        sequence = internals.next_sequence_number()
        for leaf in leaves:
            if leaf.grad is not None:
                self._note(leaf, sequence, place, unchecked=False, part=None)

    def pass_filed(self, backward: Backward) -> None:
        self.rewrites.forget()

    def _is_view_of_unchecked(self, operation: Operation) -> bool:
        if not operation.inputs or not operation.outputs or not self._unchecked.get(operation.inputs[0]):
            return False
        return operation.name == "detach" or internals.base_of(operation.outputs[0]) is not None

    def _note(
        self,
        tensor: torch.Tensor,
        sequence: int,
        place: PlaceId,
        unchecked: bool,
        part: torch.Tensor | None,
        replaced: bool = False,
    ) -> None:
        if address := internals.storage_address(tensor):
            region = None if part is None else _region(part)
            earlier = self._writes.pop(address, [])
            self.last_time = next(self._scene.clock)
            write = Write(self.last_time, sequence, threading.get_ident(), place, unchecked, region, replaced)
            self._writes[address] = [write] if region is None else [*earlier[-MOST_REGIONS:], write]
            self.rewrites.wrote(address, write.time, part)
            if len(self._writes) > MOST_STORAGES:
                del self._writes[next(iter(self._writes))]


def _part_written(operation: Operation, target: torch.Tensor) -> torch.Tensor | None:
    if not internals.is_ordinary(target):
        return None
    if operation.name == "__setitem__":
        index = operation.args[1]
        is_basic = all(type(part) in _BASIC_INDICES for part in (index if isinstance(index, tuple) else (index,)))
        return target[index] if is_basic else None
    return None if operation.name in PARTIAL_WRITES else target


class _Layout:
    def __init__(self, tensor: torch.Tensor) -> None:
        size = tensor.element_size()
        self.__array_interface__ = {
            "version": 3,
            "data": (1 + tensor.storage_offset() * size, True),
            "shape": tuple(tensor.shape),
            "strides": tuple(stride * size for stride in tensor.stride()),
            "typestr": f"|V{size}",
        }


def _region(tensor: torch.Tensor) -> np.ndarray:
    """An array with the tensor's layout and no memory behind it, fit only for asking NumPy about overlap."""
    return np.asarray(_Layout(tensor))
