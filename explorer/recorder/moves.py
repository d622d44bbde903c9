"""What a step does to a leaf, from its values before and after. Of a large leaf only a sample is taken."""

import math

import numpy as np
import torch
from msgspec.structs import replace

from explorer.recorder import host
from explorer.recorder.meter import Meter
from explorer.recorder.readings import Reading
from explorer.trace import sampling
from explorer.trace.model import LeafId, Move


class Movement:
    __slots__ = ("_after", "_before", "_resting")

    def __init__(self, meter: Meter, tensor: torch.Tensor, resting: bool = False) -> None:
        self._resting = resting
        self._before = meter.weight(tensor)
        self._after: Reading | None = None

    def end(self, meter: Meter, tensor: torch.Tensor) -> None:
        self._after = meter.weight(tensor, same_values=self._before)  # Only its sample is used.

    def move(self, leaf: LeafId, most_values: int) -> Move | None:
        """Only after a fetch, and with NumPy's warnings off. The update's norm is taken before any thinning."""
        before = self._before.summary
        if self._after is None or not before.data or before.shape != self._after.summary.shape:
            return None
        stored = f"<f{len(before.data) // (before.rows * before.columns)}"
        values = np.frombuffer(before.data, stored) - np.frombuffer(self._after.summary.data, stored)
        share = before.size / len(values)
        figures = host.figures_of(values, kept_whole=share == 1)
        update = replace(
            before,
            norm=figures.norm * math.sqrt(share),
            nans=round(figures.nans * share),
            infs=round(figures.infs * share),
            data=values.tobytes(),
            estimated=share > 1,
        )
        return Move(leaf, sampling.thinned(before, most_values), sampling.thinned(update, most_values), self._resting)
