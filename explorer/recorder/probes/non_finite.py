"""Forward values that are not finite, and where a non-finite constant among their inputs was made."""

from dataclasses import dataclass
from typing import Any

import torch

from explorer.recorder import internals
from explorer.recorder.backward import Backward
from explorer.recorder.operations import ALIASES, PARTIAL_WRITES
from explorer.recorder.probe import NewNodes, Operation, Probe
from explorer.recorder.probes.values import SMALL, ForwardValues
from explorer.recorder.readings import NonFinite
from explorer.recorder.scene import Scene
from explorer.recorder.tags import Tags
from explorer.recorder.walk import Found, LiveNode, nodes_inside
from explorer.trace.model import ABSENT, NOWHERE, BadValue, PlaceId

# Work outside the graph must stay cheap, so only so many of its results are looked at.
FIRST_CHECKS, CHECKS_PER_PASS = 1024, 64


@dataclass(slots=True, eq=False)
class Suspect:
    """A tensor that may hold NaN or infinity. On a device, that is known only after the next fetch."""

    counts: NonFinite
    place: PlaceId
    inputs: list["Suspect"]

    def blame(self) -> PlaceId:
        """The place where its fault began. Its inputs must have been blamed first."""
        self.place = next((source.place for source in self.inputs if source.counts.any), self.place)
        self.inputs = []
        return self.place


