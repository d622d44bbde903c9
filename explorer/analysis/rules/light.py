"""Passes that went wrong while they were only watched lightly. Each finding says how to record them in full."""

import dataclasses
import math
import shlex
from collections.abc import Hashable, Iterator

from explorer.analysis import words
from explorer.analysis.rule import LASTING
from explorer.analysis.rules.own_checks import error_names_non_finite, gave_up
from explorer.analysis.rules.sizes import RUNAWAY, magnitude
from explorer.analysis.run import Finding, Run, Severity
from explorer.trace.model import ABSENT, NOWHERE, LightPass, Trace

AFTERWARDS = 3  # Passes to record after it, to see whether the fault lasts.
BEFORE_A_JUMP = 100  # Growth is found only against the calm before it.
_CAUSE_UNSEEN = "That pass was only watched lightly, so its cause was not seen."
_IN_FULL = "in-full.gradtrace"
_RAISED = {"freed": "second-backward", "overwritten": "in-place", "no-graph": "cut-graph"}


def mark(event: LightPass) -> Hashable:
    step = (event.step != ABSENT, event.stepped_on_non_finite, event.stepped_on_nothing, bool(event.stale))
    return event.place, event.failure, event.finite_loss, magnitude(event.norm), step


def with_light_passes(run: Run, found: list[Finding]) -> list[Finding]:
    """A full pass that comes after a light one of the same kind shows only the aftermath."""
    for number, finding in (*_raised(run), *_non_finite(run), *_jump(run), *_stale(run), *_cleared(run)):
        alike = [other for other in found if other.kind == finding.kind and other.severity != "note"]
        if any(other.event and other.event.number < number for other in alike):
            continue
        if finding.kind == "non-finite" and finding.severity == "error":
            found = [other for other in found if other.kind != "non-finite"]
        elif alike:
            found = [_seen_since(other, finding, number) for other in found]
            continue
        found.append(finding)
    explained = {leaf for finding in found if finding.kind == "zero-gradient" for leaf in finding.leaves}
    return [*found, *_died(run, explained)]


def _seen_since(full: Finding, light: Finding, number: int) -> Finding:
    """`number` is the light finding's pass."""
    is_same = (full.kind, full.place) == (light.kind, light.place)
    if not is_same or full.event is None or full.event.number <= number:
        return full
    earlier = f"Pass {number:,}, which was only watched lightly, already showed that at this line."
    return dataclasses.replace(full, message=f"{full.message} {earlier}")


def how_to_record(trace: Trace, event: LightPass) -> str:
    return how_to_record_passes(trace, event.replay_from, event.number)


def how_to_record_passes(trace: Trace, first: int, last: int) -> str:
    if not trace.command:
        return f"Record it in full with record(start_at={first})."
    split = trace.command.index("--") if "--" in trace.command else len(trace.command)
    target, arguments = trace.command[:split], trace.command[split:]
    flags = ["--start-at", str(first), "--stop-after", str(last + AFTERWARDS)]
    if trace.launched:
        launcher = ["torchrun", "--nproc-per-node", str(trace.launched), "-m", "explorer"]
        recording = shlex.join([*launcher, "record", *target, *flags, "-o", _IN_FULL, *arguments])
        command = f"{recording}; autograd-explorer report {_IN_FULL}"
        return f"Record it in full, with the same seed. On one machine, that is: {command}"
    command = shlex.join(["autograd-explorer", "report", *target, *flags, *arguments])
    return f"Record it in full, with the same seed: {command}"


def _finding(
    run: Run, event: LightPass, kind: str, severity: Severity, what: str, record_from: int = 0
) -> tuple[int, Finding]:
    message = f"In pass {event.number:,}, {what}. {_CAUSE_UNSEEN}"
    place = event.step if kind == "stale-gradient" and event.step != ABSENT else event.place
    fix = how_to_record_passes(run.trace, record_from or event.replay_from, event.number)
    return event.number, run.finding(kind, severity, place, message, fix)


def _raised(run: Run) -> Iterator[tuple[int, Finding]]:
    for event in run.trace.light_passes:
        if event.failure in _RAISED:
            yield _finding(run, event, _RAISED[event.failure], "error", "backward() raised")


