"""Whether a pass runs through a GradScaler's scaling of the loss."""

from typing import Any

from explorer.recorder.backward import Backward
from explorer.recorder.probe import NewNodes, Operation, Probe
from explorer.recorder.walk import Found, LiveNode


class LossScaling(Probe):
    def __init__(self) -> None:
        self._key = object()  # In the metadata of a node that scales.
        self._in_use = False
        self._scaled = False

    def scales(self, live: LiveNode) -> bool:
        return self._key in live.metadata

    def made_nodes(self, operation: Operation, nodes: NewNodes) -> None:
        if operation.name == "mul" and "GradScaler.scale" in operation.caller.f_code.co_qualname:
            nodes[0][1].metadata[self._key] = True
            self._in_use = True

    def pass_began(self, backward: Backward) -> None:
        self._scaled = False

    def nodes_found(self, backward: Backward, nodes: Found) -> None:
        if self._in_use and any(map(self.scales, nodes)):
            self._scaled = True

    def pass_facts(self, backward: Backward) -> dict[str, Any]:
        return {"scaled": self._scaled}
