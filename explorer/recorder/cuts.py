"""Follows values that left the graph, to see whether they come back into a loss as constants."""

from collections import deque
from typing import Any

import torch

from explorer.recorder import internals
from explorer.recorder.notes import TensorNote
from explorer.recorder.operations import ADDITIONS, EXPLICIT_CUTS
from explorer.recorder.registry import Registry
from explorer.trace import ABSENT, Cut


class Cuts:
    """A set of cuts is an int with a bit for each. There is one cut for each place, however often it runs."""

    def __init__(self, registry: Registry) -> None:
        self._registry = registry
        self._ids: dict[tuple[int, str], int] = {}
        self._notes: list[set[TensorNote]] = []
        self._leaves: list[set[int]] = []
        self.of_gradients = 0
        self._escapes: deque[tuple[int, int, object]] = deque(maxlen=16)  # Cuts, place and number, since the last pass.
        self._last_added: dict[int, float] = {}

    def _id(self, place: int, how: str) -> int:
        if (place, how) not in self._ids:
            self._ids[place, how] = len(self._ids)
            self._notes.append(set())
            self._leaves.append(set())
        return self._ids[place, how]

    def cut(self, name: str, tensors: list[torch.Tensor]) -> int:
        """`name` made a constant out of `tensors`. A graph that a pass has already run has lost nothing by that."""
        registry = self._registry
        live = [t for t in tensors if not ((origin := registry.origin(t.grad_fn)) and origin.mark)]
        if not live:
            return 0
        how = EXPLICIT_CUTS.get(name) or (f"{name.strip('_')}()" if torch.is_grad_enabled() else "no_grad")
        index = self._id(registry.places.here(), how)
        notes, visited = self._notes[index], (registry.key, index)
        notes.update(registry.tensors.of(tensor) for tensor in live if tensor.grad_fn is None)
        nodes = [tensor.grad_fn for tensor in live]
        while nodes:
            node: internals.Node = nodes.pop()
            if isinstance(node, internals.LeafNode):
                notes.add(registry.tensors.of(node.variable))
            elif node is not None and visited not in node.metadata:
                node.metadata[visited] = True
                nodes += [child for child, _ in node.next_functions]
        return 1 << index

    def gradient(self, place: int, how: str, leaves: list[int]) -> int:
        """A gradient computed without create_graph is a constant too."""
        index = self._id(place, how)
        self._leaves[index].update(leaves)
        self.of_gradients |= 1 << index
        return 1 << index

    def escape(self, cuts: int, value: object) -> None:
        if cuts := cuts & ~self.of_gradients:
            self._escapes.append((cuts, self._registry.places.here(), value if isinstance(value, float) else None))

    def wrapped_again(self) -> int:
        """Python numbers and arrays cannot be followed. A tensor made from them may hold the latest that escaped."""
        return self._escapes[-1][0] if self._escapes else 0

    def from_arrays(self, tensors: list[torch.Tensor]) -> int:
        """No mode sees torch.from_numpy, but its results give themselves away by borrowing their memory."""
        if not self._escapes:
            return 0
        unknown = [t for t in tensors if not t.requires_grad and id(t) not in self._registry.tensors.by_id]
        borrowed = any(internals.storage_address(t) and not t.untyped_storage().resizable() for t in unknown)
        return self.wrapped_again() if borrowed else 0

    def added_number(self, name: str, args: tuple[Any, ...], place: int) -> int:
        """The cuts behind a float added to a loss: it equals one that escaped, shares its line, or varies."""
        if not self._escapes or name not in ADDITIONS or len(args) < 2 or not isinstance(args[1], float):
            return 0
        number = args[1]
        varies, self._last_added[place] = self._last_added.get(place, number) != number, number
        for cuts, escaped_at, value in reversed(self._escapes):
            if number and (value == number or self._registry.places.same_line(place, escaped_at)):
                return cuts
        return self._escapes[-1][0] if varies else 0

    def settle(self, forget_escapes: bool) -> None:
        """Swap notes for leaf ids, so that leaves made at every step do not pile up here."""
        if forget_escapes:
            self._escapes.clear()
        for notes, leaves in zip(self._notes, self._leaves):
            leaves.update(note.index for note in notes if note.index != ABSENT)
            notes -= {note for note in notes if note.index != ABSENT or note.ref() is None}

    def finish(self) -> tuple[Cut, ...]:
        self.settle(forget_escapes=True)
        return tuple(Cut(place, how, tuple(sorted(leaves))) for (place, how), leaves in zip(self._ids, self._leaves))
