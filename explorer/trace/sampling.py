"""Which of a tensor's values are kept. Only its shape decides, so samples line up across passes and runs."""

import functools
import math
from collections.abc import Sequence
from typing import NamedTuple

import msgspec
import numpy as np
from numpy.typing import DTypeLike, NDArray

from explorer.trace.model import Summary, matrix_shape

Floats = NDArray[np.float64]
WHOLE = 4096  # A leaf with up to this many values is stored whole, while the budget allows.
SKETCH = 16
_BY_WIDTH: dict[int, np.dtype] = {4: np.dtype("<u4"), 8: np.dtype("<u8")}


class Grid(NamedTuple):
    rows: int
    columns: int
    positions: np.ndarray  # Of the kept values, in the flattened tensor.


def leaf_values(size: int) -> int:
    return WHOLE if size <= 4 * WHOLE else 1024


@functools.lru_cache(512)
def grid(shape: tuple[int, ...], most: int, thinned_to: int) -> Grid:
    """Evenly spaced rows and columns, as `thinned` would leave them."""
    height, width = matrix_shape(shape)
    rows = min(height, max(math.isqrt(most), most // width))
    columns = min(width, most // rows)
    row_starts = np.arange(rows) * height // rows * width
    positions = _halved(row_starts[:, None] + np.arange(columns) * width // columns, thinned_to)
    return Grid(len(positions), positions.shape[1], positions.ravel())


def _halved(matrix: np.ndarray, most: int) -> np.ndarray:
    while matrix.size > max(most, 1):
        rows, columns = matrix.shape
        matrix = matrix[::2] if rows > columns else matrix[:, ::2]
    return matrix


def thinned(summary: Summary, most: int) -> Summary:
    """Every other row or column, until at most `most` values are left. The norm and the counts stay."""
    count = summary.rows * summary.columns
    if count <= most:
        return summary
    return with_values(summary, np.frombuffer(summary.data, _BY_WIDTH[len(summary.data) // count]), most)


def with_values(summary: Summary, values: np.ndarray, most: int) -> Summary:
    """These values for its grid, thinned to `most`."""
    if len(values) <= most:
        return msgspec.structs.replace(summary, data=values.tobytes())
    rows, columns, positions = _thinning(summary.rows, summary.columns, most)
    return msgspec.structs.replace(summary, rows=rows, columns=columns, data=values[positions].tobytes())


@functools.lru_cache(1024)
def _thinning(rows: int, columns: int, most: int) -> Grid:
    kept = _halved(np.arange(rows * columns).reshape(rows, columns), most)
    return Grid(len(kept), kept.shape[1], kept.ravel())


def aligned(summaries: Sequence[Summary]) -> list[Summary]:
    """Summaries of one leaf, thinned to the values that they all have."""
    fewest = min((summary.rows * summary.columns for summary in summaries if summary.data), default=0)
    return [thinned(summary, fewest) for summary in summaries]


def from_values(like: Summary, values: Floats) -> Summary:
    """Other values on the same grid. If that is a sample, the norm and the counts are estimates."""
    share = like.size / len(values) if len(values) else math.nan
    with np.errstate(all="ignore"):
        norm = float(np.linalg.norm(values)) * math.sqrt(share)
    nans = infs = 0
    if len(values) and not math.isfinite(norm):
        nans, infs = round(np.isnan(values).sum() * share), round(np.isinf(values).sum() * share)
    return msgspec.structs.replace(
        like, norm=norm, nans=nans, infs=infs, data=values.tobytes(), sketch=(), estimated=like.sampled
    )


def total(parts: Sequence[Summary], signs: Sequence[int] | None = None) -> Summary:
    parts = aligned(parts)
    with np.errstate(all="ignore"):
        values = sum(sign * part.values() for sign, part in zip(signs or [1] * len(parts), parts))
    return from_values(parts[0], np.asarray(values))


@functools.lru_cache(128)
def sketch_weights(count: int, dtype: DTypeLike = np.float64) -> Floats:
    return np.random.RandomState(0).standard_normal(count).astype(dtype)


def sketch_of_row(row: np.ndarray) -> tuple[float, ...]:
    """A sample can miss all that matters, as in an embedding's few used rows. Every value counts in a sketch.

    `row` is the sum of the tensor's rows, under `sketch_weights`.
    """
    mixed = row * sketch_weights(len(row))
    return tuple(np.bincount(_bins(len(row)), mixed).tolist())


@functools.lru_cache(64)
def _bins(count: int) -> np.ndarray:
    return np.arange(count) % SKETCH


def can_sketch(height: int, width: int) -> bool:
    """Not where the row, or the weights, would be large and nearly the size of the tensor."""
    return min(height, width) >= SKETCH or max(height, width) <= 2**16


def sketch_of_values(values: np.ndarray, shape: tuple[int, ...]) -> tuple[float, ...]:
    height, width = matrix_shape(shape)
    if not can_sketch(height, width):
        return ()
    if height == 1:
        return sketch_of_row(values * sketch_weights(1))
    weights = sketch_weights(height, values.dtype)
    with np.errstate(all="ignore"):
        return sketch_of_row(weights.dot(values.reshape(height, width)))
