"""Checks of tensor functions: each works out from the arguments alone how much the call could allocate."""

import itertools
import math
from collections.abc import Iterable, Sequence
from typing import Any

import torch

from explorer.playground import limits
from explorer.playground.request import Request, require

SORTING_COST = 10  # Beside an elementwise operation.
_LOWEST_INTEGER = -(2**63)


def volume(shape: Iterable[int]) -> int:
    """An empty dimension counts as 1, because a sum over it leaves all the others."""
    return math.prod(max(abs(length), 1) for length in shape)


def broadcast(shapes: Sequence[Sequence[int]]) -> int:
    """Two shapes that do not fit make nothing, and PyTorch says why."""
    columns = list(itertools.zip_longest(*(reversed(shape) for shape in shapes), fillvalue=1))
    if len(shapes) == 2 and any(len({*column} - {1}) > 1 for column in columns):
        return 1
    return volume(max(column) for column in columns)


def free(request: Request) -> None:
    """It allocates nothing of note."""


def no_larger(request: Request) -> None:
    request.makes(max((volume(tensor.shape) for tensor in request.tensors), default=0))


def sorting(request: Request) -> None:
    for _ in range(SORTING_COST):
        no_larger(request)


def each_tensor(request: Request) -> None:
    request.budget.spend(limits.ALL_ELEMENTS, sum(tensor.numel() for tensor in request.tensors))


def elementwise(request: Request) -> None:
    if request.tensors:
        request.makes(broadcast([tensor.shape for tensor in request.tensors]))


def dividing(request: Request) -> None:
    """The processor traps on the lowest integer divided by -1, and that would end the server."""
    elementwise(request)
    for tensor in request.tensors:
        if tensor.dtype is torch.int64:
            require(not (tensor == _LOWEST_INTEGER).any(), "An integer tensor that is divided must stay above -2**63.")


def _lengths(request: Request, skip: int = 0) -> list[int]:
    """A shape, given as one sequence or as separate numbers."""
    given = [*request.args[skip:], *(request.kwargs[key] for key in ("size", "shape") if key in request.kwargs)]
    sequences = [value for value in given if isinstance(value, list | tuple | range)]
    lengths = [item for sequence in sequences for item in sequence] if sequences else given
    require(all(isinstance(length, int) for length in lengths), "A shape must be given as whole numbers.")
    limits.DIMENSIONS.check(len(lengths))
    return lengths


def of_shape(request: Request) -> None:
    request.budget.spend(limits.OPERATIONS)
    request.makes(volume(_lengths(request)))


def reshaping(request: Request) -> None:
    limits.ELEMENTS.check(volume(_lengths(request, skip=1)))
    no_larger(request)


def repeating(request: Request) -> None:
    request.makes(volume(request.args[0].shape) * volume(_lengths(request, skip=1)))


def expanding(request: Request) -> None:
    pairs = itertools.zip_longest(reversed(request.args[0].shape), reversed(_lengths(request, skip=1)), fillvalue=1)
    request.makes(volume(map(max, pairs)))


def from_data(request: Request) -> None:
    request.makes(max([len(request.contents), *(tensor.numel() for tensor in request.tensors)]))


def _require_numbers(request: Request) -> None:
    require(not request.tensors, "This function takes plain numbers here, not tensors.")


def counting(request: Request) -> None:
    _require_numbers(request)
    require(not {"start", "end"} & {*request.kwargs}, "Give the start and the end without keywords.")
    start, end = (0, *request.args[:2])[-2:] if request.args else (0, 0)
    step = request.argument(2, "step", 1)
    if all(isinstance(number, int | float) for number in (start, end, step)):
        limits.ELEMENTS.check(count := abs((end - start) / step) if step else 0)
        # PyTorch counts in integers for an integer dtype, so a step of 0.5 would divide by zero.
        whole = request.kwargs.get("dtype") is not torch.int64 or all(isinstance(n, int) for n in (start, end, step))
        require(whole, "With an integer dtype, the start, the end and the step must be whole numbers.")
        require(max(abs(start), abs(end), abs(step)) < 2**53, "The start, the end and the step must be below 2**53.")
        request.makes(math.ceil(count) if math.isfinite(count) else 0)


def spacing(request: Request) -> None:
    _require_numbers(request)
    steps = request.argument(2, "steps")
    request.makes(abs(steps) if isinstance(steps, int) else 0)


def square(request: Request) -> None:
    lengths = _lengths(request)
    request.makes(volume(lengths) ** (2 if len(lengths) == 1 else 1))


