"""Checks of layers: of their parameters before they are made, and of their results before each call."""

import inspect
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

import torch
from torch import nn

from explorer.playground import limits, sizes
from explorer.playground.limits import Budget
from explorer.playground.request import Check, Request, admit, require

MOST_WINDOW = 16
MAKING_COST = 4  # In operations: a layer allocates and initializes its parameters.
_WINDOW = ("kernel_size", "stride", "padding", "dilation")
_LENGTHS = (
    *("in_features", "out_features", "in_channels", "out_channels", "num_features", "normalized_shape"),
    *("num_embeddings", "embedding_dim"),
)
_SETTINGS = (
    *("bias", "dtype", "device", "inplace", "dim", "start_dim", "end_dim", "p", "eps", "momentum", "affine"),
    *("elementwise_affine", "negative_slope", "alpha", "beta", "approximate", "padding_idx"),
    *("reduction", "weight", "pos_weight", "ignore_index", "label_smoothing"),
)
_HOLDS = "A model can hold layers, such as `nn.ReLU()` with its brackets."
ARGUMENTS = (*_LENGTHS, *_WINDOW, *_SETTINGS)

budget: ContextVar[Budget] = ContextVar("budget")  # Of the run that is calling a model.


class Sequential(nn.Sequential):
    """Checks each layer in its turn. Hooks could do so too, but the recorder would take them for the program's."""

    def forward(self, input: Any) -> Any:
        for layer in self:
            admit(budget.get(), calling, (layer, input), {})
            input = layer(input)
        return input


def making(kind: type[nn.Module]) -> Check:
    def check(request: Request) -> None:
        request.budget.spend(limits.OPERATIONS, MAKING_COST)
        if kind in (Sequential, nn.ModuleList):
            return holding(request)
        _check_no_inputs(request, kind)
        try:
            given = inspect.signature(kind).bind(*request.args, **request.kwargs).arguments
        except TypeError:
            return None  # The call itself says what is wrong.
        return _check_arguments(request, given)

    return check


def _check_no_inputs(request: Request, kind: type[nn.Module]) -> None:
    """Without its brackets, a layer takes its inputs for its settings. Only a loss's `weight` can be a tensor."""
    names = inspect.signature(kind).parameters
    settings = [value for name, value in zip(names, request.args) if name != "weight"]
    require(
        not any(isinstance(value, torch.Tensor) for value in settings),
        f"`nn.{kind.__name__}` makes a layer, and takes settings, not inputs. "
        f"Make it first, as in `layer = nn.{kind.__name__}(...)`, and give the tensors to `layer`.",
    )


def holding(request: Request) -> None:
    require(all(isinstance(value, nn.Module | nn.Parameter | list | tuple) for value in request.contents), _HOLDS)


def growing(request: Request) -> None:
    """A model that held itself, or grew by its own layers as they came, would have no end."""
    holding(request)
    require(sum(value is request.args[0] for value in request.contents) == 1, "A model can hold only other layers.")


def _check_arguments(request: Request, given: dict[str, Any]) -> None:
    lengths = []
    for name, value in given.items():
        require(name in ARGUMENTS, f"A layer cannot be given `{name}` here. It can be given {', '.join(ARGUMENTS)}.")
        numbers = list(value) if isinstance(value, list | tuple) else [value]
        if name in _LENGTHS:
            require(all(isinstance(n, int) and n > 0 for n in numbers), f"`{name}` must be a positive whole number.")
            limits.DIMENSIONS.check(len(numbers))
            lengths += numbers
        elif name in _WINDOW:
            allowed = range(0 if name == "padding" else 1, MOST_WINDOW + 1)
            message = f"`{name}` must be a whole number from {allowed[0]} to {MOST_WINDOW}, or a pair of them."
            require(len(numbers) in (1, 2) and all(type(n) is int and n in allowed for n in numbers), message)
        elif name == "device":
            require(value in ("cpu", None), 'The device must be "cpu".')
        elif name not in ("weight", "pos_weight"):
            require(isinstance(value, int | float | str | torch.dtype | None), f"`{name}` must be a plain value.")
    request.makes(sizes.volume(lengths) * sizes.volume(_pair(given.get("kernel_size", 1))))


def _pair(value: Any) -> list[int]:
    return ([*value] * 2)[:2] if isinstance(value, list | tuple) else [value, value]


def calling(request: Request) -> None:
    layer, given = request.args[0], request.argument(1, "")
    require(not request.kwargs, "Give a layer its inputs without keywords.")
    if isinstance(given, torch.Tensor):
        _CALLS.get(type(layer), _same_size)(request, layer, given)


def _same_size(request: Request, layer: Any, given: torch.Tensor) -> None:
    """A loss may broadcast its inputs and its weights."""
    weights = [] if isinstance(layer, nn.CrossEntropyLoss | nn.NLLLoss) else list(layer.buffers(recurse=False))
    inputs = [value for value in request.args[1:] if isinstance(value, torch.Tensor)]
    request.makes(sizes.volume(given.shape))
    if len(inputs) > 1:
        request.makes(sizes.broadcast([tensor.shape for tensor in (*inputs, *weights)]))


def _linear(request: Request, layer: nn.Linear, given: torch.Tensor) -> None:
    sizes.product(request, given.shape, layer.weight.shape[::-1])


def _embedding(request: Request, layer: nn.Embedding, given: torch.Tensor) -> None:
    request.makes(sizes.volume(given.shape) * layer.embedding_dim)


def _convolution(request: Request, layer: nn.Conv2d, given: torch.Tensor) -> None:
    padded = [length + 2 * padding for length, padding in zip(given.shape[-2:], _pair(layer.padding))]
    positions = sizes.volume(given.shape[:-3]) * sizes.volume(padded)
    request.makes(positions * layer.out_channels // sizes.volume(layer.stride))
    request.budget.spend(limits.WORK, positions * layer.weight.numel())
    request.budget.spend(limits.ALL_ELEMENTS, positions * layer.weight.numel() // layer.out_channels)


def _pooling(request: Request, layer: Any, given: torch.Tensor) -> None:
    request.makes(sizes.volume(given.shape[:-2]) * sizes.volume(length + 1 for length in given.shape[-2:]))
    request.budget.spend(limits.WORK, sizes.volume(given.shape) * sizes.volume(_pair(layer.kernel_size)))


_CALLS: dict[type, Callable[[Request, Any, torch.Tensor], None]] = {
    nn.Linear: _linear,
    nn.Embedding: _embedding,
    nn.Conv2d: _convolution,
    nn.MaxPool2d: _pooling,
    nn.AvgPool2d: _pooling,
    Sequential: lambda request, layer, given: None,
}
