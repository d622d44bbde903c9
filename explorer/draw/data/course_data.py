"""A leaf's gradient over the run, as the lower chart of the Gradient panel draws it."""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from explorer.analysis.tracks import Frame
from explorer.draw.data.schema import Row, Rows, Shown, rows
from explorer.trace.model import Event, Gap, Pass, Summary

GAP_WIDTH = 35  # On the chart, in passes.
MOST_LINES = 16
MOST_MARKERS = 60
_MARKED = ("clear", "step")  # Kinds of frame that have a trace of their own in charts.py.


class AxisLabel(NamedTuple):
    x: float
    text: str


class CoursePoint(Row, frozen=True):
    frame: int
    x: float
    tensor: int  # ABSENT where it was cleared.
    after_gap: bool
    traces: list[str]  # That it is on: "values", or any of the course's `normTraces`.


class Course(Shown, frozen=True):
    points: Rows[CoursePoint]
    picks: list[int]  # The values that get a line.
    norm_traces: list[str]
    from_zero: list[str]  # The traces that start at the origin.
    adds_up: bool
    crowded: bool  # It has too many clearings and steps to mark.
    end: float
    ticks: list[AxisLabel]
    values_caption: str
    norm_of: str
    buffer: str


class _Spot(NamedTuple):
    x: float
    label: str  # Empty between passes.
    after_gap: bool


def course_data(frames: Sequence[Frame], results: Sequence[int], events: Sequence[Event], form: Summary) -> Course:
    """`results` are the tensors that the frames end with, and `form` is on their grid."""
    spots = list(_spots(frames, events))
    buffer = next((frame.buffer for frame in frames if frame.buffer), "")
    by_use = any(frame.kind == "share" for frame in frames)
    returned = _is_only_returned(frames)
    crowded = sum(frame.kind in _MARKED for frame in frames) > MOST_MARKERS
    points = [
        CoursePoint(index, spot.x, result, spot.after_gap, _traces(frame, bool(buffer), crowded))
        for index, (frame, spot, result) in enumerate(zip(frames, spots, results))
        if _has_point(frame, returned)
    ]
    # What autograd.grad returns did not grow from 0.
    growing = ([] if returned else ["grad"]) + (["buffer"] if buffer else [])
    starts_empty = not frames or frames[0].before is None
    kept = form.rows * form.columns
    lines = min(kept, MOST_LINES)
    gradient = "the sum" if by_use else "the result" if returned else ".grad"
    return Course(
        points=rows(points),
        picks=[int((index + 0.5) * kept / lines) for index in range(lines)],
        norm_traces=["grad", "buffer", *(() if crowded else _MARKED)],
        from_zero=[*growing, "values"] if growing and starts_empty else [],
        adds_up=bool(growing),
        crowded=crowded,
        end=max([1.0, *(spot.x for spot in spots)]),
        ticks=_spaced([spot for spot in spots if spot.label]),
        values_caption=f"{_which_elements(kept, form)}{buffer or gradient}, by {'use' if by_use else 'pass'}",
        norm_of=gradient,
        buffer=buffer,
    )


def _which_elements(kept: int, form: Summary) -> str:
    if kept > MOST_LINES:
        return f"{MOST_LINES} elements of "
    return "each element of " if form.size > 1 else ""


def _is_only_returned(frames: Sequence[Frame]) -> bool:
    """The chart follows one thing: .grad, or what autograd.grad returned if .grad never held anything."""
    has_grad = any(frame.after for frame in frames if not frame.buffer)
    return not has_grad and any(frame.kind == "grad" for frame in frames)


def _has_point(frame: Frame, returned: bool) -> bool:
    if frame.kind == "clear":
        return True
    if frame.kind == "grad":
        return returned and _is_measured(frame.added)
    return _is_measured(frame.after)


def _is_measured(result: Summary | None) -> bool:
    """On the chart, a norm that is not known would be marked as NaN."""
    return result is not None and result.measured


def _spots(frames: Sequence[Frame], events: Sequence[Event]) -> Iterator[_Spot]:
    x, previous = 0.0, 0
    for position, frame in enumerate(frames):
        event, label = events[frame.stop], ""
        after_gap = any(isinstance(skipped, Gap) and skipped.passes for skipped in events[previous : frame.stop])
        previous = frame.stop
        if isinstance(event, Pass):
            x = math.floor(x) + 1 + GAP_WIDTH * after_gap
            label = f"{position + 1 if frame.kind == 'share' else event.number:,}"
        elif frame.kind not in ("step", "collect"):
            x += (math.floor(x) + 1 - x) * 0.4
        yield _Spot(x, label, after_gap)


def _traces(frame: Frame, has_buffer: bool, crowded: bool) -> list[str]:
    """The values that are followed are the buffer's, where there is one."""
    if frame.buffer:
        return ["values", "buffer"]
    traces = [] if has_buffer else ["values"]
    if not (crowded and frame.kind == "clear"):
        traces.append("grad")
    if frame.kind in _MARKED:
        traces.append(frame.kind)
    return traces


def _spaced(spots: Sequence[_Spot]) -> list[AxisLabel]:
    """A few labels that do not touch. In a long run, only the bounds of its stretches: the axis is not even."""
    gaps = [spot for spot in spots if spot.after_gap]
    ends = [spot for spot, following in itertools.pairwise(spots) if following.after_gap]
    chosen: list[AxisLabel] = []
    for spot in [spots[0], *reversed(gaps), *ends] if gaps else spots:
        if all(abs(spot.x - label.x) >= spots[-1].x / (7 if gaps else 6) for label in chosen):
            chosen.append(AxisLabel(spot.x, spot.label))
    return sorted(chosen)
