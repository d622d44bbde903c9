"""Tells the tasks of a multi-task loop from the micro-batches of one batch."""

import itertools

from explorer.analysis.flow import PRODUCTS, Flow


def have_own_heads(flows: list[Flow]) -> bool:
    """Whether two passes share no last layer. Experts share a router or a later layer, and so do skipped blocks."""
    for terms in zip(*(flow.event.terms for flow in flows)):
        heads = {_last_layers(flow, term.node) for flow, term in zip(flows, terms)}
        if any(one.isdisjoint(other) for one, other in itertools.combinations(heads, 2)):
            return True
    return False


def _last_layers(flow: Flow, term: int) -> frozenset[int]:
    """The parameters of the layers that have no other between them and a term of the loss."""
    reached = {term}
    weights: list[int] = []
    for node in range(term, -1, -1):
        if node not in reached or not flow.from_data[node]:
            continue
        own = [child for child in flow.children(node) if not flow.from_data[child]]
        if own and flow.ops[node] in PRODUCTS:
            weights += own
        else:
            reached.update(flow.children(node))
    return frozenset(flow.leaves_in(flow.below(weights)))
