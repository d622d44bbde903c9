"""Where the first NaN or infinity was born."""

import itertools
import math
from collections.abc import Hashable, Iterator

from explorer.analysis import words
from explorer.analysis.flow import Flow, additions
from explorer.analysis.rule import LASTING, Rule
from explorer.analysis.run import Finding, Run, Severity
from explorer.trace.model import ABSENT, BadLeaf, BadValue, Change, Gap, Pass, PlaceId
from explorer.trace.rounds import Round

_ADD_EPSILON = "Keep its input away from 0: add a small epsilon, or clamp it."
_FIXES = {
    **dict.fromkeys(("sqrt", "rsqrt", "pow", "div", "reciprocal", "std", "linalg_vector_norm", "atan2"), _ADD_EPSILON),
    **dict.fromkeys(
        ("log", "log2", "log10"), "Use log_softmax or a loss that takes logits, or clamp the input above 0."
    ),
    **dict.fromkeys(("acos", "asin", "atanh"), "Clamp its input just inside the range, to ±(1 - 1e-6)."),
    **dict.fromkeys(("softmax", "log_softmax"), "Make sure that no row is masked out entirely."),
    "exp": "Subtract the maximum first, or use logsumexp, softmax or softplus.",
}
_ANY_FIX = "Check this operation's inputs for zeros, huge values or empty selections."
_PARTIAL_WRITES = ("copy_slices", "index_put", "index_copy")  # Of a large target, only the new values are checked.
_MASKS = ("masked_fill", "where", "add", "index_put", "copy_slices", "scatter")


def non_finite(run: Run) -> Iterator[Finding]:
    bad = [flow for flow in run.flows if not flow.event.finite]
    survived = _survived(run) if bad else set()
    flow = next((flow for flow in bad if flow.event.number not in survived), None)
    if flow:
        yield _explain(run, flow, harmless=False)
    elif bad:
        yield _explain(run, next((flow for flow in bad if not flow.event.finite_loss), bad[0]), harmless=True)


def _survived(run: Run) -> set[int]:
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
    finite_losses = all(event.finite_loss for event in run.trace.passes)
    # A loss that never recovers is no routine overflow: every step is skipped, and nothing learns.
    stalled = {event.number for event in itertools.takewhile(lambda e: not e.finite_loss, reversed(run.trace.passes))}
    if len(stalled) >= LASTING:
        skipped -= stalled
    return skipped if good_steps or (scaled and finite_losses) else set()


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


def _bad_weight(flow: Flow, birth: BadValue) -> BadLeaf | None:
    """A leaf that was not finite itself, and that the first bad operation drew on."""
    below = flow.leaves_in(flow.below([birth.node]))
    return next((bad for bad in flow.event.bad_leaves if bad.leaf in below), None)


def _explain_weight(run: Run, flow: Flow, bad: BadLeaf) -> tuple[str, PlaceId, str]:
    """What happened, the line to blame, and the fix."""
    leaf = run.trace.leaves[bad.leaf]
    held = f"{leaf.name} itself held {_counted(bad.nans, bad.infs)}"
    steps = [s for s in run.trace.steps if s.place == bad.written and s.after_pass < flow.event.number]
    if not steps and bad.written != ABSENT:
        return f"{held}, last written here", bad.written, "Check the values that this line writes."
    if not steps or not math.isfinite(steps[-1].weight_norms.get(bad.leaf, 0)):
        return f"{held}, which no step wrote", leaf.place or flow.event.place, "Check how it was made or loaded."
    step = steps[-1]
    what = f"{held}, written by this step"
    if step.after_pass == flow.event.number - 1:
        what += f" from a gradient of norm {words.number(step.grad_norm, 3)}"
    if leaf.value.dtype == "float16":
        return what, step.place, "An optimizer's epsilon is 0 in float16: keep float32 parameters, and use autocast."
    return what, step.place, "Lower the learning rate, and check the optimizer's epsilon."


def _explain_node(run: Run, flow: Flow, node: int, birth: BadValue | None) -> tuple[str, PlaceId, str]:
    """What happened, the line to blame, and the fix."""
    event, name = flow.event, flow.describe(node)
    place = flow.nodes[node].place or event.place
    fix = _FIXES.get(flow.ops[node], _ANY_FIX)
    if not birth:
        worst = next((g for g in flow.outgoing(node) + flow.incoming(node) if not g.finite), None)
        gave = _counted(worst.nans, worst.infs) if worst else "it"
        loss = "" if event.loss is None else f" (loss {words.number(event.loss)})"
        return f"the backward of {name} gave {gave}, though the forward pass was finite{loss}", place, fix
    if weight := _bad_weight(flow, birth):
        return _explain_weight(run, flow, weight)
    if birth.constant == ABSENT:
        return f"the forward pass was already bad: {name} gave {_counted(birth.nans, birth.infs)}", place, fix
    if event.finite_loss:
        what = (
            f"{name} was given NaN or infinity. The loss stayed finite, but the backward "
            "multiplies by those values, and even 0 times them is NaN"
        )
        return what, place, "Replace or drop the bad values before they are used, not afterwards."
    tensor = "a tensor made here" if birth.constant else "the data"
    what = f"{tensor} already held NaN or infinity when {name} used it in the forward pass"
    return what, birth.constant or place, "Clean the data, or guard the division or logarithm that made it."


def _culprit(flow: Flow) -> tuple[int | None, BadValue | None]:
    """The node to blame, and its bad value if the fault was born in the forward pass."""
    first = _first_bad_gradient(flow)
    root = flow.graph.roots[0] if flow.graph.roots else None
    for start in (first,) if flow.event.finite_loss else (root, first):
        if start is not None and (birth := _forward_birth(flow, start)):
            return birth.node, birth
    return (root if first is None else first), None


def _explain(run: Run, flow: Flow, harmless: bool) -> Finding:
    event = flow.event
    node, birth = _culprit(flow)
    if node is None:
        return run.finding("non-finite", "error", event.place, "The loss is not finite.", _ANY_FIX, event)
    what, place, fix = _explain_node(run, flow, node, birth)
    reached = tuple(leaf for leaf, added in additions(event).items() if not added.finite)
    message = f"In pass {event.number:,}, {what}. "
    message += f"It reached {words.leaves(run.trace, reached)}." if reached else "The gradients stayed finite."
    if harmless:
        message += " No step used these gradients."
        fix = "Nothing, if a GradScaler or your own check skips such steps on purpose."
    spread = flow.below([node]) | (flow.above([node]) if birth else set())
    tainted = {value.node for value in event.bad_values}
    path = [n for n in sorted(spread - {node}) if n in tainted or not all(g.finite for g in flow.incoming(n))]
    severity: Severity = "note" if harmless else "error"
    return run.finding("non-finite", severity, place, message, fix, event, (node, *path), reached)


def _counted(nans: int, infs: int) -> str:
    return words.listing([words.count(n, noun) for n, noun in ((nans, "NaN"), (infs, "infinite value")) if n])


def _finite_parts(event: Pass, marked: Round) -> Hashable:
    return frozenset([gradient.added.finite for gradient in event.leaves if gradient.added])


def _harm(event: Pass, marked: Round) -> Hashable:
    """Overflows that GradScaler skips are routine. However many came before, the first that does harm is kept."""
    return None if event.finite else (event.finite_loss, bool(marked.steps))


NON_FINITE = Rule("non-finite", "NaN and infinity", (non_finite,), outline=_finite_parts, harm=_harm)
