"""Takes a pass's loss apart into the numbers that are added up to make it."""

import math
from dataclasses import dataclass, replace

from explorer.analysis.accumulating.gates import is_gate
from explorer.analysis.flow import Flow
from explorer.trace.model import ABSENT, Summary


@dataclass(frozen=True)
class Summand:
    flow: Flow
    node: int
    path: tuple[float, ...]  # The size of the gradient on the way down from the loss, each time that it changes.

    @property
    def weight(self) -> float:
        return self.path[-1]

    def without_coefficient(self) -> "Summand":
        """The 0.1 of `0.1 * penalty` is a loss weight, even in a window of ten micro-batches."""
        flow, node = self.flow, self.node
        while flow.parents[node] and len(self.path) > 1:
            node = flow.parents[node][0][0]
            if flow.arriving(node) != self.weight:
                return replace(self, path=self.path[:-1]) if flow.ops[node] == "mul" else self
            if flow.from_data[node]:  # From here up, a factor is on the whole loss.
                break
        return self

    def factors(self, afterwards: float) -> list[float]:
        """All that a stretch of the path multiplies by, or that its start does together with a later scaling."""
        stretches = [end / start for at, start in enumerate(self.path) for end in self.path[at:] if start]
        return stretches + [value * afterwards for value in self.path]

    def deliveries(self) -> list[tuple[int, Summary]] | None:
        """What it alone sent to leaves. None if its gradient mixes with another's on the way."""
        flow = self.flow
        if flow.nodes[self.node].leaf != ABSENT:
            return None
        inside, stack = {self.node}, [self.node]
        found: list[tuple[int, Summary]] = []
        while stack:
            node = stack.pop()
            for slot, child in enumerate(flow.nodes[node].edges):
                if child == ABSENT or child in inside:
                    continue
                if flow.nodes[child].leaf == ABSENT:
                    inside.add(child)
                    stack.append(child)
                elif sent := flow.sent(node, slot):
                    found.append((flow.nodes[child].leaf, sent))
        shared = any(parent not in inside for node in inside - {self.node} for parent, _ in flow.parents[node])
        return None if shared else found


def summands(flow: Flow) -> list[Summand]:
    """Down from the loss through sums, constant factors and gates, as far as a reduction or any other operation."""
    terms = {term.node for term in flow.event.terms}
    paths: dict[int, tuple[float, ...]] = dict.fromkeys(flow.graph.roots, (1.0,))
    found = []
    while paths:
        node = max(paths)  # All its parents come later in the graph, and so are done.
        path = paths.pop(node)
        arrived = flow.arriving(node)
        if not arrived:
            continue
        if arrived != path[-1]:
            path = (*path, arrived)
        scalar = all(gradient.size == 1 for gradient in (*flow.incoming(node), *flow.outgoing(node)))
        if node not in terms and scalar and (flow.is_linear(node) or is_gate(flow, node)):
            paths.update(dict.fromkeys(flow.children(node), path))
        else:
            found.append(Summand(flow, node, path))
    return found[::-1]


def is_penalty(in_each_pass: list[Summand]) -> bool:
    """Whether it depends on the parameters alone: then every pass gets the same gradient from it, for its weight."""
    sizes = []
    for summand in in_each_pass:
        if summand.flow.from_data[summand.node] or (deliveries := summand.deliveries()) is None:
            return False
        sizes.append(sum(sent.norm for _, sent in deliveries) / summand.weight)
    return math.isclose(min(sizes), max(sizes), rel_tol=1e-3)


def hides_its_items(flow: Flow, node: int) -> bool:
    """Whether a reduction's inputs are themselves totals over the batch, as in `loss.mean(0).sum()`."""
    if flow.ops[node] not in ("mean", "sum") or not flow.outgoing(node):
        return False
    shape = flow.outgoing(node)[0].shape
    [child] = flow.children(node)
    inputs = [sent.shape for sent in flow.outgoing(child)]
    if flow.ops[child] == "stack":
        return not any(inputs)
    if not shape or flow.ops[child] not in ("mean", "sum") or not inputs:
        return not shape
    # A square does not show which of its sides was averaged, and a sum of those means depends on it.
    square = inputs[0][:2] == (shape[0], shape[0]) and (flow.ops[node], flow.ops[child]) == ("sum", "mean")
    return square or inputs[0][:1] != shape[:1]
