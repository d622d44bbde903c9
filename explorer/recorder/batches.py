"""A large graph has many small gradients of a few shapes. Their bytes are copied, and measured together later."""

import math
from collections import defaultdict

import numpy as np
import torch

from explorer.recorder import host
from explorer.recorder.readings import Reading
from explorer.trace.model import Summary

MOST_WAITING = 32  # Of one shape. More would not stay in the processor's cache.


class Batches:
    def __init__(self) -> None:
        self._readings: dict[host.Plan, list[Reading]] = defaultdict(list)
        self._bytes: dict[host.Plan, bytearray] = defaultdict(bytearray)

    def add(self, tensor: torch.Tensor, how: host.Plan) -> Reading:
        """For a float32 tensor whose memory can be read by this plan."""
        reading = Reading(how.outline)
        waiting = self._readings[how]
        waiting.append(reading)
        self._bytes[how] += how.block.from_address(tensor.data_ptr())
        if len(waiting) == MOST_WAITING:
            self._measure(how)
        return reading

    def finish(self) -> None:
        for how in list(self._readings):
            self._measure(how)

    def _measure(self, how: host.Plan) -> None:
        readings = self._readings.pop(how)
        rows = np.frombuffer(self._bytes.pop(how), "<f4").reshape(len(readings), -1)
        with np.errstate(all="ignore"):
            wide = rows.astype(np.float64)
            norms = np.sqrt(wide[:, None, :] @ wide[:, :, None]).ravel().tolist()
        grids = np.ascontiguousarray(rows if how.offsets is None else rows[:, how.offsets])
        samples = grids.view(f"V{grids[0].nbytes}").ravel().tolist()  # The bytes of each row.
        shape, dtype = how.outline.shape, how.outline.dtype
        for reading, norm, sample in zip(readings, norms, samples):
            reading.summary = Summary(shape, dtype, norm, 0, 0, how.rows, how.columns, sample)
        if not math.isfinite(sum(norms)):
            for reading, row in zip(readings, rows):
                reading.summary = host.summarize(row, how, None, sketch=False)
