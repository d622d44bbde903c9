"""The life of each leaf's gradient, as frames of before + this = now."""

import math
from collections import Counter, defaultdict

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from explorer.analysis.flow import Flow
from explorer.analysis.run import Run
from explorer.trace import sampling
from explorer.trace.model import ABSENT, Change, Event, Gap, LeafGradient, Move, Pass, Summary

CHANGE_VERBS = {
    "clear": "cleared",
    "edit": "edited",
    "clip": "clipped",
    "unscale": "unscaled",
    "all-reduce": "averaged over ranks",
    "step": "used by the step",
}


class Frame(Struct, frozen=True):
    stop: int  # Its event's position on the timeline.
    tick: int  # Within a pass, how many nodes have fired when it shows.
    kind: str  # "backward", "grad", "share", or the kind of a change.
    before: Summary | None
    added: Summary | None
    after: Summary | None
    buffer: str = ""  # The user's own tensor, if the frame is about that and not about .grad.
    move: Move | None = None  # What a step did to the leaf itself.
    unread: bool = False  # A hand-written step did without .grad.


_NOTHING = Frame(0, 0, "", None, None, None)


def timeline(run: Run) -> list[Event]:
    return [event for event in run.trace.events if not (isinstance(event, Change) and event.kind == "read")]


def tracks(run: Run) -> dict[int, list[Frame]]:
    frames: dict[int, list[Frame]] = defaultdict(list)
    buffers: dict[tuple[int, str], Summary | None] = {}
    last_gap = -1
    alone = len(run.trace.passes) == 1
    for stop, event in enumerate(timeline(run)):
        if isinstance(event, Gap):
            last_gap = stop
            buffers.clear()
        elif isinstance(event, Pass):
            for gradient in event.leaves:
                frames[gradient.leaf] += _frames_of_pass(run.flow(event), gradient, stop, alone)
        else:
            moves = {move.leaf: move for move in event.moves}
            for leaf, grad in event.grads:
                last = next((frame for frame in reversed(frames[leaf]) if not frame.buffer), _NOTHING)
                if event.kind == "collect":
                    added = last.added if last.kind == "grad" else last.after
                    before = buffers.get((leaf, event.name)) or _zeros_before(grad, added)
                    buffers[leaf, event.name] = grad
                    frames[leaf].append(Frame(stop, 0, event.kind, before, added, grad, event.name))
                else:
                    changed_unseen = last.stop <= last_gap and leaf in run.fed
                    before = _unmeasured(run, leaf) if changed_unseen else last.after
                    unread = event.kind == "step" and not event.name and grad is None
                    after = before if unread else grad
                    frame = Frame(stop, 0, event.kind, before, None, after, move=moves.get(leaf), unread=unread)
                    frames[leaf].append(frame)
    return frames


def _frames_of_pass(flow: Flow, gradient: LeafGradient, stop: int, alone: bool) -> list[Frame]:
    """A run's only pass is shown share by share. A leaf whose node did not fire shows at the end of the pass."""
    event = flow.event
    node = flow.leaf_nodes.get(gradient.leaf, ABSENT)
    tick = flow.fired[node] + 1 if node in flow.fired else len(event.firings)
    whole = Frame(stop, tick, event.kind, gradient.before, gradient.added, gradient.after)
    if alone and event.kind == "backward" and node != ABSENT:
        return _shares(flow, node, whole) or [whole]
    return [whole]


def moved(move: Move) -> tuple[Summary, Summary, Summary]:
    """The weight, the update and the new weight, on one grid. Without such a grid they have no values."""
    weight, update = sampling.aligned([move.weight, move.update])
    same_grid = (weight.shape, weight.rows, weight.columns) == (update.shape, update.rows, update.columns)
    if not (same_grid and weight.data):
        return _without_values(weight), _without_values(update), Summary(weight.shape, weight.dtype)
    with np.errstate(all="ignore"):
        before = weight.values()
        values = before - update.values()
        new = sampling.from_values(weight, values)
        if len(weight.data) < len(new.data):  # Rounded as the weights are, it is what the next step starts from.
            new = replace(new, data=values.astype("<f4").tobytes())
    if weight.sampled and new.finite:
        # The sample's own norm may be off by far more than the step moved it. So take only the change from it.
        old = sampling.from_values(weight, before)
        square = weight.norm * weight.norm + (new.norm - old.norm) * (new.norm + old.norm)
        new = replace(new, norm=math.sqrt(max(square, 0)))
    return weight, update, new


def _without_values(summary: Summary) -> Summary:
    return replace(summary, rows=0, columns=0, data=b"")


def _unmeasured(run: Run, leaf: int) -> Summary:
    value = run.trace.leaves[leaf].value
    return Summary(value.shape, value.dtype)


def on_one_grid(frames: list[Frame]) -> list[Frame]:
    """One leaf's frames, for one chart. Values that cannot be lined up, such as a shard's, leave only their norm."""
    summaries = [s for frame in frames for s in (frame.added, frame.before, frame.after) if s and s.data]
    if not summaries:
        return frames
    added = [frame.added for frame in frames if frame.added and frame.added.data]
    [(shape, _)] = Counter(summary.shape for summary in added or summaries).most_common(1)
    alike = [summary for summary in summaries if summary.shape == shape]
    aligned = sampling.aligned(alike)
    [(grid, _)] = Counter((summary.rows, summary.columns) for summary in aligned).most_common(1)
    fitting = {id(old): new for old, new in zip(alike, aligned) if (new.rows, new.columns) == grid}

    def fit(summary: Summary | None) -> Summary | None:
        if summary is None:
            return None
        return fitting.get(id(summary)) or _without_values(summary)

    return [replace(f, before=fit(f.before), added=fit(f.added), after=fit(f.after)) for f in frames]


def _shares(flow: Flow, node: int, whole: Frame) -> list[Frame]:
    """One frame for each use of a leaf, where its values are all known and they add up to what it was given."""
    uses = sorted((flow.fired[parent], slot, parent) for parent, slot in flow.parents[node] if parent in flow.fired)
    shares = [(position + 1, share) for position, slot, parent in uses if (share := flow.sent(parent, slot))]
    if len(shares) < 2 or whole.before or not whole.added or not whole.added.data or whole.added.sampled:
        return []
    if any(share.sampled or share.shape != whole.added.shape for _, share in shares):
        return []
    frames: list[Frame] = []
    total: Summary | None = None
    for tick, share in shares:
        before = total
        total = sampling.from_values(share, before.values() + share.values()) if before else share
        frames.append(Frame(whole.stop, tick, "share", before, share, total))
    if not total or not math.isfinite(total.norm):
        return []
    if not np.allclose(total.values(), whole.added.values(), atol=1e-4 * total.norm):
        return []
    return [*frames[:-1], replace(frames[-1], after=whole.after)]


def _zeros_before(total: Summary | None, added: Summary | None) -> Summary | None:
    """What a buffer held before its first addition, where that is evidently nothing."""
    if not (total and added and total.finite and total.data and added.data):
        return None
    ours, theirs = sampling.aligned([total, added])
    if ours.data != theirs.data:
        return None
    zeros = np.zeros_like(total.values()).tobytes()
    return Summary(total.shape, total.dtype, norm=0.0, rows=total.rows, columns=total.columns, data=zeros)


def totals(run: Run) -> dict[int, Summary]:
    """Where each leaf's gradient ended up: in the user's buffer if there is one, else in .grad."""
    found = {}
    for leaf, frames in tracks(run).items():
        if frames and (total := ([f for f in frames if f.buffer] or frames)[-1].after):
            found[leaf] = total
    return found
