"""One backward() or autograd.grad() call while it runs, with any passes nested inside it."""

from collections import defaultdict
from typing import Any

import torch
from msgspec import Struct, field

from explorer.recorder.readings import Reading
from explorer.recorder.walk import LiveNode, Walk
from explorer.trace.model import PassFailure, PassKind, PlaceId

Gradients = tuple[torch.Tensor | None, ...]
_FAILURES: dict[str, PassFailure] = {
    "a second time": "freed",
    "modified by an inplace": "overwritten",
    "differentiated Tensors does not require grad": "constant-input",
    "not have been used in the graph": "unused-input",
    "does not require grad": "no-graph",
}


class EngineCall(Struct, eq=False):
    number: int
    kind: PassKind
    place: PlaceId
    outputs: tuple[Any, ...]
    seeds: tuple[Any, ...]  # The gradient that each output starts with.
    inputs: tuple[Any, ...]
    keep_graph: bool
    create_graph: bool
    results: Gradients = ()  # What autograd.grad returned.
    failure: PassFailure = ""

    def failed(self, error: BaseException) -> None:
        message = str(error) if type(error) is RuntimeError else ""
        self.failure = next((failure for words, failure in _FAILURES.items() if words in message), "other")

    def loss(self) -> torch.Tensor | None:
        tensors = [output for output in self.outputs if isinstance(output, torch.Tensor)]
        return tensors[0] if len(tensors) == 1 and tensors[0].numel() == 1 else None

    def returned(self) -> list[tuple[torch.Tensor, torch.Tensor]]:
        """Each tensor that autograd.grad was asked about, with its gradient."""
        pairs = zip(self.inputs, self.results)
        return [(tensor, result) for tensor, result in pairs if isinstance(tensor, torch.Tensor) and result is not None]


class LiveFiring(Struct, eq=False, gc=False):
    live: LiveNode
    incoming: tuple[int, ...]  # Positions among the pass's readings.
    outgoing: tuple[int, ...]


class Backward(Struct, eq=False):
    call: EngineCall
    walk: Walk
    readings: list[Reading] = field(default_factory=list)
    firings: list[LiveFiring] = field(default_factory=list)
    node_facts: dict[LiveNode, dict[str, Any]] = field(default_factory=lambda: defaultdict(dict))  # Fields of a Node.
    graph_facts: dict[str, Any] = field(default_factory=dict)  # Fields of the Graph.
    facts: dict[str, Any] = field(default_factory=dict)  # Fields of the Pass, from the probes that have answered.
    nested: bool = False  # A pass has begun inside it.
    undisturbed: bool = False  # On their way to the leaves, only PyTorch's own derivatives get hold of its gradients.
    hides_saved: bool = False  # Some saved tensors cannot be seen, and unpacking them may run the program's code.
    handles: list[Any] = field(default_factory=list)  # Of hooks, which are removed when it ends.

    def keep(self, reading: Reading) -> int:
        self.readings.append(reading)
        return len(self.readings) - 1
