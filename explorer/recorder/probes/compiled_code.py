"""What can be known of compiled code from outside: which nodes it made, and whether it changed any leaf."""

from typing import NamedTuple

import torch

from explorer.recorder import internals
from explorer.recorder.backward import Backward
from explorer.recorder.calls import Origin, Stretch
from explorer.recorder.probe import Probe
from explorer.recorder.probes.changes import Changes
from explorer.recorder.scene import Scene
from explorer.recorder.walk import Found
from explorer.trace.model import LeafId

_HIDDEN = "What happens inside torch.compile or TorchScript cannot be seen, such as a detach. It may be one node."
_CHANGED = "Compiled or scripted code stepped, or changed a .grad. That cannot be seen: run it uncompiled to check it."


class _State(NamedTuple):
    values: tuple[int, int]
    grad: tuple[int, int] | None


class CompiledCode(Probe):
    def __init__(self, scene: Scene, changes: Changes) -> None:
        self._scene = scene
        self._changes = changes
        self._stretch: Stretch | None = None
        self._checked: set[int] = set()  # Since the last pass. One that is called for each layer is checked once.
        self._states: dict[LeafId, _State] = {}  # Of the leaves, as the stretch began.
        self._ran = False
        self._filed = False

    def compiled_call_began(self, function: int) -> None:
        thread = self._scene.thread
        self._begin_stretch(check=not (thread.call or thread.stepping or function in self._checked))
        self._checked.add(function)
        self._ran |= not thread.stepping

    def compiled_call_ended(self) -> None:
        self._end_stretch()

    def pass_began(self, backward: Backward) -> None:
        self._end_stretch()

    def nodes_found(self, backward: Backward, nodes: Found) -> None:
        """Its forward may have run on another thread."""
        for live in nodes.in_python:
            self._ran |= live.op == "CompiledFunctionBackward"

    def step_ended(self, optimizer: torch.optim.Optimizer) -> None:
        if not self._scene.retention.last_pass:  # Its passes may all be compiled.
            self._checked.clear()

    def pass_filed(self, backward: Backward) -> None:
        self._checked.clear()
        if self._ran:
            self._scene.log.notice(_HIDDEN)
        if self._scene.thread.in_compiled:
            self._begin_stretch(check=True)
        self._file()

    def recording_ended(self) -> None:
        self._file()

    def _begin_stretch(self, check: bool) -> None:
        scene = self._scene
        first = internals.next_sequence_number()
        self._stretch = Stretch(Origin(place=scene.here(), call=scene.caller, time=next(scene.clock), first=first))
        self._states = self._leaf_states() if check else {}

    def _end_stretch(self) -> None:
        stretch, self._stretch = self._stretch, None
        if stretch is None:
            return
        stretch.end = internals.next_sequence_number()
        if stretch.end > stretch.origin.first:
            self._scene.compiled_stretches.append(stretch)
        now = self._leaf_states() if self._states else {}
        for leaf in now.keys() & self._states.keys():
            before, after = self._states[leaf], now[leaf]
            # Beside an optimizer's steps, a write is a constraint, such as a clamp.
            may_have_stepped = before.values != after.values and leaf not in self._changes.optimized
            self._scene.changed_compiled |= may_have_stepped or before.grad != after.grad

    def _leaf_states(self) -> dict[LeafId, _State]:
        return {leaf: _state_of(tensor) for leaf, tensor in self._scene.leaves.living().items() if tensor.is_leaf}

    def _file(self) -> None:
        if self._scene.changed_compiled and not self._filed:
            self._filed = True
            self._scene.miss_part_of_loop(_CHANGED)


def _state_of(leaf: torch.Tensor) -> _State:
    return _State(internals.identity(leaf), None if leaf.grad is None else internals.identity(leaf.grad))
