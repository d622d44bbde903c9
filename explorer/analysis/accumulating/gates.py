"""Operations on a total that are linear piece by piece, such as `loss.clamp(max=10)`.

The full batch's mean lies between those of its parts. So where every pass is on one piece, the full batch is too.
"""

from explorer.analysis.accumulating.windows import close
from explorer.analysis.flow import Flow

_GATES = {
    *("clamp", "clamp_min", "clamp_max", "hardtanh", "relu", "abs"),
    *("minimum", "maximum", "where", "masked_fill", "nan_to_num"),
}


def is_gate(flow: Flow, node: int) -> bool:
    return flow.ops[node] in _GATES and all(gradient.size == 1 for gradient in flow.incoming(node))


def gates(flow: Flow) -> list[int]:
    above = flow.above(term.node for term in flow.event.terms if flow.from_data[term.node])
    return [node for node in sorted(above) if is_gate(flow, node) and flow.arriving(node)]


def switching(flows: list[Flow]) -> int | None:
    """A gate of the first pass that another pass found on another piece."""
    for nodes in zip(*map(gates, flows)):
        if len(set(map(_slopes, flows, nodes))) > 1:
            return nodes[0]
    return None


def unsettled(flows: list[Flow]) -> str:
    """Why the passes do not show which piece the full batch is on."""
    doubts = (_doubt(flow, node) for flow in flows for node in gates(flow))
    return next(filter(None, doubts), "")


def _doubt(flow: Flow, node: int) -> str:
    if not any(_slopes(flow, node)):
        return f"{flow.describe(node)} stops the gradient in a micro-batch, but may not in the full batch."
    if flow.ops[node] != "nan_to_num" and not _is_given_a_mean(flow, node):  # That has no threshold.
        return f"{flow.describe(node)} is given no plain mean, so it may treat the full batch's total differently."
    return ""


def _slopes(flow: Flow, node: int) -> tuple[int, ...]:
    """The sign of its derivative by each input."""
    arrived = flow.incoming(node)[0].values()
    products = [float((sent.values() * arrived).sum()) for sent in flow.outgoing(node)]
    return tuple((product > 0) - (product < 0) for product in products)


def _is_given_a_mean(flow: Flow, node: int) -> bool:
    below = flow.below([node])
    terms = [term for term in flow.event.terms if term.node in below and flow.from_data[term.node]]
    unscaled = any(close(flow.arriving(term.node), flow.arriving(node)) for term in terms)
    return unscaled and all(term.mean for term in terms)
