"""Steps that use an old gradient, and gradients that no step uses."""

import statistics
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field
from itertools import pairwise
from typing import NamedTuple

from explorer.analysis import words
from explorer.analysis.flow import additions
from explorer.analysis.rule import Rule
from explorer.analysis.rules.cuts import cut_off
from explorer.analysis.run import Finding, Run, Severity
from explorer.trace.model import Change, Gap, LeafId, Pass, Summary
from explorer.trace.rounds import Round

SPIKE = 2  # Times the median loss. A loop may skip the step of such a batch on purpose.
_CLEAR = "Call zero_grad() on these parameters after each step, or just before their own backward()."


@dataclass(eq=False)
class Contribution:
    """What one pass added to the leaves, and what became of it."""

    event: Pass
    stepped: set[int] = field(default_factory=set)  # The leaves at which a step has used it.
    used: bool = False  # By a step or by the program, at any leaf.


Held = dict[int, list[Contribution]]  # What each leaf's .grad is the sum of.


class _Discarded(NamedTuple):
    """A contribution that was cleared before the step that should have used it."""

    clear: Change
    contribution: Contribution
    step: Change
    leaves: list[LeafId]
    step_was_empty: bool
    partly_stepped: bool  # The step uses what the same pass gave as many other leaves.


def _replay(run: Run) -> Iterator[tuple[Pass | Change, Held]]:
    """Each event, with the contributions that every .grad held just before it."""
    held: Held = defaultdict(list)
    for event in run.trace.events:
        if isinstance(event, Gap):
            held.clear()
            continue
        yield event, held
        if isinstance(event, Change):
            _apply_change(event, held)
        elif event.kind == "backward":
            _apply_backward(event, held)


def _apply_backward(event: Pass, held: Held) -> None:
    contribution = Contribution(event)
    for gradient in event.leaves:
        if gradient.before is None or gradient.before.norm == 0:
            held[gradient.leaf] = []
        if gradient.added and gradient.added.norm != 0:
            held[gradient.leaf].append(contribution)


def _apply_change(change: Change, held: Held) -> None:
    for leaf, _ in change.grads:
        for contribution in held[leaf]:
            # Clipping returns the norm, on which a loop may rightly decide to skip its step.
            contribution.used |= change.kind in ("step", "read", "collect", "clip")
            if change.kind == "step":
                contribution.stepped.add(leaf)
        decayed = change.kind == "edit" and all(leaf in contribution.stepped for contribution in held[leaf])
        if change.kind == "clear" or decayed:
            held[leaf] = []


def _spilled_before(old: Contribution, event: Pass) -> bool:
    """A step has used `old`, and `event` is no further micro-batch of the same loss."""
    if not old.stepped:
        return False
    left_unstepped = additions(old.event).keys() - old.stepped
    return old.event.place != event.place or additions(event).keys() <= left_unstepped


def stale_gradient(run: Run) -> Iterator[Finding]:
    spilled: set[tuple[int, Contribution]] = set()  # In a leaf's .grad, though another model's step had used the pass.
    stepped_at: dict[int, int] = {}
    for event, held in _replay(run):
        if isinstance(event, Pass):
            fed = additions(event) if event.kind == "backward" else {}
            spills = {old for old in {c for leaf in fed for c in held[leaf]} if _spilled_before(old, event)}
            spilled.update((leaf, c) for leaf in fed for c in held[leaf] if c in spills)
            continue
        if event.kind != "step":
            continue
        stale = {}
        for leaf, grad in event.grads:
            if grad is None:
                continue
            reused = [c for c in held[leaf] if leaf in c.stepped or (leaf, c) in spilled]
            # With nothing new in .grad, a step at another line is a second optimizer's, over the same gradient.
            if reused and (len(reused) < len(held[leaf]) or stepped_at.get(leaf) == event.place_of(leaf)):
                stale[leaf] = reused
            stepped_at[leaf] = event.place_of(leaf)
        if not stale:
            continue
        leaf = max(stale, key=lambda leaf: run.trace.leaves[leaf].value.size)
        old, latest = stale[leaf][0], held[leaf][-1].event
        whose = "an earlier step already used" if leaf in old.stepped else "was meant for other parameters"
        message = (
            f"This step uses a gradient that still holds pass {old.event.number:,} "
            f"({run.trace.where(old.event.place)}), which {whose}. "
            f"{run.trace.leaves[leaf].name}.grad has {words.size(dict(event.grads)[leaf])}; "
            f"pass {latest.number:,} added {words.size(additions(latest)[leaf])}."
        )
        place = event.place_of(leaf)
        yield run.finding("stale-gradient", "warning", place, message, _CLEAR, latest, leaves=tuple(stale))
        return


