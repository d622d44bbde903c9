"""Why an accumulated gradient is not the full batch's, apart from the weights of its items."""

import math
from dataclasses import dataclass

from explorer.analysis import words
from explorer.analysis.accumulating import gates
from explorer.analysis.accumulating.windows import TOLERANCE, Window
from explorer.analysis.agreement import agreement, lined_up, vector
from explorer.analysis.flow import PRODUCTS, Flow
from explorer.analysis.run import Run, Severity
from explorer.trace.model import ABSENT, Pass

_PAIRWISE = {"cdist", "euclidean_dist", "mm", "bmm", "addmm", "sub", "mul", "add"}


@dataclass(frozen=True)
class Cause:
    name: str
    severity: Severity
    place: int
    message: str
    fix: str
    event: Pass | None = None
    nodes: tuple[int, ...] = ()


def batch_norm(flow: Flow) -> Cause | None:
    node = next((index for index, node in enumerate(flow.nodes) if node.batch_statistics), None)
    if node is None:
        return None
    message = f"{flow.describe(node)} is in training mode, and takes its statistics from each micro-batch alone."
    fix = "Use LayerNorm or GroupNorm, or put the BatchNorm layers in eval mode."
    return Cause("BatchNorm", "note", flow.nodes[node].place, message, fix, flow.event, (node,))


def coupling(flows: list[Flow]) -> Cause | None:
    flow = flows[0]
    node = _compares_examples(flow)
    what = "compares every example with every other in its micro-batch"
    if node is None:
        node = _bends_a_total(flow) or gates.switching(flows)
        what = "is a nonlinear function of a total over the micro-batch"
    if node is None:
        return None
    message = f"The loss couples the examples: {flow.describe(node)} {what}. No rescaling gives the full batch's loss."
    fix = "Compute this loss once over the whole batch (cache the outputs), or accept that it is a different loss."
    return Cause("coupling", "warning", flow.nodes[node].place, message, fix, flow.event, (node,))


def _compares_examples(flow: Flow) -> int | None:
    """An n by n result of two activations, after the model's last layer. Attention always has a product above it."""
    below_a_product = _below_a_product(flow)
    for index, op in enumerate(flow.ops):
        operands = [child for child in flow.children(index) if flow.from_data[child]]
        if op not in _PAIRWISE or len(operands) < 2 or index in below_a_product or not flow.incoming(index):
            continue
        shape = [length for length in flow.incoming(index)[0].shape if length > 1]
        grew = op not in ("sub", "mul", "add") or all(g.size < math.prod(shape) for g in flow.outgoing(index))
        if len(shape) >= 2 and shape[0] == shape[1] and grew and (len(shape) == 2 or op != "bmm"):
            return index
    return None


def _bends_a_total(flow: Flow) -> int | None:
    totals = [term.node for term in flow.event.terms if flow.from_data[term.node]]
    above = flow.above(totals)
    for index in sorted(above - set(totals)):
        weighted = flow.ops[index] == "mul" and sum(child in above for child in flow.children(index)) == 1
        scaled = flow.ops[index] == "div" and flow.nodes[index].edges[-1] not in above
        if not (flow.is_linear(index) or weighted or scaled or gates.is_gate(flow, index)):
            return index
    return None


def _below_a_product(flow: Flow) -> set[int]:
    products = (index for index, op in enumerate(flow.ops) if op in PRODUCTS or "attention" in op)
    return flow.below(child for index in products for child in flow.children(index))


def one_example(flow: Flow) -> bool:
    """Whether each layer that the data enters by had an input whose first dimension is 1."""
    entries = _entries(flow)
    return bool(entries) and all(
        any(len(shape) > 1 and shape[0] == 1 for shape in _result_shapes(flow, entry)) for entry in entries
    )


def _one_row(flow: Flow) -> bool:
    """Then a longer first dimension, further on, is of features."""
    shapes = [gradient.shape for entry in _entries(flow) for gradient in flow.incoming(entry)]
    return bool(shapes) and all(len(shape) == 2 and shape[0] == 1 for shape in shapes)


def _entries(flow: Flow) -> list[int]:
    fed = flow.from_data
    return [node for node in flow.fired if fed[node] and not any(fed[child] for child in flow.children(node))]


def _result_shapes(flow: Flow, node: int) -> list[tuple[int, ...]]:
    """A linear layer gets its batch dimension back from a view, and a table of positions from what it is added to."""
    users = [user for user, _ in flow.parents[node] if flow.ops[user] in ("view", "unsafe_view", "add")]
    return [gradient.shape for result in (node, *users) for gradient in flow.incoming(result)]


def mixing(flow: Flow) -> str:
    """Why the examples may not be independent. No more than a doubt, as nothing marks a dimension as the batch."""
    for index, fed in enumerate(flow.from_data):
        if not fed or not flow.incoming(index) or not flow.outgoing(index):
            continue
        if _uses_a_statistic(flow, index):
            what = "uses a statistic along the first dimension from outside the graph, such as a frozen BatchNorm's"
        elif _along_the_batch(flow, index):
            what = "works along the first dimension"
        elif _pairs_rows(flow, index) or _attends_across_rows(flow, index):
            what = "relates each row to other rows"
        elif _pairs_with_constant_rows(flow, index) or _spreads_over_as_many_rows(flow, index):
            what = "pairs each row with as many others, which could come from the same micro-batch"
        else:
            continue
        return f"{flow.describe(index)} {what}, so it may mix the examples. Compare with a full-batch run."
    return ""


