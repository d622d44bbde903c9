"""The tensors that nodes saved for their backward, their memory, and the lines that have overwritten them since."""

from typing import Any, NamedTuple

import torch

from explorer.recorder import internals
from explorer.recorder.backward import Backward
from explorer.recorder.probe import Probe
from explorer.recorder.probes.rewrites import ThenAndNow
from explorer.recorder.probes.writes import Write, Writes
from explorer.recorder.readings import Reading
from explorer.recorder.scene import Scene
from explorer.recorder.storages import Inventory, watched
from explorer.recorder.through_torch import outline
from explorer.recorder.walk import Found, LiveNode
from explorer.trace.model import Saved

WHOLE, SAMPLE = 1024, 256  # Only from a whole tensor can a step be worked out.


class _Overwrite(NamedTuple):
    write: Write
    values: ThenAndNow | None


class SavedTensors(Probe):
    def __init__(self, scene: Scene, writes: Writes) -> None:
        self._scene = scene
        self._writes = writes
        self._saved: list[tuple[LiveNode, str, int, _Overwrite | None]] = []
        self._inventory: Inventory | None = None
        self._outlines: dict[tuple[object, ...], int] = {}

    def module_given(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        call = self._scene.thread.call
        if call and call.inputs == ():
            call.inputs = watched((*args, *kwargs.values()))

    def nodes_found(self, backward: Backward, nodes: Found) -> None:
        if backward.nested and self._inventory:
            self._inventory.pin_inputs(nodes.leaves)
            inventory = Inventory([], [])  # Not kept: what a checkpoint makes again was not there as the pass began.
        else:
            inventory = self._inventory = Inventory(nodes.leaves, list(backward.walk.calls))
        self._read(backward, nodes.like(internals.can_save), inventory)
        backward.hides_saved |= inventory.any_unread

    def pass_facts(self, backward: Backward) -> dict[str, Any]:
        found, self._saved = self._saved, []
        inventory, self._inventory = self._inventory, None
        self._outlines.clear()
        saved = [_record(live, name, at, overwrite) for live, name, at, overwrite in found]
        return {"saved": tuple(saved), "memory": inventory and inventory.memory(backward.call.keep_graph)}

    def _read(self, backward: Backward, nodes: list[LiveNode], inventory: Inventory) -> None:
        with_values, writes = self._scene.meter.detail.with_values, self._writes
        for live in nodes:
            saved = internals.saved_tensors(live.node, live.origin.may_unpack)
            if not saved or isinstance(live.node, internals.PythonNode):
                inventory.add_unlisted(live, lists_any=bool(saved))
            for name, tensor in saved:
                if tensor is None:
                    self._scene.log.notice("Before torch 2.10, the line that overwrote a saved tensor cannot be seen.")
                    continue
                address = inventory.add(live, tensor)
                if with_values and address and not internals.is_workspace(live.node, tensor):
                    most = WHOLE if tensor.numel() <= WHOLE else SAMPLE
                    position = backward.keep(self._scene.meter.edge(tensor, most))
                else:
                    position = self._outline(backward, tensor)
                may_be_overwritten = live.origin.time < writes.last_time and address in writes.addresses
                overwrite = self._overwrite(live, tensor, address) if may_be_overwritten else None
                self._saved.append((live, name, position, overwrite))

    def _overwrite(self, live: LiveNode, tensor: torch.Tensor, address: int) -> _Overwrite | None:
        write = self._writes.latest(address, tensor)
        if write is None or live.outer or not write.is_after(live):
            return None
        return _Overwrite(write, self._writes.rewrites.since(address, live.origin.time))

    def _outline(self, backward: Backward, tensor: torch.Tensor) -> int:
        key = (() if tensor.is_nested else tensor.shape, tensor.dtype)
        if key not in self._outlines:
            self._outlines[key] = backward.keep(Reading(outline(tensor)))
        return self._outlines[key]


def _record(live: LiveNode, name: str, position: int, overwrite: _Overwrite | None) -> Saved:
    if overwrite is None or (overwrite.values and overwrite.values.same):
        return Saved(live.index, name, position)
    write = overwrite.write
    return Saved(live.index, name, position, write.place, write.unchecked, write.replaced)
