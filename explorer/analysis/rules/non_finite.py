"""Where the first NaN or infinity was born."""

import math
from collections.abc import Hashable, Iterator
from dataclasses import replace

from explorer.analysis import words
from explorer.analysis.flow import Flow, additions
from explorer.analysis.rule import LASTING, Rule
from explorer.analysis.rules.endless_skips import skipping_since
from explorer.analysis.rules.light import how_to_record_passes
from explorer.analysis.rules.non_finite_causes import Cause, explained, in_weight
from explorer.analysis.rules.non_finite_fixes import ANY_FIX
from explorer.analysis.rules.own_checks import error_names_non_finite, gave_up
from explorer.analysis.run import Finding, Run
from explorer.trace.model import ABSENT, BadForward, BadValue, Change, Gap, Pass, Trace
from explorer.trace.rounds import Round

_PARTIAL_WRITES = ("copy_slices", "index_put", "index_copy")  # Of a large target, only the new values are checked.
_MASKS = ("masked_fill", "where", "add", "index_put", "copy_slices", "scatter")


def non_finite(run: Run) -> Iterator[Finding]:
    bad = [flow for flow in run.flows if not flow.event.finite]
    skipped = _skipped(run) if bad else set()
    survived = skipped - _stalled(run)
    if harmful := next((flow for flow in bad if flow.event.number not in survived), None):
        finding = _explain(run, harmful)
        yield _as_stalled(finding) if harmful.event.number in skipped else finding
    elif since := skipping_since(run.trace):
        yield _endless_skips(run, since, [flow for flow in bad if flow.event.number >= since])
    elif bad:
        first = next((flow for flow in bad if not flow.event.finite_loss), bad[0])
        yield _as_harmless(_explain(run, first))


def without_a_pass(run: Run) -> Iterator[Finding]:
    """A stop may come between any forward and its pass. After a pass that did harm, this is only the aftermath."""
    trace = run.trace
    forward = trace.bad_forward
    if forward is None or trace.ending == "stopped":
        return
    was_caught = _was_caught(trace, forward)
    if not (forward.ended_in_nan or was_caught):
        return
    if any(finding.severity == "error" for finding in non_finite(run)):
        return
    cause = Cause("That goes back to this operation", forward.place, f"{ANY_FIX} They may not be finite already.")
    if forward.weight:
        cause = in_weight(run, forward.weight, trace.pass_count + 1, forward.place)
    ending = "NaN" if forward.ended_in_nan else "infinity"
    which = f"After pass {trace.pass_count:,}, a" if trace.pass_count else "A"
    message = f"{which} forward ended in {ending}, and no pass followed it. {cause.what}."
    yield run.finding("non-finite", "error" if was_caught else "note", cause.place, message, cause.fix)


def _was_caught(trace: Trace, forward: BadForward) -> bool:
    """Whether the program failed over it."""
    if forward.use == "refused" and forward.ended_in_nan:  # A mask's infinities may meet any error.
        return trace.error is not None
    return error_names_non_finite(trace) or (forward.use == "tested" and gave_up(trace))


def _as_harmless(finding: Finding) -> Finding:
    fix = "Nothing, if a GradScaler or your own check skips or mends such steps on purpose."
    return replace(finding, severity="note", message=f"{finding.message} No step used these values.", fix=fix)


def _as_stalled(finding: Finding) -> Finding:
    why = "No step used these gradients, but no later loss of that backward() call was finite."
    return replace(finding, message=f"{finding.message} {why}")


def _endless_skips(run: Run, since: int, bad: list[Flow]) -> Finding:
    why = f"From pass {since:,} on, the gradients keep being non-finite, and no step is taken."
    if bad:
        finding = _explain(run, bad[-1])  # The first may be a routine overflow.
        return replace(finding, message=f"{finding.message} {why}")
    fix = how_to_record_passes(run.trace, run.trace.pass_count, run.trace.pass_count)
    return run.finding("non-finite", "error", run.trace.passes[-1].place, why, fix)


