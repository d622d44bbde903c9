"""A forward that ended in NaN and never got its pass, as when the program's own check stops it first."""

import itertools

from msgspec import Struct

from explorer.recorder import internals
from explorer.recorder.probe import NewNodes, Operation, Probe
from explorer.recorder.probes.non_finite import NonFiniteValues, Suspect
from explorer.recorder.scene import Scene
from explorer.trace.model import PlaceId

MOST_FETCHED = 16_384


class _Result(Struct, eq=False):
    """One that may not be finite. On a device, that is every result."""

    suspect: Suspect
    place: PlaceId
    inputs: list["_Result"]


class LastForward(Probe):
    def __init__(self, scene: Scene, non_finite: NonFiniteValues) -> None:
        self._scene = scene
        self._non_finite = non_finite
        self._key = object()
        self._after_pass = 0
        self._latest: _Result | None = None

    def made_nodes(self, operation: Operation, nodes: NewNodes) -> None:
        self._latest = None
        for _, node in nodes:
            if suspect := self._non_finite.suspect_of(node):
                place = node.metadata[self._scene.origin_key].place
                self._latest = node.metadata[self._key] = _Result(suspect, place, self._inputs(operation, node))
                self._after_pass = self._scene.retention.last_pass

    def recording_ended(self) -> None:
        result = self._latest
        if result is None or self._after_pass != self._scene.retention.last_pass:
            return
        self._fetch_behind(result)
        if not result.suspect.counts.nans:
            return
        while with_nans := [source for source in result.inputs if source.suspect.counts.nans]:
            result = with_nans[0]
        self._scene.log.set("last_nan", self._non_finite.maker_of_nan_among_constants(result.suspect) or result.place)

    def _inputs(self, operation: Operation, node: internals.Node) -> list[_Result]:
        """After a write in place, only the node still knows what its tensor was before."""
        before = [child for child, _ in node.next_functions] if operation.written else []
        sources = [internals.node_of(tensor) for tensor in operation.sources] + before
        return [source.metadata[self._key] for source in sources if source and self._key in source.metadata]

    def _fetch_behind(self, last: _Result) -> None:
        results, seen = [last], {last}
        for result in itertools.islice(results, MOST_FETCHED):  # Grows as it goes.
            self._scene.meter.include(result.suspect.counts)
            results += [source for source in result.inputs if source not in seen]
            seen.update(result.inputs)
        self._scene.meter.fetch()
