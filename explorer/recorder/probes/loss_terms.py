"""The terms of a summed loss: each one's name, weight and value, and when asked, its own gradient."""

import math
from typing import Any, NamedTuple

import torch

from explorer.recorder import internals
from explorer.recorder.backward import Backward
from explorer.recorder.operations import ADDITIONS
from explorer.recorder.probe import NewNodes, Operation, Probe
from explorer.recorder.readings import Reading
from explorer.recorder.scene import Scene
from explorer.recorder.terms import sums
from explorer.recorder.terms.names import Named, TermNames
from explorer.recorder.terms.passes import TermPasses
from explorer.recorder.terms.sums import Edge, Part
from explorer.recorder.walk import LiveNode
from explorer.trace.model import ABSENT, LossTerm, PlaceId, TermSample
from explorer.trace.term_history import TermHistory

MOST_TERMS = 12  # Any more count as one.
_ADDERS = ADDITIONS | {"stack", "cat"}


class _Piece(NamedTuple):
    """A term has several where it is used twice, or where one line makes it for each micro-batch."""

    part: Part
    named: Named


_Terms = dict[tuple[str, PlaceId], list[_Piece]]


class LossTerms(Probe):
    """It reads the facts of the probes that come before it."""

    def __init__(self, scene: Scene) -> None:
        self._scene = scene
        self._names = TermNames(scene)
        self._history = TermHistory(scene.log)
        self._passes = TermPasses(scene) if scene.options.terms else None
        self._key = object()
        self._adds_terms: dict[PlaceId, bool] = {}  # Any other addition is looked at only until the next pass.
        self._tried: set[PlaceId] = set()
        self._terms: _Terms = {}
        self._totals: dict[Edge, Reading] = {}

    def made_nodes(self, operation: Operation, nodes: NewNodes) -> None:
        if operation.name not in _ADDERS:
            return
        result, node = nodes[0]
        origin = self._scene.origin(node) if result.dim() <= 1 else None
        if origin is None or not self._adds_terms.get(origin.place, True):
            return
        self._tried.add(origin.place)
        self._names.added(node, origin)
        if operation.name in ADDITIONS and result.dim() == 1 and len(operation.sources) == 2:
            self._note_totals(operation, node)

    def _note_totals(self, operation: Operation, node: internals.Node) -> None:
        """For terms with a value for each item, since only a sample of those values is kept."""
        totals = node.metadata[self._key] = {}
        for slot, tensor in enumerate(operation.sources):
            overwritten = slot == 0 and operation.written
            if overwritten or not internals.is_ordinary(tensor) or internals.is_capturing(tensor.device):
                continue
            with internals.measuring():
                total = tensor.detach().sum(dtype=torch.promote_types(tensor.dtype, torch.float32))
            totals[slot] = self._scene.meter.value(total)

    def nodes_found(self, backward: Backward, nodes: list[LiveNode]) -> None:
        call, roots, loss = backward.call, backward.walk.roots, backward.call.loss()
        if backward.nested or len(roots) != 1 or loss is None or loss.is_complex() or internals.inside_transform():
            return
        if call.kind == "grad" and call.create_graph:  # A derivative inside the loss, as in a PINN.
            return
        while self._tried:
            self._adds_terms.setdefault(self._tried.pop(), False)
        found = sums.take_apart(roots[0])
        if not found:
            return
        self._adds_terms |= {part.edge.parent.origin.place: True for part in found.parts}
        leaves = [live.tensor for live in nodes if live.tensor is not None]
        self._scene.leaves.find_names(leaves, list(backward.walk.calls))  # One may be a term itself.
        terms = self._grouped(found.parts)
        computed = [pieces for pieces in terms.values() if pieces[0].named.edge.child.tensor is None]
        # Arithmetic on single numbers, as in a first lesson, is full of sums that nobody calls a loss.
        if len(computed) < 2 or (not self._passes and all(map(sums.is_number, nodes))):
            return
        self._terms = terms
        for edge in (part.edge for part in found.parts):
            if total := edge.parent.metadata.get(self._key, {}).get(edge.slot):
                self._totals[edge] = self._scene.meter.claim(total)
        if self._passes:
            edges = [[piece.part.edge for piece in pieces] for pieces in terms.values()]
            self._passes.run_if_due(backward, (call.place, *terms), edges, found.above)

    def _grouped(self, parts: list[Part]) -> _Terms:
        terms: _Terms = {}
        for part in parts:
            named = self._names.name(part)
            terms.setdefault((named.name, named.place), []).append(_Piece(part, named))
        if len(terms) > MOST_TERMS:
            rest = [terms.pop(key) for key in list(terms)[MOST_TERMS - 1 :]]
            terms[f"{len(rest)} other terms", rest[0][0].named.place] = [piece for each in rest for piece in each]
        return terms

    def pass_facts(self, backward: Backward) -> dict[str, Any]:
        found, self._terms = self._terms, {}
        totals, self._totals = self._totals, {}
        gradients = self._passes.take(backward) if self._passes else ()
        if not found or backward.call.failure:
            return {}
        figures = _Figures(backward, totals)
        terms = tuple(figures.term(name, place, pieces) for (name, place), pieces in found.items())
        call, loss = backward.call, backward.facts["loss"]
        self._history.add(TermSample(call.number, call.place, loss, figures.last_factor(), terms))
        return {"loss_terms": terms, "term_gradients": gradients}


