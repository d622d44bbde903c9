"""What a probe is told, and when. It overrides only the callbacks that it needs."""

from collections.abc import Callable
from types import FrameType
from typing import Any

import torch
from msgspec import Struct

from explorer.recorder import internals
from explorer.recorder.backward import Backward
from explorer.recorder.walk import Found
from explorer.trace.model import PlaceId


class Operation(Struct, eq=False, gc=False):
    """One call of a torch function, just after it ran."""

    name: str
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    result: Any
    inputs: list[torch.Tensor]
    sources: list[torch.Tensor]  # The inputs that require grad.
    outputs: list[torch.Tensor]
    written: list[torch.Tensor]  # The outputs, if it wrote them in place.
    first: int  # The lowest sequence number that a node of its own can have.
    caller: FrameType
    repeatable: Callable[..., Any] | None  # The function, if calling it runs only torch's code.


NewNodes = list[tuple[torch.Tensor, internals.Node]]


class Probe:
    def recording_began(self) -> None: ...

    # The forward computation.

    def wrote(self, operation: Operation) -> None:
        """An operation wrote in place. One of the next two follows."""

    def made_nodes(self, operation: Operation, nodes: NewNodes) -> None:
        """An operation added to the graph."""

    def made_constants(self, operation: Operation) -> None:
        """An operation ran outside the graph."""

    def made_alias(self, operation: Operation) -> None:
        """It was `detach()` or `.data`. This follows `made_constants`."""

    def made_indices(self, operation: Operation) -> None:
        """An operation such as `topk` returned values that are in the graph, and their indices. Its nodes follow."""

    def refused(self, args: tuple[Any, ...]) -> None:
        """A torch function has raised."""

    def applying(self, function: Any, apply: Callable[..., Any], args: tuple[Any, ...], kwargs: Any) -> None:
        """A custom autograd.Function is about to run, as `apply(*args, **kwargs)`."""

    def detaching(self, tensor: torch.Tensor) -> None:
        """It is about to lose its graph in place."""

    def switching_grad(self, on: bool, caller: FrameType) -> None:
        """Gradients are about to be turned on or off."""

    def drawing(self) -> None:
        """A function is about to run that may draw random numbers between its nodes."""

    def compiled_call_began(self, function: int) -> None:
        """No operation is seen until it ends. `function` is the same for each call of one compiled function."""

    def compiled_call_ended(self) -> None:
        """This is also told of a call that began in a light pass."""

    def module_entered(self, module: torch.nn.Module) -> None:
        """For one that is called outside any other, with gradients on."""

    def module_given(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        """The arguments of the call that has just begun."""

    def unwrapped(self) -> None:
        """The module inside a DistributedDataParallel was asked for."""

    def module_returned(self, output: torch.Tensor, first: int, caller: FrameType) -> None: ...

    def made_leaf(self, tensor: torch.Tensor, sources: list[torch.Tensor]) -> None:
        """A tensor was made to require grad. `sources` is what nn.Parameter was given."""

    def froze(self, tensor: torch.Tensor) -> None:
        """Its requires_grad was set to False."""

    def grad_read(self, tensor: torch.Tensor, grad: torch.Tensor | None) -> None: ...

    def grads_assigned(self, leaves: list[torch.Tensor]) -> None: ...

    def data_assigned(self, leaf: torch.Tensor, data: torch.Tensor) -> None: ...

    def clipped(self, tensors: list[torch.Tensor], most: float, norm: torch.Tensor) -> None:
        """clip_grad_norm_ has scaled their gradients, whose norm it found to be `norm`."""

    # Optimizers.

    def optimizer_given(self, optimizer: torch.optim.Optimizer, tensors: list[torch.Tensor]) -> None:
        """It was handed a group of parameters, which it may have refused."""

    def scheduler_stepped(self, optimizer: torch.optim.Optimizer, on_plateau: bool) -> None: ...

    def closure_given(self, optimizer: torch.optim.Optimizer) -> None: ...

    def first_step_began(self, optimizer: torch.optim.Optimizer, leaves: list[torch.Tensor]) -> None:
        """This and the next are told once for each optimizer, also if that step is watched lightly."""

    def first_step_ended(self, optimizer: torch.optim.Optimizer) -> None: ...

    def stepped_frozen(self, optimizer: torch.optim.Optimizer, place: PlaceId, after_pass: int) -> None:
        """None of its parameters requires grad. This too is told of a step that is watched lightly."""

    def step_began(self, optimizer: torch.optim.Optimizer, leaves: list[torch.Tensor], place: PlaceId) -> None:
        """The gradients that it will use are in place."""

    def step_ended(self, optimizer: torch.optim.Optimizer) -> None: ...

    # A pass, in this order.

    def pass_began(self, backward: Backward) -> None: ...

    def nodes_found(self, backward: Backward, nodes: Found) -> None:
        """Before any of them runs. It is called again for each pass that is nested in this one."""

    def pass_ended(self, backward: Backward) -> None:
        """The last chance to measure before the pass's figures are fetched."""

    def pass_facts(self, backward: Backward) -> dict[str, Any]:
        """Fields for the pass's record. Readings are filled in by now, and nodes have their ids."""
        return {}

    def pass_filed(self, backward: Backward) -> None: ...

    def recording_ended(self) -> None: ...