def _skipped(run: Run) -> set[int]:
    """Bad passes whose gradients no step used, in a run whose steps otherwise went well: a GradScaler at work."""
    waiting: list[int] = []
    skipped: set[int] = set()
    good_steps = 0
    for event in run.trace.events:
        if isinstance(event, Pass) and not event.finite:
            waiting.append(event.number)
        elif isinstance(event, Gap) or (isinstance(event, Change) and event.kind in ("clear", "unscale")):
            skipped.update(waiting)
        elif isinstance(event, Change) and event.kind == "step":
            if all(grad.finite for _, grad in event.grads if grad):
                good_steps += 1
            else:
                skipped.difference_update(waiting)
            waiting = []
    scaled = any(change.kind == "unscale" for change in run.changes)
    if scaled and run.trace.ending == "stopped":  # Before the scaler had its say.
        skipped.update(waiting)
    finite_losses = all(event.finite_loss for event in run.trace.passes)
    return skipped if good_steps or (scaled and finite_losses) else set()


def _stalled(run: Run) -> set[int]:
    """A loss that never recovers is no routine overflow: every step is skipped, and nothing learns from it."""
    since = {stall.place: stall.since for stall in run.trace.stalls if stall.passes >= LASTING}
    return {event.number for event in run.trace.passes if event.number >= since.get(event.place, math.inf)}


def _first_bad_gradient(flow: Flow) -> int | None:
    for firing in flow.event.firings:
        if not all(gradient.finite for gradient in flow.outgoing(firing.node) + flow.incoming(firing.node)):
            return firing.node
    return None


def _forward_birth(flow: Flow, start: int) -> BadValue | None:
    """Walk from `start` towards the inputs, for as long as the forward's values are not finite."""
    bad = {value.node: value for value in flow.event.bad_values}
    chain = {start}
    for index in range(start, ABSENT, -1):
        unchecked = flow.nodes[index].role == "inner" or flow.ops[index] in _PARTIAL_WRITES
        if index in chain and (index in bad or index == start or unchecked):
            chain.update(flow.children(index))
    values = [bad[index] for index in sorted(chain) if index in bad]
    masked = values and not values[0].nans and flow.ops[values[0].node] in _MASKS
    return next((value for value in values if value.nans or not masked), values[0] if values else None)


def _culprit(flow: Flow) -> tuple[int | None, BadValue | None]:
    """The node to blame, and its bad value if the fault was born in the forward pass."""
    first = _first_bad_gradient(flow)
    root = flow.graph.roots[0] if flow.graph.roots else None
    for start in (first,) if flow.event.finite_loss else (root, first):
        if start is not None and (birth := _forward_birth(flow, start)):
            return birth.node, birth
    return (root if first is None else first), None


def _explain(run: Run, flow: Flow) -> Finding:
    event = flow.event
    node, birth = _culprit(flow)
    if node is None:
        return run.finding("non-finite", "error", event.place, "The loss is not finite.", ANY_FIX, event)
    what, place, fix = explained(run, flow, node, birth)
    reached = tuple(leaf for leaf, added in additions(event).items() if not added.finite)
    message = f"In pass {event.number:,}, {what}. "
    if reached:
        message += f"It reached {words.leaves(run.trace, reached)}."
    elif event.failure:
        message += "The pass raised before it reached a leaf."
    else:
        message += "It reached no leaf in that pass."
    spread = flow.below([node]) | (flow.above([node]) if birth else set())
    tainted = {value.node for value in event.bad_values}
    path = [n for n in sorted(spread - {node}) if n in tainted or not all(g.finite for g in flow.incoming(n))]
    return run.finding("non-finite", "error", place, message, fix, event, (node, *path), reached)


def _finite_parts(event: Pass, marked: Round) -> Hashable:
    return frozenset([gradient.added.finite for gradient in event.leaves if gradient.added])


def _harm(event: Pass, marked: Round) -> Hashable:
    """Overflows that GradScaler skips are routine. However many came before, the first that does harm is kept."""
    return None if event.finite else (event.finite_loss, bool(marked.steps))


NON_FINITE = Rule("non-finite", "NaN and infinity", (non_finite, without_a_pass), outline=_finite_parts, harm=_harm)
