"""Each node's line, name and module."""

from types import FrameType

import torch

from explorer.recorder import internals
from explorer.recorder.calls import Origin
from explorer.recorder.probe import NewNodes, Operation, Probe
from explorer.recorder.scene import Scene


class Origins(Probe):
    def __init__(self, scene: Scene) -> None:
        self._scene = scene

    def made_nodes(self, operation: Operation, nodes: NewNodes) -> None:
        scene = self._scene
        site, depth = scene.site(operation.caller)
        time = next(scene.clock)
        for tensor, node in nodes:
            origin = Origin(place=site.place, call=scene.caller, time=time, first=operation.first, role="result")
            origin.may_unpack = internals.may_unpack_new_nodes()
            if depth == 0:
                origin.name = site.name
                origin.role = "written"
            node.metadata[scene.origin_key] = origin
            base = internals.base_of(tensor) if operation.written else None
            if base is not None and base.grad_fn is not None:  # Writing to a view gives its base a new node too.
                base.grad_fn.metadata.setdefault(scene.origin_key, origin.inner())

    def module_returned(self, output: torch.Tensor, first: int, caller: FrameType) -> None:
        """Its result is what the calling line computed."""
        origin = self._scene.origin(internals.node_of(output))
        if origin and origin.first >= first and not origin.name:
            site, depth = self._scene.places.site(self._scene.module_call, caller, most_crossed=1)
            if depth == 1:
                origin.name = site.name
                if origin.place == site.place:
                    origin.role = "written"
