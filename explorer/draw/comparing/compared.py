"""Two compared runs, as seen from the one whose graph is on show."""

import functools
import shlex
from dataclasses import dataclass
from typing import TypeVar

from explorer.analysis.comparing.compare import Comparison
from explorer.analysis.comparing.pass_pair import PassPair
from explorer.analysis.comparing.sites import FORWARD, Parting, Site
from explorer.analysis.comparing.structure import Edit
from explorer.analysis.flow import Flow
from explorer.analysis.run import Run
from explorer.analysis.tracks import timeline
from explorer.trace.model import ABSENT, Event, Trace

T = TypeVar("T")
LETTERS = ("A", "B")


def run_name(trace: Trace) -> str:
    """With its arguments, since they may be all that differs."""
    arguments = trace.command[trace.command.index("--") + 1 :] if "--" in trace.command else ()
    return f"{trace.title} {shlex.join(arguments)}".strip()


@dataclass(frozen=True)
class Compared:
    comparison: Comparison
    shown: str  # "A" or "B".

    def own(self, a: T, b: T) -> T:
        return a if self.shown == "A" else b

    def other(self, a: T, b: T) -> T:
        return self.own(b, a)

    @property
    def other_letter(self) -> str:
        return self.other(*LETTERS)

    @property
    def trace(self) -> Trace:
        return self.own(self.comparison.runs.a, self.comparison.runs.b)

    @property
    def other_trace(self) -> Trace:
        return self.other(self.comparison.runs.a, self.comparison.runs.b)

    @property
    def parting(self) -> Parting | None:
        """What the page opens on."""
        return self.comparison.divergence.first or self.comparison.divergence.harmless

    @property
    def parts_in_forward(self) -> bool:
        return bool(self.parting and self.parting.kind in FORWARD)

    @property
    def is_split_differently(self) -> bool:
        """At some step that both runs take."""
        runs = self.comparison.runs
        return any(a.steps and b.steps and runs.is_split_differently(a, b) for a, b in runs.rounds.values())

    def flow(self, pair: PassPair) -> Flow:
        return self.own(pair.a, pair.b)

    def site(self, both: Parting | Edit) -> Site:
        return self.own(both.a, both.b)

    def stop(self, event: Event | None) -> int:
        return self._stops.get(id(event), ABSENT)

    @functools.cached_property
    def _stops(self) -> dict[int, int]:
        return {id(event): stop for stop, event in enumerate(timeline(Run(self.trace)))}
