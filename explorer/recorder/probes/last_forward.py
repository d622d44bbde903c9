"""A forward that ended in NaN and never got its pass, as when the program's own check stops it first."""

from typing import NamedTuple

from explorer.recorder.probe import NewNodes, Operation, Probe
from explorer.recorder.probes.non_finite import NonFiniteValues
from explorer.recorder.readings import NonFinite
from explorer.recorder.scene import Scene
from explorer.trace.model import PlaceId

MOST_RESULTS = 4096  # On a device, each result waits here unread.


class _Result(NamedTuple):
    counts: NonFinite
    place: PlaceId


class LastForward(Probe):
    def __init__(self, scene: Scene, non_finite: NonFiniteValues) -> None:
        self._scene = scene
        self._non_finite = non_finite
        self._after_pass = 0
        self._earliest: list[_Result] = []  # Since that pass, of the results that may not be finite.
        self._latest: _Result | None = None  # None if the latest result is finite.

    def made_nodes(self, operation: Operation, nodes: NewNodes) -> None:
        _, node = nodes[0]
        counts = self._non_finite.counts_of_suspect(node)
        if counts is None:
            self._latest = None
            return
        if self._after_pass != self._scene.retention.last_pass:
            self._after_pass = self._scene.retention.last_pass
            self._earliest.clear()
        self._latest = _Result(counts, node.metadata[self._scene.origin_key].place)
        if len(self._earliest) < MOST_RESULTS:
            self._earliest.append(self._latest)

    def recording_ended(self) -> None:
        if self._latest is None or self._after_pass != self._scene.retention.last_pass:
            return
        results = [*self._earliest, self._latest]
        for result in results:
            self._scene.meter.include(result.counts)
        self._scene.meter.fetch()
        if self._latest.counts.nans:
            self._scene.log.set("last_nan", next(result.place for result in results if result.counts.nans))
