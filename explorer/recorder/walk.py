"""Finds the live autograd nodes behind a pass's outputs, and puts them in order."""

from collections import defaultdict
from collections.abc import Callable
from typing import Any

import torch
from msgspec import Struct

from explorer.recorder import internals
from explorer.recorder.calls import Call, Origin
from explorer.recorder.freeing import ease_freeing_of_many
from explorer.trace.model import ABSENT

_UNSEEN = Origin()


class LiveNode(Struct, eq=False):
    """Holding one keeps the user's graph alive, so none may outlast its pass."""

    node: internals.Node
    op: str
    metadata: dict[object, Any]  # Where a probe keeps, under a key of its own, what it knows of the node.
    origin: Origin
    outer: "LiveNode | None"  # The node whose backward ran the nested pass that this belongs to.
    tensor: torch.Tensor | None  # For a leaf.
    children: "list[LiveNode | None]"
    uses: int = 0
    index: int = ABSENT
    used_at: int = 0  # For a leaf: the time of its use nearest to the loss, if that was seen.

    def saved_tensors(self) -> list[tuple[str, torch.Tensor | None]]:
        return internals.saved_tensors(self.node, self.origin.may_unpack)


class Found(list[LiveNode]):
    """Nodes that are new to a pass. Most probes want only a few classes of them, and need not look at the rest."""

    def __init__(self) -> None:
        self.by_class: dict[type, list[LiveNode]] = defaultdict(list)

    @property
    def leaves(self) -> list[LiveNode]:
        return self.by_class.get(internals.LeafNode, [])

    @property
    def in_python(self) -> list[LiveNode]:
        """Those whose backward is written in Python."""
        return self.like(internals.is_in_python)

    def like(self, wanted: Callable[[type], bool]) -> list[LiveNode]:
        """`wanted` is asked of each class at each pass, so it should cache its answers."""
        return [live for kind in filter(wanted, self.by_class) for live in self.by_class[kind]]


class Walk:
    def __init__(self, origin_key: object, origin_of_unseen: Callable[[internals.Node], Origin]) -> None:
        self._origin_key = origin_key
        self._origin_of_unseen = origin_of_unseen
        self.nodes: dict[internals.Node, LiveNode] = {}
        self.roots: list[LiveNode] = []
        self.calls: dict[Call, None] = {}  # Of the modules that made any of them, as an ordered set.
        self.later_results: list[tuple[LiveNode | None, int, int]] = []  # As in the trace's LaterResult.

    def extend(self, outputs: tuple[object, ...], outer: LiveNode | None = None) -> Found:
        """Add the graphs behind `outputs`."""
        new, known = Found(), self.nodes
        roots = [known.get(node) or self._meet(node, _UNSEEN, outer, new) for node in root_nodes(outputs)]
        for root in roots:
            root.uses += 1
        for parent in new:  # Grows as it goes.
            children = parent.children
            for node, result in parent.node.next_functions:
                if node is None:
                    children.append(None)
                    continue
                if result:
                    self.later_results.append((parent, len(children), result))
                child = known.get(node) or self._meet(node, parent.origin, outer, new)
                child.uses += 1
                children.append(child)
        ease_freeing_of_many([live.node for live in new])
        edges = outer.children if outer else self.roots
        for slot, result in enumerate(_root_results(outputs), start=len(edges)):
            if result:
                self.later_results.append((outer, slot, result))
        edges.extend(roots)
        return new

    def _meet(self, node: internals.Node, parent: Origin, outer: LiveNode | None, new: Found) -> LiveNode:
        kind = type(node)
        if kind is internals.LeafNode:
            live = LiveNode(node, "AccumulateGrad", {}, _UNSEEN, outer, node.variable, [], used_at=parent.time)
        else:
            metadata = node.metadata
            origin = metadata.get(self._origin_key)
            if origin is None:
                same_operation = parent.time and internals.sequence_number(node) >= parent.first
                origin = metadata[self._origin_key] = parent.inner() if same_operation else self._origin_of_unseen(node)
            live = LiveNode(node, internals.op_name(node), metadata, origin, outer, None, [])
            call = origin.call
            while call and call not in self.calls:
                self.calls[call] = None
                call = call.parent
        self.nodes[node] = live
        new.append(live)
        new.by_class[kind].append(live)
        return live

    def release(self) -> None:
        """A nested pass's nodes point back at their outer node, and that cycle would keep the graph alive."""
        for live in self.nodes.values():
            live.outer = None

    def numbered(self) -> list[LiveNode]:
        """In order of making, bent where needed so that children come first. A leaf comes just before its first use."""
        operations = [live for live in self.nodes.values() if live.tensor is None and not live.outer]
        operations.sort(key=_time_of_making)
        ordered: list[LiveNode] = []
        stack = [*self.roots, *reversed(operations)]
        while stack:
            live = stack.pop()
            if live.index != ABSENT:
                continue
            for child in live.children:
                if child is None or child.index != ABSENT:
                    continue
                if child.children:
                    stack += live, child
                    break
                child.index = len(ordered)
                ordered.append(child)
            else:
                live.index = len(ordered)
                ordered.append(live)
        return ordered


def _time_of_making(live: LiveNode) -> tuple[int, int]:
    return live.origin.time, internals.sequence_number(live.node)


def root_nodes(outputs: tuple[object, ...]) -> list[internals.Node]:
    return [node for node in map(_node_of, outputs) if node is not None]


def _root_results(outputs: tuple[Any, ...]) -> list[int]:
    return [output.output_nr for output in outputs if _node_of(output) is not None]


def _node_of(output: object) -> internals.Node:
    if not isinstance(output, torch.Tensor):
        return getattr(output, "node", None)
    if output.grad_fn is None and output.requires_grad and not torch.is_inference_mode_enabled():
        return torch.autograd.graph.get_gradient_edge(output).node
    return output.grad_fn


def nodes_inside(outermost: list[internals.Node], first: int) -> list[internals.Node]:
    """These and the others that the same call made. `first` was the next sequence number before it."""
    found = list(dict.fromkeys(outermost))
    seen = set(found)
    for node in found:  # Grows as it goes.
        for child, _ in node.next_functions:
            is_operation = child is not None and type(child) is not internals.LeafNode
            if is_operation and child not in seen and internals.sequence_number(child) >= first:
                seen.add(child)
                found.append(child)
    ease_freeing_of_many(found)
    return found


def leaves_behind(nodes: list[internals.Node], visited: set[internals.Node]) -> list[torch.Tensor]:
    """The cheapest walk there is, for a pass that is only watched lightly."""
    leaves = []
    for node in nodes:  # Grows as it goes.
        if node in visited:
            continue
        visited.add(node)
        if type(node) is internals.LeafNode:
            leaves.append(node.variable)
            continue
        for child, _ in node.next_functions:
            if child is not None:
                nodes.append(child)
    ease_freeing_of_many(nodes)
    return leaves