def diagonal(request: Request) -> None:
    require(len(request.args) == 1 and not request.kwargs, "`diag` takes one tensor.")
    for tensor in request.tensors:
        request.makes(volume(tensor.shape) ** (2 if tensor.dim() == 1 else 1))


def chunking(request: Request) -> None:
    _pieces(request, request.argument(1, "chunks"))


def unbinding(request: Request) -> None:
    dimension = request.argument(1, "dim", 0)
    require(isinstance(dimension, int), "`dim` must be a whole number.")
    for tensor in request.tensors:
        _pieces(request, tensor.size(dimension))


def _pieces(request: Request, count: Any) -> None:
    require(isinstance(count, int) and count >= 0, "The number of pieces must be a whole number.")
    limits.ITEMS.check(count)
    request.budget.spend(limits.OPERATIONS, count)
    no_larger(request)


def joining(request: Request) -> None:
    request.makes(sum(volume(tensor.shape) for tensor in request.tensors))


def outer(request: Request) -> None:
    request.makes(math.prod(volume(tensor.shape) for tensor in request.tensors))


def one_hot(request: Request) -> None:
    classes = request.argument(1, "num_classes")
    require(isinstance(classes, int) and classes > 0, "`one_hot` is allowed with a positive `num_classes`.")
    request.makes(classes * math.prod(volume(tensor.shape) for tensor in request.tensors))


def _operands(request: Request) -> tuple[Any, ...]:
    shapes = tuple(value.shape for value in request.args[:2] if isinstance(value, torch.Tensor))
    require(len(shapes) == 2 or len(request.tensors) < 2, "Give the first two tensors without keywords.")
    return shapes


def matrix_product(request: Request) -> None:
    if len(shapes := _operands(request)) == 2:
        product(request, *shapes)


def linear(request: Request) -> None:
    if len(shapes := _operands(request)) == 2:
        product(request, shapes[0], shapes[1][::-1])
        require(all(tensor.dim() <= 1 for tensor in request.tensors[2:]), "A bias can have one dimension.")
        outputs = shapes[1][0] if len(shapes[1]) == 2 else 1
        require(all(tensor.numel() in (1, outputs) for tensor in request.tensors[2:]), "A bias must fit the weight.")


def product(request: Request, left: Sequence[int], right: Sequence[int]) -> None:
    if not left or not right or left[-1] != right[-2 if len(right) > 1 else 0]:
        return  # PyTorch says what does not fit.
    batch = broadcast([left[:-2], right[:-2]])
    rows = volume(left[-2:-1])
    inner = volume(left[-1:])
    columns = volume(right[-1:]) if len(right) > 1 else 1
    request.makes(batch * rows * columns)
    request.budget.spend(limits.WORK, batch * rows * columns * inner)
    if len(left) > 2 or len(right) > 2:  # Each side may be copied for the whole batch.
        request.budget.spend(limits.ALL_ELEMENTS, batch * inner * (rows + columns))


def to_items(request: Request) -> None:
    for tensor in request.tensors:
        limits.ITEMS.check(volume(tensor.shape))


def converting(request: Request) -> None:
    targets = (*request.args[1:], *request.kwargs.values())
    require(all(isinstance(target, torch.dtype | str) for target in targets), '`to` takes a dtype or "cpu".')
    no_larger(request)


def indexing(request: Request, tensor: torch.Tensor, index: Any) -> None:
    """Tensors and lists in an index are broadcast together, and take the place of the dimensions that they pick."""
    parts = list(index) if isinstance(index, tuple) else [index]
    picks = [_pick(part) for part in parts]
    spanned = tensor.dim() - sum(dimensions for dimensions, _ in picks)
    lengths, kept = iter(tensor.shape), []
    for part, (dimensions, _) in zip(parts, picks):
        taken = list(itertools.islice(lengths, max(spanned, 0) if part is ... else dimensions))
        if part is ... or isinstance(part, slice):
            kept += taken
    limits.DIMENSIONS.check(sum(part is None or isinstance(part, bool) for part in parts))
    request.makes(volume([*kept, *lengths]) * broadcast([shape for _, shape in picks if shape]))


def _pick(part: Any) -> tuple[int, Sequence[int]]:
    """How many dimensions a part of an index takes up, and its own shape."""
    if isinstance(part, torch.Tensor):
        return (part.dim(), [part.numel()]) if part.dtype is torch.bool else (1, part.shape)
    if isinstance(part, list | tuple | range):
        require(all(isinstance(item, int) for item in part), "A list in an index can hold whole numbers.")
        return 1, [len(part)]
    if part is None or part is ... or isinstance(part, bool):
        return 0, ()
    require(isinstance(part, int | slice), "An index can hold whole numbers, slices, lists, tensors, None and `...`.")
    return 1, ()
