"""Keeps a run of any length within bounds: its first passes, its latest, and each that differs from all before."""

import math
from collections import Counter, deque
from dataclasses import dataclass, field

import msgspec

from explorer.trace import Change, Event, Gap, Graph, Pass, Repeated, Span, Term

MB = 2**20
MOST_SPANS = 256
MOST_REPEATED = 64
MOST_SIGNATURES = 4096
MOST_CHANGES = 200  # After any one pass.
CONTEXT = 8  # Passes kept on each side of an unusual one, up to the edges of its accumulation window.


@dataclass
class Budget:
    passes: int
    bytes: int
    least: int = 2  # Passes allowed whatever their size.

    def take(self, unit: "Unit") -> bool:
        if self.least <= 0 and (self.passes <= 0 or self.bytes < unit.bytes):
            return False
        self.passes, self.bytes, self.least = self.passes - 1, self.bytes - unit.bytes, self.least - 1
        return True


@dataclass(eq=False)
class Unit:
    """A pass and the changes that follow it."""

    graph: Graph
    event: Pass
    changes: list[Change] = field(default_factory=list)
    bytes: int = 0
    keep: bool = False
    unusual: bool = False

    @property
    def steps(self) -> int:
        return sum(change.kind == "step" for change in self.changes)

    def signatures(self, since_step: int) -> tuple[int, int]:
        """Equal for passes that no rule could tell apart: in outline, and in details that may vary harmlessly."""
        event = self.event
        states = [g.added and (g.added.finite, g.added.norm == 0, g.before is None) for g in event.leaves]
        norm = max((g.added.norm for g in event.leaves if g.added and g.added.finite), default=0.0)
        scale = round(math.log10(norm) / 2) if 0 < norm < math.inf else None
        cuts = frozenset((node.cuts, node.broadcast) for node in self.graph.nodes)
        changes = frozenset((change.kind, change.place) for change in self.changes)
        shares = frozenset((f"{term.weight:.1e}", term.items) for term in event.terms if term.mean)
        window = since_step if self.steps else 0
        outline = hash((event.place, event.failure, frozenset(states), scale, cuts, changes, window))
        alone = self.steps and all(g.before is None or not g.before.norm for g in event.leaves)
        return outline, hash((outline, tuple(states), None if alone else shares))


