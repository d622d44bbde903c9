"""A forward that ended in NaN or infinity and never got its pass, as when the program's own check stops it first."""

import itertools
from collections.abc import Iterator
from typing import Any

import torch
from msgspec import Struct

from explorer.recorder import internals
from explorer.recorder.names import KnownLeaf
from explorer.recorder.operations import tensors_in
from explorer.recorder.probe import NewNodes, Operation, Probe
from explorer.recorder.probes.bad_leaves import BadLeaves
from explorer.recorder.probes.non_finite import NonFiniteValues, Suspect
from explorer.recorder.readings import NonFinite
from explorer.recorder.scene import Scene
from explorer.trace.model import BadForward, PlaceId, ResultUse

MOST_ENDS = 16
MOST_FETCHED = 16_384
_TESTS = ("isnan", "isinf", "isfinite")
_MASKS = ("masked_fill", "where", "add", "radd", "setitem", "index_put", "scatter")


class _Result(Struct, eq=False):
    """One that may not be finite. On a device, that is every result."""

    suspect: Suspect
    place: PlaceId
    inputs: list["_Result"]
    leaves: list[KnownLeaf]
    may_be_mask: bool
    use: ResultUse = "none"

    @property
    def counts(self) -> NonFinite:
        return self.suspect.counts


class LastForward(Probe):
    def __init__(self, scene: Scene, non_finite: NonFiniteValues, bad_leaves: BadLeaves) -> None:
        self._scene = scene
        self._non_finite = non_finite
        self._bad_leaves = bad_leaves
        self._key = object()
        self._after_pass = 0
        self._ends: list[_Result] = []  # Those that no later operation of the graph has taken.

    def made_nodes(self, operation: Operation, nodes: NewNodes) -> None:
        if self._ends:
            self._drop_ends(self._inputs(operation, nodes[0][1]))
        for _, node in nodes:
            if (suspect := self._non_finite.suspect_of(node)) and self._key not in node.metadata:
                self._add(operation, node, suspect)

    def made_constants(self, operation: Operation) -> None:
        if self._ends:
            tested = [tensor for tensor in operation.sources if operation.name in _TESTS or _is_figure(tensor)]
            self._note_use(tested, "tested")

    def refused(self, args: tuple[Any, ...]) -> None:
        self._note_use(tensors_in(args), "refused")

    def recording_ended(self) -> None:
        self._drop_ends([])
        for result in itertools.islice(_behind(self._ends, only_bad=False), MOST_FETCHED):
            self._scene.meter.include(result.counts)
        self._scene.meter.fetch()
        latest_first = self._ends[::-1]
        used = [result for result in _behind(latest_first, only_bad=True) if result.use != "none"]
        with_nans = [end for end in latest_first if end.counts.nans]
        if end := next(iter(used + with_nans), None):
            self._scene.log.set("bad_forward", self._record(end))

    def _note_use(self, tensors: list[torch.Tensor], use: ResultUse) -> None:
        for node in filter(None, map(internals.node_of, tensors)):
            if result := node.metadata.get(self._key):
                result.use = use

    def _drop_ends(self, taken: list[_Result]) -> None:
        """A pass has followed all that came before it."""
        if self._after_pass != self._scene.retention.last_pass:
            self._ends = []
        self._ends = [end for end in self._ends[-MOST_ENDS:] if end not in taken]

    def _add(self, operation: Operation, node: internals.Node, suspect: Suspect) -> None:
        scene = self._scene
        result = node.metadata[self._key] = _Result(
            suspect=suspect,
            place=node.metadata[scene.origin_key].place,
            inputs=self._inputs(operation, node),
            leaves=[scene.leaves.known(tensor) for tensor in operation.sources if tensor.is_leaf],
            may_be_mask=operation.name.strip("_") in _MASKS,
        )
        self._ends.append(result)
        self._after_pass = scene.retention.last_pass

    def _inputs(self, operation: Operation, node: internals.Node) -> list[_Result]:
        """After a write in place, only the node still knows what its tensor was before."""
        before = [child for child, _ in node.next_functions] if operation.written else []
        sources = [internals.node_of(tensor) for tensor in operation.sources] + before
        return [source.metadata[self._key] for source in sources if source and self._key in source.metadata]

    def _record(self, end: _Result) -> BadForward:
        birth = _birth(end)
        leaves = [self._scene.leaves.tensor_of(known) for known in birth.leaves]
        weights = self._bad_leaves.among([leaf for leaf in leaves if leaf is not None])
        return BadForward(
            place=self._non_finite.maker_of_constant(birth.suspect) or birth.place,
            ended_in_nan=bool(end.counts.nans),
            use=end.use,
            weight=weights[0] if weights else None,
        )


def _is_figure(tensor: torch.Tensor) -> bool:
    """Unlike one element of a larger tensor, it can be tested in any way, also as a float."""
    return tensor.numel() == 1 and internals.base_of(tensor) is None


def _behind(ends: list[_Result], only_bad: bool) -> Iterator[_Result]:
    """These, and then all that went into them."""
    found, seen = list(ends), set(ends)
    for result in found:  # Grows as it goes.
        if result.counts.any or not only_bad:
            yield result
            found += [source for source in result.inputs if source not in seen]
            seen.update(result.inputs)


def _birth(end: _Result) -> _Result:
    """The first result on the way to `end` that was not finite. A mask's infinities are not the fault of a NaN."""
    way = [end]
    while bad := [source for source in way[-1].inputs if source.counts.any]:
        way.append(next((source for source in bad if source.counts.nans), bad[0]))
    if way[-1].may_be_mask and end.counts.nans:
        return next(result for result in reversed(way) if result.counts.nans)
    return way[-1]
