"""Decides what a run of any length keeps in full: its first passes, its latest, and each that a rule has not seen."""

from collections import Counter, deque
from collections.abc import Callable, Hashable, Iterable
from typing import NamedTuple

from explorer.trace.deaths import Deaths
from explorer.trace.history import History
from explorer.trace.model import Change, Gap, Graph, LightPass, Pass, Span
from explorer.trace.records import Log
from explorer.trace.rounds import Round, Worth
from explorer.trace.stalls import stall_after
from explorer.trace.steps import Steps
from explorer.trace.timeline import MOST_BYTES, Timeline

FIRST, LATEST = 100, 32
CONTEXT = 8  # Rounds kept on each side of an unusual one, up to the edges of its accumulation window.
# Apart, so that routine overflows, or a loss whose weight drifts, cannot use up the room that a later fault needs.
ROOM = {"unusual": 48, "non-finite": 24, "varied": 24}
MOST_MARKS = 16_384
MOST_LIGHT_PASSES = 64
LARGEST_ROUND = MOST_BYTES - MOST_BYTES // 8  # Further changes start a round of their own, which can be left out.
_NO_GRAPH = Graph((), (), ())
_LEFT_OUT_PASS = Gap(passes=1, steps=0, rounds=0, cleared=False, pending=None)


class Marks(NamedTuple):
    """What the rules tell passes apart by. A pass is worth keeping when it has a mark that none before it had."""

    harms: Callable[[Round], Iterable[Hashable]]  # Kept whatever came before.
    outlines: Callable[[Round], Iterable[Hashable]]
    details: Callable[[Round], Iterable[Hashable]]  # These may also vary harmlessly.
    light: Callable[[LightPass], Hashable]


class Retention:
    def __init__(self, log: Log, marks: Marks) -> None:
        self.timeline = Timeline(log)
        self.steps = Steps(log)
        self.last_pass = 0
        self._log = log
        self._marks = marks
        self._history = History(log)
        self._deaths = Deaths(log)
        self._latest: deque[Round] = deque()
        self._latest_passes = 0  # Among those.
        self._open: Round | None = None  # The round that further changes belong to.
        self._full_passes = 0
        self._last_step = 0  # The number of the pass before it.
        self._seen: dict[str, set[int]] = {kind: set() for kind in Marks._fields}
        self._used: Counter[str] = Counter()
        self._context_left = 0
        self._context_room = "unusual"

    def add_pass(self, graph: Graph, event: Pass) -> None:
        norms = {g.leaf: g.added.norm for g in event.leaves if g.added and g.added.measured}
        self._follow_stall(event)
        self._count(Span(event.number, 1, event.loss, norms))
        if not self._start_round(event, graph):
            self._log.notice("Passes too large for a trace are kept as norms only: a fault may be missed.")
            self.timeline.add_gap(_LEFT_OUT_PASS)

    def add_change(self, change: Change) -> None:
        self.steps.changed(change)
        if self._open is None or self._open.size > LARGEST_ROUND:
            self._start_round(None, _NO_GRAPH)
        assert self._open
        self.timeline.add_change(self._open, change)

    def add_lost_pass(self, number: int) -> None:
        self._close_round()
        self._count(Span(number, 1, None, {}))
        self.timeline.add_gap(_LEFT_OUT_PASS)

    def add_light_pass(self, event: LightPass) -> None:
        self._close_round()
        self._follow_stall(event)
        self._count(Span(event.number, 1, event.loss, event.norms, light=True))
        self.timeline.add_gap(Gap(passes=1, steps=0, rounds=0, cleared=False, pending=None, light=1))
        self._keep_if_new(event)

    def add_light_step(self, after: LightPass | None, first_since_pass: bool) -> None:
        """`after` is the pass before the step, with what the step showed."""
        self._close_round()
        self.timeline.add_gap(Gap(passes=0, steps=1, rounds=int(first_since_pass), cleared=False, pending=()))
        if after:
            self._last_step = after.number
            self._keep_if_new(after)

    def finish(self) -> None:
        self._close_round()

    def _count(self, one_pass: Span) -> None:
        self._history.add(one_pass)
        self._deaths.add(one_pass)
        self.last_pass = one_pass.first
        self.steps.passed(one_pass.first, one_pass.loss)

    def _follow_stall(self, event: Pass | LightPass) -> None:
        before = self._log.rows["stalls"].get(event.place)
        if stall := stall_after(event, before):
            self._log.put("stalls", event.place, stall)
        elif before:
            self._log.drop("stalls", event.place)

    def _keep_if_new(self, event: LightPass) -> None:
        kept = self._log.rows["light_passes"]
        if not self._any_new("light", [self._marks.light(event)]):
            return
        if len(kept) < MOST_LIGHT_PASSES or event.number in kept:
            self._log.put("light_passes", event.number, event)
        else:
            self._log.notice("Too many lightly watched passes were unusual to keep: a fault may be missed.")

    def _start_round(self, event: Pass | None, graph: Graph) -> bool:
        self._close_round()
        self._open = self.timeline.start_round(event, graph)
        if self._open is None:
            return False
        self._latest.append(self._open)
        self._latest_passes += event is not None
        while self._latest_passes > LATEST or len(self._latest) > 3 * LATEST:
            oldest = self._latest.popleft()
            self._latest_passes -= oldest.event is not None
            if not oldest.keep:
                self.timeline.leave_out(oldest)
        self.timeline.fit()
        return True

    def _close_round(self) -> None:
        closed, self._open = self._open, None
        if closed is None:
            return
        if closed.event:
            self._full_passes += 1
            closed.since_step = closed.event.number - self._last_step
            self._judge(closed, closed.event)
            if closed.event.term_gradients:  # Only a few passes have them.
                closed.keep = True
                closed.worth = max(closed.worth, Worth.CONTEXT)
            if closed.steps:
                self._last_step = closed.event.number
        closed.keep |= self._full_passes <= FIRST
        self.timeline.note_values(closed)
        self.timeline.fit()

    def _judge(self, judged: Round, event: Pass) -> None:
        harmful = self._any_new("harms", self._marks.harms(judged))
        unusual = self._any_new("outlines", self._marks.outlines(judged))
        varied = self._any_new("details", self._marks.details(judged))
        if unusual or harmful:
            judged.worth = Worth.UNUSUAL
        if self._full_passes <= FIRST:
            return
        if unusual or (varied and not self._context_left):
            self._context_left = CONTEXT
            self._context_room = "unusual" if unusual else "varied"
        room = "non-finite" if self._context_room == "unusual" and not event.finite else self._context_room
        if harmful:
            judged.keep = True
        elif self._context_left:
            self._keep(judged, room)
        self._context_left = 0 if judged.steps else max(self._context_left - 1, 0)
        if judged.keep and (harmful or unusual or varied):
            self._keep_what_led_to(judged, room)

    def _keep_what_led_to(self, kept: Round, room: str) -> None:
        earlier = [latest for latest in reversed(self._latest) if latest is not kept]
        steps = 0
        for before in earlier[:CONTEXT]:
            steps += bool(before.steps)
            if steps > 1:
                return
            self._keep(before, room)

    def _keep(self, kept: Round, room: str) -> None:
        if not kept.keep and self._used[room] < ROOM[room]:
            self._used[room] += 1
            kept.keep = True
            kept.worth = max(kept.worth, Worth.CONTEXT)

    def _any_new(self, kind: str, marks: Iterable[Hashable]) -> bool:
        seen = self._seen[kind]
        new = set(map(hash, marks)) - seen
        if len(seen) < MOST_MARKS:
            seen |= new
        return bool(new)
