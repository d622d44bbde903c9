"""Clips that cannot do their job."""

import math
from collections.abc import Iterator

from explorer.analysis import words
from explorer.analysis.rule import Rule
from explorer.analysis.run import Finding, Run, Severity
from explorer.trace.model import Change, Gap, LeafId, Pass

HABIT = 2  # Times.
LARGEST_LIMIT = 100  # That anyone would write for a gradient that is not scaled.


def _stretches(run: Run) -> Iterator[tuple[Pass | None, list[Change]]]:
    """The changes between one pass and the next, with that pass."""
    event: Pass | None = None
    changes: list[Change] = []
    for item in run.trace.events:
        if isinstance(item, Pass | Gap):
            yield event, changes
            event = item if isinstance(item, Pass) else None
            changes = []
        else:
            changes.append(item)
    yield event, changes


def _is_clip(change: Change) -> bool:
    """With no limit, it is only a way to read the norm."""
    return change.kind == "clip" and change.limit != math.inf


def _held(change: Change) -> set[LeafId]:
    return {leaf for leaf, grad in change.grads if grad and grad.norm != 0}


def before_unscaling(run: Run) -> Iterator[Finding]:
    for event, changes in _stretches(run):
        for position, clip in enumerate(changes):
            if not _is_clip(clip):
                continue
            later = [c for c in changes[position + 1 :] if c.kind in ("unscale", "step") and _held(c) & _held(clip)]
            scale = 1 / later[0].factor if later and later[0].factor else 1
            # Multiplying the limit by the scale is a right way to do it, and gives a limit that nobody would write.
            if scale <= 1 or (clip.limit or 0) > min(LARGEST_LIMIT, scale / 100):
                continue
            message = f"This clips gradients that are still multiplied by the loss scale of {scale:,.0f}"
            if clip.limit is not None:
                message += f", so the step's real limit is {words.number(clip.limit / scale, 2)}"
            fix = "Call scaler.unscale_(optimizer) before clipping."
            yield run.finding("misplaced-clip", "warning", clip.place, f"{message}.", fix, event)
            return


def too_late_or_empty(run: Run) -> Iterator[Finding]:
    """A clip counts as idle only if every kept call of its line was, and steps went unclipped."""
    late: dict[int, list[tuple[Pass | None, Change]]] = {}
    empty: dict[int, list[Pass | None]] = {}
    useful: set[int] = set()
    unclipped_steps = 0
    for event, changes in _stretches(run):
        clipped: set[LeafId] = set()
        stepped: dict[LeafId, Change] = {}
        for change in changes:
            held = _held(change)
            if change.kind == "step":
                unclipped_steps += bool(held - clipped)
                stepped.update(dict.fromkeys(held - clipped, change))
            elif _is_clip(change) and not held:
                empty.setdefault(change.place, []).append(event)
            elif _is_clip(change) and held <= stepped.keys():
                late.setdefault(change.place, []).append((event, stepped[min(held)]))
            elif _is_clip(change):
                clipped |= held
                useful.add(change.place)
    biting = {change.place for change in run.changes if change.kind == "clip" and change.factor != 1}
    for place, calls in late.items():
        if place not in useful and len(calls) >= min(HABIT, len(run.steps)):
            event, step = calls[0]
            norm = math.hypot(*(grad.norm for _, grad in step.grads if grad))
            message = (
                f"This clips after the step at {run.trace.where(step.place)}, which has already used the whole "
                f"gradient (norm {words.number(norm, 3)} the first time)."
            )
            # One that never bites would have changed nothing anywhere, and may be there only to give the norm.
            severity: Severity = "warning" if place in biting else "note"
            yield run.finding("misplaced-clip", severity, place, message, "Clip between backward() and step().", event)
    for place, events in empty.items():
        if len(events) < HABIT or unclipped_steps < HABIT or place in late:
            continue
        if place in useful and len(events) < len(run.steps) - 1:
            continue  # A generator is used up by the first call, and this one found gradients more often.
        once = ", after its first call," if place in useful else ""
        message = f"This clip{once} finds no gradients to clip, so the steps use them unclipped."
        fix = "Clip between backward() and step(), over the parameters that train. A generator can be used only once."
        yield run.finding("misplaced-clip", "warning", place, message, fix, events[-1])


MISPLACED_CLIP = Rule("misplaced-clip", "misplaced clips", (before_unscaling, too_late_or_empty), needs_whole_loop=True)