def _non_finite(run: Run) -> Iterator[tuple[int, Finding]]:
    bad = [event for event in run.trace.light_passes if not event.finite]
    harmful = [event for event in bad if event.stepped_on_non_finite or _ended_run(run, event) or not run.step_count]
    stalled = [stall.first_light for stall in run.trace.stalls if stall.first_light and stall.passes >= LASTING]
    bad = sorted(bad + stalled, key=lambda event: event.number)
    harmful = sorted(harmful + stalled, key=lambda event: event.number)
    if not bad or (not harmful and _are_known_overflows(run, bad)):
        return
    event = (harmful or bad)[0]
    # Within an accumulation window, the pass that went wrong comes before the one that the step follows.
    event = next(first for first in bad if first.replay_from == event.replay_from)
    leaves = [leaf for leaf, norm in event.norms.items() if not math.isfinite(norm)]
    what = f"the {words.loss(_is_scaled(run, event))} was {words.number(event.loss)}"
    if leaves:
        what += f" and the gradient of {words.leaves(run.trace, leaves)} was not finite"
    if not harmful:
        what += ", but no optimizer stepped on that" if leaves else ", though its gradients were finite"
    elif event in stalled:
        what += ", and no later loss of that backward() call was finite"
    yield _finding(run, event, "non-finite", "error" if harmful else "note", what)


def _are_known_overflows(run: Run, bad: list[LightPass]) -> bool:
    """GradScaler's, of which one that was recorded in full has its own note."""
    overflowing = {full.place for full in run.trace.passes if full.scaled and not full.finite}
    return all(event.finite_loss and event.place in overflowing for event in bad)


def _ended_run(run: Run, event: LightPass) -> bool:
    """Not where the program skipped its step, and then failed over something else."""
    trace = run.trace
    is_routine = event.finite_loss and _is_scaled(run, event)
    return event.number == trace.pass_count and (error_names_non_finite(trace) or (gave_up(trace) and not is_routine))


def _is_scaled(run: Run, event: LightPass) -> bool:
    return any(full.scaled for full in run.trace.passes if full.place == event.place)


def _jump(run: Run) -> Iterator[tuple[int, Finding]]:
    """Against the largest gradient that the same line had in the first passes to be seen."""
    for event in run.trace.light_passes:
        full = [flow.event for flow in run.flows if flow.event.number < event.number]
        norms = [math.hypot(*(g.after.norm for g in e.leaves if g.after)) for e in full if e.place == event.place]
        norms += [first.norm for first in run.trace.light_passes if first.place == event.place][:1]
        usual = max((norm for norm in norms if math.isfinite(norm)), default=0.0)
        if 0 < RUNAWAY * usual < event.norm < math.inf:
            what = f"the gradient's norm was {words.number(event.norm, 2)}, against {words.number(usual, 2)} earlier"
            first = max(full[-1].number if full else 1, event.replay_from - BEFORE_A_JUMP)
            yield _finding(run, event, "exploding", "note", what, first)
            return


def _stale(run: Run) -> Iterator[tuple[int, Finding]]:
    for event in run.trace.light_passes:
        if event.stale:
            what = f"the .grad of {words.leaves(run.trace, event.stale)} still held what an earlier step had used"
            yield _finding(run, event, "stale-gradient", "warning", what)
            return


def _cleared(run: Run) -> Iterator[tuple[int, Finding]]:
    """Only a note: the script may have read the gradients, or skipped the step in this way."""
    for event in run.trace.light_passes:
        if event.stepped_on_nothing and event.finite:
            what = f"the gradient's norm was {words.number(event.norm, 2)}, but the step that followed found none"
            yield _finding(run, event, "cleared-before-step", "note", what)
            return


def _died(run: Run, explained: set[int]) -> Iterator[Finding]:
    """Only a note: a loss's weight may have been switched off."""
    trace = run.trace
    deaths = [death for death in trace.deaths if death.light and run.matters(death.leaf)]
    if not deaths or trace.history[-1].loss == 0:
        return
    once_alive = {leaf for span in trace.history for leaf, norm in span.norms.items() if norm}
    deaths = [death for death in deaths if death.leaf in once_alive and death.leaf not in explained]
    if not deaths:
        return
    first = min(death.since for death in deaths)
    leaves = [death.leaf for death in deaths if death.since == first]
    message = f"{words.leaves(trace, leaves)} got a gradient of exactly 0 from pass {first:,} on. {_CAUSE_UNSEEN}"
    place = next((event.place for event in trace.light_passes if leaves[0] in event.norms), NOWHERE)
    fix = how_to_record_passes(trace, max(first - AFTERWARDS, 1), first + LASTING)
    yield run.finding("zero-gradient", "note", place, message, fix)
