"""The program's own name for each part of a summed loss."""

import ast
import functools
import itertools
import re
from collections.abc import Iterator, Sequence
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
from explorer.trace.parsing import syntax_tree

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


_Result = tuple[internals.Node, int]


class _Alias(NamedTuple):
    name: str
    is_key: bool  # In a dict, which may hold the term with its weight.


class TermNames:
    """A node knows the variable that it was first assigned to. Other names are looked for as it is added."""

    def __init__(self, scene: Scene) -> None:
        self._scene = scene
        self._key = object()  # In a node's metadata: the alias of each of its results.
        self._has_aliases: dict[PlaceId, bool] = {}  # An addition that had none at first is not searched again.

    def added(self, adder: internals.Node, origin: Origin) -> None:
        if self._has_aliases.get(origin.place, True):
            found = self._search(adder, self._scene.places.places[origin.place].code, origin.name)
            self._has_aliases.setdefault(origin.place, found)

    def _search(self, adder: internals.Node, code: str, total: str) -> bool:
        """Whether any operand turned out to have another name."""
        mentioned = set(re.findall(r"\w+", code)) - {total}
        frames = itertools.islice(self._scene.places.user_frames(), 1)
        aliases: dict[_Result, _Alias] = {}
        for name, value in variables(frames):
            for alias, tensor in _tensors_in(name, value, name in mentioned, code):
                held = (internals.node_of(tensor), tensor.output_nr)
                if alias.is_key or held not in aliases:
                    aliases[held] = alias
        found = False
        for node, result in _just_below(adder):
            origin = self._scene.origin(node)
            if origin is None or (node, result) not in aliases:
                continue
            if origin.name not in mentioned or not internals.has_one_result(node):
                node.metadata.setdefault(self._key, {})[result] = aliases[node, result]
                found = True
        return found

    def name(self, part: Part) -> Named:
        """The first name on the way down through its factors. With none, it is called by its expression."""
        way = list(_through_factors(part.edge))
        entry = None  # In a dict.
        for edge in way:
            alias = self._alias(edge)
            if alias and alias.is_key and alias.name not in part.totals:
                entry = entry or Named(alias.name, _place(edge), edge)
            elif name := self._variable(edge, part):
                return Named(entry.name if entry else name, _place(edge), edge)
        if entry and not (entry.edge is way[0] and self._is_weighted(entry.edge.child)):
            return entry
        edge = self._last_written_together(way)
        if not entry and (name := self._reduced_variable(edge.child, part)):
            return Named(name, _place(sums.edges_of(edge.child)[0]), edge)
        return Named(entry.name if entry else self._unnamed(edge), _place(edge), edge)

    def _is_weighted(self, live: LiveNode) -> bool:
        """A sign, or a division by a count, belongs to the term itself, as in `-0.5 * total / n`."""
        if sums.family(live) == "Div":
            return len(sums.edges_of(live)) == 2  # By a learned weight.
        return sums.family(live) == "Mul" and not self._code(live).startswith("-")

    def _alias(self, edge: Edge) -> _Alias | None:
        aliases: dict[int, _Alias] = edge.child.metadata.get(self._key, {})
        return aliases.get(edge.result)

    def _variable(self, edge: Edge, part: Part) -> str:
        """The `loss` of `loss = mse(...)` is no name for a term once `loss += penalty` follows."""
        live = edge.child
        if live.tensor is not None:
            return self._scene.leaves.known(live.tensor).name
        alias = self._alias(edge)
        assigned = "" if _shares_node(edge) else live.origin.name
        name = alias.name if alias else assigned
        return "" if name in part.totals else name

    def _reduced_variable(self, live: LiveNode, part: Part) -> str:
        """The `kl` of `kl.mean()`."""
        if sums.family(live) not in sums.REDUCTIONS:
            return ""
        inner = sums.edges_of(live)[0]
        name = self._variable(inner, part) if inner.child.tensor is None else ""
        return name if name and self._code(live) in (f"{name}.mean()", f"{name}.sum()") else ""

    def _last_written_together(self, way: list[Edge]) -> Edge:
        """A factor inside a function that the sum calls belongs to the term, and is no weight."""
        for edge, following in zip(way, way[1:]):
            outer, inner = self._code(edge.child), self._code(following.child)
            if not _is_product(outer) or self._called(edge) or inner == outer:
                return edge
        return way[-1]

    def _unnamed(self, edge: Edge) -> str:
        """The results of one call are told apart, but not the items that `sum(losses)` takes from one tensor."""
        if sums.family(edge.child) == "Unbind" or not _shares_node(edge):
            return self._expression(edge)
        return f"output {edge.result} of {self._expression(edge)}"

    def _expression(self, edge: Edge) -> str:
        return self._called(edge) or self._code(edge.child) or sums.family(edge.child).lower() or edge.child.op

    def _called(self, edge: Edge) -> str:
        """The call in the parent's expression that gave this operand, if it was computed somewhere else."""
        code = self._code(edge.parent)
        if self._code(edge.child) in code:
            return ""
        calls = _calls_beside_operator(code)
        if len(calls) == 2 and len(sums.edges_of(edge.parent)) == 2:
            return calls[edge.slot]
        return "".join(calls) if "" in calls else ""

    def _code(self, live: LiveNode) -> str:
        return "" if live.origin.place == NOWHERE else self._scene.places.places[live.origin.place].code


