"""A loss that holds a gradient, as a gradient penalty does. A gradient of a mean is divided by the batch's size."""

import math

from explorer.analysis.accumulating.windows import close
from explorer.analysis.flow import Flow
from explorer.analysis.run import Run


def doubt(run: Run, flows: list[Flow]) -> str:
    """Why the gradients inside these losses may not be those that a full batch has."""
    inner = [run.flow(event) for event in run.trace.passes if event.create_graph]
    if not any(node.order for flow in flows for node in flow.nodes):
        inner = [flow for flow in inner if flow.event.transformed]  # What torch.func makes has no order.
    elif not inner:
        return "Its loss holds a gradient from a pass that is not here in full."
    for flow in inner:
        if not all(_starts_from_ones(flow, root) for root in flow.graph.roots):
            return (
                f"Its loss may hold the gradient taken at {run.trace.where(flow.event.place)}. That is not of a plain "
                "sum, so it may depend on the size of the micro-batch."
            )
    return ""


def _starts_from_ones(flow: Flow, root: int) -> bool:
    """As with `out.sum()`, or `grad_outputs=torch.ones_like(out)`."""
    items = flow.children(root)[0] if flow.ops[root] == "sum" else root
    gradients = flow.outgoing(root) if flow.ops[root] == "sum" else flow.incoming(root)
    if not gradients or flow.ops[items] == "mean":
        return False
    return all(gradient.size > 1 and close(gradient.norm, math.sqrt(gradient.size)) for gradient in gradients)
