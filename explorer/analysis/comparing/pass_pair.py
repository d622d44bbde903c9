"""The same pass of two runs, node against node."""

import functools
import math
from collections import defaultdict
from collections.abc import Iterator

from explorer.analysis.comparing.distance import APART, UNKNOWN, Distance, distance
from explorer.analysis.comparing.gradient_rows import noise_of
from explorer.analysis.flow import Flow
from explorer.trace.model import ABSENT, Summary

_COMMUTING = {"add", "mul", "maximum", "minimum"}


def value_of(flow: Flow, node: int) -> Summary | None:
    """A format 1 trace has only the starting weights."""
    if node == ABSENT:
        return None
    if flow.event.values:
        index = flow.event.values[node]
        return None if index == ABSENT else flow.event.tensors[index]
    leaf = flow.nodes[node].leaf
    return flow.trace.leaves[leaf].value if leaf != ABSENT and flow.event.number == 1 else None


def constant_of(flow: Flow, constant: int) -> Summary | None:
    index = flow.event.constants[constant] if flow.event.constants else ABSENT
    return None if index == ABSENT else flow.event.tensors[index]


def gradients_of(flow: Flow, node: int) -> list[Summary]:
    """What reached a node. Under autograd.grad a leaf's node may not fire."""
    leaf = flow.nodes[node].leaf
    if node in flow.fired or leaf == ABSENT:
        return flow.incoming(node)
    return [gradient.added for gradient in flow.event.leaves if gradient.leaf == leaf and gradient.added]


class PassPair:
    """Methods take A's ids."""

    def __init__(self, a: Flow, b: Flow, partners: dict[int, int]) -> None:
        self.a, self.b = a, b
        self.partners = partners

    @functools.cached_property
    def partners_of_b(self) -> dict[int, int]:
        return {b: a for a, b in self.partners.items()}

    @functools.cached_property
    def noise(self) -> float:
        return noise_of(gradient.added for gradient in self.a.event.leaves)

    def values(self, node: int) -> tuple[Summary | None, Summary | None]:
        return value_of(self.a, node), value_of(self.b, self.partners[node])

    def value_distance(self, node: int) -> Distance:
        """A result that cancels, such as the mean of centred values, is the rounding noise of its operands."""
        a, b = self.values(node)
        apart = distance(a, b)
        if a and b and apart.error and a.shape == b.shape:
            noise = noise_of(value_of(self.a, child) for child in self.a.children(node))
            if a.norm < noise and b.norm < noise:
                return Distance(0.0, apart.basis)
        return apart

    def gradients(self, node: int) -> tuple[Summary | None, Summary | None]:
        """Of a node with several results, the two that are furthest apart."""
        own, theirs = gradients_of(self.a, node), gradients_of(self.b, self.partners[node])
        if len(own) == len(theirs) > 1:
            return max(zip(own, theirs), key=lambda both: self.between_gradients(*both).error)
        return next(iter(own), None), next(iter(theirs), None)

    def between_gradients(self, a: Summary | None, b: Summary | None) -> Distance:
        if not a or not b:
            return APART if a or b else UNKNOWN
        apart = distance(a, b)
        negligible = a.norm < self.noise and b.norm < self.noise and math.isfinite(apart.error)
        return Distance(0.0, apart.basis) if negligible else apart

    def slots(self, node: int) -> list[tuple[int, int]]:
        """The positions of its operands in each run. One that the other run lacks comes with ABSENT."""
        own, theirs = self._edges(node)
        if node != ABSENT and self.a.ops[node] in _COMMUTING and len(own) == len(theirs) == 2:
            crossed = [(0, 1), (1, 0)]
            if self._likeness(node, crossed) > self._likeness(node, [(0, 0), (1, 1)]):
                return crossed
        longest = range(max(len(own), len(theirs)))
        return [(slot if slot < len(own) else ABSENT, slot if slot < len(theirs) else ABSENT) for slot in longest]

    def operands(self, node: int) -> Iterator[tuple[int, int]]:
        """The nodes in those positions."""
        own, theirs = self._edges(node)
        for a, b in self.slots(node):
            yield ABSENT if a == ABSENT else own[a], ABSENT if b == ABSENT else theirs[b]

    def changed_results(self, node: int) -> Iterator[tuple[int, tuple[int, int]]]:
        """The operands of which each run takes another result, with those results."""
        for slots, (own, theirs) in zip(self.slots(node), self.operands(node)):
            results = self._results(node, slots)
            if self.partners.get(own) == theirs and results[0] != results[1]:
                yield own, results

    def _edges(self, node: int) -> tuple[tuple[int, ...], tuple[int, ...]]:
        """Those of ABSENT are the roots."""
        if node == ABSENT:
            return self.a.graph.roots, self.b.graph.roots
        return self.a.nodes[node].edges, self.b.nodes[self.partners[node]].edges

    def _results(self, node: int, slots: tuple[int, int]) -> tuple[int, int]:
        """Unless both traces tell, they count as the same."""
        if self.a.graph.later_results is None or self.b.graph.later_results is None:
            return 0, 0
        own, theirs = (node, slots[0]), (self.partners.get(node, ABSENT), slots[1])
        return self.a.later_results.get(own, 0), self.b.later_results.get(theirs, 0)

    def _likeness(self, node: int, slots: list[tuple[int, int]]) -> tuple[int, int]:
        """How many of these positions hold counterparts, and how many of those the same result."""
        own, theirs = self._edges(node)
        alike = [self._results(node, (a, b)) for a, b in slots if self.partners.get(own[a]) == theirs[b]]
        return len(alike), sum(a == b for a, b in alike)

    def changed_operands(self, node: int) -> list[tuple[int, int]]:
        """Those that are not each other's counterparts."""
        return [(a, b) for a, b in self.operands(node) if (a, b) != (ABSENT, ABSENT) and self.partners.get(a) != b]

    @functools.cached_property
    def constants(self) -> dict[int, list[tuple[int, int]]]:
        """By node, the constants that it is given in both runs: by name, and then in order if as many are left."""
        own, theirs = _constants_by_user(self.a), _constants_by_user(self.b)
        found = {}
        for node, mine in own.items():
            others = theirs.get(self.partners.get(node, ABSENT), [])
            named = {name: b for b in others if (name := self.b.graph.constants[b].name)}
            pairs = {a: named.pop(name) for a in mine if (name := self.a.graph.constants[a].name) in named}
            left = [a for a in mine if a not in pairs], [b for b in others if b not in pairs.values()]
            found[node] = [*pairs.items(), *(zip(*left) if len(left[0]) == len(left[1]) else ())]
        return found

    def constant_distance(self, own: int, theirs: int) -> Distance:
        """An input's shape decides how it broadcasts, so that counts too."""
        a, b = constant_of(self.a, own), constant_of(self.b, theirs)
        return APART if a and b and a.shape != b.shape else distance(a, b)


def _constants_by_user(flow: Flow) -> dict[int, list[int]]:
    found = defaultdict(list)
    for index, constant in enumerate(flow.graph.constants):
        for user in constant.users:
            found[user].append(index)
    return found