def _place(edge: Edge) -> PlaceId:
    """A leaf's node has none."""
    return edge.child.origin.place or edge.parent.origin.place


def _shares_node(edge: Edge) -> bool:
    """Whether other results of the same call may be in the graph too."""
    return edge.child.uses > 1 and len(sums.result_shapes(edge.child)) > 1


def _tensors_in(name: str, value: object, mentioned: bool, code: str) -> Iterator[tuple[_Alias, torch.Tensor]]:
    """Any dict's, since a loop may run over it. Variables, items and attributes count only if `code` has them."""
    kind = type(value)
    if issubclass(kind, torch.Tensor):
        members = [(_Alias(name, False), value)] if mentioned else []
    elif issubclass(kind, dict) and isinstance(value, dict):
        items = itertools.islice(dict.items(value), MOST_KEYS)
        members = [(_Alias(key, True), item) for key, item in items if type(key) is str]
    elif mentioned and kind in (list, tuple) and isinstance(value, list | tuple):
        members = _indexed_results(name, value, code)
    elif mentioned:
        members = [(_Alias(f"{name}.{key}", False), item) for key, item in _attributes(value).items()]
    else:
        return
    for alias, item in members:
        if issubclass(type(item), torch.Tensor) and isinstance(item, torch.Tensor):
            yield alias, item


def _indexed_results(name: str, items: Sequence[object], code: str) -> list[tuple[_Alias, object]]:
    """The `parts[1]` of `parts = x.unbind()`. Any other item is called by its own variable or expression."""
    found: list[tuple[_Alias, object]] = []
    for index in map(int, re.findall(rf"(?<![\w.]){re.escape(name)}\[(-?\d+)\]", code)):
        item = items[index] if -len(items) <= index < len(items) else None
        node = internals.node_of(item) if type(item) is torch.Tensor else None
        if node is not None and not internals.has_one_result(node):
            found.append((_Alias(f"{name}[{index}]", False), item))
    return found


def _attributes(value: object) -> dict[str, object]:
    try:
        members = object.__getattribute__(value, "__dict__")
    except AttributeError:
        return {}
    return dict(itertools.islice(members.items(), MOST_KEYS))


def _just_below(adder: internals.Node) -> Iterator[_Result]:
    """Its operands, and what is a factor or two under them."""
    level = [adder]
    for _ in range(3):
        results = [result for node in level for result in node.next_functions[:MOST_KEYS] if result[0] is not None]
        yield from results
        level = [node for node, _ in results]


def _through_factors(edge: Edge) -> Iterator[Edge]:
    for _ in range(sums.LONGEST_RUN):
        yield edge
        live = edge.child
        if live.uses != 1:
            return
        inner = sums.edges_of(live) if sums.scales(live) else _beside_learned_weight(live)
        if len(inner) != 1 or inner[0].size != edge.size:
            return
        edge = inner[0]


def _beside_learned_weight(live: LiveNode) -> list[Edge]:
    if sums.family(live) not in ("Mul", "Div"):
        return []
    others = [edge for edge in sums.edges_of(live) if not _is_weight(edge.child, sums.LONGEST_RUN)]
    has_numerator = any(edge.slot == 0 for edge in others)
    return [] if sums.family(live) == "Div" and not has_numerator else others


def _is_weight(live: LiveNode, depth: int) -> bool:
    below = (_is_weight(child, depth - 1) for child in live.children if child)
    return depth > 0 and sums.family(live) in _WEIGHT_MAKING and all(below)


@functools.lru_cache(256)
def _parsed(code: str) -> ast.AST | None:
    try:
        [statement] = syntax_tree(code).body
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
