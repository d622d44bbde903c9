"""A large graph has many small gradients of a few shapes. Their bytes are copied, and measured together later."""

import math
from collections import defaultdict

import numpy as np
import torch

from explorer.recorder import host
from explorer.recorder.readings import Reading
from explorer.trace.model import Summary

MOST_WAITING = 64  # Of one shape. More would not stay in the processor's cache.


class Batches:
    def __init__(self) -> None:
        self._waiting: dict[host.Plan, list[tuple[Reading, bytes]]] = defaultdict(list)

    def add(self, tensor: torch.Tensor, how: host.Plan) -> Reading:
        """For a float32 tensor whose memory can be read by this plan."""
        reading = Reading(how.outline)
        waiting = self._waiting[how]
        waiting.append((reading, how.block.from_address(tensor.data_ptr()).raw))
        if len(waiting) == MOST_WAITING:
            _measure(how, self._waiting.pop(how))
        return reading

    def finish(self) -> None:
        while self._waiting:
            _measure(*self._waiting.popitem())


def _measure(how: host.Plan, waiting: list[tuple[Reading, bytes]]) -> None:
    rows = np.frombuffer(b"".join([data for _, data in waiting]), "<f4").reshape(len(waiting), -1)
    with np.errstate(all="ignore"):
        wide = rows.astype(np.float64)
        norms = np.sqrt(wide[:, None, :] @ wide[:, :, None]).ravel().tolist()
    samples = (rows if how.offsets is None else rows[:, how.offsets]).tobytes()
    length = len(samples) // len(waiting)
    shape, dtype = how.outline.shape, how.outline.dtype
    for (reading, data), norm, start in zip(waiting, norms, range(0, len(samples), length)):
        if norm < math.inf:
            reading.summary = Summary(shape, dtype, norm, 0, 0, how.rows, how.columns, samples[start : start + length])
        else:
            reading.summary = host.summarize(np.frombuffer(data, "<f4"), how, None, sketch=False)
