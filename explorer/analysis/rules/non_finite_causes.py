"""What happened at the node where a NaN or an infinity first showed."""

import math
from typing import NamedTuple

from explorer.analysis import words
from explorer.analysis.flow import Flow
from explorer.analysis.rules.non_finite_fixes import fix_for
from explorer.analysis.run import Run
from explorer.trace.model import ABSENT, BadLeaf, BadValue, Change, LeafId, Pass, PlaceId, Summary

_GRAD_WRITES = ("edit", "clip", "unscale", "all-reduce")
_INSIDE_CALL = (
    "Which of the call's operations made it is not known: check that each argument is in the range that it expects."
)
_LOG_TARGET = "Give it probabilities as the target, or pass log_target=True if they are log-probabilities."


class Cause(NamedTuple):
    what: str
    place: PlaceId  # The line to blame.
    fix: str


def explained(run: Run, flow: Flow, node: int, birth: BadValue | None) -> Cause:
    """`birth` is the node's bad value, if the fault was born in the forward pass."""
    place = flow.nodes[node].place or flow.event.place
    if not birth:
        return _in_backward(flow, node, place)
    if weight := _bad_weight(flow, birth):
        return in_weight(run, weight, flow.event.number, flow.event.place)
    if birth.constant == ABSENT:
        return _in_forward(flow, birth, place)
    return _in_constant(flow, birth, place)


def _in_backward(flow: Flow, node: int, place: PlaceId) -> Cause:
    name = flow.describe(node)
    if arrived := _first_bad(flow.incoming(node)):
        what = f"the gradient of {name} held {_counted(arrived)} as it arrived, though no node had sent any"
        return Cause(what, place, _arrival_fix(flow, node))
    sent = _first_bad(flow.outgoing(node))
    what = f"the backward of {name} gave {_counted(sent) if sent else 'it'}{_despite(flow.event)}"
    if flow.nodes[node].hooked:
        return Cause(what, place, "A hook runs after it, and may have made them: check what the hook returns.")
    return Cause(what, place, fix_for(flow, node, None))


def _arrival_fix(flow: Flow, node: int) -> str:
    checks = ["what any hook on this tensor returns"]
    if node in flow.graph.roots:
        checks.append("the gradient that the pass was given")
    if len(flow.shares(node)) > 1:
        checks.append("whether the sum of its shares overflows")
    return f"Check {words.listing(checks)}."


def _despite(event: Pass) -> str:
    """Other forward values may have been infinite to no harm, as under a mask."""
    if not event.finite_loss:
        return ""
    if event.loss is None:
        return "" if event.bad_values else ", though the forward pass was finite"
    loss, value = words.loss(event.scaled), words.number(event.loss)
    if event.bad_values:
        return f", though the {loss} was finite ({value})"
    return f", though the forward pass was finite ({loss} {value})"


def _in_forward(flow: Flow, birth: BadValue, place: PlaceId) -> Cause:
    name, fix = flow.describe(birth.node), fix_for(flow, birth.node, birth)
    call = flow.describe(flow.call_results[birth.node])
    if birth.nans and _has_negative_kl_target(flow, birth.node):
        name, fix = "kl_div, whose target has negative values,", _LOG_TARGET
    elif _follows_unseen(flow, birth.node):
        fix = _INSIDE_CALL
        if not name.startswith("`"):  # Only the user's own expression stands for the whole call.
            name = f"this line's call, at or before its {name},"
    elif call != name and call.startswith("`"):
        name = f"the {flow.ops[birth.node]} inside {call}"
    return Cause(f"the forward pass was already bad: {name} gave {_counted(birth)}", place, fix)


def _has_negative_kl_target(flow: Flow, node: int) -> bool:
    """Without log_target, the call multiplies its input by the target, and saves that."""
    result = flow.call_results[node]
    for index, product in enumerate(flow.nodes):
        if product.kl_input != ABSENT and flow.ops[index] == "mul" and flow.call_results[index] == result:
            target = flow.saved(index, "self" if product.kl_input else "other")
            return target is not None and bool((target.values() < 0).any())
    return False


def _follows_unseen(flow: Flow, node: int) -> bool:
    """Whether an earlier operation of the same call fed it a value that was never checked."""
    bad = {value.node for value in flow.event.bad_values}
    for child in flow.children(node):
        source = flow.unshaped(child)
        made = flow.nodes[source]
        inner = made.role == "inner" and made.leaf == ABSENT and made.place == flow.nodes[node].place
        value = flow.value(child) or flow.value(source) or flow.saved(source, "result")
        checked = child in bad or (value and value.finite)
        if inner and not checked:
            return True
    return False


