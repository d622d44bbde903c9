"""Where `kl_div` takes its log-probabilities. It has no node of its own, only a product and a difference."""

from explorer.recorder import internals
from explorer.recorder.backward import Backward
from explorer.recorder.probe import NewNodes, Operation, Probe
from explorer.recorder.walk import Found, nodes_inside


class Divergences(Probe):
    def __init__(self) -> None:
        self._key = object()
        self._in_use = False

    def made_nodes(self, operation: Operation, nodes: NewNodes) -> None:
        if operation.name != "kl_div" or not operation.args:
            return
        given = internals.node_of(operation.args[0])
        if given is None:
            return
        for node in nodes_inside([node for _, node in nodes], operation.first):
            for slot, (child, _) in enumerate(node.next_functions):
                if child is given:
                    node.metadata[self._key] = slot
                    self._in_use = True

    def nodes_found(self, backward: Backward, nodes: Found) -> None:
        for live in nodes if self._in_use else ():
            if self._key in live.metadata:
                backward.node_facts[live]["kl_input"] = live.metadata[self._key]
