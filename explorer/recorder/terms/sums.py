"""Takes a loss apart, before its pass runs, into the parts that the program added up."""

import functools
import math
from collections.abc import Sequence
from typing import NamedTuple

from explorer.recorder import internals
from explorer.recorder.walk import LiveNode

LONGEST_RUN = 8  # Of nodes that only pass a gradient on.
DEEPEST = 8  # Sums with names of their own, one inside another.
MOST_PARTS = 4096

_ADDITIONS = {"Add", "Sub", "Rsub"}
_STACKS = {"Stack", "Cat"}
_RESHAPES = {"View", "UnsafeView", "ReshapeAlias", "Squeeze", "Unsqueeze", "Clone", "Alias", "ToCopy"}
REDUCTIONS = {"Mean", "Sum"}
_SHAPES = object()  # In a node's metadata.


class Edge(NamedTuple):
    parent: LiveNode
    slot: int
    result: int  # Which of the child's results it takes, as from `unbind`.

    @property
    def child(self) -> LiveNode:
        child = self.parent.children[self.slot]
        assert child
        return child

    @property
    def size(self) -> int:
        return size_of(self.child, self.result)


class Part(NamedTuple):
    """The gradient on its edge is its weight, because no node between the loss and it has another use."""

    edge: Edge
    totals: frozenset[str]  # The program's names for the sums that hold it.
    averaged: bool  # A mean was taken on the way.


class Sum(NamedTuple):
    parts: list[Part]
    above: dict[LiveNode, Edge]  # The edge that leads to each node between the loss and the parts.


def family(live: LiveNode) -> str:
    """ "MulBackward0" is "Mul". A custom Function has none, whatever it is called."""
    return "" if isinstance(live.node, internals.PythonNode) else _family(live.op)


@functools.cache
def _family(op: str) -> str:
    return op.partition("Backward")[0]


def edges_of(live: LiveNode) -> list[Edge]:
    inputs = enumerate(live.node.next_functions)
    return [Edge(live, slot, result) for slot, (node, result) in inputs if node is not None]


def result_shapes(live: LiveNode) -> list[list[int] | None]:
    """Kept, because PyTorch lists them all to give one, and `sum(losses)` has a result for each item."""
    if _SHAPES not in live.metadata:
        live.metadata[_SHAPES] = internals.result_shapes(live.node)
    shapes: list[list[int] | None] = live.metadata[_SHAPES]
    return shapes


def shape_of(live: LiveNode, result: int = 0) -> list[int]:
    shape = result_shapes(live)[result]
    return [0, 0] if shape is None else shape  # A nested tensor is neither a number nor a vector.


def size_of(live: LiveNode, result: int = 0) -> int:
    return math.prod(shape_of(live, result))


def is_number(live: LiveNode) -> bool:
    return size_of(live) == 1


def could_be_loss(shape: Sequence[int]) -> bool:
    """One number, or one for each item."""
    return math.prod(shape[1:]) == 1


def scales(live: LiveNode) -> bool:
    """Whether it only multiplies its one input by a constant."""
    kind = family(live)
    if kind in ("Mul", "Div"):
        return len(edges_of(live)) == 1 and (kind == "Mul" or live.children[0] is not None)
    if kind == "Slice":  # Torch 2.8 makes one for the `:` of `x[:, None]`.
        return edges_of(live)[0].size == size_of(live)
    return kind == "Neg" or kind in _RESHAPES


def take_apart(loss: LiveNode) -> Sum | None:
    """None for a loss that is no sum."""
    way = _way_to_sum(loss)
    if not way:
        return None
    above: dict[LiveNode, Edge] = {}
    parts = _parts(way, frozenset(), False, above, depth=0)
    return Sum(parts, above) if 1 < len(parts) <= MOST_PARTS else None


def _way_to_sum(live: LiveNode) -> list[LiveNode]:
    """Down from `live` through factors and reductions, as far as an addition. Empty if something else comes first."""
    way = []
    for _ in range(LONGEST_RUN):
        kind = family(live)
        if live.uses != 1 or not (kind in _ADDITIONS or kind in _STACKS or kind in REDUCTIONS or scales(live)):
            return []
        if not could_be_loss(shape_of(live)):
            return []
        way.append(live)
        edges = edges_of(live)
        if len(edges) != 1:
            return way if _adds_terms(way, edges) else []
        live = edges[0].child
    return []


def _adds_terms(way: list[LiveNode], edges: list[Edge]) -> bool:
    """Single numbers are terms. So are losses with one value for each item, but not a bias or a skip connection."""
    adder = way[-1]
    if family(adder) in _STACKS:
        return all(edge.size == 1 for edge in edges)
    if is_number(adder):
        return True
    if adder.origin.role != "written" or any(edge.child.tensor is not None for edge in edges):
        return False
    in_same_module = adder.origin.call is way[0].origin.call
    return in_same_module and any(_is_named(edge.child) or edge.size == 1 for edge in edges)


def _is_named(live: LiveNode) -> bool:
    """It has a name, or is a multiple of something that has."""
    for _ in range(LONGEST_RUN):
        if live.origin.name or not scales(live):
            break
        live = edges_of(live)[0].child
    return bool(live.origin.name)


def _parts(
    way: list[LiveNode], totals: frozenset[str], averaged: bool, above: dict[LiveNode, Edge], depth: int
) -> list[Part]:
    parts: list[Part] = []
    waiting = _operands(way, totals, averaged, above)
    while waiting and len(parts) <= MOST_PARTS:  # A loop, because `loss += ...` makes a chain of any length.
        part = waiting.pop()
        child = part.edge.child
        inner = _way_to_sum(child) or _way_past_constant(child, part.totals)
        named = any(live.origin.name not in part.totals for live in inner if live.origin.name)
        if inner and not named:
            above[child] = part.edge
            waiting += _operands(inner, part.totals, part.averaged, above)
        elif inner and depth < DEEPEST and (found := _named_parts(part, inner, above, depth)):
            parts += found
        else:
            parts.append(part)
    return parts


def _way_past_constant(live: LiveNode, totals: frozenset[str]) -> list[LiveNode]:
    """For the `0 + first` with which a running total starts."""
    unnamed = not live.origin.name or live.origin.name in totals
    adds_constant = family(live) in _ADDITIONS and live.uses == 1 and len(edges_of(live)) == 1
    return [live] if unnamed and adds_constant else []


def _named_parts(part: Part, way: list[LiveNode], above: dict[LiveNode, Edge], depth: int) -> list[Part]:
    """A sum with a name of its own is one term, unless it adds single numbers that all have names too."""
    between = {way[0]: part.edge}
    parts = _parts(way, part.totals, part.averaged, between, depth + 1)
    if not all(found.edge.size == 1 and _is_named(found.edge.child) for found in parts):
        return []
    above |= between
    return parts


def _operands(way: list[LiveNode], totals: frozenset[str], averaged: bool, above: dict[LiveNode, Edge]) -> list[Part]:
    """The last one first."""
    for parent, child in zip(way, way[1:]):
        above[child] = edges_of(parent)[0]
    totals |= {live.origin.name for live in way if live.origin.name}
    averaged |= any(family(live) == "Mean" for live in way)
    return [Part(edge, totals, averaged) for edge in reversed(edges_of(way[-1]))]
