"""Measures each loss term's own gradient, just before the real pass, on the 1st, 2nd, 4th, 8th... pass of a loss."""

import math
from collections import Counter, defaultdict
from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import torch

from explorer.recorder import internals
from explorer.recorder.aside.seclusion import aside
from explorer.recorder.backward import Backward, Gradients
from explorer.recorder.readings import Reading
from explorer.recorder.scene import Scene
from explorer.recorder.terms import replay
from explorer.recorder.terms.obstacles import obstacle
from explorer.recorder.terms.sums import Edge, edges_of
from explorer.recorder.walk import LiveNode
from explorer.trace import sampling
from explorer.trace.model import ABSENT, Firing, LeafId, Summary, TermGradient

MOST_MEASURED = 64  # Passes in a run.
MOST_FIRINGS = 20_000  # Of all the terms of a pass together. Beyond that, only the leaves' figures are kept.
EDGE_VALUES = 64
TOLERANCE, HALF_TOLERANCE = 0.01, 0.1  # For the terms' sum against the recorded gradient.

_Readings = list[Reading | None]
_Waiting = dict[LiveNode, dict[int, dict[int, torch.Tensor]]]  # By node, then by term, then by slot.


class _AtLeaf(NamedTuple):
    terms: list[int]  # That reached it.
    gradients: list[Reading]
    directions: Reading  # The products of those gradients, each at a scale of its own.
    total: Reading


@dataclass(eq=False)
class _Measured:
    firings: list[dict[LiveNode, tuple[_Readings, _Readings]]]  # For each term: what came in, and what went out.
    leaves: dict[LiveNode, _AtLeaf] = field(default_factory=dict)
    tolerance: float = TOLERANCE


class TermPasses:
    def __init__(self, scene: Scene) -> None:
        self._scene = scene
        self._meter = scene.meter
        self._is_users = scene.places.is_users
        self._counts: Counter[Hashable] = Counter()
        self._runs = 0
        self._measured: _Measured | None = None
        self._obstacle = ""
        scene.log.set("terms_asked", True)

    def run_if_due(
        self, backward: Backward, loss: Hashable, terms: list[list[Edge]], above: dict[LiveNode, Edge]
    ) -> None:
        """`terms` has each term's edges, and `above` the way from those up to the loss."""
        self._counts[loss] += 1
        if self._counts[loss].bit_count() > 1:
            return
        if self._runs >= MOST_MEASURED:
            self._scene.log.notice(f"The terms' own gradients were measured on {MOST_MEASURED} passes only.")
            return
        self._runs += 1
        obstacles = (obstacle(live, self._is_users) for live in backward.walk.nodes.values())
        self._obstacle = next(filter(None, obstacles), "")
        if self._obstacle:
            return
        try:
            with aside(self._scene), internals.unobserved(), torch.no_grad():
                self._measured = self._run(backward, [_route(edges, above) for edges in terms])
        except replay.NotRepeatable as refusal:
            self._obstacle = str(refusal)
        except Exception as error:  # Out of memory, say. If the graph itself is at fault, the real pass will tell.
            self._obstacle = f"a node that raised {type(error).__name__} when it was run for one term"

    def _run(self, backward: Backward, routes: list[set[Edge]]) -> _Measured:
        """All the terms go through a node before the next, so none has its whole gradient in memory."""
        [root], [loss], [seed] = backward.walk.roots, backward.call.outputs, backward.call.seeds
        adders = {edge.parent for route in routes for edge in route}
        with_edges = len(backward.walk.nodes) * len(routes) <= MOST_FIRINGS
        measured = _Measured([{} for _ in routes])
        waiting: _Waiting = defaultdict(dict)
        waiting[root] = {term: {loss.output_nr: seed.to(loss.dtype)} for term in range(len(routes))}
        for live in replay.in_running_order(root):
            arrived = waiting.pop(live, {})
            if live.tensor is not None and arrived:
                measured.leaves[live] = self._at_leaf({term: slots[0] for term, slots in arrived.items()})
            for term, slots in arrived.items():
                incoming = tuple(map(slots.get, range(internals.result_count(live.node))))
                outgoing = replay.run_node(live, incoming, self._is_users)
                if live in adders:
                    outgoing = _only_along(routes[term], live, outgoing)
                _send(waiting, term, live, outgoing)
                if any(gradient.element_size() < 4 for gradient in slots.values()):
                    measured.tolerance = HALF_TOLERANCE
                if with_edges:
                    measured.firings[term][live] = self._read(incoming), self._read(outgoing)
        return measured

    def _read(self, gradients: Gradients) -> _Readings:
        return [None if gradient is None else self._meter.edge(gradient, EDGE_VALUES) for gradient in gradients]

    def _at_leaf(self, gradients: dict[int, torch.Tensor]) -> _AtLeaf:
        stacked = torch.stack([gradient.to_dense() for gradient in gradients.values()])
        rows = (torch.view_as_real(stacked) if stacked.is_complex() else stacked).reshape(len(gradients), -1)
        rows = rows.to(torch.promote_types(rows.dtype, torch.float32))
        if rows.numel():  # Scaled, the products neither overflow nor vanish.
            rows = rows / rows.abs().amax(1, keepdim=True).clamp_min(torch.finfo(rows.dtype).tiny)
        readings = [self._meter.edge(gradient, 1) for gradient in gradients.values()]
        return _AtLeaf(list(gradients), readings, self._meter.weight(rows @ rows.T), self._meter.leaf(stacked.sum(0)))

    def take(self, backward: Backward) -> tuple[TermGradient, ...]:
        """After the real pass. Empty unless the terms' gradients add up to the one that it gave."""
        measured, self._measured = self._measured, None
        met, self._obstacle = self._obstacle, ""
        notice = self._scene.log.notice
        if met and not backward.call.failure:
            notice(f"The terms' own gradients were not measured: the graph has {met}.")
        if measured is None or backward.call.failure:
            return ()
        added = {gradient.leaf: gradient.added for gradient in backward.facts["leaves"] if gradient.added}
        ids = {live: self._scene.leaves.id_of(live.tensor) for live in measured.leaves if live.tensor is not None}
        leaves = {leaf: measured.leaves[live] for live, leaf in ids.items() if leaf in added}
        if not _adds_up(leaves, added, measured.tolerance):
            notice(
                "The terms' own gradients are not shown, because they do not add up to the recorded one. "
                "A hook may change the gradient, or a custom backward may not be linear in it."
            )
            return ()
        count = len(measured.firings)
        products = {leaf: _products(at_leaf, count) for leaf, at_leaf in sorted(leaves.items())}
        return tuple(
            TermGradient(
                products={leaf: tuple(rows[term]) for leaf, rows in products.items() if term in leaves[leaf].terms},
                firings=_firings(backward, measured.firings[term]),
            )
            for term in range(count)
        )


