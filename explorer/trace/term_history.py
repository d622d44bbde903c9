"""The terms of each summed loss over the whole run, in a bounded number of samples."""

import math
from collections.abc import Hashable
from dataclasses import dataclass, field

from explorer.trace.model import TermSample, loss_kind
from explorer.trace.records import Log

MOST_SAMPLES = 384
MOST_LOSSES = 32


@dataclass(eq=False)
class _Series:
    """Passes of one line with the same terms. Each is sampled apart, so that no occasional term is missed."""

    count: int = 0
    stride: int = 1
    numbers: list[int] = field(default_factory=list)  # Of every `stride`th pass.
    latest: int | None = None  # Kept only until the next one.
    first_non_finite: int | None = None


class TermHistory:
    def __init__(self, log: Log) -> None:
        self._log = log
        self._series: dict[Hashable, _Series] = {}

    def add(self, sample: TermSample) -> None:
        kind = loss_kind(sample.place, sample.terms)
        if kind not in self._series and len(self._series) >= MOST_LOSSES:
            return self._log.notice(f"The loss's terms kept changing. Only the first {MOST_LOSSES} sums are followed.")
        series = self._series.setdefault(kind, _Series())
        self._log.put("term_history", sample.number, sample)
        if series.first_non_finite is None and not math.isfinite(sample.loss or 0):
            series.first_non_finite = sample.number
        if series.latest is not None:
            self._drop(series, series.latest)
        series.latest = sample.number if series.count % series.stride else None
        if series.latest is None:
            series.numbers.append(sample.number)
        series.count += 1
        if len(self._log.rows["term_history"]) > MOST_SAMPLES:
            self._halve(max(self._series.values(), key=lambda series: len(series.numbers)))
        return None

    def _halve(self, series: _Series) -> None:
        dropped, series.numbers = series.numbers[1::2], series.numbers[::2]
        if series.latest is None and dropped[-1] > series.numbers[-1]:
            series.latest = dropped.pop()
        for number in dropped:
            self._drop(series, number)
        series.stride *= 2

    def _drop(self, series: _Series, number: int) -> None:
        if number != series.first_non_finite:
            self._log.drop("term_history", number)
