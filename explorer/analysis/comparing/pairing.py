"""Which leaves, steps and passes of two runs correspond."""

import functools
import re
from collections.abc import Callable, Collection, Hashable
from dataclasses import dataclass, field

from explorer.analysis import words
from explorer.analysis.comparing.alignment import align, grouped
from explorer.analysis.comparing.pass_pair import PassPair
from explorer.analysis.flow import Flow
from explorer.trace.model import Change, Gap, Leaf, Pass, Trace

_INDEX = re.compile(r"(?<=\.)\d{1,9}(?=\.)")


def pair_leaves(
    first: Trace, second: Trace, ids_a: Collection[int], ids_b: Collection[int]
) -> tuple[list[tuple[int, int]], list[str]]:
    """The pairs, and the names that are left over.

    An inserted layer renumbers those after it, so a leaf's start counts for more than the numbers in its name. What
    names do not pair goes by shape in order of making, since the two scripts may call the model differently.
    """
    pairs: dict[int, int] = {}

    def left(trace: Trace, ids: Collection[int], taken: Collection[int]) -> list[int]:
        return sorted(set(ids) - set(taken), key=lambda leaf: (trace.leaves[leaf].born, leaf))

    def pair_by(key: Callable[[Leaf], Hashable], renumbered: bool = False) -> None:
        theirs = grouped(left(second, ids_b, pairs.values()), lambda leaf: key(second.leaves[leaf]))
        for shared, own in grouped(left(first, ids_a, pairs), lambda leaf: key(first.leaves[leaf])).items():
            others = theirs.get(shared, [])
            if not renumbered:
                pairs.update(zip(own, others))
            elif len(own) == len(others):
                pairs.update(zip(_by_index(first, own), _by_index(second, others)))

    pair_by(lambda leaf: (_INDEX.sub("*", leaf.name), leaf.value.shape, repr(leaf.value.norm)), renumbered=True)
    pair_by(lambda leaf: leaf.name)
    pair_by(lambda leaf: leaf.value.shape)
    unpaired = [first.leaves[a].name for a in sorted(set(ids_a) - set(pairs))]
    unpaired += [second.leaves[b].name for b in left(second, ids_b, pairs.values())]
    return sorted(pairs.items()), unpaired


def _by_index(trace: Trace, leaves: list[int]) -> list[int]:
    return sorted(leaves, key=lambda leaf: [int(index) for index in _INDEX.findall(trace.leaves[leaf].name)])


@dataclass
class Round:
    """The passes that feed one step, and that step. A run's last may have none."""

    passes: list[Pass] = field(default_factory=list)
    edits: list[Change] = field(default_factory=list)  # Of the gradients, between its last pass and its step.
    steps: list[Change] = field(default_factory=list)  # Several optimizers stepping together make one step.
    end: int = 0  # The number of its last pass.
    whole: bool = True  # None of its passes can have been left out.

    @property
    def size(self) -> str:
        return words.count(len(self.passes), "pass")


def rounds(trace: Trace) -> dict[int, Round]:
    """By the number of the step."""
    number, passes = 1, 0
    found = {number: Round()}
    for event in trace.events:
        if found[number].steps and (isinstance(event, Pass) or (isinstance(event, Gap) and event.passes)):
            number += 1
        current = found.setdefault(number, Round())
        if isinstance(event, Pass):
            passes = current.end = event.number
            current.passes.append(event)
            current.edits.clear()
        elif isinstance(event, Gap) and event.passes:
            passes += event.passes
            number += event.rounds
            current.whole = False
            found.setdefault(number, Round(whole=event.pending == ())).end = passes
        elif isinstance(event, Change) and event.kind == "step":
            current.steps.append(event)
        elif isinstance(event, Change) and event.kind != "read" and not current.steps:
            current.edits.append(event)
    return {number: one for number, one in found.items() if one.passes or one.steps}


class RunPair:
    """Run A and run B."""

    def __init__(self, a: Trace, b: Trace) -> None:
        self.a, self.b = a, b
        self._aligned: dict[tuple[int, int], dict[int, int]] = {}
        self._pairs: dict[tuple[int, int], PassPair] = {}

    @functools.cached_property
    def leaves(self) -> dict[int, int]:
        return dict(pair_leaves(self.a, self.b, range(len(self.a.leaves)), range(len(self.b.leaves)))[0])

    @functools.cached_property
    def rounds(self) -> dict[int, tuple[Round, Round]]:
        """Those that both traces hold."""
        theirs = rounds(self.b)
        return {number: (own, theirs[number]) for number, own in rounds(self.a).items() if number in theirs}

    def passes_of(self, a: Round, b: Round) -> list[PassPair]:
        """In order where it is known that both start at the same point, and else by number."""
        if a.whole and b.whole:
            return [self.pair(*events) for events in zip(a.passes, b.passes)]
        return self._by_number(a.passes, b.passes) if a.end == b.end or not (a.steps and b.steps) else []

    def is_split_differently(self, a: Round, b: Round) -> bool:
        """As when a batch is taken whole in one run, and in micro-batches in the other."""
        cut_short = any(not one.steps and trace.broke_off for one, trace in ((a, self.a), (b, self.b)))
        return a.whole and b.whole and len(a.passes) != len(b.passes) and not cut_short

    @functools.cached_property
    def passes(self) -> list[PassPair]:
        """All that correspond one to one."""
        if self.a.pass_count == self.b.pass_count:
            return self._by_number(self.a.passes, self.b.passes)
        alike = [both for both in self.rounds.values() if not self.is_split_differently(*both)]
        return [pair for both in alike for pair in self.passes_of(*both)]

    def _by_number(self, own: list[Pass], theirs: list[Pass]) -> list[PassPair]:
        numbered = {event.number: event for event in theirs}
        return [self.pair(event, numbered[event.number]) for event in own if event.number in numbered]

    def pair(self, own: Pass, theirs: Pass) -> PassPair:
        numbers, graphs = (own.number, theirs.number), (own.graph, theirs.graph)
        if numbers not in self._pairs:
            a, b = Flow(self.a, own), Flow(self.b, theirs)
            if graphs not in self._aligned:
                self._aligned[graphs] = align(a, b, self.leaves)
            self._pairs[numbers] = PassPair(a, b, self._aligned[graphs])
        return self._pairs[numbers]