class Retention:
    def __init__(self) -> None:
        self._opening: list[Change] = []
        self._kept: list[Unit | Gap] = []
        self._recent: deque[Unit] = deque()
        self._first: Budget | None = Budget(100, 16 * MB)
        # Apart, so that a loss whose weight drifts cannot use up the room that a later fault needs.
        self._unusual, self._varied = Budget(48, 10 * MB), Budget(24, 4 * MB)
        self._non_finite = Budget(24, 10 * MB, least=4)
        self._outlines: set[int] = set()
        self._details: set[int] = set()
        self._harms: set[int] = set()
        self._last_step = 0  # The pass before it.
        self._following, self._budget = 0, self._unusual
        self.first_lost: int | None = None  # The first unusual pass that there was no room for.
        self._graphs: deque[Graph] = deque(maxlen=8)
        self.history: list[Span] = []
        self._span_passes = 1

    def add_pass(self, graph: Graph, event: Pass) -> None:
        self._close_latest()
        graph = next((known for known in self._graphs if known == graph), None) or graph
        size = sum(len(tensor.data) + 100 for tensor in event.tensors)
        size += sum(2 * len(gradient.after.data) for gradient in event.leaves if gradient.after)
        if not any(known is graph for known in self._graphs):
            self._graphs.append(graph)
            size += 100 * len(graph.nodes)
        self._recent.append(Unit(graph, event, bytes=size))
        self._summarize(event)
        while len(self._recent) > 32 or (len(self._recent) > 2 and sum(u.bytes for u in self._recent) > 8 * MB):
            self._retire(self._recent.popleft())

    def add_change(self, change: Change) -> None:
        changes = self._recent[-1].changes if self._recent else self._opening
        changes[MOST_CHANGES - 1 :] = [change]

    def _close_latest(self) -> None:
        if not self._recent:
            return
        unit = self._recent[-1]
        outline, details = unit.signatures(unit.event.number - self._last_step)
        self._last_step = unit.event.number if unit.steps else self._last_step
        unit.unusual = _is_new(outline, self._outlines)
        new = _is_new(details, self._details) or unit.unusual
        if self._first and self._first.take(unit):
            unit.keep = True
            return
        self._first = None
        if unit.unusual or (new and not self._following):
            self._following, self._budget = CONTEXT, self._unusual if unit.unusual else self._varied
        budget = self._non_finite if self._budget is self._unusual and not unit.event.finite else self._budget
        # Overflows that GradScaler skips are routine. However many came before, the first that does harm is kept.
        harm = (unit.event.finite_loss, bool(unit.steps))
        first_harm = not unit.event.finite and _is_new(hash(harm), self._harms)
        unit.keep = first_harm or (self._following > 0 and budget.take(unit))
        self._following = 0 if unit.steps else max(self._following - 1, 0)
        steps = 0
        for earlier in list(self._recent)[-2 : -2 - CONTEXT : -1] if new and unit.keep else ():
            steps += bool(earlier.steps)
            if steps > 1:
                break
            earlier.keep = earlier.keep or budget.take(earlier)

    def _retire(self, unit: Unit) -> None:
        if unit.keep:
            self._kept.append(unit)
            return
        if unit.unusual:
            self.first_lost = self.first_lost or unit.event.number
        last = self._kept[-1] if self._kept else None
        gap = last if isinstance(last, Gap) else Gap(0, 0, 0, False, ())
        cleared = any(change.kind == "clear" for change in unit.changes)
        pending = () if cleared or unit.steps else _with_pass(gap.pending, unit.event)
        self._kept[len(self._kept) - (gap is last) :] = [
            Gap(gap.passes + 1, gap.steps + unit.steps, gap.rounds + bool(unit.steps), gap.cleared or cleared, pending)
        ]

    def _summarize(self, event: Pass) -> None:
        added = {g.leaf: g.added.norm for g in event.leaves if g.added and g.added.measured}
        span = Span(event.number, 1, event.loss, tuple(added.get(leaf) for leaf in range(max(added, default=-1) + 1)))
        if self.history and self.history[-1].passes < self._span_passes:
            self.history[-1] = _merged(self.history[-1], span)
            return
        if len(self.history) == MOST_SPANS:
            self.history = [_merged(one, other) for one, other in zip(self.history[::2], self.history[1::2])]
            self._span_passes *= 2
        self.history.append(span)

    def finish(self) -> tuple[tuple[Graph, ...], tuple[Event, ...]]:
        graphs: dict[Graph, int] = {}
        events: list[Event] = [*self._opening]
        for unit in (*self._kept, *self._recent):
            if isinstance(unit, Gap):
                events.append(unit)
            else:
                events += [msgspec.structs.replace(unit.event, graph=graphs.setdefault(unit.graph, len(graphs)))]
                events += unit.changes
        return tuple(graphs), tuple(events)


def _is_new(signature: int, seen: set[int]) -> bool:
    if signature in seen or len(seen) >= MOST_SIGNATURES:
        return False
    seen.add(signature)
    return True


def _with_pass(pending: tuple[Repeated, ...] | None, event: Pass) -> tuple[Repeated, ...] | None:
    if pending is None or event.kind == "grad":
        return pending
    counts: Counter[tuple[int, tuple[Term, ...]]] = Counter({(r.place, r.terms): r.times for r in pending})
    counts[event.place, event.terms] += 1
    return tuple(Repeated(*key, times) for key, times in counts.items()) if len(counts) <= MOST_REPEATED else None


def _worst(one: float | None, other: float | None) -> float | None:
    if one is None or other is None:
        return other if one is None else one
    return math.nan if math.isnan(one) or math.isnan(other) else max(one, other)


def _merged(one: Span, other: Span) -> Span:
    width = max(len(one.norms), len(other.norms))
    left, right = (span.norms + (None,) * (width - len(span.norms)) for span in (one, other))
    return Span(one.first, one.passes + other.passes, _worst(one.loss, other.loss), tuple(map(_worst, left, right)))
