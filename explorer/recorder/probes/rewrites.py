"""What writes through .data have left in memory. A mask applied in each forward may change nothing."""

from bisect import bisect_left
from dataclasses import dataclass, field
from typing import NamedTuple

import torch

from explorer.recorder.meter import Meter
from explorer.recorder.readings import Postponed, Reading

MOST_VALUES = 4096  # Of all storages together, between two passes.


class ThenAndNow(NamedTuple):
    then: Reading
    now: Reading

    @property
    def same(self) -> bool:
        """Only after a fetch."""
        return self.then.summary.measured and self.then.summary == self.now.summary


@dataclass
class _Series:
    """Consecutive writes to one part of a storage."""

    layout: tuple[object, ...]
    times: list[int] = field(default_factory=list)
    values: list[Postponed] = field(default_factory=list)


class Rewrites:
    def __init__(self, meter: Meter) -> None:
        self._meter = meter
        self._series: dict[int, _Series] = {}  # By the address of the storage.
        self._count = 0

    def wrote(self, address: int, time: int, part: torch.Tensor | None) -> None:
        """`part` is None for a write that is not to be measured."""
        series = self._series.pop(address, None)
        if part is None or self._count >= MOST_VALUES:
            return
        if not torch.is_grad_enabled():  # Work outside the graph must stay cheap.
            return
        layout = (part.storage_offset(), part.shape, part.stride())
        if series is None or series.layout != layout:
            series = _Series(layout)
        series.times.append(time)
        series.values.append(self._meter.value(part))
        self._series[address] = series
        self._count += 1

    def since(self, address: int, time: int) -> ThenAndNow | None:
        """None unless all that was written since that time was measured, and so were the values that it replaced."""
        series = self._series.get(address)
        earlier = bisect_left(series.times, time) if series else 0
        if not (series and earlier):
            return None
        return ThenAndNow(self._meter.claim(series.values[earlier - 1]), self._meter.claim(series.values[-1]))

    def forget(self) -> None:
        self._series.clear()
        self._count = 0