def _in_constant(flow: Flow, birth: BadValue, place: PlaceId) -> Cause:
    name = flow.describe(birth.node)
    if flow.event.finite_loss:
        what = (
            f"{name} was given NaN or infinity. The loss stayed finite, but the backward "
            "multiplies by those values, and even 0 times them is NaN"
        )
        return Cause(what, place, "Replace or drop the bad values before they are used, not afterwards.")
    tensor = "a tensor made here" if birth.constant else "the data"
    what = f"{tensor} already held NaN or infinity when {name} used it in the forward pass"
    return Cause(what, birth.constant or place, "Clean the data, or guard the division or logarithm that made it.")


def _bad_weight(flow: Flow, birth: BadValue) -> BadLeaf | None:
    """A leaf that was not finite itself, and that the first bad operation drew on."""
    below = flow.leaves_in(flow.below([birth.node]))
    return next((bad for bad in flow.event.bad_leaves if bad.leaf in below), None)


def in_weight(run: Run, bad: BadLeaf, number: int, used_at: PlaceId) -> Cause:
    """`number` is that of the pass whose forward took it."""
    leaf = run.trace.leaves[bad.leaf]
    held = f"{leaf.name} itself held {_counted(bad)}"
    first_lines = {bad.written, *(step.place for step in run.steps if step.place_of(bad.leaf) == bad.written)}
    steps = [s for s in run.trace.steps if s.place in first_lines and s.after_pass < number]
    if not steps and bad.written != ABSENT:
        return Cause(f"{held}, last written here", bad.written, "Check the values that this line writes.")
    if not steps or not math.isfinite(steps[-1].weight_norms.get(bad.leaf, 0)):
        return Cause(f"{held}, which no step wrote", leaf.place or used_at, "Check how it was made or loaded.")
    step = steps[-1]
    edit = _spoiler(run, number, bad.leaf)
    if edit and edit.kind == "all-reduce":
        what = f"{held}: its .grad was finite on this rank until the all-reduce here, and a step used the result"
        return Cause(what, edit.place, "Look for the rank whose own gradient was not finite.")
    if edit:
        what = f"{held}: this line left its .grad not finite, and the step at {run.trace.where(bad.written)} used that"
        return Cause(what, edit.place, "Check what this line writes to .grad, and what it divides by.")
    what = f"{held}, written by this step"
    if step.after_pass == number - 1 and step.grad_norm is not None:
        what += f" from a gradient of norm {words.number(step.grad_norm, 3)}"
        if not math.isfinite(step.grad_norm):
            return Cause(what, bad.written, "Check what writes to .grad before the step.")
    if leaf.value.dtype == "float16":
        fix = "An optimizer's epsilon is 0 in float16: keep float32 parameters, and use autocast."
        return Cause(what, bad.written, fix)
    return Cause(what, bad.written, "Lower the learning rate, and check the optimizer's epsilon.")


def _spoiler(run: Run, until: int, leaf: LeafId) -> Change | None:
    """The write that turned this leaf's finite .grad into one that was not, if a step then used it."""
    spoiler, was_finite = None, False
    for event in run.trace.events:
        if isinstance(event, Pass) and event.number == until:
            break
        if isinstance(event, Pass):
            grads = {gradient.leaf: gradient.after for gradient in event.leaves}
        elif isinstance(event, Change):
            grads = {} if event.kind == "collect" else dict(event.grads)
        else:
            grads = {}
            spoiler, was_finite = None, False  # Anything may have happened in a gap.
        if leaf not in grads:
            continue
        grad = grads[leaf]
        finite = grad is None or grad.finite
        if finite:
            spoiler = None
        elif isinstance(event, Change) and event.kind == "step":
            return spoiler
        elif isinstance(event, Change) and event.kind in _GRAD_WRITES and was_finite:
            spoiler = event
        was_finite = finite
    return None


def _first_bad(gradients: list[Summary]) -> Summary | None:
    return next((gradient for gradient in gradients if not gradient.finite), None)


def _counted(bad: Summary | BadValue | BadLeaf) -> str:
    amounts = {"NaN": bad.nans, "infinite value": bad.infs}
    return words.listing([words.count(amount, noun) for noun, amount in amounts.items() if amount])
