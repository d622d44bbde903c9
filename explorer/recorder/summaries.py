"""Turns tensors into summaries without changing them or keeping them alive."""

import contextlib
import functools
import math
from collections import defaultdict
from collections.abc import Iterator

import msgspec
import numpy as np
import torch

from explorer.recorder import internals
from explorer.trace import ABSENT, Summary, matrix_shape

WHOLE = 4096  # A leaf with up to this many values is stored whole.
BATCH_VALUES = 2**19
CHUNK = 4096
SKETCH = 16


@contextlib.contextmanager
def measuring() -> Iterator[None]:
    """Hides the recorder's own arithmetic from autograd, torch.func and the program's modes."""
    with internals.unobserved(), internals.outside_transforms(), internals.outside_dispatch_modes(), torch.no_grad():
        yield


def leaf_values(size: int) -> int:
    """How many values to keep of a leaf. Only its size decides, so samples line up across passes and runs."""
    return WHOLE if size <= 4 * WHOLE else 1024


def summarize(tensor: torch.Tensor, most: int | None = None, same_values: Summary | None = None) -> Summary:
    with measuring():
        tensor = internals.unwrapped(tensor)
        if not internals.is_readable(tensor):
            return outline(tensor)
        dtype = _dtype_name(tensor.dtype)
        dense = tensor.layout == torch.strided
        tensor = tensor.detach() if dense else _coalesced(tensor.detach())
        if tensor.is_complex():
            tensor = torch.view_as_real(tensor.resolve_conj())
        shape = tuple(tensor.shape)
        if not tensor.numel():
            return Summary(shape, dtype, 0.0)
        most = most or leaf_values(tensor.numel())
        if dense and tensor.numel() <= WHOLE:
            # A copy: lending memory to NumPy would forbid the program to resize it.
            return _summarize_stack(tensor[None].clone(), most, dtype)[0]
        rows, columns, positions = _grid(shape, most)
        index = torch.from_numpy(positions).to(tensor.device)
        sample = (tensor.take(index) if dense else _take_sparse(tensor, index)).cpu().double().numpy()
        if same_values:
            norm, nans, infs = same_values.norm, same_values.nans, same_values.infs
        else:
            norm, nans, infs = _norm(tensor if dense else internals.values_of(tensor))
        return Summary(shape, dtype, norm, nans, infs, rows, columns, sample.astype(_stored(tensor)).tobytes())


def summarize_grad(leaf: torch.Tensor) -> Summary | None:
    with internals.unobserved():
        if leaf.grad is None:
            return None
        summary = summarize(leaf.grad)
        sketched = summary.data and summary.sampled and summary.finite and not leaf.grad.is_complex()
        return msgspec.structs.replace(summary, sketch=_sketch(leaf.grad)) if sketched else summary


def _sketch(tensor: torch.Tensor) -> tuple[float, ...]:
    """A sample can miss all that matters, as in an embedding's few used rows. Every value counts in these."""
    with measuring(), torch.autocast(tensor.device.type, enabled=False):
        tensor = internals.unwrapped(tensor).detach()
        tensor = tensor if tensor.element_size() >= 4 else tensor.float()
        height, width = matrix_shape(tuple(tensor.shape))
        weights = torch.from_numpy(_weights(height)).to(tensor.device, tensor.dtype)
        if tensor.layout == torch.strided:
            row = weights @ tensor.reshape(height, width)
        elif (tensor := _coalesced(tensor)).shape == (height, width) and tensor.dense_dim() == 1:
            row = weights[tensor.indices()[0]] @ tensor.values()
        else:
            return ()
        mixed = row.cpu().double().numpy() * _weights(len(row))
    return tuple(np.bincount(np.arange(len(mixed)) % SKETCH, mixed).tolist())


@functools.lru_cache(64)
def _weights(count: int) -> np.ndarray:
    return np.random.RandomState(0).standard_normal(count)


def total(parts: list[Summary]) -> Summary | None:
    """The sum of several additions to one leaf. Its norm is unknown if they are samples."""
    if len(parts) < 2:
        return parts[0] if parts else None
    first = parts[0]
    with np.errstate(all="ignore"):
        values = np.sum([part.values() for part in parts], axis=0)
        norm = math.nan if first.sampled else float(np.linalg.norm(values))
    nans, infs = max(part.nans for part in parts), max(part.infs for part in parts)
    return Summary(first.shape, first.dtype, norm, nans, infs, first.rows, first.columns, values.tobytes())


def outline(tensor: torch.Tensor) -> Summary:
    """Shape and type alone."""
    return Summary(() if tensor.is_nested else tuple(tensor.shape), _dtype_name(tensor.dtype))


def count_non_finite(tensor: torch.Tensor) -> tuple[int, int] | None:
    """(NaNs, infinities), or None if there are neither. Runs after every forward operation, so it must be cheap."""
    if not tensor.is_floating_point() or tensor.layout != torch.strided or tensor.element_size() < 2:
        return None
    if internals.inside_transform() or internals.is_wrapped(tensor) or not internals.is_readable(tensor):
        return None
    with internals.outside_dispatch_modes():
        tensor = tensor.detach()
        if math.isfinite(tensor.sum().item()):
            return None
        counts = int(tensor.isnan().sum()), int(tensor.isinf().sum())
    return counts if any(counts) else None


