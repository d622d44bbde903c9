"""Tells a run that skips every step for good from one whose GradScaler is still finding its scale."""

import math

from explorer.trace.model import Change, Pass, Trace

MOST_SKIPS = 25  # In a row. By then a GradScaler has halved its scale to far below 1.


def skipping_since(trace: Trace) -> int | None:
    """The pass from which gradients have kept being non-finite, with no step."""
    turn = _passes_in_a_turn(trace)
    if not turn or not trace.optimizers or trace.loop_unseen:
        return None
    last_step = max((step.after_pass for step in trace.steps), default=0)
    if trace.pass_count - last_step <= MOST_SKIPS * turn:
        return None
    later = [span for span in trace.history if span.first > last_step]
    bad = sum(not all(map(math.isfinite, span.norms.values())) for span in later)
    return last_step + 1 if bad and bad >= len(later) // turn else None


def _passes_in_a_turn(trace: Trace) -> int:
    """Before the first step that was taken or skipped. 0 if none was seen."""
    passes = 0
    for event in trace.events:
        if isinstance(event, Pass):
            passes += 1
        elif isinstance(event, Change) and event.kind in ("unscale", "step", "clear") and passes:
            return passes
    return 0
