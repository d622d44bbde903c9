"""Takes stock of the memory that a graph holds as its pass begins, and sees which of it the pass frees."""

import operator
import weakref
from collections import defaultdict
from collections.abc import Collection, Iterable
from typing import Any

import torch
from msgspec import Struct

from explorer.recorder import internals
from explorer.recorder.calls import Call
from explorer.recorder.operations import tensors_in
from explorer.recorder.walk import LiveNode
from explorer.trace.model import Memory, ModuleInputs, Storage

_index_of = operator.attrgetter("index")
_WITHOUT_TENSORS = (type(None), int, float, str, torch.dtype, torch.device)
_DEEPEST, _LONGEST = 4, 256  # Of the containers that are searched for a module's inputs.

_Slice = tuple[int, tuple[int, ...], tuple[int, ...], int]  # Offset, shape, strides, and the bytes of one item.


class _Held(Struct, eq=False, gc=False):
    reference: weakref.ref[torch.UntypedStorage]
    size: int
    device: str
    cast: bool
    holders: list[LiveNode]
    slices: set[_Slice] | None  # While nothing but slices of a constant were saved.
    pinned: bool = False  # A reentrant checkpoint's input, which the recorder itself holds until the pass is filed.


def watched(arguments: Collection[Any], depth: int = 0) -> list[tuple[weakref.ref[torch.UntypedStorage], int]] | None:
    """The storages in them and their sizes, without keeping them alive. None if there may be others."""
    if depth > _DEEPEST or len(arguments) > _LONGEST:
        return None
    held = []
    for argument in arguments:
        if isinstance(argument, torch.Tensor):
            if (storage := internals.storage_of(argument)) is not None:
                held.append((weakref.ref(storage), storage.nbytes()))
        elif isinstance(argument, tuple | list | dict):
            inside = watched(dict.values(argument) if isinstance(argument, dict) else argument, depth + 1)
            if inside is None:
                return None
            held += inside
        elif not (isinstance(argument, _WITHOUT_TENSORS) or callable(argument)):
            return None
    return held


class Inventory:
    """Of one pass."""

    def __init__(self, leaves: list[LiveNode], calls: list[Call]) -> None:
        self._unread: dict[LiveNode, None] = {}  # As an ordered set.
        self._held: dict[int, _Held] = {}  # By address.
        self._parameters = {internals.storage_address(live.tensor) for live in leaves if live.tensor is not None}
        self._parameters.discard(0)
        self._calls = calls
        # Weak references to one storage are one object, so their ids tell storages apart even once those are gone.
        self._gone = {id(ref) for call in self._calls for ref, _ in call.inputs or () if ref() is None}

    @property
    def any_unread(self) -> bool:
        return bool(self._unread)

    def add(self, live: LiveNode, tensor: torch.Tensor) -> int:
        """Returns its storage's address."""
        address = internals.storage_address(tensor)
        if address in self._parameters:
            return address
        base = internals.base_of(tensor)
        held = self._held.get(address)
        if held is None:
            if not (held := self._first_sight(live, tensor, base, address)):
                return address
        elif held.holders[-1] is not live:
            held.holders.append(live)
        if base is None or base.requires_grad or tensor.is_nested:
            held.slices = None
        elif held.slices is not None:
            held.slices.add((int(tensor.storage_offset()), tensor.shape, tensor.stride(), tensor.itemsize))
        return address

    def _first_sight(self, live: LiveNode, tensor: torch.Tensor, base: Any, address: int) -> _Held | None:
        if not address:
            if tensor.numel():
                self._unread[live] = None
            return None
        whole = tensor if base is None else base
        if issubclass(type(whole), torch.nn.Parameter):  # A frozen one. Its isinstance() is slow.
            self._parameters.add(address)
            return None
        storage = tensor.untyped_storage()
        device = "cpu" if tensor.is_cpu else str(tensor.device)
        cast = whole.itemsize == 2 and _is_cast_leaf(whole)
        held = self._held[address] = _Held(weakref.ref(storage), storage.nbytes(), device, cast, [live], set())
        return held

    def add_unlisted(self, live: LiveNode, lists_any: bool) -> None:
        """What a node holds beside the saved tensors that it lists."""
        if not lists_any and internals.hides_saved_tensors(live.node, live.origin.may_unpack):
            self._unread[live] = None
        if isinstance(live.node, internals.PythonNode):  # As in `ctx.mask = mask`.
            for tensor in tensors_in(vars(live.node).values()):
                self.add(live, tensor)

    def pin_inputs(self, leaves: list[LiveNode]) -> None:
        """`leaves` are those of a nested pass."""
        for live in leaves:
            if live.tensor is not None and (held := self._held.get(internals.storage_address(live.tensor))):
                held.pinned |= weakref.ref(live.tensor.untyped_storage()) is held.reference

    def memory(self, retained: bool) -> Memory:
        """Once the pass has ended."""
        return Memory(
            storages=tuple([_storage(held, retained) for held in self._held.values()]),
            inputs=self._module_inputs(),
            unread=tuple([live.index for live in self._unread]),
            retained=retained,
        )

    def _module_inputs(self) -> tuple[ModuleInputs, ...]:
        ids = {id(held.reference): index for index, held in enumerate(self._held.values())}
        given: dict[str, dict[int, int]] = defaultdict(dict)
        unseen = set()
        for call in self._calls:
            name = call.module.name or call.kind
            if call.inputs is None:
                unseen.add(name)
            for reference, size in call.inputs or ():
                given[name][id(reference)] = size
        inputs = []
        for name, sizes in given.items():
            if name in unseen:
                continue
            saved, gone = [], 0
            for key, size in sizes.items():
                if key in ids:
                    saved.append(ids[key])
                if key in self._gone:
                    gone += size
            inputs.append(ModuleInputs(name, tuple(saved), gone))
        return tuple(inputs)


def _storage(held: _Held, retained: bool) -> Storage:
    outlived = retained if held.pinned else held.reference() is not None
    # A batch that is a slice of the whole data set is not what keeps that in memory.
    size = _covered(held.slices) if outlived and held.slices else held.size
    return Storage(size, tuple(map(_index_of, held.holders)), outlived, held.device, held.cast)


def _covered(slices: Iterable[_Slice]) -> int:
    """Their bytes. Slices that overlap, as inputs and shifted targets do, hold no more than they span."""
    stretches: list[tuple[int, int, int]] = []
    for start, end, size in sorted(map(_extent, slices)):
        if stretches and start < stretches[-1][1]:
            start, end_before, size_before = stretches.pop()
            end, size = max(end, end_before), size + size_before
        stretches.append((start, end, size))
    return sum([min(end - start, size) for start, end, size in stretches])


def _extent(part: _Slice) -> tuple[int, int, int]:
    """Its first byte, the one after its last, and how many of them it uses."""
    offset, shape, strides, itemsize = part
    last, items = offset, 1
    for length, stride in zip(shape, strides):
        if not length:
            return 0, 0, 0
        last += (length - 1) * stride
        items *= length if stride else 1
    return offset * itemsize, (last + 1) * itemsize, items * itemsize


def _is_cast_leaf(tensor: torch.Tensor) -> bool:
    """As autocast makes of each weight."""
    node = internals.node_of(tensor)
    return type(node).__name__ == "ToCopyBackward0" and isinstance(node.next_functions[0][0], internals.LeafNode)
