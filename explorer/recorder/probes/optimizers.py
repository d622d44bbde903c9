"""Optimizers: what each was given, what it has stepped, and whether it replaced one whose state was lost."""

from dataclasses import dataclass, field

import torch
from msgspec.structs import replace

from explorer.recorder import internals
from explorer.recorder.backward import Backward
from explorer.recorder.names import KnownLeaf
from explorer.recorder.probe import Probe
from explorer.recorder.scene import Scene
from explorer.recorder.tags import Tags
from explorer.trace.model import ABSENT, LeafId, Optimizer, PlaceId


@dataclass(eq=False)
class _Line:
    """The optimizers that one line makes share a row."""

    index: int
    waiting: list[KnownLeaf] = field(default_factory=list)  # Given, but with no id yet.
    stepped: set[LeafId] = field(default_factory=set)
    with_state: set[KnownLeaf] = field(default_factory=set)  # Leaves of which one of them has kept a state.


class Optimizers(Probe):
    def __init__(self, scene: Scene) -> None:
        self._scene = scene
        self._rows: dict[int, Optimizer] = scene.log.rows["optimizers"]
        self._lines: dict[PlaceId, _Line] = {}
        self._line_of: Tags[_Line] = scene.tags()

    def optimizer_given(self, optimizer: torch.optim.Optimizer, tensors: list[torch.Tensor]) -> None:
        self._line(optimizer).waiting += [self._scene.leaves.known(tensor) for tensor in tensors if tensor.is_leaf]

    def scheduler_stepped(self, optimizer: torch.optim.Optimizer, on_plateau: bool) -> None:
        line = self._line(optimizer)
        if self._rows[line.index].scheduler == ABSENT:
            self._amend(line, scheduler=self._scene.here(), on_plateau=on_plateau)

    def closure_given(self, optimizer: torch.optim.Optimizer) -> None:
        line = self._line(optimizer)
        if not self._rows[line.index].with_closure:
            self._amend(line, with_closure=True)

    def first_step_began(self, optimizer: torch.optim.Optimizer, leaves: list[torch.Tensor]) -> None:
        line = self._line(optimizer)
        self._file_stepped(line, leaves)
        if not optimizer.state and not line.with_state.isdisjoint(map(self._scene.leaves.known, leaves)):
            self._amend(line, restarts=self._rows[line.index].restarts + 1)

    def first_step_ended(self, optimizer: torch.optim.Optimizer) -> None:
        leaves, line = self._scene.leaves, self._line(optimizer)
        line.with_state = {known for known in line.with_state if leaves.tensor_of(known) is not None}
        line.with_state.update(leaves.known(p) for p in internals.parameters_with_state(optimizer))

    def step_began(self, optimizer: torch.optim.Optimizer, leaves: list[torch.Tensor], place: PlaceId) -> None:
        self._file_stepped(self._line(optimizer), leaves)

    def stepped_frozen(self, optimizer: torch.optim.Optimizer, place: PlaceId, after_pass: int) -> None:
        self._amend(self._line(optimizer), frozen_step=place, frozen_after=after_pass)

    def pass_filed(self, backward: Backward) -> None:
        for line in self._lines.values():
            if line.waiting:
                self._file_given(line)

    def _file_stepped(self, line: _Line, leaves: list[torch.Tensor]) -> None:
        scene = self._scene
        scene.leaves.find_names(leaves, [])
        ids = scene.leaves.ids_of(leaves)
        if not line.stepped.issuperset(ids):
            line.stepped.update(ids)
            self._amend(line, leaves=tuple(sorted(line.stepped)))
            scene.log.set("group_size", internals.group_size())

    def _file_given(self, line: _Line) -> None:
        known = {*self._rows[line.index].given, *(leaf.index for leaf in line.waiting)} - {ABSENT}
        if len(known) > len(self._rows[line.index].given):
            self._amend(line, given=tuple(sorted(known)))
        unnumbered = {leaf for leaf in line.waiting if leaf.index == ABSENT}
        line.waiting = [leaf for leaf in unnumbered if self._scene.leaves.tensor_of(leaf) is not None]

    def _amend(self, line: _Line, **fields: object) -> None:
        self._scene.log.put("optimizers", line.index, replace(self._rows[line.index], **fields))

    def _line(self, optimizer: torch.optim.Optimizer) -> _Line:
        line = self._line_of.get(optimizer)
        if line is None:
            place = self._scene.here()
            if place not in self._lines:
                row = Optimizer(name=type(optimizer).__name__, place=place, born=next(self._scene.clock), leaves=())
                self._lines[place] = _Line(self._scene.log.append("optimizers", row))
            line = self._lines[place]
            self._line_of.set(optimizer, line)
            self._amend(line, made=self._rows[line.index].made + 1)
        return line
