"""One pass, indexed for following its gradients through the graph."""

import functools
from collections.abc import Iterable

from explorer.analysis import words
from explorer.trace.model import ABSENT, LeafId, Pass, Summary, Trace

RESHAPES = {
    *("t", "transpose", "permute", "view", "unsafe_view", "reshape_alias", "squeeze", "unsqueeze", "expand"),
    *("alias", "clone", "flatten", "unflatten"),
}
PRODUCTS = {"mm", "addmm", "bmm", "baddbmm", "mv", "addmv", "linear", "convolution"}
COMMUTING = {"add", "mul", "maximum", "minimum"}
LINEAR = RESHAPES | {
    *("add", "sub", "rsub", "neg", "mean", "sum", "stack", "cat", "to_copy", "select"),
    *("copy_slices", "as_strided"),  # A write to a view, which every result of a tensor subclass is.
}


def additions(event: Pass) -> dict[LeafId, Summary]:
    """What a pass gave each leaf that it reached."""
    return {gradient.leaf: gradient.added for gradient in event.leaves if gradient.added}


def is_library_input(trace: Trace, leaf: int) -> bool:
    """A library has made an activation require grad, as it does to a frozen embedding's output for a checkpoint."""
    made = trace.leaves[leaf]
    if made.parameter or made.owner or not trace.places[made.place].library:
        return False
    return not any(leaf in optimizer.leaves for optimizer in trace.optimizers)


