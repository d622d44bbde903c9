"""The state that all parts of one recording share, and its table of leaves."""

import itertools

import torch
from torch import nn

from explorer.recorder import internals, names, summaries
from explorer.recorder.notes import Call, ModuleNote, Notebook, Origin, TensorNote
from explorer.recorder.places import Places
from explorer.trace import ABSENT, Leaf, Summary

MOST_NOTICES = 20


class Registry:
    def __init__(self) -> None:
        self.places = Places()
        self.tensors = Notebook(TensorNote)
        self.modules = Notebook(ModuleNote)
        self.key = object()  # This recording's key in the metadata of nodes.
        self.clock = itertools.count(1)
        self.call: Call | None = None
        self.host: Origin | None = None  # The node whose Python backward is running.
        self.notices: list[str] = []
        self.leaves: list[TensorNote] = []
        self._facts: dict[int, tuple[Summary, bool, bool]] = {}  # Value, is a Parameter, requires grad.
        self._by_name: dict[str, int] = {}
        self._measured: set[int] = set()

    @property
    def caller(self) -> Call | None:
        """The module now running. What a checkpoint runs again belongs where the checkpoint was."""
        return self.call or (self.host.call if self.host else None)

    def notice(self, text: str) -> None:
        if text not in self.notices and len(self.notices) < MOST_NOTICES:
            self.notices.append(text)

    def origin(self, node: internals.Node) -> Origin | None:
        return node.metadata.get(self.key) if node is not None else None

    def made(self, tensor: torch.Tensor) -> TensorNote:
        """Note where a leaf came into being."""
        note = self.tensors.of(tensor)
        if not note.born:
            note.place, note.born, note.temporary = self.places.here(), next(self.clock), self.host is not None
        return note

    def find_names(self, tensors: list[torch.Tensor], calls: list[Call]) -> None:
        if all(self.tensors.of(tensor).name for tensor in tensors) and all(call.module.name for call in calls):
            return
        try:
            names.name_everything(self.places.user_frames(), self.tensors, self.modules)
            names.name_after_classes(calls, self.tensors, self.modules)
        except Exception as error:  # The search touches all kinds of objects, and a name is not worth a pass.
            self.notice(f"Some parameters or modules could not be named ({type(error).__name__}).")
        for tensor in tensors:
            note = self.tensors.of(tensor)
            line = self.places.places[note.place].line
            note.name = note.name or (f"tensor (line {line})" if line else "tensor")

    def leaf_id(self, tensor: torch.Tensor, in_use: bool = True) -> int:
        """The leaf's id. One made afresh at every step takes over the id of its dead namesake."""
        note = self.tensors.of(tensor)
        if note.index == ABSENT:
            self.find_names([tensor], [])
            self._enter(note, summaries.outline(tensor))
        value = self._facts[note.index][0] if note.index in self._facts else summaries.outline(tensor)
        if in_use and note.index not in self._measured:
            self._measured.add(note.index)
            value = summaries.summarize(tensor)
        self._facts[note.index] = value, isinstance(tensor, nn.Parameter), tensor.requires_grad
        return note.index

    def _enter(self, note: TensorNote, outline: Summary) -> None:
        for count in itertools.count(1):
            name = note.name if count == 1 else f"{note.name} #{count}"
            index = self._by_name.setdefault(name, len(self.leaves))
            if index == len(self.leaves):
                self.leaves.append(note)
                break
            if self.leaves[index].ref() is None and self._facts[index][0].shape == outline.shape:
                self.leaves[index] = note
                break
        note.index = index

    def finish(self) -> tuple[Leaf, ...]:
        leaves = []
        for name, index in self._by_name.items():
            note, (value, parameter, trainable) = self.leaves[index], self._facts[index]
            if (tensor := note.ref()) is not None:
                trainable = tensor.requires_grad
                value = value if index in self._measured else summaries.summarize(tensor)
            facts = (parameter, note.owner, note.registered, note.training, trainable)
            leaves.append(Leaf(name, value, note.place, note.born, *facts))
        return tuple(leaves)
