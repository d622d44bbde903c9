"""What a GIF shows, and for how long: one pass node by node, the results around it, and the fault if there is one."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeVar

T = TypeVar("T")

ENDING = 3000  # Milliseconds, as all times here. With the acts and the pause, a story takes under 19 seconds.


@dataclass(frozen=True)
class Act:
    longest: int
    slowest_shot: int
    most_shots: int

    def pace(self, shots: int) -> int:
        """A GIF counts in hundredths of a second."""
        return min(self.slowest_shot, self.longest // max(shots, 1) // 10 * 10)


FORWARD = Act(longest=2400, slowest_shot=400, most_shots=12)
BACKWARD = Act(longest=7500, slowest_shot=600, most_shots=30)
RESULTS = Act(longest=5000, slowest_shot=900, most_shots=14)
PAUSE = 1000  # On the result of the pass that is told.


@dataclass(frozen=True)
class Shot:
    stop: int
    tick: int | None  # None for the stop's result.
    milliseconds: int


@dataclass(frozen=True)
class Outline:
    """From `Film.outline` in viewer/film.js."""

    told: int  # The stop of the pass that is shown node by node.
    stops: list[int]  # The other stops that belong to the story.
    passes: list[int]  # Those of them that are passes.
    ticks: list[int]  # Of that pass, those at which another box lights. The forward ones are negative.
    key_ticks: list[int]  # Those of the guilty node and of the chart's leaf.


def shots(outline: Outline) -> list[Shot]:
    """All but the ending, which is the page as it opens."""
    told = outline.told
    all_fit = len(outline.stops) <= RESULTS.most_shots
    others = outline.stops if all_fit else _evenly(outline.passes, RESULTS.most_shots)
    results = [Shot(stop, None, RESULTS.pace(len(others))) for stop in others]
    return [
        *(shot for shot in results if shot.stop < told),
        *_node_by_node(outline, [tick for tick in outline.ticks if tick < 0], FORWARD),
        *_node_by_node(outline, [tick for tick in outline.ticks if tick >= 0], BACKWARD),
        Shot(told, None, PAUSE),
        *(shot for shot in results if shot.stop > told),
    ]


def _node_by_node(outline: Outline, ticks: list[int], act: Act) -> list[Shot]:
    chosen = {*_evenly(ticks, act.most_shots), *(tick for tick in ticks if tick in outline.key_ticks)}
    return [Shot(outline.told, tick, act.pace(len(chosen))) for tick in sorted(chosen)]


def _evenly(items: Sequence[T], most: int) -> list[T]:
    """With the first and the last."""
    if len(items) <= most:
        return list(items)
    return [items[index * (len(items) - 1) // (most - 1)] for index in range(most)]
