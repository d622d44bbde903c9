"""Finds each node's counterpart in another run's graph.

Pairs spread from the leaves along the edges: first between nodes with the same value, then with the same code, then
with the same operation. Names and line numbers play no part, and the time is about linear in the edges.
"""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from typing import NamedTuple

from explorer.analysis.flow import Flow
from explorer.trace.model import ABSENT

Labels = tuple[Sequence[Hashable], Sequence[Hashable]]
Results = Mapping[tuple[int, int], int]  # As `Flow.later_results`.
_UNTOLD: tuple[Results, Results] = ({}, {})


class _Likeness(NamedTuple):
    """What two nodes must share to pair up."""

    labels: Labels
    results: tuple[Results, Results]
    in_order: bool = True  # Several alike users of one node pair up in their order. Otherwise they wait.


def align(a: Flow, b: Flow, leaves: Mapping[int, int]) -> dict[int, int]:
    """From A's nodes to B's, in A's order. `leaves` is the same for the two runs' leaves."""
    pairs = _Pairs(a, b)
    for leaf, node in a.leaf_nodes.items():
        if leaves.get(leaf) in b.leaf_nodes:
            pairs.join(node, b.leaf_nodes[leaves[leaf]])
    by_value, by_code, by_operation = ((label(a), label(b)) for label in (_by_value, _by_code, _by_operation))
    results = results_taken(a, b)
    # What is beyond doubt comes first, whichever results it takes: those may be what changed.
    pairs.spread(_Likeness(by_value, _UNTOLD, in_order=False))
    pairs.join_common_start(_Likeness(by_code, _UNTOLD))
    pairs.spread(_Likeness(by_value, results))
    pairs.spread(_Likeness(by_code, results))
    loosest = _Likeness(by_operation, results)
    pairs.join_common_start(loosest)
    pairs.spread(loosest)
    pairs.join_leftovers()
    pairs.spread(loosest)
    return dict(sorted(pairs.of_a.items()))


def results_taken(a: Flow, b: Flow) -> tuple[Results, Results]:
    """Unless both traces tell a node's results apart, neither does."""
    if a.graph.later_results is None or b.graph.later_results is None:
        return _UNTOLD
    return a.later_results, b.later_results


def _by_value(flow: Flow) -> list[Hashable]:
    """A node inside a call goes with the call, even where another call computed the same."""
    labels = _by_code(flow)
    for node in range(len(flow.event.values)):
        if flow.nodes[node].role != "inner" and (value := flow.value(node)):
            labels[node] = flow.nodes[node].op, value.shape, f"{value.norm:.5g}"
    return labels


def _by_code(flow: Flow) -> list[Hashable]:
    kinds = {ABSENT: ""} | {index: scope.kind for index, scope in enumerate(flow.graph.scopes)}
    return [(node.op, flow.trace.places[node.place].code, kinds[node.scope]) for node in flow.nodes]


def _by_operation(flow: Flow) -> list[Hashable]:
    return list(flow.ops)


def grouped(items: Iterable[int], key: Callable[[int], Hashable]) -> dict[Hashable, list[int]]:
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return groups


class _Pairs:
    def __init__(self, a: Flow, b: Flow) -> None:
        self._a, self._b = a, b
        self.of_a: dict[int, int] = {}
        self._of_b: dict[int, int] = {}
        self._joined: list[tuple[int, int]] = []

    def join(self, a: int, b: int) -> None:
        if a not in self.of_a and b not in self._of_b:
            self.of_a[a], self._of_b[b] = b, a
            self._joined.append((a, b))

    def join_common_start(self, alike: _Likeness) -> None:
        """For as long as the runs make the same nodes from the same operands, as loops of different lengths do."""
        own = [a for a, node in enumerate(self._a.nodes) if a not in self.of_a and node.leaf == ABSENT]
        theirs = [b for b, node in enumerate(self._b.nodes) if b not in self._of_b and node.leaf == ABSENT]
        for a, b in zip(own, theirs):
            if alike.labels[0][a] != alike.labels[1][b] or not self._take_the_same(a, b, alike):
                return
            self.join(a, b)

    def _take_the_same(self, a: int, b: int, alike: _Likeness) -> bool:
        wanted = tuple(ABSENT if child == ABSENT else self.of_a.get(child) for child in self._a.nodes[a].edges)
        own, theirs = alike.results
        same_results = all(own.get((a, slot)) == theirs.get((b, slot)) for slot in range(len(wanted)))
        return same_results and wanted == self._b.nodes[b].edges

    def spread(self, alike: _Likeness) -> None:
        """Towards the loss while that finds any, and then away from it."""
        self._upwards(0, alike)
        risen = len(self._joined)
        self._join_alike(self._a.graph.roots, self._b.graph.roots, alike.labels)
        for a, b in self._joined:  # Grows as it goes.
            self._upwards(risen, alike)
            risen = len(self._joined)
            self._join_alike(self._a.nodes[a].edges, self._b.nodes[b].edges, alike.labels)

    def _upwards(self, start: int, alike: _Likeness) -> None:
        while start < len(self._joined):
            a, b = self._joined[start]
            start += 1
            theirs = _free_users(self._b, b, alike.labels[1], alike.results[1], self._of_b)
            for key, own in _free_users(self._a, a, alike.labels[0], alike.results[0], self.of_a).items():
                if len(own) == len(theirs.get(key, ())) and (alike.in_order or len(own) == 1):
                    for pair in zip(own, theirs[key]):
                        self.join(*pair)

    def _join_alike(self, own: Sequence[int], theirs: Sequence[int], labels: Labels) -> None:
        for a, b in zip(own, theirs):
            if ABSENT in (a, b) or self._a.nodes[a].leaf != ABSENT or self._b.nodes[b].leaf != ABSENT:
                continue
            if labels[0][a] == labels[1][b]:
                self.join(a, b)

    def join_leftovers(self) -> None:
        """Nodes with a change on both sides pair up if they lie above the same pair."""
        own = _leftovers(self._a, {a: a for a in self.of_a})
        theirs = _leftovers(self._b, self._of_b)
        for key, nodes in own.items():
            for pair in zip(nodes, theirs.get(key, ())):
                self.join(*pair)


def _free_users(
    flow: Flow, node: int, labels: Sequence[Hashable], results: Results, taken: Mapping[int, int]
) -> dict[Hashable, list[int]]:
    """By their label, the result that they take and its position. Those that commute come again, with no position."""
    users = [(user, slot, results.get((user, slot))) for user, slot in flow.parents[node] if user not in taken]
    groups: dict[Hashable, list[int]] = defaultdict(list)
    for user, slot, result in users:
        groups[labels[user], result, slot].append(user)
    for user, _, result in users:
        if flow.commutes(user):
            groups[labels[user], result].append(user)
    return groups


def _leftovers(flow: Flow, in_a: Mapping[int, int]) -> dict[Hashable, list[int]]:
    """By their operation and by the latest paired node below them, as A numbers it."""
    below: list[int] = []
    for node in range(len(flow.nodes)):
        below.append(in_a[node] if node in in_a else max((below[c] for c in flow.children(node)), default=ABSENT))
    free = (node for node, base in enumerate(below) if node not in in_a and base != ABSENT)
    return grouped(free, lambda node: (flow.ops[node], below[node]))
