"""Finds each node's counterpart in another run's graph.

Pairs spread from the leaves along the edges: first between nodes with the same value, then with the same code, then
with the same operation. Names and line numbers play no part, and the time is about linear in the edges.
"""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence

from explorer.analysis.flow import Flow
from explorer.trace.model import ABSENT

Labels = tuple[Sequence[Hashable], Sequence[Hashable]]


def align(a: Flow, b: Flow, leaves: Mapping[int, int]) -> dict[int, int]:
    """From A's nodes to B's, in A's order. `leaves` is the same for the two runs' leaves."""
    pairs = _Pairs(a, b)
    for leaf, node in a.leaf_nodes.items():
        if leaves.get(leaf) in b.leaf_nodes:
            pairs.join(node, b.leaf_nodes[leaves[leaf]])
    for label in (_by_value, _by_code, _by_operation):
        pairs.spread((label(a), label(b)))
    pairs.join_leftovers()
    pairs.spread((_by_operation(a), _by_operation(b)))
    return dict(sorted(pairs.of_a.items()))


def _by_value(flow: Flow) -> list[Hashable]:
    labels = _by_code(flow)
    for node, index in enumerate(flow.event.values):
        if index != ABSENT and (value := flow.event.tensors[index]).measured:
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

    def spread(self, labels: Labels) -> None:
        """Towards the loss while that finds any, so that loops of different lengths line up at their starts."""
        self._upwards(0, labels)
        risen = len(self._joined)
        self._join_alike(self._a.graph.roots, self._b.graph.roots, labels)
        for a, b in self._joined:  # Grows as it goes.
            self._upwards(risen, labels)
            risen = len(self._joined)
            self._join_alike(self._a.nodes[a].edges, self._b.nodes[b].edges, labels)

    def _upwards(self, start: int, labels: Labels) -> None:
        while start < len(self._joined):
            a, b = self._joined[start]
            start += 1
            theirs = _free_users(self._b, b, labels[1], self._of_b)
            for key, own in _free_users(self._a, a, labels[0], self.of_a).items():
                if len(own) == len(theirs.get(key, ())):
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
    flow: Flow, node: int, labels: Sequence[Hashable], taken: Mapping[int, int]
) -> dict[Hashable, list[int]]:
    users: dict[Hashable, list[int]] = defaultdict(list)
    for parent, slot in flow.parents[node]:
        if parent not in taken:
            users[labels[parent], slot].append(parent)
    return users


def _leftovers(flow: Flow, in_a: Mapping[int, int]) -> dict[Hashable, list[int]]:
    """By their operation and by the latest paired node below them, as A numbers it."""
    below: list[int] = []
    for node in range(len(flow.nodes)):
        below.append(in_a[node] if node in in_a else max((below[c] for c in flow.children(node)), default=ABSENT))
    free = (node for node, base in enumerate(below) if node not in in_a and base != ABSENT)
    return grouped(free, lambda node: (flow.ops[node], below[node]))
