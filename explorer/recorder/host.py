"""Measures values that are in the host's memory, with NumPy. Most of a small model's recording time is spent here.

A tensor's memory is read in place. That is several times faster than any torch operation, and unlike `numpy()` it
leaves the storage resizable.
"""

import ctypes
import functools
import inspect
import math
from typing import Any

import numpy as np
import torch
from msgspec import Struct
from msgspec.structs import replace

from explorer.recorder import arithmetic, internals
from explorer.recorder.arithmetic import CHUNK, SAFE_NORM, SMALLEST_PIECE, Figures
from explorer.trace import sampling
from explorer.trace.model import Summary

THREADED = 2**18  # Beyond this many values, torch's threads are faster.
_PIECE = 8 * CHUNK  # BLAS keeps many partial sums, so it drifts no more over this many than one sum over a chunk.
_WIDE = np.dtype(np.float64)
_INTEGERS = np.dtype("<i8")
_STORED: dict[torch.dtype, np.dtype] = {
    torch.float32: np.dtype("<f4"),
    torch.float64: np.dtype("<f8"),
    torch.int64: _INTEGERS,
}
# Unlike `dot`, it never warns of an overflow. Its wrapper, for other kinds of array, costs as much as a small sum.
_vdot = inspect.unwrap(np.vdot)


class Plan(Struct, frozen=True, eq=False):
    """How tensors of one shape, order in memory and type are summarized."""

    outline: Summary
    size: int
    rows: int
    columns: int
    offsets: np.ndarray | None  # None if all its values are kept, in the order in which they lie.
    sampled: bool
    stored: np.dtype
    block: Any  # A ctypes type of the size of its memory.
    span: int  # In values. It differs from `size` where they have gaps between them, or are repeated.
    gathered: np.ndarray | None = None  # Then, where each one lies.


@functools.lru_cache(2048)
def plan(
    shape: tuple[int, ...], strides: tuple[int, ...] | None, dtype: torch.dtype, most: int | None, thinned_to: int
) -> Plan:
    """Without `strides`, its values are in order. Without `most`, it keeps as many as a leaf of its size does."""
    size = math.prod(shape)
    grid = sampling.grid(tuple(shape), most or sampling.leaf_values(size), thinned_to)
    offsets = grid.positions if strides is None else arithmetic.offsets(shape, strides, most, thinned_to)[0]
    as_they_lie = len(offsets) == size and bool((offsets == np.arange(size)).all())
    return Plan(
        outline=outline_of(shape, dtype),
        size=size,
        rows=grid.rows,
        columns=grid.columns,
        offsets=None if as_they_lie else offsets,
        sampled=len(offsets) < size,
        stored=_STORED.get(dtype, _WIDE),
        block=ctypes.c_char * (size * dtype.itemsize),
        span=size,
    )


@functools.lru_cache(2048)
def _plan_if_readable(
    shape: tuple[int, ...], strides: tuple[int, ...], dtype: torch.dtype, most: int | None, thinned_to: int
) -> Plan | None:
    size = math.prod(shape)
    if dtype not in _STORED or not size:
        return None
    if internals.is_dense(shape, strides):
        is_affordable = dtype.is_floating_point or size <= SMALLEST_PIECE  # Integers are copied to be read.
        return plan(shape, strides, dtype, most, thinned_to) if is_affordable else None
    if size > sampling.WHOLE:
        return None
    gathered = np.tensordot(strides, np.indices(shape), axes=1).ravel()
    span = int(gathered[-1]) + 1
    in_order = plan(shape, None, dtype, most, thinned_to)
    return replace(in_order, block=ctypes.c_char * (span * dtype.itemsize), span=span, gathered=gathered)


def in_place(tensor: torch.Tensor, most: int | None, thinned_to: int) -> tuple[np.ndarray, Plan] | None:
    """Its values as they lie, valid only while the tensor is left alone.

    None unless they are in the host's memory, and are few or fill one block of it in any order.
    """
    room = internals.plain_cpu_bytes(tensor)
    if not room:
        return None
    how = _plan_if_readable(tensor.shape, tensor.stride(), tensor.dtype, most, thinned_to)
    if how is None or (tensor.storage_offset() + how.span) * how.stored.itemsize > room:
        return None
    values = np.frombuffer(how.block.from_address(tensor.data_ptr()), how.stored)
    if how.gathered is not None:
        values = values[how.gathered]
    if how.stored is _INTEGERS:
        values = values.astype(_WIDE)
    return values, how


def memory_of(tensor: torch.Tensor) -> np.ndarray | None:
    found = in_place(tensor, 1, 1)
    return None if found is None else found[0]


