"""The same pass of two runs, node against node."""

import functools
import itertools
import math
from collections import defaultdict, deque
from collections.abc import Iterator
from typing import NamedTuple

from explorer.analysis.comparing.alignment import results_taken
from explorer.analysis.comparing.distance import APART, UNKNOWN, Distance, distance
from explorer.analysis.comparing.gradient_rows import noise_of
from explorer.analysis.flow import Flow
from explorer.trace.model import ABSENT, Summary


class Fork(NamedTuple):
    """The runs go on from different results of one node."""

    node: int
    results: tuple[int, int]


class Arrivals(NamedTuple):
    a: Summary | None
    b: Summary | None
    result: int | None = None  # None for a node that has only one.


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


def gradients_of(flow: Flow, node: int) -> list[Summary | None]:
    """What reached each of a node's results. Under autograd.grad a leaf's node may not fire."""
    leaf = flow.nodes[node].leaf
    if node in flow.fired or leaf == ABSENT:
        return flow.incoming_by_result(node)
    return [gradient.added for gradient in flow.event.leaves if gradient.leaf == leaf and gradient.added]


class PassPair:
    """Methods take A's ids."""

    def __init__(self, a: Flow, b: Flow, partners: dict[int, int]) -> None:
        self.a, self.b = a, b
        self.partners = partners
        self._results = results_taken(a, b)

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

    def gradients(self, node: int) -> Arrivals:
        """Of a node with several results, at the one where they are furthest apart."""
        own, theirs = gradients_of(self.a, node), gradients_of(self.b, self.partners[node])
        if len(own) <= 1 and len(theirs) <= 1:
            return Arrivals(next(iter(own), None), next(iter(theirs), None))
        each = [Arrivals(a, b, result) for result, (a, b) in enumerate(itertools.zip_longest(own, theirs)) if a or b]
        return max(each, key=lambda at: self.between_gradients(at.a, at.b).error, default=Arrivals(None, None))

    def between_gradients(self, a: Summary | None, b: Summary | None) -> Distance:
        if not a or not b:
            return APART if a or b else UNKNOWN
        apart = distance(a, b)
        negligible = a.norm < self.noise and b.norm < self.noise and math.isfinite(apart.error)
        return Distance(0.0, apart.basis) if negligible else apart

    def slots(self, node: int) -> list[tuple[int, int]]:
        """The positions of its operands in each run. One that the other run lacks comes with ABSENT."""
        other = self.partners.get(node, ABSENT)
        own, theirs = range(len(self.a.operands(node))), range(len(self.b.operands(other)))
        matched = self._matched(node) if self.a.commutes(node) and self.b.commutes(other) else {}
        own_left = [slot for slot in own if slot not in matched]
        theirs_left = sorted(set(theirs) - set(matched.values()))
        left = itertools.zip_longest(own_left, theirs_left, fillvalue=ABSENT)
        return sorted([*matched.items(), *left], key=lambda slots: (slots[0] == ABSENT, slots))

    def _matched(self, node: int) -> dict[int, int]:
        """Whatever their order, the positions that hold the same result of counterparts."""
        other = self.partners.get(node, ABSENT)
        own_results, their_results = self._results
        free: dict[object, deque[int]] = defaultdict(deque)
        for slot, child in enumerate(self.b.operands(other)):
            free[child, their_results.get((other, slot))].append(slot)
        matched = {}
        for slot, child in enumerate(self.a.operands(node)):
            if alike := free[self.partners.get(child), own_results.get((node, slot))]:
                matched[slot] = alike.popleft()
        return matched

    def operands(self, node: int) -> Iterator[tuple[int, int]]:
        """The nodes in those positions. The operands of ABSENT are the roots."""
        own, theirs = self.a.operands(node), self.b.operands(self.partners.get(node, ABSENT))
        for a, b in self.slots(node):
            yield ABSENT if a == ABSENT else own[a], ABSENT if b == ABSENT else theirs[b]

    def changed_results(self, node: int) -> Iterator[Fork]:
        """The operands of which each run takes another result."""
        for slots, (own, theirs) in zip(self.slots(node), self.operands(node)):
            results = self._results_at((node, self.partners.get(node, ABSENT)), slots)
            if self.partners.get(own) == theirs and results[0] != results[1]:
                yield Fork(own, results)

    def fork_behind(self, own: int, theirs: int) -> Fork | None:
        """For two nodes that do the same to different results of one call."""
        while ABSENT not in (own, theirs) and self.a.ops[own] == self.b.ops[theirs]:
            results = self._results_at((own, theirs), (0, 0))
            own = next(iter(self.a.operands(own)), ABSENT)
            theirs = next(iter(self.b.operands(theirs)), ABSENT)
            if self.partners.get(own) == theirs:
                return Fork(own, results) if results[0] != results[1] else None
        return None

    def _results_at(self, nodes: tuple[int, int], slots: tuple[int, int]) -> tuple[int, int]:
        own, theirs = self._results
        return own.get((nodes[0], slots[0]), 0), theirs.get((nodes[1], slots[1]), 0)

    def changed_operands(self, node: int) -> list[tuple[int, int]]:
        """Those that are not each other's counterparts."""
        return [(a, b) for a, b in self.operands(node) if (a, b) != (ABSENT, ABSENT) and self.partners.get(a) != b]

    @functools.cached_property
    def swaps(self) -> dict[int, int]:
        """Each operation with the one that follows it in A and precedes it in B, as in `sqrt(x + eps)`."""
        found = {}
        for first in self.partners:
            for input_in_a, second_in_b in self.changed_operands(first):
                second = self.partners_of_b.get(second_in_b)
                if second is None or first not in self.a.children(second):
                    continue
                if self.partners.get(input_in_a) in self.b.children(second_in_b):
                    found[first] = second
        return found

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
