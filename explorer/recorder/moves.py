"""What a step does to a leaf, from its values before and after. Of a large leaf only a sample is taken."""

import math

import numpy as np
import torch
from msgspec.structs import replace

from explorer.recorder import host
from explorer.recorder.arithmetic import Figures
from explorer.recorder.meter import Meter
from explorer.recorder.readings import Reading
from explorer.trace import sampling
from explorer.trace.model import LeafId, Move

MOST_STRIP_READS = 4  # An update that is written row by row must not read the whole strip for each row.
_BY_WIDTH: dict[int, np.dtype] = {4: np.dtype("<f4"), 8: np.dtype("<f8")}


class Movement:
    __slots__ = ("_after", "_before", "_resting", "_strip", "_strip_change", "_writes")

    def __init__(self, meter: Meter, tensor: torch.Tensor, resting: bool = False) -> None:
        self._resting = resting
        self._before = meter.weight(tensor)
        self._after: Reading | None = None
        self._strip = meter.strip(tensor)
        self._strip_change: Reading | None = None
        self._writes = 0

    def end(self, meter: Meter, tensor: torch.Tensor) -> None:
        """After each of the step's writes to the leaf."""
        self._after = meter.weight(tensor, same_values=self._before)  # Only its sample is used.
        self._writes += 1
        if self._writes > MOST_STRIP_READS:
            self._strip = None
        self._strip_change = None if self._strip is None else meter.strip_change(self._strip, tensor)

    def move(self, leaf: LeafId, most_values: int) -> Move | None:
        """Only after a fetch, and with NumPy's warnings off. The update's norm is taken before any thinning."""
        before = self._before.summary
        after = self._after and self._after.summary
        if not after or not before.data or not after.data or before.shape != after.shape:
            return None
        stored = _BY_WIDTH[len(before.data) // (before.rows * before.columns)]
        weights = np.frombuffer(before.data, stored)
        values = weights - np.frombuffer(after.data, stored)
        size = before.size
        figures, count = self._measured_part(values, size)
        if count < size:
            share = size / count
            figures = Figures(figures.norm * math.sqrt(share), round(figures.nans * share), round(figures.infs * share))
        update = replace(before, norm=figures.norm, nans=figures.nans, infs=figures.infs, estimated=len(values) < size)
        return Move(
            leaf,
            sampling.with_values(before, weights, most_values),
            sampling.with_values(update, values, most_values),
            self._resting,
        )

    def _measured_part(self, on_grid: np.ndarray, size: int) -> tuple[Figures, int]:
        """The figures of the strip or of the grid, and how many values they cover."""
        grid = host.figures_of(on_grid, kept_whole=len(on_grid) == size)
        strip = self._strip_change.summary if self._strip_change else None
        if strip is None or not strip.measured:
            return grid, len(on_grid)
        # The grid has other columns, so it may hold a move or a NaN that the strip lacks.
        if strip.norm == 0 or (strip.finite and not math.isfinite(grid.norm)):
            return grid, len(on_grid)
        return Figures(strip.norm, strip.nans, strip.infs), strip.size
