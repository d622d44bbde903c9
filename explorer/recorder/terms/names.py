"""The program's own name for each part of a summed loss."""

import ast
import functools
import itertools
import re
from collections.abc import Iterator
from typing import NamedTuple

import torch

from explorer.recorder import internals
from explorer.recorder.calls import Origin
from explorer.recorder.scene import Scene
from explorer.recorder.terms import sums
from explorer.recorder.terms.sums import Edge, Part
from explorer.recorder.variables import variables
from explorer.recorder.walk import LiveNode
from explorer.trace.model import NOWHERE, PlaceId

MOST_KEYS = 64
# What a learned weight is made with, as in `exp(-s)` or `1 / (2 * sigma[0] ** 2)`.
_WEIGHT_MAKING = {
    *("AccumulateGrad", "Select", "Unbind", "Neg", "Add", "Mul", "Div", "Reciprocal", "Pow", "Exp"),
    *("Abs", "Clamp", "Sigmoid", "Softplus", "Softmax"),
}


class Named(NamedTuple):
    name: str
    place: PlaceId
    edge: Edge  # To the term itself, below any factors.


class _Alias(NamedTuple):
    name: str
    is_key: bool  # In a dict, which may hold the term with its weight.


class TermNames:
    """A node knows the variable that it was first assigned to. Other names are looked for as it is added."""

    def __init__(self, scene: Scene) -> None:
        self._scene = scene
        self._key = object()
        self._has_aliases: dict[PlaceId, bool] = {}  # An addition that had none at first is not searched again.

    def added(self, adder: internals.Node, origin: Origin) -> None:
        if self._has_aliases.get(origin.place, True):
            found = self._search(adder, self._scene.places.places[origin.place].code, origin.name)
            self._has_aliases.setdefault(origin.place, found)

    def _search(self, adder: internals.Node, code: str, total: str) -> bool:
        """Whether any operand turned out to have another name."""
        mentioned = set(re.findall(r"\w+", code)) - {total}
        frames = itertools.islice(self._scene.places.user_frames(), 1)
        aliases: dict[internals.Node, _Alias] = {}
        for name, value in variables(frames):
            for alias, tensor in _tensors_in(name, value, name in mentioned):
                if (node := internals.node_of(tensor)) is not None and (alias.is_key or node not in aliases):
                    aliases[node] = alias
        found = False
        for node in _just_below(adder):
            origin = self._scene.origin(node)
            if node in aliases and origin and origin.name not in mentioned:
                node.metadata[self._key] = aliases[node]
                found = True
        return found

    def name(self, part: Part) -> Named:
        """The first name on the way down through its factors. With none, it is called by its expression."""
        way = list(_through_factors(part.edge))
        key = ""
        for edge in way:
            alias = edge.child.metadata.get(self._key)
            if alias and alias.is_key and alias.name not in part.totals:
                key = key or alias.name
            elif name := self._variable(edge.child, part):
                return Named(key or name, _place(edge), edge)
        edge = self._last_written_together(way)
        if not key and (name := self._reduced_variable(edge.child, part)):
            return Named(name, _place(Edge(edge.child, 0)), edge)
        return Named(key or self._expression(edge), _place(edge), edge)

    def _variable(self, live: LiveNode, part: Part) -> str:
        """The `loss` of `loss = mse(...)` is no name for a term once `loss += penalty` follows."""
        if live.tensor is not None:
            return self._scene.leaves.known(live.tensor).name
        alias = live.metadata.get(self._key)
        name = alias.name if alias else live.origin.name
        return "" if name in part.totals else name

    def _reduced_variable(self, live: LiveNode, part: Part) -> str:
        """The `kl` of `kl.mean()`."""
        inner = live.children[0] if sums.family(live) in sums.REDUCTIONS else None
        name = self._variable(inner, part) if inner and inner.tensor is None else ""
        return name if name and self._code(live) in (f"{name}.mean()", f"{name}.sum()") else ""

    def _last_written_together(self, way: list[Edge]) -> Edge:
        """A factor inside a function that the sum calls belongs to the term, and is no weight."""
        for edge, following in zip(way, way[1:]):
            outer, inner = self._code(edge.child), self._code(following.child)
            if not _is_product(outer) or self._called(edge) or inner == outer:
                return edge
        return way[-1]

    def _expression(self, edge: Edge) -> str:
        return self._called(edge) or self._code(edge.child) or sums.family(edge.child).lower() or edge.child.op

    def _called(self, edge: Edge) -> str:
        """The call in the parent's expression that gave this operand, if it was computed somewhere else."""
        code = self._code(edge.parent)
        if self._code(edge.child) in code:
            return ""
        calls = _calls_beside_operator(code)
        if len(sums.edges_of(edge.parent)) == len(calls) == 2:
            return calls[edge.slot]
        return "".join(calls) if "" in calls else ""

    def _code(self, live: LiveNode) -> str:
        return "" if live.origin.place == NOWHERE else self._scene.places.places[live.origin.place].code


