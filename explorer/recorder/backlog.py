"""Holds a large graph's small gradients for a moment, and measures them many at once.

Holding a tensor keeps the engine from adding to it in place, so in an undisturbed pass it stays as it was sent.
"""

import math
import operator
from collections import defaultdict

import torch

from explorer.recorder.backward import Backward, Gradients, LiveFiring
from explorer.recorder.detail import SMALL_GRAPH
from explorer.recorder.scene import Scene
from explorer.recorder.walk import Found, LiveNode
from explorer.trace.model import ABSENT

LARGEST = 2**14  # Values of any one tensor in the graph.
NODES_FOR_A_LEAF = 16  # Nothing is held past a leaf, which may take its gradient over as its .grad.
MOST_WAITING = 128  # Nodes. The gradients of more would not stay in the processor's cache.
_kind_of = operator.attrgetter("shape", "dtype", "layout", "is_cpu", "__class__")


def suits(backward: Backward, nodes: Found, scene: Scene) -> bool:
    """It goes by the readings of the forward and saved values, so those must have been taken."""
    if len(nodes) <= max(SMALL_GRAPH, NODES_FOR_A_LEAF * len(nodes.leaves)):
        return False
    if not backward.undisturbed or backward.call.create_graph or scene.meter.needs_device:
        return False
    shapes = {reading.summary.shape for reading in backward.readings}
    return all(math.prod(shape) <= LARGEST for shape in shapes)


class Backlog:
    def __init__(self, backward: Backward, scene: Scene, most_values: int) -> None:
        self._backward = backward
        self._scene = scene
        self._most_values = most_values
        self._waiting: list[tuple[LiveFiring, Gradients, Gradients]] = []

    def add(self, live: LiveNode, outgoing: Gradients, incoming: Gradients) -> None:
        """A node's hook."""
        firing = LiveFiring(live, (), ())
        self._backward.firings.append(firing)
        self._waiting.append((firing, outgoing, incoming))
        if len(self._waiting) >= MOST_WAITING:
            self._scene.guarded(self.measure)

    def measure(self) -> None:
        waiting, self._waiting = self._waiting, []
        gradients = {id(g): g for _, outgoing, incoming in waiting for g in incoming + outgoing if g is not None}
        positions = self._keep(gradients)
        for firing, outgoing, incoming in waiting:
            firing.incoming = tuple([positions[id(gradient)] for gradient in incoming])
            sent = zip(firing.live.children, outgoing)
            firing.outgoing = tuple([positions[id(gradient)] if child else ABSENT for child, gradient in sent])

    def _keep(self, gradients: dict[int, torch.Tensor]) -> dict[int, int]:
        """By each gradient's id, its position among the pass's readings."""
        kinds = defaultdict(list)
        for gradient in gradients.values():
            kinds[None if gradient.is_nested else _kind_of(gradient)].append(gradient)
        positions, readings = {id(None): ABSENT}, self._backward.readings
        for alike in kinds.values():
            positions.update(zip(map(id, alike), range(len(readings), len(readings) + len(alike))))
            readings += self._scene.meter.edges(alike, self._most_values)
        return positions
