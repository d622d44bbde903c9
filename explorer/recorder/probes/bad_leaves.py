"""In a pass that is not finite: the leaves whose own values are not, and the line that last wrote to each."""

import operator
from typing import Any

import torch

from explorer.recorder import internals
from explorer.recorder.backward import Backward
from explorer.recorder.probe import Probe
from explorer.recorder.probes.writes import Writes
from explorer.recorder.scene import Scene
from explorer.trace.model import ABSENT, BadLeaf

_nans, _infs = operator.attrgetter("summary.nans"), operator.attrgetter("summary.infs")


class BadLeaves(Probe):
    def __init__(self, scene: Scene, writes: Writes) -> None:
        self._scene = scene
        self._writes = writes

    def pass_facts(self, backward: Backward) -> dict[str, Any]:
        """This costs a second fetch, but only in such a pass."""
        if not any(map(_nans, backward.readings)) and not any(map(_infs, backward.readings)):
            return {}
        tensors = [live.tensor for live in backward.walk.nodes.values() if live.tensor is not None]
        return {"bad_leaves": self.among(tensors)}

    def among(self, tensors: list[torch.Tensor]) -> tuple[BadLeaf, ...]:
        meter, leaves = self._scene.meter, self._scene.leaves
        lasting = [tensor for tensor in tensors if not leaves.known(tensor).temporary]
        suspects = [(tensor, counts) for tensor in lasting if (counts := meter.non_finite(tensor))]
        for _, counts in suspects:
            meter.include(counts)
        meter.fetch()
        found = []
        for tensor, counts in suspects:
            write = self._writes.latest(internals.storage_address(tensor), tensor)
            if counts.any:
                found.append(BadLeaf(leaves.id_of(tensor), counts.nans, counts.infs, write.place if write else ABSENT))
        return tuple(found)
