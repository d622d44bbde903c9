"""Nodes that a pass makes under create_graph take the line of the node that they differentiate."""

from explorer.recorder import internals
from explorer.recorder.backward import Backward, Gradients
from explorer.recorder.calls import Origin
from explorer.recorder.freeing import ease_freeing
from explorer.recorder.probe import Probe
from explorer.recorder.probes.inner_values import InnerValues
from explorer.recorder.probes.values import ForwardValues
from explorer.recorder.scene import Scene
from explorer.recorder.walk import Found, LiveNode
from explorer.trace.model import PlaceId


class HigherOrder(Probe):
    def __init__(self, scene: Scene, values: ForwardValues, inner_values: InnerValues) -> None:
        self._scene = scene
        self._values = values
        self._inner_values = inner_values
        self._order = 1

    def pass_began(self, backward: Backward) -> None:
        self._order = 1

    def nodes_found(self, backward: Backward, nodes: Found) -> None:
        if not backward.call.create_graph:
            return
        self._order = max(self._order, 1 + max((live.origin.order for live in nodes), default=0))
        for live in nodes:
            if live.tensor is None:
                handle = live.node.register_hook(self._scene.hook(self._fired, live))
            else:
                handle = live.node.register_prehook(self._scene.hook(self._label, backward.call.place))
            backward.handles.append(handle)

    def pass_ended(self, backward: Backward) -> None:
        self._label(backward.call.place, backward.call.results)

    def _fired(self, live: LiveNode, outgoing: Gradients, incoming: Gradients) -> None:
        made = self._label(live.origin.place, outgoing)
        self._label(live.origin.place, incoming)
        self._inner_values.differentiated(live, incoming, outgoing, made)

    def _label(self, place: PlaceId, gradients: Gradients) -> list[internals.Node]:
        """Returns the nodes that had no line yet."""
        key, labelled = self._scene.origin_key, []
        for gradient in (gradient for gradient in gradients if gradient is not None):
            if gradient.grad_fn is not None:
                self._values.note(gradient, gradient.grad_fn)
            nodes: list[internals.Node] = [gradient.grad_fn]
            while nodes:
                node = nodes.pop()
                if node is None or isinstance(node, internals.LeafNode) or key in node.metadata:
                    continue
                origin = node.metadata[key] = Origin(place=place, time=next(self._scene.clock), order=self._order)
                origin.may_unpack = internals.may_unpack_new_nodes()
                labelled.append(node)
                ease_freeing(node)
                nodes += [child for child, _ in node.next_functions]
        return labelled
