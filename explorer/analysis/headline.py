"""Says in one sentence what a run did."""

from explorer.analysis import words
from explorer.analysis.accumulating.verdicts import Verdict
from explorer.analysis.coverage import never_called
from explorer.analysis.flow import additions
from explorer.analysis.run import Finding, Run
from explorer.analysis.tracks import Frame
from explorer.trace.model import ABSENT, PassKind, Summary, Trace


def main_leaf(run: Run, tracks: dict[int, list[Frame]]) -> int | None:
    """The leaf to show first: the first weight that gets a gradient."""
    fed = [leaf for leaf, frames in tracks.items() if any(frame.added for frame in frames)] or list(tracks)
    leaves = run.trace.leaves
    return min(
        fed,
        key=lambda leaf: (not run.matters(leaf), len(leaves[leaf].value.shape) < 2, leaves[leaf].born),
        default=None,
    )


def _stated(name: str, summary: Summary | None) -> str:
    if summary and not summary.measured:
        return f"{name}, which was not measured"
    link = "=" if not summary or summary.size == 1 else "with"
    return f"{name} {link} {words.size(summary)}"


def headline(run: Run, tracks: dict[int, list[Frame]], findings: list[Finding], verdicts: list[Verdict]) -> str:
    trace = run.trace
    if trace.error:
        recorded = words.count(trace.pass_count, "pass")
        return f"{trace.error.type} at {trace.where(trace.error.place)}, with {recorded} recorded"
    if not trace.pass_count and not trace.passes:
        return _why_no_pass(trace)
    kinds = {event.kind for event in trace.passes} | {light.kind for light in trace.light_passes}
    only_grad = kinds == {"grad"}
    calls = words.count(trace.pass_count, _kind_of_call(kinds))
    if run.step_count:
        return f"{calls} fed {run.all_steps(_kind_of_step(run))}{_outcome(run, findings, verdicts)}"
    if any(optimizer.frozen_step != ABSENT for optimizer in trace.optimizers):
        return f"{calls}, and no step that had a weight to train"
    if not trace.passes:
        return f"{calls}, only watched lightly{_outcome(run, findings, verdicts)}"
    if (last_full := trace.passes[-1].number) < trace.pass_count:  # The values below are that pass's.
        calls += "; the first" if last_full == 1 else f"; the first {last_full:,}"
    leaf = main_leaf(run, tracks)
    if leaf is None or not tracks[leaf]:
        return f"{calls} reached no leaf"
    name, frames = trace.leaves[leaf].name, tracks[leaf]
    if collected := [frame for frame in frames if frame.buffer]:
        rest = "stays None" if only_grad else "holds only the last"
        return f"{calls} added up to {_stated(collected[-1].buffer, collected[-1].after)}; .grad {rest}"
    if only_grad:
        return f"{calls}{_returned(trace)}"
    last = next((frame for frame in reversed(frames) if frame.added), frames[-1])
    grad = _stated(f"{name}.grad", last.after)
    if last.kind == "share":
        shares = sum(frame.kind == "share" for frame in frames)
        return f"{calls} added {shares} shares up to {grad}"
    if "grad" in kinds:  # Those calls added nothing to it.
        return f"{calls} left {grad}"
    return f"{calls} {'added up to' if last.before else 'gave'} {grad}"


def _kind_of_call(kinds: set[PassKind]) -> str:
    if "grad" not in kinds:
        return "backward call"
    return "backward and autograd.grad call" if "backward" in kinds else "autograd.grad call"


def _kind_of_step(run: Run) -> str:
    by_hand = [not step.name for step in run.steps] + [not step.optimizer for step in run.trace.steps]
    if not any(by_hand):
        return "optimizer step"
    return "hand-written step" if all(by_hand) else "step"


def _returned(trace: Trace) -> str:
    """What autograd.grad last gave for each leaf."""
    last = {leaf: added for event in trace.passes for leaf, added in additions(event).items()}
    returned = words.listing(f"{words.size(added)} for {trace.leaves[leaf].name}" for leaf, added in last.items())
    order = max((node.order for graph in trace.graphs for node in graph.nodes), default=0)
    aside = f" ({words.order_name(order)})" if order else ""
    return f"{aside} gave {returned or 'gradients'}"


def _why_no_pass(trace: Trace) -> str:
    if trace.workers:
        return f"this process spawned {words.count(trace.workers, 'worker')}, and ran no pass itself"
    if trace.ending == "open":
        return "no call of backward() or autograd.grad() so far"
    if trace.ending == "stopped":
        return "stopped before it had called backward() or autograd.grad()"
    return f"this program {never_called(trace)}, so there are no gradients to show"


def _outcome(run: Run, findings: list[Finding], verdicts: list[Verdict]) -> str:
    if differing := [verdict for verdict in verdicts if verdict.answer == "differs"]:
        # The steps that were left out may be off as well.
        part = f"of the {len(verdicts):,} judged, " if len(run.steps) < run.step_count else ""
        return f"; {part}{_differing(differing)}"
    if alarms := [finding for finding in findings if finding.severity != "note"]:
        return f", with {words.count(len(alarms), 'fault')}"
    if not verdicts or any(verdict.answer != "equal" for verdict in verdicts):
        return ""
    part = f" in the {len(verdicts):,} judged" if len(verdicts) < run.step_count else ""
    return f", equal to the full batch{part}"


def _differing(verdicts: list[Verdict]) -> str:
    errors = [verdict.figures.relative_error for verdict in verdicts if verdict.figures]
    if len(verdicts) == 1:
        how = f"{errors[0]:.0%} off" if errors else "not"
        return f"step {verdicts[0].window.number:,} is {how} the full batch"
    outcome = f"{len(verdicts):,} are not the full batch"
    if not errors:
        return outcome
    return f"{outcome}, up to {max(errors):.0%} off{' where measured' if len(errors) < len(verdicts) else ''}"
