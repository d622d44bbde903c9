"""A step as the Gradient panel plays it: weight - update = new weight."""

import math

import numpy as np

from explorer.analysis import words
from explorer.analysis.tracks import moved
from explorer.draw.data.schema import Shown
from explorer.draw.data.tensor_data import Tensors
from explorer.trace.model import Move, Summary

MOST_ZOOM = 1e30


class Equation(Shown, frozen=True):
    """Three panels."""

    tensors: list[int]
    sizes: list[str]
    headings: tuple[str, ...]  # With the signs between them.
    verb: str  # In place of the middle panel.


class WeightMove(Equation, frozen=True):
    range: tuple[float, float]
    zoom: float  # How much larger the middle panel is drawn.
    badge: str  # On the middle panel.
    used: str


def move_data(move: Move, grad: Summary | None, tensors: Tensors) -> WeightMove:
    panels = moved(move)
    update = panels[1]
    peaks = [_peak(summary) for summary in panels]
    peak = max(peaks) or 1.0
    zoom = _zoom(peak, peaks[1])
    return WeightMove(
        tensors=[tensors.add(summary) for summary in panels],
        sizes=[words.size(summary) for summary in panels],
        headings=("weight", "−", "update", "=", "new weight"),
        verb="",
        range=(-peak, peak),
        zoom=zoom,
        badge=_badge(update, zoom),
        used=f"used .grad: {words.size(grad)}",
    )


def _peak(summary: Summary) -> float:
    values = np.abs(summary.values())
    peak = float(values.max(initial=0))
    return peak if math.isfinite(peak) else float(values[np.isfinite(values)].max(initial=0))


def _zoom(peak: float, update_peak: float) -> float:
    """The largest round factor at which the update still fits the weights' scale. On that scale it is a blank."""
    if not update_peak or peak / update_peak < 5:
        return 1.0
    room = min(peak / update_peak, MOST_ZOOM)
    decade = 10.0 ** math.floor(math.log10(room))
    return max((digit * decade for digit in (2, 5) if digit * decade <= room), default=decade)


def _badge(update: Summary, zoom: float) -> str:
    if update.norm == 0:
        return "no change in the sample" if update.estimated else "no change"
    return f"magnified ×{words.number(zoom)}" if zoom > 1 else ""
