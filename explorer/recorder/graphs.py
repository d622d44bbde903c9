"""Turns a walk over live nodes into a Graph."""

from collections.abc import Mapping
from typing import Any

from msgspec.structs import replace

from explorer.recorder.calls import Call
from explorer.recorder.leaves import Leaves
from explorer.recorder.walk import LiveNode, Walk
from explorer.trace.model import ABSENT, Graph, LaterResult, LeafId, Node, Scope


def graph_of(walk: Walk, leaves: Leaves, facts: Mapping[LiveNode, dict[str, Any]]) -> Graph:
    """Also gives each live node its index, and each leaf its name and id."""
    ordered = walk.numbered()
    tensors = [live.tensor for live in ordered if live.tensor is not None]
    lasting = [tensor for tensor in tensors if not leaves.known(tensor).temporary]
    leaves.find_names(lasting, list(walk.calls))
    ids = dict(zip(map(id, lasting), leaves.ids_of(lasting)))
    scopes = _Scopes()
    nodes = [_operation(live, scopes) if live.tensor is None else _leaf(live, ids, scopes) for live in ordered]
    for live, fields in facts.items():
        nodes[live.index] = replace(nodes[live.index], **fields)
    later = [LaterResult(live.index if live else ABSENT, slot, result) for live, slot, result in walk.later_results]
    return Graph(
        nodes=tuple(nodes),
        roots=tuple(root.index for root in walk.roots),
        scopes=tuple(scopes.rows),
        later_results=tuple(later),
    )


class _Scopes(dict[Call | None, int]):
    """Gives each call an id when it is first asked for."""

    def __init__(self) -> None:
        self[None] = ABSENT
        self.rows: list[Scope] = []

    def __missing__(self, call: Call) -> int:
        scope = Scope(parent=self[call.parent], name=call.module.name or call.kind, kind=call.kind)
        self[call] = len(self.rows)
        self.rows.append(scope)
        return self[call]


def _operation(live: LiveNode, scopes: _Scopes) -> Node:
    origin = live.origin
    edges = tuple([child.index if child else ABSENT for child in live.children])
    return Node(live.op, edges, origin.place, scopes[origin.call], origin.name, origin.role, origin.order)


def _leaf(live: LiveNode, ids: dict[int, LeafId], scopes: _Scopes) -> Node:
    if id(live.tensor) in ids:
        return Node(op="AccumulateGrad", edges=(), leaf=ids[id(live.tensor)])
    origin = (live.outer or live).origin
    return Node("AccumulateGrad", edges=(), place=origin.place, scope=scopes[origin.call], name="recomputed input")