def _route(edges: list[Edge], above: dict[LiveNode, Edge]) -> set[Edge]:
    route: set[Edge] = set()
    for start in edges:
        edge: Edge | None = start
        while edge and edge not in route:
            route.add(edge)
            edge = above.get(edge.parent)
    return route


def _only_along(route: set[Edge], live: LiveNode, outgoing: Gradients) -> Gradients:
    slots = {edge.slot for edge in edges_of(live) if edge in route}
    return tuple(gradient if slot in slots else None for slot, gradient in enumerate(outgoing))


def _send(waiting: _Waiting, term: int, live: LiveNode, outgoing: Gradients) -> None:
    for gradient, child, (_, slot) in zip(outgoing, live.children, live.node.next_functions):
        if child and gradient is not None:
            _add(waiting[child].setdefault(term, {}), slot, gradient)


def _add(slots: dict[int, torch.Tensor], slot: int, gradient: torch.Tensor) -> None:
    if slot not in slots:
        slots[slot] = gradient
    elif slots[slot].is_sparse:  # A sparse tensor can only come second.
        slots[slot] = gradient + slots[slot]
    else:
        slots[slot] = slots[slot] + gradient


def _adds_up(leaves: dict[LeafId, _AtLeaf], added: dict[LeafId, Summary], tolerance: float) -> bool:
    """A gradient that is only rounding error, as that of a bias before BatchNorm, is held to the size of the rest."""
    sizes = {leaf: sum(reading.summary.norm for reading in at_leaf.gradients) for leaf, at_leaf in leaves.items()}
    floor = tolerance**2 * max(filter(math.isfinite, sizes.values()), default=0)
    for leaf, recorded in added.items():
        total = leaves[leaf].total.summary if leaf in leaves else None
        if not recorded.finite or (total and not total.finite):  # One term can overflow where the sum does not.
            continue
        error = abs(recorded.norm - (total.norm if total else 0))
        if total and total.data and recorded.data:
            one, other = sampling.aligned([total, recorded])
            error = max(error, float(np.linalg.norm(one.values() - other.values())))
        if error > tolerance * sizes.get(leaf, 0) + floor:
            return False
    return True


def _products(at_leaf: _AtLeaf, count: int) -> list[list[float]]:
    norms = np.array([reading.summary.norm for reading in at_leaf.gradients])
    directions = at_leaf.directions.summary.values().reshape(len(norms), len(norms))
    products = np.zeros((count, count))
    with np.errstate(all="ignore"):
        scales = np.where(norms == 0, 0, norms / np.sqrt(directions.diagonal()))
        products[np.ix_(at_leaf.terms, at_leaf.terms)] = directions * np.outer(scales, scales)
        products[at_leaf.terms, at_leaf.terms] = norms**2  # An infinite gradient has a norm, but no direction.
    return list(products.tolist())


def _firings(backward: Backward, readings: dict[LiveNode, tuple[_Readings, _Readings]]) -> tuple[Firing, ...]:
    """In the real pass's order."""

    def kept(some: _Readings) -> tuple[int, ...]:
        return tuple(backward.keep(reading) if reading else ABSENT for reading in some)

    ran = [firing.live for firing in backward.firings if firing.live in readings]
    return tuple(Firing(live.index, *map(kept, readings[live])) for live in ran)