def stuck_non_finite(run: Run) -> Iterator[Finding]:
    """A loop that skips its clearing along with its step never gets the NaN out of .grad."""
    stuck: list[Pass] = []
    last_clear = None
    for event in run.trace.events:
        if isinstance(event, Pass) and event.kind == "backward":
            inherits = any(g.before and not g.before.finite and g.added and g.added.finite for g in event.leaves)
            stuck = [*stuck, event] if inherits else []
        elif isinstance(event, Change) and event.kind in ("clear", "step"):
            stuck = []
            last_clear = event if event.kind == "clear" else last_clear
    steps = run.trace.steps
    window = max((step.after_pass - before.after_pass for before, step in pairwise(steps[:8])), default=1)
    if last_clear and stuck and stuck[-1].number - stuck[0].number >= 2 * window:
        message = (
            f"This has not run since before pass {stuck[0].number:,}. The NaN or infinity that was in .grad then is "
            f"still there at pass {stuck[-1].number:,}, and no step has been taken since."
        )
        fix = "Clear the gradients also when the step is skipped."
        yield run.finding("stale-gradient", "warning", last_clear.place, message, fix, stuck[0])


def _found_filled(run: Run) -> dict[tuple[int, int], Summary]:
    """By pass number and leaf, what .grad held in a full pass that came straight after a lightly watched step."""
    filled: dict[tuple[int, int], Summary] = {}
    for gap, event in pairwise(run.trace.events):
        if isinstance(gap, Gap) and gap.light and gap.steps and gap.pending == () and isinstance(event, Pass):
            filled |= {(event.number, g.leaf): g.before for g in event.leaves if g.before and g.before.norm}
    return filled


def stale_from_light_step(run: Run) -> Iterator[Finding]:
    if len({step.place for step in run.trace.steps}) != 1:
        return  # Another optimizer's window may still be open.
    filled = _found_filled(run)
    for step, held in _replay(run) if filled else ():
        if not (isinstance(step, Change) and step.kind == "step"):
            continue
        first_passes = {leaf: held[leaf][0].event for leaf, _ in step.grads if held[leaf]}
        if leaves := tuple(leaf for leaf, event in first_passes.items() if (event.number, leaf) in filled):
            event = first_passes[leaves[0]]
            message = (
                f"Pass {event.number:,} adds to a gradient that the step before it has already used: "
                f"{run.trace.leaves[leaves[0]].name}.grad had {words.size(filled[event.number, leaves[0]])}."
            )
            yield run.finding("stale-gradient", "warning", step.place, message, _CLEAR, event, leaves=leaves)
            return


def spilled_probe(run: Run) -> Iterator[Finding]:
    """A backward() run for an input's gradient, as in an adversarial attack, also fills the weights' .grad."""
    probes: set[Contribution] = set()
    for event, held in _replay(run):
        if isinstance(event, Change) and event.kind == "read":
            probes.update(c for leaf, _ in event.grads if leaf not in run.trained for c in held[leaf])
        elif isinstance(event, Change) and event.kind == "step":
            for leaf, _ in event.grads:
                if old := [c for c in held[leaf] if c in probes and c.event.place != held[leaf][-1].event.place]:
                    message = (
                        f"This step also uses the gradient of pass {old[0].event.number:,} "
                        f"({run.trace.where(old[0].event.place)}), which was run to get an input's gradient."
                    )
                    fix = "If only the input's gradient was wanted, take it with torch.autograd.grad."
                    yield run.finding("stale-gradient", "note", event.place, message, fix, old[0].event)
                    return


def left_by_failed_pass(run: Run) -> Iterator[Finding]:
    """As when a batch is tried again after running out of memory."""
    for event, held in _replay(run) if any(event.failure for event in run.trace.passes) else ():
        if not (isinstance(event, Change) and event.kind == "step"):
            continue
        if failed := [c.event for leaf, _ in event.grads for c in held[leaf] if c.event.failure]:
            message = f"This step also uses what pass {failed[0].number:,} had added before it raised."
            fix = "Clear the gradients where that error is caught."
            yield run.finding("stale-gradient", "note", event.place, message, fix, failed[0])
            return


