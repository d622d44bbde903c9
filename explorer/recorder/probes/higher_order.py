"""Nodes that a pass makes under create_graph take the line of the node that they differentiate."""

from explorer.recorder import internals
from explorer.recorder.backward import Backward, Gradients
from explorer.recorder.calls import Origin
from explorer.recorder.probe import Probe
from explorer.recorder.probes.values import ForwardValues
from explorer.recorder.scene import Scene
from explorer.recorder.walk import Found
from explorer.trace.model import PlaceId


class HigherOrder(Probe):
    def __init__(self, scene: Scene, values: ForwardValues) -> None:
        self._scene = scene
        self._values = values
        self._order = 1

    def pass_began(self, backward: Backward) -> None:
        self._order = 1

    def nodes_found(self, backward: Backward, nodes: Found) -> None:
        if not backward.call.create_graph:
            return
        self._order = max(self._order, 1 + max((live.origin.order for live in nodes), default=0))
        for live in nodes:
            if live.tensor is None:
                handle = live.node.register_hook(self._scene.hook(self._label, live.origin.place))
            else:
                handle = live.node.register_prehook(self._scene.hook(self._label, backward.call.place))
            backward.handles.append(handle)

    def pass_ended(self, backward: Backward) -> None:
        self._label(backward.call.place, backward.call.results)

    def _label(self, place: PlaceId, *groups: Gradients) -> None:
        key = self._scene.origin_key
        for gradient in (gradient for group in groups for gradient in group if gradient is not None):
            if gradient.grad_fn is not None:
                self._values.note(gradient, gradient.grad_fn)
            nodes: list[internals.Node] = [gradient.grad_fn]
            while nodes:
                node = nodes.pop()
                if node is None or isinstance(node, internals.LeafNode) or key in node.metadata:
                    continue
                origin = node.metadata[key] = Origin(place=place, time=next(self._scene.clock), order=self._order)
                origin.may_unpack = internals.may_unpack_new_nodes()
                nodes += [child for child, _ in node.next_functions]