def norm_of(tensor: torch.Tensor) -> float | None:
    found = in_place(tensor, 1, 1)
    if found is None:
        return None
    norm = math.sqrt(_sum_of_squares(found[0]))
    return norm if SAFE_NORM < norm < math.inf else figures_of(found[0]).norm


def figures_of(values: np.ndarray, kept_whole: bool = False) -> Figures:
    """Where all the values are shown, the norm agrees with them to the last digit."""
    if len(values) == 1:
        if (norm := abs(values.item())) < math.inf:
            return Figures(norm, 0, 0)
    elif kept_whole and values.itemsize == 4:
        wide = values.astype(_WIDE)  # Whose squares can neither overflow nor underflow.
        if (norm := math.sqrt(wide.dot(wide))) < math.inf:
            return Figures(norm, 0, 0)
    elif SAFE_NORM < (norm := math.sqrt(_sum_of_squares(values))) < math.inf:
        return Figures(norm, 0, 0)
    if not values.max() and not values.min():
        return Figures(0.0)
    if len(values) > THREADED:
        with internals.measuring():
            return arithmetic.figures_of(arithmetic.scaled_squares(torch.from_numpy(values)).numpy())
    with np.errstate(all="ignore"):
        peak = float(np.abs(values).max())
        if not math.isfinite(peak):
            return Figures(peak, int(np.isnan(values).sum()), int(np.isinf(values).sum()))
        return Figures(peak * math.sqrt(_sum_of_squares(values / np.float64(peak))))


def looks_finite(values: np.ndarray) -> bool:
    """False also for finite values whose squares overflow."""
    return math.isfinite(_sum_of_squares(values))


def _sum_of_squares(values: np.ndarray) -> float:
    if len(values) <= _PIECE:
        return float(_vdot(values, values))
    if len(values) <= THREADED:
        total = 0.0
        for start in range(0, len(values), _PIECE):
            piece = values[start : start + _PIECE]
            total += float(_vdot(piece, piece))
        return total
    end = len(values) - len(values) % CHUNK
    with internals.measuring():
        chunks = torch.from_numpy(values[:end].reshape(-1, CHUNK))
        norms = torch.linalg.vector_norm(chunks, dim=1).numpy().astype(_WIDE)
    return _sum_of_squares(norms) + _sum_of_squares(values[end:])


def _sketch_of(values: np.ndarray, shape: tuple[int, ...]) -> tuple[float, ...]:
    if len(values) <= THREADED:
        return sampling.sketch_of_values(values, shape)
    with internals.measuring():
        row = arithmetic.sketch_row(torch.from_numpy(values.reshape(shape)))
        return () if row is None else sampling.sketch_of_row(row.numpy())


@functools.lru_cache(1024)
def outline_of(shape: tuple[int, ...], dtype: torch.dtype) -> Summary:
    return Summary(tuple(shape), str(dtype).removeprefix("torch."))


def summarize(values: np.ndarray, how: Plan, figures: Figures | Summary | None, sketch: bool) -> Summary:
    """A sketch needs the values in order. `figures` spares reading them all, if they are known."""
    figures, outline = figures or figures_of(values, kept_whole=not how.sampled), how.outline
    data = (values if how.offsets is None else values[how.offsets]).tobytes()
    sketched = sketch and how.sampled and math.isfinite(figures.norm)
    projections = _sketch_of(values, outline.shape) if sketched else ()
    return Summary(
        outline.shape, outline.dtype, figures.norm, figures.nans, figures.infs, how.rows, how.columns, data, projections
    )


def summarize_rows(rows: np.ndarray, how: Plan) -> list[Summary]:
    """Each row has the float32 values of one tensor."""
    with np.errstate(all="ignore"):
        wide = rows.astype(_WIDE)
        norms = np.sqrt(wide[:, None, :] @ wide[:, :, None]).ravel().tolist()
    if not math.isfinite(sum(norms)):
        return [summarize(row, how, None, sketch=False) for row in rows]
    grids = rows if how.offsets is None else rows.take(how.offsets, axis=1)
    samples = grids.view(f"V{grids[0].nbytes}").ravel().tolist()  # The bytes of each row.
    shape, dtype = how.outline.shape, how.outline.dtype
    return [Summary(shape, dtype, norm, 0, 0, how.rows, how.columns, sample) for norm, sample in zip(norms, samples)]


def with_figures(outline: Summary, figures: Figures | Summary) -> Summary:
    return Summary(outline.shape, outline.dtype, figures.norm, figures.nans, figures.infs)


def stored(values: np.ndarray) -> np.ndarray:
    return values.astype("<f8" if values.itemsize == 8 else "<f4", copy=False)
