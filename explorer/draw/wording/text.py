"""Parts of a trace in words, for the report, the page and the pictures: events, notices and the text tree."""

import math
from collections.abc import Iterator

from explorer.analysis import words
from explorer.analysis.accumulating.verdicts import Verdict
from explorer.analysis.coverage import never_called, never_in_full
from explorer.analysis.flow import Flow
from explorer.analysis.rules.light import how_to_record, how_to_record_passes
from explorer.analysis.tracks import CHANGE_VERBS
from explorer.draw.graph.diagram import node_title
from explorer.trace.model import ABSENT, Change, Event, Gap, Pass, Summary, Trace

MOST_INDENT = 24
_UNDER = {"": "", "└ ": "  ", "├ ": "│ "}  # What continues each branch of the tree, on the lines below it.
CUT_SHORT = "This trace was cut short, or is still being written. It holds all but the last two seconds of the run."


def describe(trace: Trace, event: Event) -> str:
    if isinstance(event, Gap):
        steps = f" and {words.count(event.steps, 'step')}" if event.steps else ""
        return f"{words.count(event.passes, 'pass')}{steps} {fate_of(event)}"
    if isinstance(event, Change):
        return f"{what_changed(event)} · {trace.where(event.place)}"
    parts = [f"Pass {event.number:,}: {call_of(event)}", trace.where(event.place)]
    if event.loss is not None:
        parts.append(f"{result_of(event)} {words.number(event.loss)}")
    return " · ".join([*parts, *remarks_on(event)])


def fate_of(gap: Gap) -> str:
    return "watched lightly" if gap.light and gap.light == gap.passes else "left out"


def call_of(event: Pass) -> str:
    return "backward()" if event.kind == "backward" else "autograd.grad()"


def result_of(event: Pass) -> str:
    return words.loss(event.scaled) if event.kind == "backward" else "output"


def remarks_on(event: Pass) -> tuple[str, ...]:
    remarks = {"create_graph": event.create_graph, "no_sync": event.no_sync, "raised": event.failure}
    return tuple(remark for remark, holds in remarks.items() if holds)


def what_changed(change: Change) -> str:
    if change.kind == "step":
        return f"{change.name or 'Hand-written'} step"
    if change.kind == "collect":
        return f"Added to {change.name}"
    if change.kind == "clip" and not any(grad for _, grad in change.grads):
        return "Clip changed nothing (no gradients)"
    if change.kind == "clip" and change.factor == 1:
        return "Clip changed nothing (within its limit)"
    if change.kind == "clip" and change.factor is None:
        return "Clip applied (no factor measured)"
    what = f"Gradients {CHANGE_VERBS.get(change.kind, change.kind)}"
    return f"{what} (all-reduce)" if change.kind == "all-reduce" else what


def cut(text: str, most: int) -> str:
    return text if len(text) <= most else f"{text[: most - 1]}…"


def json_number(value: float | None) -> float | str | None:
    """JSON has no NaN or infinity."""
    return value if value is None or math.isfinite(value) else str(value)


def _failed_while_light(trace: Trace) -> bool:
    """A pass that went wrong itself is told of elsewhere."""
    if not trace.error or trace.error.from_outside or not trace.history:
        return False
    in_full = {event.number for event in trace.passes}
    went_wrong = {event.number for event in trace.light_passes if event.failure or not event.finite}
    was_light = trace.history[-1].light and trace.pass_count not in in_full
    return (was_light or trace.ended_lightly) and trace.pass_count not in went_wrong


def notices(trace: Trace) -> list[str]:
    gaps = [event for event in trace.events if isinstance(event, Gap)]
    light = sum(gap.light for gap in gaps)
    left_out = sum(gap.passes for gap in gaps) - light
    found = [CUT_SHORT] if trace.ending == "open" else []
    found += trace.notices
    if light:
        found.append(
            f"{light:,} of {trace.pass_count:,} passes were only watched lightly: the loss, each leaf's norm, the step."
        )
    for event in never_in_full(trace):
        found.append(
            f"No pass from {trace.where(event.place)} is here in full, so a fault in its graph may be missed, or be "
            f"blamed on another line. Pass {event.number:,} is one. {how_to_record(trace, event)}"
        )
    if raised := next((event for event in trace.light_passes if event.failure == "other"), None):
        found.append(f"Pass {raised.number:,} raised while it was watched lightly. {how_to_record(trace, raised)}")
    if _failed_while_light(trace):
        last = trace.pass_count
        command = how_to_record_passes(trace, last, last)
        found.append(f"The program failed after pass {last:,}, while it was only watched lightly. {command}")
    if left_out:
        found.append(
            f"{left_out:,} of {trace.pass_count:,} passes are kept as norms only. "
            "The first, the latest and the unusual ones are kept in full."
        )
    if steps := sum(gap.steps for gap in gaps if not gap.passes):
        found.append(f"{words.count(steps, 'step')} between passes had to be left out.")
    if trace.workers:
        found.append(f"It spawned {words.count(trace.workers, 'worker')}, each with a trace file of its own.")
    return found


def why_empty(trace: Trace) -> str:
    """Why a trace has no pass to show, where nothing else says so."""
    if trace.passes or trace.error or trace.workers:
        return ""
    if trace.pass_count:
        return f"None of its {words.count(trace.pass_count, 'pass')} was recorded in full: there is no graph to show."
    if trace.ending == "finished":
        return f"This program {never_called(trace)}, so there are no gradients to show."
    return "It had not yet called backward() or autograd.grad()."


def tree(flow: Flow) -> Iterator[tuple[str, int, bool]]:
    """Depth first, as (prefix, node, seen before). A leaf is listed at each use; anything else is opened once."""
    stack = [(root, "", "") for root in reversed(flow.graph.roots)]
    seen = set()
    while stack:
        node, indent, branch = stack.pop()
        yield indent + branch, node, node in seen and flow.nodes[node].leaf == ABSENT
        if node in seen:
            continue
        seen.add(node)
        deeper = indent + _UNDER[branch]
        if len(deeper) > 2 * MOST_INDENT:
            deeper = "⋯ " + deeper[-MOST_INDENT:]
        for from_end, child in enumerate(reversed(flow.children(node))):
            stack.append((child, deeper, "├ " if from_end else "└ "))


def preview(summary: Summary | None) -> str:
    if not summary or not 1 < summary.size <= 8 or summary.sampled:
        return words.size(summary)
    return f"[{', '.join(map(words.number, summary.values()))}]"


def _leaf_value(flow: Flow, node: int) -> str:
    if value := flow.value(node):
        return f"value {preview(value)}"
    return f"value at its first pass {preview(flow.trace.leaves[flow.nodes[node].leaf].value)}"


def tree_lines(flow: Flow) -> Iterator[str]:
    gradients = {gradient.leaf: gradient for gradient in flow.event.leaves}
    for prefix, index, again in tree(flow):
        node = flow.nodes[index]
        line = f"{prefix}{node.op}  {node_title(flow, index)}"
        if gradient := gradients.get(node.leaf):
            grad = gradient.after if flow.event.kind == "backward" else gradient.added
            line += f"  {_leaf_value(flow, index)}  grad {preview(grad)}"
        yield line + ("  (see above)" if again else "")


def verdict_answer(verdict: Verdict) -> str:
    return {"equal": "equal to the full batch", "differs": "not the full batch"}.get(verdict.answer, verdict.answer)


def verdict_title(verdict: Verdict) -> str:
    batches = verdict.window.size_in_words()
    return f"Step {verdict.window.number:,} ({batches}): {verdict_answer(verdict)}"
