"""Tells a run that skips every step for good from one whose GradScaler is still finding its scale."""

import math

from explorer.trace.model import Gap, LeafId, Pass, Span, Trace

MOST_SKIPS = 25  # In a row. By then a GradScaler has halved its scale to far below 1.


def skipping_since(trace: Trace) -> int | None:
    """The pass from which some optimizer's gradients have kept being non-finite, with no step of it."""
    if trace.loop_unseen:
        return None
    stepped = {frozenset(step.weight_norms) for step in trace.steps if step.optimizer}
    never_stepped = {frozenset(optimizer.given) for optimizer in trace.optimizers if not optimizer.leaves}
    starts = [_since(trace, leaves) for leaves in stepped | never_stepped]
    return min(filter(None, starts), default=None)


def _since(trace: Trace, leaves: frozenset[LeafId]) -> int | None:
    own = {(step.place, step.member) for step in trace.steps if not leaves.isdisjoint(step.weight_norms)}
    last_step = max((step.after_pass for step in trace.steps if (step.place, step.member) in own), default=0)
    waited = trace.pass_count - last_step
    turn = _longest_turn(trace, leaves) if waited > MOST_SKIPS else 0
    if not turn or waited <= MOST_SKIPS * turn:
        return None
    later = [span for span in trace.history if span.first > last_step]
    bad = sum(not _is_finite(span, leaves) for span in later)
    with_one_in_each_turn = sum(min(span.passes / turn, 1) for span in later)
    return last_step + 1 if bad and bad >= with_one_in_each_turn - 1 else None


def _is_finite(span: Span, leaves: frozenset[LeafId]) -> bool:
    return all(math.isfinite(norm) for leaf, norm in span.norms.items() if leaf in leaves)


def _longest_turn(trace: Trace, leaves: frozenset[LeafId]) -> int:
    """The most passes that were seen to lead up to a step of these leaves, taken or skipped."""
    longest = passes = 0
    for event in trace.events:
        if isinstance(event, Gap):
            passes = 0
        elif isinstance(event, Pass):
            passes += 1
        elif event.kind in ("step", "clear") and any(leaf in leaves for leaf, _ in event.grads):
            longest, passes = max(longest, passes), 0
    return longest