def _discarded(run: Run) -> tuple[list[_Discarded], set[int]]:
    """With the places of the passes that did feed a step."""
    cleared: dict[int, tuple[Change, Contribution]] = {}
    found: list[_Discarded] = []
    feeding_places: set[int] = set()
    for event, held in _replay(run):
        if isinstance(event, Pass):
            continue
        if event.kind == "clear":
            passes = {c.event.number: c.event for leaf, _ in event.grads for c in held[leaf]}
            if not all(map(_is_finite, passes.values())):
                continue  # One overflow spoils its whole window, which GradScaler then rightly drops.
            for leaf, _ in event.grads:
                fresh = [c for c in held[leaf] if leaf not in c.stepped and not c.event.failure]  # As before a retry.
                if fresh and (leaf not in cleared or cleared[leaf][1].used):
                    cleared[leaf] = event, fresh[0]
        elif event.kind == "step":
            feeding_places.update(c.event.place for leaf, _ in event.grads for c in held[leaf])
            empty = not event.without_grad and all(grad is None or grad.norm == 0 for _, grad in event.grads)
            lost = {leaf: cleared.pop(leaf) for leaf, _ in event.grads if leaf in cleared}
            if leaves := [leaf for leaf, (_, contribution) in lost.items() if empty or not contribution.used]:
                clear, contribution = lost[leaves[0]]
                stepped = sum(contribution in held[leaf] for leaf, _ in event.grads)
                found.append(_Discarded(clear, contribution, event, leaves, empty, stepped >= len(leaves)))
    return found, feeding_places


def _spikes(run: Run) -> set[int]:
    """The numbers of the passes whose loss was far above that of the others at their line."""
    by_place: dict[int, dict[int, float]] = defaultdict(dict)
    for flow in run.backwards:
        if flow.event.loss is not None and flow.event.finite:
            by_place[flow.event.place][flow.event.number] = abs(flow.event.loss)
    spikes: set[int] = set()
    for losses in by_place.values():
        usual = statistics.median(losses.values())
        spikes.update(number for number, loss in losses.items() if loss > SPIKE * usual)
    return spikes


def _is_repeated(run: Run, event: Pass, step: Change) -> bool:
    """A closure that was called only for its loss: the step's own call comes next, and computes the same again."""
    if not any(optimizer.with_closure for optimizer in run.trace.optimizers):
        return False
    later = [other for other in run.trace.passes if other.number > event.number and run.next_step(other) is step]
    return [_outcome(other) for other in later] == [_outcome(event)]


def _outcome(event: Pass) -> tuple[float | None, dict[LeafId, float]]:
    return event.loss, {leaf: added.norm for leaf, added in additions(event).items()}


def cleared_before_step(run: Run) -> Iterator[Finding]:
    found, feeding_places = _discarded(run)
    times = Counter(one.contribution.event.place for one in found)
    spikes = _spikes(run) if found else set()
    behind_cuts = cut_off(run) if found else set()
    for one in found:
        event, leaf = one.contribution.event, one.leaves[0]
        if (meant_for := run.offered_next(event)) and meant_for <= behind_cuts:
            continue  # A spill from a pass for another model, which a cut keeps it from.
        result = "has no gradient at all" if one.step_was_empty else "never sees it"
        if one.step_was_empty and not one.step.moved:
            result += ", and changes nothing"
        message = (
            f"This clears the gradient of pass {event.number:,} ({words.size(additions(event)[leaf])} for "
            f"{run.trace.leaves[leaf].name}) before any step has used it. "
            f"The step at {run.trace.where(one.step.place)} {result}."
        )
        fix = "Clear right after step(), or before the first backward() that feeds it."
        if one.partly_stepped:
            fix = "Nothing, if this is meant to hold these parameters still. Otherwise, clear them after the step."
        trial_run = times[event.place] == 1 and event.place not in feeding_places
        harmless = one.partly_stepped or trial_run or event.number in spikes or _is_repeated(run, event, one.step)
        looks_meant = harmless and not one.step_was_empty
        severity: Severity = "note" if looks_meant else "warning"
        leaves = tuple(one.leaves)
        yield run.finding("cleared-before-step", severity, one.clear.place, message, fix, event, leaves=leaves)


def _is_finite(event: Pass) -> bool:
    return all(gradient.after.finite for gradient in event.leaves if gradient.after)


def _started_empty(event: Pass, marked: Round) -> Hashable:
    empty = frozenset(gradient.before is None or gradient.before.norm == 0 for gradient in event.leaves)
    return empty, bool(marked.steps), marked.since_step == 1


def _which_started_empty(event: Pass, marked: Round) -> Hashable:
    return tuple([gradient.before is None or gradient.before.norm == 0 for gradient in event.leaves])


def _order_of_changes(event: Pass, marked: Round) -> Hashable:
    return tuple(dict.fromkeys((change.kind, change.place) for change in marked.changes))


STALE_GRADIENT = Rule(
    "stale-gradient",
    "stale gradients",
    (stale_gradient, stuck_non_finite, stale_from_light_step, spilled_probe, left_by_failed_pass),
    outline=_started_empty,
    detail=_which_started_empty,
    needs_whole_loop=True,
)
CLEARED_BEFORE_STEP = Rule(
    "cleared-before-step",
    "discarded gradients",
    (cleared_before_step,),
    outline=_order_of_changes,
    needs_whole_loop=True,
)