class Flow:
    def __init__(self, trace: Trace, event: Pass) -> None:
        self.trace, self.event = trace, event
        self.graph = trace.graphs[event.graph]
        self.nodes = self.graph.nodes
        self._arriving: dict[int, float] = {}  # These two are asked for again on the way to each leaf.
        self._main_parents: dict[int, int] = {}

    @functools.cached_property
    def ops(self) -> list[str]:
        short = {op: words.operation(op) for op in {node.op for node in self.nodes}}
        return [short[node.op] for node in self.nodes]

    @functools.cached_property
    def parents(self) -> list[list[tuple[int, int]]]:
        """For each node, the (node, slot) of every edge that leads to it."""
        parents: list[list[tuple[int, int]]] = [[] for _ in self.nodes]
        for index, node in enumerate(self.nodes):
            for slot, child in enumerate(node.edges):
                if child != ABSENT:
                    parents[child].append((index, slot))
        return parents

    @functools.cached_property
    def leaf_nodes(self) -> dict[int, int]:
        return {node.leaf: index for index, node in enumerate(self.nodes) if node.leaf != ABSENT}

    @functools.cached_property
    def fired(self) -> dict[int, int]:
        """Each node's position in the firing order."""
        return {firing.node: position for position, firing in enumerate(self.event.firings)}

    @functools.cached_property
    def later_results(self) -> dict[tuple[int, int], int]:
        """By an edge's node and slot, which result it takes. The others take the first."""
        return {(edge.node, edge.slot): edge.result for edge in self.graph.later_results or ()}

    @functools.cached_property
    def with_several_results(self) -> set[int]:
        """Those that an edge shows to have more than one."""
        return {self.operands(node)[slot] for node, slot in self.later_results}

    @functools.cached_property
    def call_results(self) -> list[int]:
        """For a node inside a call, a result of that call. For any other, itself."""
        results = list(range(len(self.nodes)))
        for index in reversed(results):
            node = self.nodes[index]
            users = [user for user, _ in self.parents[index] if self.nodes[user].place == node.place]
            if users and node.role == "inner" and node.leaf == ABSENT:
                results[index] = results[users[0]]
        return results

    def operands(self, node: int) -> tuple[int, ...]:
        """Its edges. Those of ABSENT are the roots."""
        return self.graph.roots if node == ABSENT else self.nodes[node].edges

    def commutes(self, node: int) -> bool:
        """Whether the order of its operands makes no difference, as that of the roots does not."""
        if node == ABSENT:
            return True
        return self.ops[node] in COMMUTING and dict(self.nodes[node].settings).get("alpha", 1) == 1

    def children(self, node: int) -> list[int]:
        return [child for child in self.nodes[node].edges if child != ABSENT]

    def unshaped(self, node: int) -> int:
        """The node whose values this one only rearranges or casts, or else itself."""
        while (self.ops[node] in RESHAPES or self.ops[node] == "to_copy") and self.children(node):
            node = self.children(node)[0]
        return node

    def factors(self, node: int) -> tuple[int, ...]:
        """The edges of a product, without its bias."""
        edges = self.nodes[node].edges
        return edges[1:] if self.ops[node].startswith(("add", "badd")) else edges[:2]

    def began_at_zero(self, node: int) -> bool:
        """Whether it is a leaf that was all zeros at its first pass."""
        leaf = self.nodes[node].leaf
        return leaf != ABSENT and self.trace.leaves[leaf].value.norm == 0

    def value(self, node: int) -> Summary | None:
        """Its forward value, if that was measured."""
        index = self.event.values[node] if self.event.values and node != ABSENT else ABSENT
        return self.event.tensors[index] if index != ABSENT and self.event.tensors[index].measured else None

    def saved(self, node: int, name: str) -> Summary | None:
        """A tensor that it saved. In a large graph, only the shape is known."""
        return self._saved.get((node, name))

    @functools.cached_property
    def _saved(self) -> dict[tuple[int, str], Summary]:
        return {(saved.node, saved.name): self.event.tensors[saved.tensor] for saved in self.event.saved}

    def operand(self, node: int, slot: int, name: str) -> Summary | None:
        """One of its inputs, if that was measured: as it was saved under `name`, or else as it was made."""
        saved = self.saved(node, name)
        if saved and saved.measured:
            return saved
        edges = self.nodes[node].edges
        return self.value(edges[slot]) if slot < len(edges) else None

    def incoming(self, node: int) -> list[Summary]:
        return [gradient for gradient in self.incoming_by_result(node) if gradient]

    def incoming_by_result(self, node: int) -> list[Summary | None]:
        ids = self.event.firings[self.fired[node]].incoming if node in self.fired else ()
        return [None if index == ABSENT else self.event.tensors[index] for index in ids]

    def sent(self, node: int, slot: int) -> Summary | None:
        index = self.event.firings[self.fired[node]].outgoing[slot] if node in self.fired else ABSENT
        return None if index == ABSENT else self.event.tensors[index]

    def outgoing(self, node: int) -> list[Summary]:
        return [sent for slot in range(len(self.nodes[node].edges)) if (sent := self.sent(node, slot))]

    def shares(self, node: int) -> list[tuple[int, Summary]]:
        """Each user of a node that sent it a gradient, with that gradient."""
        return [(parent, sent) for parent, slot in self.parents[node] if (sent := self.sent(parent, slot))]

    def arriving(self, node: int) -> float:
        """The norm of the largest gradient that reached a node."""
        if node not in self._arriving:
            self._arriving[node] = max((gradient.norm for gradient in self.incoming(node)), default=0.0)
        return self._arriving[node]

    def below(self, nodes: Iterable[int]) -> set[int]:
        """These nodes, and all that their gradients flow on to."""
        reached = set(nodes)
        for index in range(max(reached, default=ABSENT), ABSENT, -1):
            if index in reached:
                reached.update(self.children(index))
        return reached

    def above(self, nodes: Iterable[int]) -> set[int]:
        """These nodes, and all that were computed from them."""
        reached = set(nodes)
        for index in range(min(reached, default=len(self.nodes)), len(self.nodes)):
            if not reached.isdisjoint(self.nodes[index].edges):
                reached.add(index)
        return reached

    def leaves_in(self, nodes: Iterable[int]) -> list[int]:
        return sorted(self.nodes[node].leaf for node in nodes if self.nodes[node].leaf != ABSENT)

    def is_linear(self, node: int) -> bool:
        """Whether its derivative is the same whatever its inputs are."""
        op, edges = self.ops[node], self.nodes[node].edges
        scales = op == "mul" or (op == "div" and edges[:1] != (ABSENT,))
        return op in LINEAR or (scales and len(self.children(node)) == 1)

    @functools.cached_property
    def additive(self) -> set[int]:
        """The nodes whose values reach the loss only through linear operations."""
        found: set[int] = set()
        for index in reversed(range(len(self.nodes))):
            if all(parent in found and self.is_linear(parent) for parent, _ in self.parents[index]):
                found.add(index)
        return found

    @functools.cached_property
    def from_data(self) -> list[bool]:
        """Whether each node depends on a layer that was fed a constant, rather than on parameters alone."""
        found: list[bool] = []
        for index, (op, node) in enumerate(zip(self.ops, self.nodes)):
            fed = op == "embedding" or ((op in PRODUCTS or "rnn" in op) and ABSENT in self.factors(index))
            fed = fed or (node.leaf != ABSENT and is_library_input(self.trace, node.leaf))
            found.append(fed or any(found[child] for child in node.edges if child != ABSENT))
        return found

    def main_path(self, node: int) -> list[int]:
        """From the root down to `node`, along the largest gradients."""
        path = [node]
        while (parent := self._main_parent(path[-1])) != ABSENT:
            path.append(parent)
        return path[::-1]

    def _main_parent(self, node: int) -> int:
        if node not in self._main_parents:
            options = [(sent.norm, parent) for parent, sent in self.shares(node)]
            self._main_parents[node] = max(options)[1] if options else ABSENT
        return self._main_parents[node]

    def describe(self, node: int) -> str:
        """The user's expression, or else the operation and its module."""
        item = self.nodes[node]
        if item.leaf != ABSENT:
            return self.trace.leaves[item.leaf].name
        code = self.trace.places[item.place].code
        if item.role == "written" and 0 < len(code) <= 50:
            return f"`{code}`"
        return self.ops[node] + (f" in {self.graph.scopes[item.scope].name}" if item.scope != ABSENT else "")
