"""Graphs in which the examples may be coupled without any check seeing it."""

from explorer.analysis.flow import PRODUCTS, Flow
from explorer.analysis.run import Run
from explorer.trace.model import ABSENT, NOWHERE


def doubt(run: Run, flow: Flow) -> str:
    if any(node.order for node in flow.nodes):
        why = "Its loss holds a gradient, which may depend on the whole micro-batch, as that of a mean does."
    elif _may_hold_a_transformed_gradient(run, flow):
        why = "This run takes gradients with torch.func, and whether its loss holds a gradient could not be seen."
    elif _has_an_unseen_mean(flow):
        why = "Its loss holds a mean that was taken out of sight, as in a derivative in forward mode."
    elif name := _input_that_requires_grad(run, flow):
        why = f"{name} requires grad, so the data cannot be told from the weights."
    else:
        return ""
    return f"{why} Compare with a full-batch run."


def adaptive_weight(flows: list[Flow]) -> str:
    """Such as a focal weight. A division is no reason for doubt: that is usually by a count of items."""
    for flow in flows:
        above_totals = flow.above(term.node for term in flow.event.terms)
        if any(flow.nodes[node].cuts and flow.ops[node] == "mul" for node in above_totals):
            return "A term of its loss is multiplied by a value that the model computed, so its own weight is unknown."
    return ""


def _may_hold_a_transformed_gradient(run: Run, flow: Flow) -> bool:
    """The nodes that torch.func makes have no order and no line, whether they are of a gradient or of a vmap."""
    has_unplaced = any(node.place == NOWHERE and node.leaf == ABSENT for node in flow.nodes)
    return has_unplaced and any(event.transformed for event in run.trace.passes)


def _has_an_unseen_mean(flow: Flow) -> bool:
    """A program that has no source has no lines at all."""
    places = [node.place for op, node in zip(flow.ops, flow.nodes) if op == "mean"]
    return NOWHERE in places and any(node.place != NOWHERE for node in flow.nodes)


def _input_that_requires_grad(run: Run, flow: Flow) -> str:
    """The checks follow the data from a layer that was fed a constant."""
    unfed = [node for node, op in enumerate(flow.ops) if op in PRODUCTS and not flow.from_data[node]]
    for leaf in flow.leaves_in(flow.below(unfed)):
        if leaf not in run.trained and not run.trace.leaves[leaf].parameter:
            return run.trace.leaves[leaf].name
    return ""
