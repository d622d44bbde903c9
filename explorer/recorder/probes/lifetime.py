"""Graphs that outlive their pass: which of them a later pass runs again, and which line holds on to them."""

from dataclasses import dataclass
from typing import Any

import torch

from explorer.recorder import internals
from explorer.recorder.backward import Backward
from explorer.recorder.probe import NewNodes, Operation, Probe
from explorer.recorder.probes.holder import Holder
from explorer.recorder.scene import Scene
from explorer.recorder.tags import Tags
from explorer.recorder.walk import Found, LiveNode
from explorer.trace.model import NOWHERE, PlaceId, Reentry

SUSPICIOUS_GRAPHS = 3  # With this many old graphs alive, look for what holds them.
MOST_REENTRIES = 64


@dataclass(eq=False)
class _Stamp:
    """Left on every node that a pass ran, so it lives exactly as long as some of that graph does."""

    number: int
    place: PlaceId
    freed: bool


class Lifetime(Probe):
    def __init__(self, scene: Scene) -> None:
        self._scene = scene
        self._stamp_key = object()
        self._chain_key = object()  # How many passes lie along a node's history.
        self._alive: Tags[int] = Tags()  # The numbers of the passes whose stamps still live.
        self._alive_at_start = 0
        self._earlier: dict[LiveNode, _Stamp] = {}
        self._last_pass = 0  # On the scene's clock.
        self._longest_chain = 0
        self._holder = Holder(scene)

    def has_run(self, node: internals.Node) -> bool:
        return self._stamp_key in node.metadata

    def made_nodes(self, operation: Operation, nodes: NewNodes) -> None:
        if not self._alive.by_id:
            return
        for _, node in nodes:
            # An in-place operation's input is behind its own node.
            children = (*map(internals.node_of, operation.inputs), *(child for child, _ in node.next_functions))
            if chain := max(map(self._chain_through, children), default=0):
                node.metadata[self._chain_key] = chain
            if chain > self._longest_chain:
                self._longest_chain = chain
                if chain >= SUSPICIOUS_GRAPHS:
                    self._holder.found(self._scene.here())

    def pass_began(self, backward: Backward) -> None:
        self._alive_at_start = len(self._alive.by_id)

    def nodes_found(self, backward: Backward, nodes: Found) -> None:
        self._earlier |= {live: stamp for live in nodes if (stamp := live.metadata.get(self._stamp_key))}

    def pass_facts(self, backward: Backward) -> dict[str, Any]:
        earlier, self._earlier = self._earlier, {}
        new = [live for live in backward.walk.nodes.values() if live not in earlier] if earlier else []
        entrances = {*backward.walk.roots, *(child for live in new for child in live.children)}
        reentries = [
            Reentry(node=live.index, earlier=stamp.number, place=stamp.place, freed=stamp.freed)
            for live, stamp in earlier.items()
            if live in entrances
        ]
        return {"reentries": tuple(reentries[:MOST_REENTRIES]), "carried": len(earlier), "alive": self._alive_at_start}

    def pass_filed(self, backward: Backward) -> None:
        call = backward.call
        stamp = _Stamp(call.number, call.place, freed=not call.keep_graph)
        for firing in backward.firings:
            firing.live.metadata[self._stamp_key] = stamp
        if len(self._alive.by_id) > SUSPICIOUS_GRAPHS and self._longest_chain < SUSPICIOUS_GRAPHS:
            self._holder.search_once(self._made_for_oldest_pass)
        if call.kind == "backward" and not internals.inside_transform():
            self._alive.set(stamp, call.number)
            self._last_pass = next(self._scene.clock)

    def recording_ended(self) -> None:
        self._holder.stop()

    def _chain_through(self, node: internals.Node) -> int:
        origin = self._scene.origin(node)
        return node.metadata.get(self._chain_key, 0) + (origin.time < self._last_pass) if origin else 0

    def _made_for_oldest_pass(self, tensor: torch.Tensor) -> PlaceId | None:
        node = internals.node_of(tensor)
        stamp = None if node is None else node.metadata.get(self._stamp_key)
        if stamp is None or stamp.number != self._alive.values()[0]:
            return None
        origin = self._scene.origin(node)
        return origin.place if origin else NOWHERE