class Table:
    """The tensors of one pass. Small ones are copied and then measured together, which is several times faster."""

    def __init__(self) -> None:
        self._summaries: list[Summary | None] = []
        self._waiting: dict[tuple[object, object, object, int], list[tuple[int, torch.Tensor]]] = defaultdict(list)
        self._waiting_values = 0
        self._outlines: dict[tuple[object, ...], int] = {}

    def add(self, tensor: torch.Tensor | None, most: int, source: tuple[torch.Tensor, int] | None = None) -> int:
        """`source` is a tensor that was just added, and its index. A mere view of it need not be read again."""
        if tensor is None:
            return ABSENT
        index, size = len(self._summaries), tensor.numel()
        if not (0 < size <= WHOLE and tensor.is_floating_point() and internals.is_ordinary(tensor)):
            known = self._summaries[source[1]] if source and _same_memory(tensor, source[0]) else None
            self._summaries.append(summarize(tensor, most, known))
            return index
        copy = (tensor.detach() if tensor.requires_grad else tensor).clone()
        self._waiting[copy.shape, copy.dtype, copy.device, most].append((index, copy))
        self._summaries.append(None)
        self._waiting_values += size
        if self._waiting_values > BATCH_VALUES:
            self._measure_waiting()
        return index

    def add_outline(self, tensor: torch.Tensor) -> int:
        key = (() if tensor.is_nested else tensor.shape, tensor.dtype)
        if key not in self._outlines:
            self._outlines[key] = len(self._summaries)
            self._summaries.append(outline(tensor))
        return self._outlines[key]

    def finish(self) -> tuple[Summary, ...]:
        self._measure_waiting()
        return tuple(summary for summary in self._summaries if summary)

    def _measure_waiting(self) -> None:
        with measuring():
            for (_, _, _, most), group in self._waiting.items():
                stack = torch.stack([tensor for _, tensor in group])
                for (index, _), summary in zip(group, _summarize_stack(stack, most, _dtype_name(stack.dtype))):
                    self._summaries[index] = summary
        self._waiting.clear()
        self._waiting_values = 0


def _same_memory(one: torch.Tensor, other: torch.Tensor) -> bool:
    """Whether each is the whole of one block of memory, in whatever order."""
    if not (internals.is_ordinary(one) and internals.is_ordinary(other)) or one.data_ptr() != other.data_ptr():
        return False
    whole = one.nbytes == other.nbytes == one.untyped_storage().nbytes()
    return whole and one.dtype == other.dtype and 0 not in (*one.stride(), *other.stride())


@functools.cache
def _dtype_name(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


def _stored(tensor: torch.Tensor) -> str:
    return "<f8" if tensor.element_size() == 8 else "<f4"


@functools.lru_cache(256)
def _grid(shape: tuple[int, ...], most: int) -> tuple[int, int, np.ndarray]:
    """Rows and columns to keep, and the flat position of each kept value."""
    height, width = matrix_shape(shape)
    rows = min(height, max(math.isqrt(most), most // width))
    columns = min(width, most // rows)
    positions = (np.arange(rows) * height // rows)[:, None] * width + np.arange(columns) * width // columns
    return rows, columns, positions.ravel()


def _summarize_stack(stack: torch.Tensor, most: int, dtype: str) -> list[Summary]:
    shape, stored = tuple(stack.shape[1:]), _stored(stack)
    values = (stack if stack.element_size() >= 4 else stack.float()).numpy(force=True).reshape(len(stack), -1)
    rows, columns, positions = _grid(shape, most)
    kept = (values if len(positions) == values.shape[1] else values[:, positions]).astype(stored, copy=False)
    found = []
    for index, square in enumerate(np.einsum("ij,ij->i", values, values, dtype=np.float64).tolist()):
        safe = 1e-280 < square < math.inf or (square == 0 and stored == "<f4")
        norm, nans, infs = (math.sqrt(square), 0, 0) if safe else _norm(stack[index])
        found.append(Summary(shape, dtype, norm, nans, infs, rows, columns, kept[index].tobytes()))
    return found


def _norm(tensor: torch.Tensor) -> tuple[float, int, int]:
    """The norm, NaN count and infinity count of a large tensor. One float32 sum would drift, so sum in chunks."""
    if not tensor.is_contiguous():  # Read in memory order, a transposed tensor needs no copy.
        tensor = tensor.permute(sorted(range(tensor.dim()), key=tensor.stride, reverse=True))
    flat = tensor.reshape(-1)
    if flat.is_floating_point() and flat.element_size() >= 4 and len(flat) >= CHUNK:
        whole = len(flat) - len(flat) % CHUNK
        parts = torch.linalg.vector_norm(flat[:whole].view(-1, CHUNK), dim=1)
        values = (parts if whole == len(flat) else torch.cat([parts, flat[whole:]])).numpy(force=True)
        norm = math.sqrt(np.einsum("i,i", values, values, dtype=np.float64))
        if 1e-12 < norm < math.inf:
            return norm, 0, 0
    norm, nans, infs = 0.0, 0, 0
    for part in flat.split(256 * CHUNK) if len(flat) else ():
        part = part.cpu().double() if part.is_mps else part.double()
        peak = float(part.abs().max())
        if not math.isfinite(peak):
            nans, infs = nans + int(part.isnan().sum()), infs + int(part.isinf().sum())
        elif peak:
            norm = math.hypot(norm, peak * float((part / peak).norm()))
    return math.nan if nans else math.inf if infs else norm, nans, infs


def _coalesced(tensor: torch.Tensor) -> torch.Tensor:
    return (tensor if tensor.is_sparse else tensor.to_sparse()).coalesce()


def _take_sparse(tensor: torch.Tensor, positions: torch.Tensor) -> torch.Tensor:
    values = internals.values_of(tensor)
    if not len(values):
        return values.new_zeros(len(positions))
    block = values[0].numel()
    held = torch.zeros_like(tensor.indices()[0])
    for length, coordinate in zip(tensor.shape, tensor.indices()):
        held = held * length + coordinate
    found = torch.searchsorted(held, positions // block).clamp(max=len(held) - 1)
    return values.reshape(-1, block)[found, positions % block].where(held[found] == positions // block, 0)
