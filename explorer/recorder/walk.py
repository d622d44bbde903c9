"""Walks live autograd nodes and turns them into a Graph."""

from dataclasses import dataclass

import torch

from explorer.recorder import internals
from explorer.recorder.notes import Call, Origin, bits
from explorer.recorder.registry import Registry
from explorer.trace import ABSENT, Graph, Node, Scope


@dataclass(slots=True, eq=False)
class Found:
    """A live node. Holding one keeps the user's graph alive, so none may outlast its pass."""

    node: internals.Node
    origin: Origin
    host: "Found | None"  # The node whose backward ran the nested pass that this belongs to.
    tensor: torch.Tensor | None  # For a leaf.
    children: "list[Found | None]"
    uses: int = 0
    index: int = ABSENT


class Walk:
    def __init__(self, registry: Registry) -> None:
        self._registry = registry
        self.found: dict[internals.Node, Found] = {}
        self.roots: list[Found] = []

    def extend(self, outputs: tuple[object, ...], host: Found | None = None) -> tuple[list[Found], list[Found]]:
        """Add the graphs behind `outputs`. Returns their roots, and the nodes that are new."""
        new: list[Found] = []
        nodes = [node for output in outputs if (node := _node_of(output)) is not None]
        roots = [self.found.get(node) or self._meet(node, None, host, new) for node in nodes]
        for root in roots:
            root.uses += 1
        for parent in new:  # Grows as it goes.
            for node, _ in parent.node.next_functions:
                child = None if node is None else self.found.get(node) or self._meet(node, parent.origin, host, new)
                parent.children.append(child)
                if child:
                    child.uses += 1
        if host:
            host.children += roots
        else:
            self.roots = roots
        return roots, new

    def _meet(self, node: internals.Node, parent: Origin | None, host: Found | None, new: list[Found]) -> Found:
        if isinstance(node, internals.LeafNode):
            found = Found(node, Origin(), host, node.variable, [])
        else:
            origin = node.metadata.get(self._registry.key)
            if origin is None:
                same_operation = parent and parent.serial and internals.sequence_number(node) >= parent.first
                origin = node.metadata[self._registry.key] = parent.inner() if parent and same_operation else Origin()
            found = Found(node, origin, host, None, [])
        self.found[node] = found
        new.append(found)
        return found

    def leaves(self) -> list[Found]:
        notes = self._registry.tensors
        return [item for item in self.found.values() if item.tensor is not None and not notes.of(item.tensor).temporary]

    def calls(self) -> list[Call]:
        calls: dict[Call, None] = {}
        for item in self.found.values():
            call = item.origin.call
            while call and call not in calls:
                calls[call] = None
                call = call.parent
        return list(calls)

    def graph(self) -> Graph:
        """Also gives each Found its index."""
        registry = self._registry
        ordered = self._in_order()
        leaves = [item for item in ordered if item.tensor is not None]
        lasting = set(self.leaves())
        registry.find_names(
            [item.tensor for item in leaves if item in lasting and item.tensor is not None], self.calls()
        )
        scopes: list[Scope] = []
        scope_ids: dict[Call | None, int] = {None: ABSENT}

        def scope_id(call: Call | None) -> int:
            if call and call not in scope_ids:
                scope = Scope(scope_id(call.parent), call.module.name or call.kind, call.kind)
                scope_ids[call] = len(scopes)
                scopes.append(scope)
            return scope_ids[call]

        nodes = []
        for item in ordered:
            origin = item.origin
            if item.tensor is None:
                op = internals.op_name(item.node)
                edges = tuple([child.index if child else ABSENT for child in item.children])
                labels = (origin.place, scope_id(origin.call), origin.name, origin.role, origin.order)
                statistics = "BatchNorm" in op and _uses_batch_statistics(item.node)
                nodes.append(Node(op, edges, *labels, ABSENT, bits(origin.cuts), statistics, origin.broadcast))
            elif item in lasting:
                note = registry.tensors.of(item.tensor)
                nodes.append(Node("AccumulateGrad", (), leaf=registry.leaf_id(item.tensor), cuts=bits(note.cuts)))
            else:
                host = item.host.origin if item.host else origin
                nodes.append(Node("AccumulateGrad", (), host.place, scope_id(host.call), "recomputed input"))
        return Graph(tuple(nodes), tuple(root.index for root in self.roots), tuple(scopes))

    def _in_order(self) -> list[Found]:
        """Order of making, bent where needed so that children come first. A leaf comes just before its first use."""

        def when(item: Found) -> tuple[int, int]:
            return (item.host or item).origin.serial, internals.sequence_number((item.host or item).node)

        operations = sorted((item for item in self.found.values() if item.tensor is None and not item.host), key=when)
        ordered: list[Found] = []
        stack = [*self.roots, *reversed(operations)]
        while stack:
            item = stack[-1]
            waiting = [child for child in item.children if child and child.index == ABSENT]
            if waiting:
                stack += reversed(waiting)
            elif stack.pop().index == ABSENT:
                item.index = len(ordered)
                ordered.append(item)
        return ordered


def _node_of(output: object) -> internals.Node:
    if not isinstance(output, torch.Tensor):
        return getattr(output, "node", None)
    if output.grad_fn is None and output.requires_grad and not torch.is_inference_mode_enabled():
        return torch.autograd.graph.get_gradient_edge(output).node
    return output.grad_fn


def _uses_batch_statistics(node: internals.Node) -> bool:
    """Instance norm runs as batch norm over a batch of one, and does not mix examples."""
    rows = [len(tensor) for name, tensor in internals.saved_tensors(node) if name == "input"]
    return bool(internals.saved_setting(node, "training")) and rows != [1]