def _place(edge: Edge) -> PlaceId:
    """A leaf's node has none."""
    return edge.child.origin.place or edge.parent.origin.place


def _tensors_in(name: str, value: object, mentioned: bool) -> Iterator[tuple[_Alias, torch.Tensor]]:
    """Any dict's, since a loop may run over it. Variables and attributes count only if the expression has them."""
    kind = type(value)
    if issubclass(kind, torch.Tensor):
        members = [(_Alias(name, False), value)] if mentioned else []
    elif issubclass(kind, dict) and isinstance(value, dict):
        items = itertools.islice(dict.items(value), MOST_KEYS)
        members = [(_Alias(key, True), item) for key, item in items if type(key) is str]
    elif mentioned:
        members = [(_Alias(f"{name}.{key}", False), item) for key, item in _attributes(value).items()]
    else:
        return
    for alias, item in members:
        if issubclass(type(item), torch.Tensor) and isinstance(item, torch.Tensor):
            yield alias, item


def _attributes(value: object) -> dict[str, object]:
    try:
        members = object.__getattribute__(value, "__dict__")
    except AttributeError:
        return {}
    return dict(itertools.islice(members.items(), MOST_KEYS))


def _just_below(adder: internals.Node) -> Iterator[internals.Node]:
    """Its operands, and what is a factor or two under them."""
    level = [adder]
    for _ in range(3):
        level = [child for node in level for child, _ in node.next_functions[:MOST_KEYS] if child is not None]
        yield from level


def _through_factors(edge: Edge) -> Iterator[Edge]:
    for _ in range(sums.LONGEST_RUN):
        yield edge
        live = edge.child
        if live.uses != 1:
            return
        inner = sums.edges_of(live) if sums.scales(live) else _beside_learned_weight(live)
        if len(inner) != 1 or sums.size_of(inner[0].child) != sums.size_of(live):
            return
        edge = inner[0]


def _beside_learned_weight(live: LiveNode) -> list[Edge]:
    if sums.family(live) not in ("Mul", "Div"):
        return []
    others = [edge for edge in sums.edges_of(live) if not _is_weight(edge.child, sums.LONGEST_RUN)]
    return [] if sums.family(live) == "Div" and others[:1] != [Edge(live, 0)] else others


def _is_weight(live: LiveNode, depth: int) -> bool:
    below = (_is_weight(child, depth - 1) for child in live.children if child)
    return depth > 0 and sums.family(live) in _WEIGHT_MAKING and all(below)


@functools.lru_cache(256)
def _parsed(code: str) -> ast.AST | None:
    try:
        [statement] = ast.parse(code).body
    except (SyntaxError, ValueError):
        return None
    return statement.value if isinstance(statement, ast.Expr) else statement


def _is_product(code: str) -> bool:
    return isinstance(_parsed(code), ast.BinOp | ast.UnaryOp | ast.AugAssign)


@functools.lru_cache(256)
def _calls_beside_operator(code: str) -> tuple[str, ...]:
    """For each operand of `a + b`, `a += b` or `-a`: its text if it is a call, or else nothing."""
    match _parsed(code):
        case ast.BinOp(left, _, right) | ast.AugAssign(left, _, right):
            operands = [left, right]
        case ast.UnaryOp(_, operand):
            operands = [ast.Constant(0), operand]
        case _:
            return ()
    return tuple(ast.get_source_segment(code, part) or "" if isinstance(part, ast.Call) else "" for part in operands)
