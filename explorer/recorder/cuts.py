"""Follows values that left the graph, to see whether they come back into a loss as constants."""

from collections import deque
from typing import Any

import numpy as np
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
        self._exported: deque[int] = deque(maxlen=64)  # Constants whose memory NumPy was lent.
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
        live = [t for t in tensors if not ((origin := registry.origin(internals.node_of(t))) and origin.mark)]
        if not live:
            return 0
        how = EXPLICIT_CUTS.get(name) or (f"{name.strip('_')}()" if torch.is_grad_enabled() else "no_grad")
        index = self._id(registry.places.here(), how)
        notes, visited = self._notes[index], (registry.key, index)
        notes.update(registry.tensors.of(tensor) for tensor in live if internals.node_of(tensor) is None)
        nodes = [internals.node_of(tensor) for tensor in live]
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

    def escape(self, cuts: int, tensor: torch.Tensor, value: object) -> None:
        """A tensor became a Python number, a list or an array."""
        if cuts := cuts & ~self.of_gradients:
            self._escapes.append(
                (cuts, self._registry.places.here(), value if isinstance(value, int | float) else None)
            )
        elif isinstance(value, np.ndarray):
            self._exported.append(internals.storage_address(tensor))

    def wrapped_again(self, tensor: torch.Tensor) -> int:
        """Numbers and arrays cannot be followed. A tensor made from them may hold the latest that escaped."""
        fits = (
            cuts for cuts, _, value in reversed(self._escapes) if value is None or tensor.numel() <= len(self._escapes)
        )
        return next(fits, 0)

    def notice_arrays(self, tensors: list[torch.Tensor]) -> None:
        """No mode sees torch.from_numpy, but its results give themselves away by borrowing their memory."""
        notes = self._registry.tensors
        for tensor in tensors:
            if not tensor.requires_grad and id(tensor) not in notes.by_id:
                address = internals.storage_address(tensor)
                if address and not tensor.untyped_storage().resizable() and internals.base_of(tensor) is None:
                    notes.of(tensor).cuts = 0 if address in self._exported else self.wrapped_again(tensor)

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
