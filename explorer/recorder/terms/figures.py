"""The weight and the value of each term, read from the pass that has just run."""

import math
from typing import NamedTuple

from explorer.recorder.backward import Backward
from explorer.recorder.readings import Reading
from explorer.recorder.terms import sums
from explorer.recorder.terms.names import Named
from explorer.recorder.terms.sums import Edge, Part
from explorer.recorder.walk import LiveNode
from explorer.trace.model import ABSENT, LossTerm, PlaceId


class Piece(NamedTuple):
    """A term has several where it is used twice, or where one line makes it for each micro-batch."""

    part: Part
    named: Named


class Figures:
    """Weights are the gradients that the pass really sent, for a gradient of 1 at the loss."""

    def __init__(self, backward: Backward, totals: dict[Edge, Reading]) -> None:
        self._backward = backward
        self._totals = totals
        self._firings = {firing.live: firing for firing in backward.firings}
        self._seed = self._arrived(backward.walk.roots[0])

    def term(self, name: str, place: PlaceId, pieces: list[Piece]) -> LossTerm:
        value = _sum([self._value(piece.part.edge) for piece in pieces])
        uses: dict[tuple[LiveNode, int], list[Piece]] = {}  # By the node and the result.
        for piece in pieces:
            edge = piece.named.edge
            uses.setdefault((edge.child, edge.result), []).append(piece)
        weights = {_sum([self._weight(piece) for piece in each]) for each in uses.values()}
        weight = weights.pop() if len(weights) == 1 else None
        edges = [each[0].named.edge for each in uses.values()]
        own = _sum([self._total(edge) if edge.size == 1 else None for edge in edges])
        if own is None and value is not None and weight:
            own = value / weight
        return LossTerm(name, place, pieces[-1].named.edge.child.index, value, weight, own, parts=len(uses))

    def factor(self, product: LiveNode) -> float | None:
        """By which that node multiplies its one input."""
        arrived, sent = self._arrived(product), self._sent(sums.edges_of(product)[0])
        return sent / arrived if sent and arrived else None

    def _value(self, edge: Edge) -> float | None:
        gradient, total = self._gradient(edge), self._total(edge)
        return None if gradient is None or total is None else gradient * total

    def _weight(self, piece: Piece) -> float | None:
        """Under a mean over items, a term is the mean of its own."""
        edge = piece.named.edge
        gradient = self._gradient(edge)
        if gradient is None or not piece.part.averaged or edge.size == 1:
            return gradient
        return float(f"{gradient * edge.size:.6g}")  # 1 / n was rounded.

    def _gradient(self, edge: Edge) -> float | None:
        sent = self._sent(edge)
        return sent / self._seed if sent is not None and self._seed else None

    def _arrived(self, live: LiveNode) -> float | None:
        firing = self._firings.get(live)
        return _uniform(self._reading(firing.incoming[0])) if firing and firing.incoming else None

    def _sent(self, edge: Edge) -> float | None:
        firing = self._firings.get(edge.parent)
        return _uniform(self._reading(firing.outgoing[edge.slot])) if firing else None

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
    """None unless all its items are the same."""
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
