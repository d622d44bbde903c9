"""The life of one leaf's gradient, as the Gradient panel plays it."""

import functools
from collections.abc import Callable, Sequence

import numpy as np

from explorer.analysis import words
from explorer.analysis.run import Finding, Run
from explorer.analysis.tracks import CHANGE_VERBS, Frame, on_one_grid
from explorer.draw.data.course_data import Course, course_data
from explorer.draw.data.move_data import Equation, WeightMove, move_data
from explorer.draw.data.schema import Shown
from explorer.draw.data.tensor_data import Tensors
from explorer.trace.model import ABSENT, Event, Pass, Summary


class LeafFrame(Equation, frozen=True):
    """Before + this = now, at one moment."""

    stop: int
    tick: int
    result: int  # What autograd.grad returned, or else the last panel.
    pause: bool  # Stepping stops here, though it is inside a pass.
    move: WeightMove | None  # For a step.
    why: str  # Why .grad is None, where the reason is this pass's own.


class Leaf(Shown, frozen=True):
    name: str
    brief: str  # For a narrow place: a long name lacks the parts that all long ones have.
    value: int
    form: int  # A tensor on the grid that all its frames with values share.
    opening: Equation  # Before its first frame.
    frames: list[LeafFrame]
    range: tuple[float, float]
    course: Course
    why: str  # Why its .grad is None, when it is.


def leaf_data(
    run: Run, leaf: int, frames: list[Frame], findings: list[Finding], events: Sequence[Event], tensors: Tensors
) -> Leaf:
    why = _why_none(run, leaf, frames, findings)
    frames = frames if any(frame.before or frame.added or frame.after for frame in frames) else []
    charted = on_one_grid(frames)
    size = functools.cache(words.size)  # Each frame starts from the end of the one before.
    shown = [
        _frame(frame, on_grid, _headings(frame, events[frame.stop], position), tensors, size)
        for position, (frame, on_grid) in enumerate(zip(frames, charted))
    ]
    distinct = {summary.data: summary for frame in charted for summary in _panels(frame) if summary}
    values = np.concatenate([[0.0], *(summary.values() for summary in distinct.values())])
    values = values[np.isfinite(values)]
    about = run.trace.leaves[leaf]
    form = next((summary for summary in distinct.values() if summary.data), about.value)
    return Leaf(
        name=about.name,
        brief=run.brief_names[leaf],
        value=tensors.add(about.value),
        form=tensors.add(form),
        opening=_opening(shown),
        frames=shown,
        range=(float(values.min()), float(values.max())),
        course=course_data(frames, [frame.result for frame in shown], events, form),
        why=why,
    )


def _frame(
    frame: Frame, on_grid: Frame, headings: tuple[str, ...], tensors: Tensors, size: Callable[[Summary | None], str]
) -> LeafFrame:
    before, added, after = map(tensors.add, _panels(on_grid))
    return LeafFrame(
        tensors=[before, added, after],
        sizes=[size(summary) for summary in _panels(frame)],
        headings=headings,
        verb="not used by the step" if frame.unread else CHANGE_VERBS.get(frame.kind, ""),
        stop=frame.stop,
        tick=frame.tick,
        result=added if frame.kind == "grad" else after,
        pause=frame.kind == "share",
        move=move_data(frame.move, None if frame.unread else frame.after, tensors) if frame.move else None,
        why=_why_not_written(frame),
    )


def _why_not_written(frame: Frame) -> str:
    if frame.kind != "grad":
        return ""
    if frame.added:
        return "autograd.grad returned its gradient, and never writes .grad."
    return "This autograd.grad call returned no gradient for this leaf, and never writes .grad."


def _opening(frames: Sequence[LeafFrame]) -> Equation:
    if not frames:
        return Equation([ABSENT] * 3, ["None"] * 3, (".grad before", "+", "this pass", "=", ".grad now"), verb="")
    before, size = frames[0].tensors[0], frames[0].sizes[0]
    return Equation([before, ABSENT, before], [size, "not yet", size], frames[0].headings, verb="")


def _headings(frame: Frame, event: Event, position: int) -> tuple[str, str, str, str, str]:
    """The three panels' headings, with the signs between them."""
    if frame.buffer:
        return f"{frame.buffer} before", "+", "this gradient", "=", f"{frame.buffer} now"
    if frame.kind == "share":
        return "sum so far", "+", f"share {position + 1}", "=", "sum now"
    if frame.kind == "grad":
        return ".grad before", "", "returned", "", ".grad now"
    if frame.kind == "backward" and isinstance(event, Pass):  # By number: it stays on show until the next one arrives.
        return ".grad before", "+", f"pass {event.number:,}", "=", ".grad now"
    return ".grad before", "→", "", "→", ".grad now"


def _panels(frame: Frame) -> tuple[Summary | None, ...]:
    return frame.before, frame.added, frame.after


def _why_none(run: Run, leaf: int, frames: list[Frame], findings: list[Finding]) -> str:
    """Why the leaf's .grad is None after a pass, should it be."""
    if leaf not in run.fed and (blamed := [finding for finding in findings if leaf in finding.leaves]):
        return f"See {blamed[0].kind} at {run.trace.where(blamed[0].place)}: {blamed[0].message}"
    kinds = {frame.kind for frame in frames if frame.kind in ("grad", "backward", "share")}
    if kinds == {"grad"}:
        asked = "only returns gradients" if leaf in run.fed else "was not asked for this leaf's gradient"
        return f"autograd.grad {asked}, and never writes .grad."
    if leaf in run.fed:
        return "No pass has reached it since it was made or last cleared."
    if any(event.failure for event in run.trace.passes):
        return "The pass raised before it got this far."
    return "The pass was not asked for it, or a node above it returned None." if kinds else "No loss depends on it."
