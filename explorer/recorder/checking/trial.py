"""Extra calls of a Function in one precision, each on fresh copies of its inputs. Complex values are real pairs."""

import contextlib
import time
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import torch

from explorer.recorder.aside.fence import Fence
from explorer.recorder.aside.refusal import Refusal
from explorer.recorder.aside.state import State

Tensors = dict[int, torch.Tensor]  # By position among the inputs, or among the outputs.
MOST_SECONDS = 30.0


class Trial:
    def __init__(self, apply: Callable[..., Any], args: tuple[Any, ...], dtype: torch.dtype, state: State) -> None:
        self._apply = apply
        self._state = state
        self._deadline = time.monotonic() + MOST_SECONDS
        self._args = [_widened(arg, dtype) if isinstance(arg, torch.Tensor) else arg for arg in args]
        positions = [at for at, arg in enumerate(args) if isinstance(arg, torch.Tensor) and arg.requires_grad]
        self._fence = Fence([args[at] for at in positions])
        self.inputs = {at: _real(self._args[at]) for at in positions}
        self.outputs = self.forward({})
        self.forward_bytes = self._fence.fewest_bytes  # Of the narrowest type that the forward computes in.

    @property
    def fewest_bytes(self) -> int:
        """Of the narrowest type in the forward or the backward."""
        return self._fence.fewest_bytes

    def forward(self, changed: Mapping[int, torch.Tensor]) -> Tensors:
        """The outputs that have a gradient, with some inputs replaced."""
        args = self._copies(changed)
        with self._fenced(args):
            outputs = self._call(args)
        return {at: _real(output.detach()) for at, output in outputs.items()}

    def backward(self, incoming: Tensors) -> dict[int, torch.Tensor | None]:
        """Each input's gradient. Every call has a forward of its own, since a backward may use up what was saved."""
        args = self._copies({})
        given = {at: gradient.clone() for at, gradient in incoming.items()}
        with self._fenced([*args, *given.values()]):
            outputs = self._call(args)
            gradients = torch.autograd.grad(
                list(outputs.values()),
                [args[at] for at in self.inputs],
                [_like(given[at], output) for at, output in outputs.items()],
                allow_unused=True,
            )
        return {at: None if found is None else _real(found) for at, found in zip(self.inputs, gradients)}

    def _copies(self, changed: Mapping[int, torch.Tensor]) -> list[Any]:
        args = [_like(changed[at], arg) if at in changed else arg for at, arg in enumerate(self._args)]
        copies = [arg.clone() if isinstance(arg, torch.Tensor) else arg for arg in args]
        for at in self.inputs:
            copies[at].requires_grad_()
        return copies

    def _call(self, args: list[Any]) -> Tensors:
        # A leaf may not be marked dirty, so it is given a copy that is no leaf.
        result = self._apply(*(arg.clone() if at in self.inputs else arg for at, arg in enumerate(args)))
        outputs = enumerate(result if isinstance(result, tuple) else (result,))
        return {at: output for at, output in outputs if isinstance(output, torch.Tensor) and output.requires_grad}

    @contextlib.contextmanager
    def _fenced(self, own: list[Any]) -> Iterator[None]:
        if time.monotonic() > self._deadline:
            raise Refusal("slow")
        try:
            with self._fence.around([item for item in own if isinstance(item, torch.Tensor)]), torch.enable_grad():
                yield
        except Exception as error:
            raise Refusal("raised", f"{type(error).__name__}: {error}".partition("\n")[0][:120]) from None
        finally:
            self._state.restore()


def alike(one: torch.Tensor | None, other: torch.Tensor | None, tolerance: float) -> bool:
    """Within that share of the largest value."""
    if one is None or other is None:
        return one is other
    if one.shape != other.shape:
        return False
    one, other = finite(one), finite(other.to(one.dtype))
    return largest(one - other) <= tolerance * max(largest(one), largest(other))


def all_alike(one: Mapping[int, Any], other: Mapping[int, Any], tolerance: float) -> bool:
    return one.keys() == other.keys() and all(alike(one[at], other[at], tolerance) for at in one)


def largest(tensor: torch.Tensor) -> float:
    return float(tensor.abs().max()) if tensor.numel() else 0.0


def finite(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.nan_to_num(0.0, 0.0, 0.0)


def _widened(tensor: torch.Tensor, dtype: torch.dtype) -> torch.Tensor:
    tensor = tensor.detach()
    if not (tensor.is_floating_point() or tensor.is_complex()):
        return tensor
    return tensor.to(torch.promote_types(tensor.dtype, dtype))


def _real(tensor: torch.Tensor) -> torch.Tensor:
    tensor = tensor.to_dense().resolve_conj()
    return (torch.view_as_real(tensor) if tensor.is_complex() else tensor).contiguous()


def _like(real: torch.Tensor, model: torch.Tensor) -> torch.Tensor:
    return (torch.view_as_complex(real) if model.is_complex() else real).to(model.dtype)