class _Figures:
    """Weights are the gradients that the pass really sent, for a gradient of 1 at the loss."""

    def __init__(self, backward: Backward, totals: dict[Edge, Reading]) -> None:
        self._backward = backward
        self._totals = totals
        self._firings = {firing.live: firing for firing in backward.firings}
        self._root = backward.walk.roots[0]
        arrived = self._firings[self._root].incoming if self._root in self._firings else ()
        self._seed = _uniform(self._reading(arrived[0])) if arrived else None

    def term(self, name: str, place: PlaceId, pieces: list[_Piece]) -> LossTerm:
        value = _sum([self._value(piece.part.edge) for piece in pieces])
        uses: dict[LiveNode, list[_Piece]] = {}
        for piece in pieces:
            uses.setdefault(piece.named.edge.child, []).append(piece)
        weights = {_sum([self._weight(piece) for piece in each]) for each in uses.values()}
        weight = weights.pop() if len(weights) == 1 else None
        own = _sum([self._total(each[0].named.edge) if sums.is_number(live) else None for live, each in uses.items()])
        if own is None and value is not None and weight:
            own = value / weight
        return LossTerm(name, place, pieces[-1].named.edge.child.index, value, weight, own, parts=len(uses))

    def last_factor(self) -> float | None:
        multiplies = sums.family(self._root) == "Mul"
        return self._gradient(sums.edges_of(self._root)[0]) if multiplies else None

    def _value(self, edge: Edge) -> float | None:
        gradient, total = self._gradient(edge), self._total(edge)
        return None if gradient is None or total is None else gradient * total

    def _weight(self, piece: _Piece) -> float | None:
        """Under a mean over items, a term is the mean of its own."""
        edge = piece.named.edge
        gradient = self._gradient(edge)
        if gradient is None or not piece.part.averaged or sums.is_number(edge.child):
            return gradient
        return float(f"{gradient * sums.size_of(edge.child):.6g}")  # 1 / n was rounded.

    def _gradient(self, edge: Edge) -> float | None:
        """None unless all its items get the same."""
        firing = self._firings.get(edge.parent)
        gradient = _uniform(self._reading(firing.outgoing[edge.slot])) if firing else None
        return gradient / self._seed if gradient is not None and self._seed else None

    def _total(self, edge: Edge) -> float | None:
        if edge in self._totals:
            return self._totals[edge].number()
        values = self._backward.facts.get("values")
        reading = self._reading(values[edge.child.index]) if values else None
        if reading is None or reading.summary.sampled:
            return None
        return reading.number() if reading.summary.size == 1 else float(reading.summary.values().sum())

    def _reading(self, position: int) -> Reading | None:
        return None if position == ABSENT else self._backward.readings[position]


def _uniform(reading: Reading | None) -> float | None:
    if reading is None or not reading.summary.data:
        return None
    summary = reading.summary
    if summary.size == 1:
        return reading.number()
    values = summary.values()
    first = float(values[0])
    unseen_agree = math.isclose(abs(first) * math.sqrt(summary.size), summary.norm, rel_tol=1e-4)
    return first if unseen_agree and (values == first).all() else None


def _sum(values: list[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return sum(known) if len(known) == len(values) else None
