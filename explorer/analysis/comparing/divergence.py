"""Where two runs part: step by step, through each step's passes, its gradients and its update."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from explorer.analysis import words
from explorer.analysis.comparing.gradient_rows import Row
from explorer.analysis.comparing.harmless import difference_to_blame
from explorer.analysis.comparing.pairing import Round, RunPair
from explorer.analysis.comparing.parting import Search, Tally
from explorer.analysis.comparing.pass_pair import PassPair
from explorer.analysis.comparing.sites import Parting
from explorer.analysis.comparing.step_parting import extra_passes, step_gradients, updates
from explorer.analysis.comparing.structure import Edit, edits
from explorer.trace.model import Pass


@dataclass(frozen=True)
class Divergence:
    first: Parting | None  # The first difference that was seen, other than harmless ones.
    harmless: Parting | None  # The first after which the gradients still agreed.
    onset: Parting | None  # An earlier difference than either, within the tolerance.
    seen: Tally  # The tensors that were compared before `first`, or in all.
    unseen: list[str]  # Sentences: why the runs may have parted sooner, or elsewhere.
    structure: list[Edit]
    structure_of: PassPair | None  # The first passes whose graphs differ.
    graphs_compared: bool


def divergence(runs: RunPair, rows: Sequence[Row], tolerance: float) -> Divergence:
    walk = _Walk(runs, rows, tolerance)
    first = walk.first()
    onset = None
    if first or walk.harmless:
        exact = _Walk(runs, rows, 0.0)
        found = exact.first()
        onset = exact.harmless or found
    if onset and onset.distance.exceeds(tolerance):
        onset = None
    distinct = {(pair.a.event.graph, pair.b.event.graph): pair for pair in reversed(runs.passes or walk.visited)}
    in_order = sorted(distinct.values(), key=lambda pair: pair.a.event.number)
    differing = ((listed, pair) for pair in in_order if (listed := edits(pair)))
    structure, pair = next(differing, (list[Edit](), None))
    unseen = [*walk.unseen(), *_earlier_losses(runs, walk, tolerance)]
    return Divergence(first, walk.harmless, onset, walk.seen, unseen, structure, pair, bool(distinct))


class _Walk:
    def __init__(self, runs: RunPair, rows: Sequence[Row], tolerance: float) -> None:
        self._runs, self._tolerance = runs, tolerance
        self._rows: dict[int, list[Row]] = defaultdict(list)
        for row in rows:
            self._rows[row.step or 1].append(row)
        self._split = ""
        self._harmless_passes: PassPair | None = None  # The latest that differed, and left the gradients alike.
        self._searched: set[int] = set()  # A's passes that are accounted for.
        self.seen: Tally = Counter()
        self.harmless: Parting | None = None
        self.visited: list[PassPair] = []
        self.reached = min(runs.a.pass_count, runs.b.pass_count)

    def first(self) -> Parting | None:
        for number, (a, b) in self._runs.rounds.items():
            if found := self._in_round(number, a, b):
                event = found.a.event
                self.reached = event.number if isinstance(event, Pass) else a.end
                return found
        return None

    def _in_round(self, number: int, a: Round, b: Round) -> Parting | None:
        rows = self._rows[number]
        agree = bool(rows) and all(row.match for row in rows) and self._reaches_all(rows, a, b)
        if found := self._in_passes(number, a, b, agree):
            if found.kind == "passes" and bool(a.steps) != bool(b.steps) and self._same_pass_count:
                return found  # The same passes, and a step is missing between them.
            if agree:
                self.harmless = self.harmless or found
            elif not (self._split and found.kind == "passes"):
                return found
        if unequal := [row for row in rows if row.compared and not row.match]:
            return step_gradients(self._runs, unequal, a, b)
        found = updates(self._runs, number, a, b, self._tolerance, self.seen)
        if found and self._may_be_rounding(number, a, b):
            self.harmless = self.harmless or found
            return None
        return found

    @property
    def _same_pass_count(self) -> bool:
        return self._runs.a.pass_count == self._runs.b.pass_count

    def _reaches_all(self, rows: list[Row], a: Round, b: Round) -> bool:
        """The rows leave out a leaf that gets a gradient in one run only, and say nothing of a pass that raised."""
        fed = [{g.leaf for event in one.passes for g in event.leaves if g.added} for one in (a, b)]
        raised = any(event.failure for one in (a, b) for event in one.passes)
        return not raised and {self._runs.leaves.get(leaf) for leaf in fed[0]} == fed[1]

    def _in_passes(self, number: int, a: Round, b: Round, agree: bool) -> Parting | None:
        pairs = self._runs.passes_of(a, b)
        split = self._runs.is_split_differently(a, b)
        found = None
        for pair in pairs:
            self.visited.append(pair)
            found = self._in_pass(pair, agree)
            if found:
                break
        self._searched.update(event.number for event in (a.passes if split else (p.a.event for p in pairs)))
        if not split:
            return found
        if found and (weight := Search(pairs[0], self._tolerance, Counter()).weights()):
            return weight
        if found:  # Passes over different shares of the data are bound to differ.
            self._split = f"A takes {a.size} where B takes {b.size}, so their nodes cannot be set side by side."
        return extra_passes(number, a, b)

    def _in_pass(self, pair: PassPair, agree: bool) -> Parting | None:
        if self._harmless_passes and not agree:
            return difference_to_blame(pair, self._harmless_passes, self._tolerance, self.seen)
        found = next(Search(pair, self._tolerance, self.seen).each(), None)
        if found and agree:
            self._harmless_passes = pair
        return found

    def _may_be_rounding(self, number: int, a: Round, b: Round) -> bool:
        """An optimizer such as Adam blows rounding up, in a gradient that should be 0."""
        settings = [[(step.name, step.lr) for step in one.steps] for one in (a, b)]
        inexact = any(row.figures and row.figures.relative_error for row in self._rows[number])
        return settings[0] == settings[1] and inexact and all(row.match for row in self._rows[number + 1])

    def was_searched(self, number: int) -> bool:
        return number in self._searched

    def unseen(self) -> Iterator[str]:
        if self._split:
            yield self._split
        for run, flows in (("A", [pair.a for pair in self.visited]), ("B", [pair.b for pair in self.visited])):
            if any(flow.nodes and not flow.event.values for flow in flows):
                yield f"The trace of {run} has no forward values or inputs, so of those only the loss was compared."
        if missed := self.reached - sum(number <= self.reached for number in self._searched):
            which = f"{missed:,} of the first {words.count(self.reached, 'pass')}"
            yield f"{which} {'was' if missed == 1 else 'were'} not kept in full in both runs, and not compared."


def _earlier_losses(runs: RunPair, walk: _Walk, tolerance: float) -> Iterator[str]:
    """Of passes that were not kept, the loss is still known."""
    if walk.harmless or any(a.end != b.end for a, b in runs.rounds.values() if a.steps and b.steps):
        return
    theirs = {(span.first, span.passes): span.loss for span in runs.b.history}
    for span in runs.a.history:
        own, other = span.loss, theirs.get((span.first, span.passes))
        last = span.first + span.passes - 1
        if own is None or other is None or last > walk.reached or walk.was_searched(last):
            continue
        if not (math.isclose(own, other, rel_tol=max(tolerance, 1e-6)) or (math.isnan(own) and math.isnan(other))):
            where = f"pass {last:,}" if span.passes == 1 else f"passes {span.first:,}–{last:,}"
            start = max(span.first - 1, 1)
            yield f"The losses already differ in {where}. To look there, record with --start-at {start}."
            return