class NonFiniteValues(Probe):
    def __init__(self, scene: Scene, values: ForwardValues) -> None:
        self._scene = scene
        self._values = values
        self._meter = scene.meter
        self._key = object()
        self._constants: Tags[Suspect] = scene.tags()
        self._unblamed: list[Suspect] = []  # Constants, in order of making.
        self._checks_left = FIRST_CHECKS
        self._results: list[tuple[LiveNode, Suspect]] = []
        self._any_marked = False

    def suspect_of(self, node: internals.Node) -> Suspect | None:
        """None if its result is known to be finite."""
        return node.metadata.get(self._key)

    def maker_of_constant(self, result: Suspect) -> PlaceId:
        """Of the bad one that a result took, where no pass has reached that. NOWHERE if none was seen to be made."""
        self._include([result])
        self._meter.fetch()
        self._blame_constants()
        return next((source.place for source in result.inputs if source.counts.any), NOWHERE)

    def wrote(self, operation: Operation) -> None:
        if self._constants.by_id and operation.name not in PARTIAL_WRITES:
            for tensor in operation.written:
                if (known := self._constants.get(tensor)) and known.place == NOWHERE:
                    self._constants.pop(tensor)

    def made_nodes(self, operation: Operation, nodes: NewNodes) -> None:
        for tensor, node in nodes:
            if self._values.is_finite(node):
                continue
            if not operation.written and self._is_view_of_finite(operation, tensor):
                continue
            if counts := self._meter.non_finite(_new_values(operation, tensor)):
                inputs = self._suspect_inputs(operation, tensor)
                node.metadata[self._key] = Suspect(counts, ABSENT, inputs)
                self._any_marked = True
                self._check_inside(operation, node, inputs)

    def made_constants(self, operation: Operation) -> None:
        if self._checks_left <= 0 and not self._constants.by_id:
            return
        for tensor in operation.outputs:
            if operation.inputs and (operation.name in ALIASES or internals.base_of(tensor) is not None):
                if not operation.written and (source := self._constants.get(operation.inputs[0])):
                    self._constants.set(tensor, source)
                continue
            if tensor.requires_grad or not tensor.is_floating_point() or not self._worth_checking(operation, tensor):
                continue
            self._checks_left -= 1
            if counts := self._meter.non_finite(_new_values(operation, tensor)):
                suspect = Suspect(counts, self._scene.here(), self._suspect_inputs(operation, tensor))
                self._constants.set(tensor, suspect)
                self._await_blame(suspect)
            elif operation.name not in PARTIAL_WRITES:
                self._constants.pop(tensor)

    def nodes_found(self, backward: Backward, nodes: Found) -> None:
        if self._any_marked:
            self._results += [(live, suspect) for live in nodes if (suspect := live.metadata.get(self._key))]

    def pass_ended(self, backward: Backward) -> None:
        self._include([suspect for _, suspect in self._results])
        self._checks_left = max(self._checks_left, CHECKS_PER_PASS)

    def pass_facts(self, backward: Backward) -> dict[str, Any]:
        results, self._results = self._results, []
        self._blame_constants()
        bad = [
            BadValue(live.index, suspect.counts.nans, suspect.counts.infs, suspect.blame())
            for live, suspect in results
            if suspect.counts.any
        ]
        return {"bad_values": tuple(bad)}

    def _include(self, results: list[Suspect]) -> None:
        for suspect in (*self._unblamed, *results):
            for each in (suspect, *suspect.inputs):
                self._meter.include(each.counts)

    def _blame_constants(self) -> None:
        """Only after a fetch."""
        for suspect in self._unblamed:
            suspect.blame()
        self._unblamed.clear()

    def _is_view_of_finite(self, operation: Operation, tensor: torch.Tensor) -> bool:
        """Its input was checked a moment ago, so its values need not be read again."""
        if len(operation.inputs) != 1 or internals.base_of(tensor) is None:
            return False
        [source] = operation.inputs
        node = internals.node_of(source)
        checked = self._scene.origin(node) is not None and self._key not in node.metadata
        return checked and internals.storage_address(tensor) == internals.storage_address(source)

    def _check_inside(self, operation: Operation, outermost: internals.Node, inputs: list[Suspect]) -> None:
        """One call can make many nodes. Their results were measured, or saved, or else cannot be seen."""
        nodes = nodes_inside([outermost], operation.first)
        saved = internals.results_saved_by(nodes)
        inside = [node for node in nodes if not self._scene.origin(node)]
        bad = {node: counts for node in inside if (counts := self._counts_of(node, saved.get(node)))}
        # Which constants a node took cannot be seen, and a mask's infinities are no fault.
        operands = ({child for child, _ in node.next_functions} for node in bad)
        may_be_of_constants = inputs or any(None in children and children.isdisjoint(bad) for children in operands)
        for node, counts in bad.items():
            if internals.saves(node, "result") or not may_be_of_constants:
                node.metadata[self._key] = Suspect(counts, ABSENT, [])

    def _counts_of(self, node: internals.Node, saved: torch.Tensor | None) -> NonFinite | None:
        if value := self._values.figures(node):
            return None if value.finite else NonFinite(value.nans, value.infs)
        return None if saved is None else self._meter.non_finite(saved)

    def _worth_checking(self, operation: Operation, tensor: torch.Tensor) -> bool:
        if any(tensor is source for source in operation.inputs) and not operation.written:
            return False
        known_bad = any((known := self._constants.get(source)) and known.counts.any for source in operation.inputs)
        if self._checks_left <= 0 and not known_bad:
            return False
        # Memory that is borrowed, as from a mapped file, was not computed here, and may not even have been read.
        return tensor.numel() <= SMALL or not internals.borrows_memory(tensor)

    def _await_blame(self, suspect: Suspect) -> None:
        if any(source.counts.on_device is not None or source.inputs for source in suspect.inputs):
            self._unblamed.append(suspect)
        else:
            suspect.blame()

    def _suspect_inputs(self, operation: Operation, output: torch.Tensor) -> list[Suspect]:
        """A constant that was not seen to be made is looked at now, unless that costs far more than the operation."""
        suspects = []
        for tensor in operation.inputs:
            if tensor.requires_grad:
                continue
            suspect = self._constants.get(tensor)
            if suspect is None and tensor is not output and _may_read(operation, tensor, output):
                counts = self._meter.non_finite(tensor)
                suspect = Suspect(counts, NOWHERE, []) if counts else None
                if suspect:
                    self._constants.set(tensor, suspect)
            if suspect:
                suspects.append(suspect)
        return suspects


def _may_read(operation: Operation, tensor: torch.Tensor, output: torch.Tensor) -> bool:
    return output.requires_grad or tensor.numel() <= max(SMALL, 16 * output.numel())


def _new_values(operation: Operation, output: torch.Tensor) -> torch.Tensor:
    """All of the result, except that a write to one row of a large tensor reads one row."""
    if operation.name not in PARTIAL_WRITES or output.numel() <= SMALL:
        return output
    given = operation.inputs[-1]
    return given if given is not output else output.new_empty(0)