def _uses_a_statistic(flow: Flow, node: int) -> bool:
    """One over the whole data set has more rows than the micro-batch, and is the same for all of them."""
    rows = flow.nodes[node].pooled_rows
    if not rows:
        return False
    shapes = [gradient.shape for gradient in (*flow.incoming(node), *flow.outgoing(node))]
    shape = next(filter(None, shapes), ())
    return bool(shape) and shape[0] % rows == 0


def _along_the_batch(flow: Flow, node: int) -> bool:
    shape = flow.outgoing(node)[0].shape
    if not shape or all(dim % len(shape) for dim in flow.nodes[node].along):
        return False
    if flow.ops[node] in ("mean", "sum") and node in flow.additive:  # The loss's own reduction, which is weighed.
        return False
    may_hold_examples = one_example(flow) if shape[0] == 1 else not _one_row(flow)
    if not may_hold_examples:
        return False
    rows = {term.rows for term in flow.event.terms}
    if shape[0] in rows or len(shape) < 2 or shape[1] not in rows:
        return True
    # The examples are along the second dimension, as in pooling a sequence-first model or a stack of heads.
    stacked = flow.ops[flow.children(node)[0]] == "stack"
    return not (stacked or (len(shape) > 2 and node in _below_a_product(flow)))


def _pairs_rows(flow: Flow, node: int) -> bool:
    """Distances to parameters, such as prototypes, are each example's own."""
    distances = flow.ops[node] in ("pdist", "cdist", "euclidean_dist")
    one_pair = flow.ops[node] == "mm" and flow.incoming(node)[0].shape == (1, 1) and len(flow.children(node)) == 2
    return (distances or one_pair) and all(flow.from_data[child] for child in flow.children(node))


def _pairs_with_constant_rows(flow: Flow, node: int) -> bool:
    """Each of the loss's n rows is multiplied with n of a constant's, as with keys from a teacher."""
    if flow.ops[node] not in ("mm", "bmm") or ABSENT not in flow.nodes[node].edges:
        return False
    *stacked, rows, columns = flow.incoming(node)[0].shape  # einsum makes a stack of one.
    if math.prod(stacked) != 1 or not rows == columns > 1 or all(term.rows != rows for term in flow.event.terms):
        return False
    users = (user for constant in flow.graph.constants for user in constant.users)
    is_given = any(flow.nodes[user].place == flow.nodes[node].place for user in users)
    return is_given and all(flow.from_data[child] for child in flow.children(node))


def _spreads_over_as_many_rows(flow: Flow, node: int) -> bool:
    """The same by broadcasting, as in `queries[:, None] - keys`."""
    spread, given = flow.incoming(node)[0].shape, flow.outgoing(node)[0].shape
    if len(spread) < 3 or not spread[0] == spread[1] > 1 or all(term.rows != spread[0] for term in flow.event.terms):
        return False
    meets_a_constant = flow.ops[node] in ("mul", "sub") and ABSENT in flow.nodes[node].edges
    if not (meets_a_constant or flow.ops[node] == "expand") or math.prod(given) * spread[0] != math.prod(spread):
        return False
    return given[-1] == spread[-1] and all(flow.from_data[child] for child in flow.children(node))


def _attends_across_rows(flow: Flow, node: int) -> bool:
    """Attention over n places, where a matrix of the loss's n rows was given a further dimension on the way."""
    op, shape = flow.ops[node], flow.incoming(node)[0].shape
    if len(shape) < 3 or shape[-2] < 2 or not ("attention" in op or (op == "softmax" and shape[-1] == shape[-2])):
        return False
    if all(term.rows != shape[-2] for term in flow.event.terms):
        return False
    widened = (index for index in flow.below([node]) if flow.ops[index] == "unsqueeze" and flow.from_data[index])
    return any(sent.shape[:-1] == (shape[-2],) for index in widened for sent in flow.outgoing(index))


def clipping(window: Window) -> Cause | None:
    if not window.edits_inside:
        return None
    edit = window.edits_inside[0]
    all_seen = window.complete and not window.left_out
    often = f"up to {words.count(len(window.edits_inside) + 1, 'time')}" if all_seen else "repeatedly"
    message = (
        f"The gradient is {'clipped' if edit.kind == 'clip' else 'edited'} inside the window, so the early "
        f"micro-batches are changed {often} and the last at most once."
    )
    fix = "Clip or scale once, after the last backward() and before step()."
    return Cause("clipping", "warning", edit.place, message, fix)


def stale_start(run: Run, window: Window) -> Cause | None:
    if not window.stale:
        return None
    message = f"The .grad of {words.leaves(run.trace, window.stale)} still held a gradient from before this window."
    return Cause("stale", "warning", window.step.place, message, "Call zero_grad() after each step.")


def rounding(window: Window) -> Cause | None:
    last = window.passes[-1]
    halves = [gradient for gradient in last.leaves if gradient.leaf in window.leaves and gradient.unrounded]
    pairs = [pair for gradient in halves if (pair := lined_up([gradient.after, gradient.unrounded]))]
    if not pairs:
        return None
    got = vector([after for after, _ in pairs])
    exact = vector([total for _, total in pairs])
    error = agreement(got, exact, sampled=False).relative_error
    if error < 2 * TOLERANCE:
        return None
    message = (
        f"Adding {window.size_in_words('gradient')} into a {pairs[0][0].dtype} .grad lost {error:.0%} of their sum "
        "to rounding."
    )
    return Cause("rounding", "warning", last.place, message, "Keep the parameters in float32 and use autocast.")
