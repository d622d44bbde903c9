"""A Plotly line chart over a whole run, in which a value that cannot be drawn is marked and never left out."""

import html
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from explorer.analysis import words
from explorer.draw.plots import charts

MOST_DOTS = 40
LOG_FROM = 50  # The largest value over the lower quartile: a few small values need no log scale.
_SMALLEST, _LARGEST = 1e-300, 1e300  # Plotly's own arithmetic overflows beyond these.


@dataclass(frozen=True)
class Point:
    x: int
    y: float
    when: str
    remark: str = ""
    estimated: bool = False


@dataclass(frozen=True)
class Line:
    name: str
    points: Sequence[Point]
    colour: str = "accent"
    faint: bool = False  # One of a crowd.
    joined: bool = True


@dataclass(frozen=True)
class _Scale:
    log: bool
    low: float
    high: float

    def shows(self, value: float) -> bool:
        return math.isfinite(value) and (value > 0 or not self.log)

    def axis(self) -> dict[str, Any]:
        low, high = (math.log10(self.low), math.log10(self.high)) if self.log else (self.low, self.high)
        room = (high - low) * 0.08
        axis: dict[str, Any] = {"range": [low - room, high + room]}
        if self.log:
            axis |= {"type": "log", "dtick": max(1, math.ceil((high - low) / 4))}
        else:
            axis["tickformat"] = ".3~g"
        return axis


def figure(lines: Sequence[Line], last: int, log: bool = False) -> charts.Figure:
    """The lines come first in its data, in order. `log` is also chosen when the values need it."""
    points = [point for line in lines for point in line.points]
    scale = _scale([point.y for point in points], log)
    broken = [point for point in points if not math.isfinite(point.y)]
    zeros = [point for point in points if math.isfinite(point.y) and not scale.shows(point.y)]
    cross = {"symbol": "x-thin", "size": 7, "line": {"width": 2, "color": "@alarm"}}
    ring = {"symbol": "circle-open", "size": 7, "color": "@text"}
    data = [_line(line, scale) for line in lines]
    data.append(_marks(broken, scale.high, cross, "alarm", "bottom right"))
    data.append(_marks(zeros, scale.low, ring, "text", "top right"))
    layout = charts.run_layout()
    room = max(last - 1, 1) * 0.03
    across: dict[str, Any] = {"range": [1 - room, last + room]}
    if last <= 6:
        across["dtick"] = 1
    axes = {"xaxis": layout["xaxis"] | across, "yaxis": layout["yaxis"] | scale.axis()}
    return {"data": data, "layout": layout | axes}


def _scale(values: Sequence[float], log: bool) -> _Scale:
    finite = [min(max(value, -_LARGEST), _LARGEST) for value in values if math.isfinite(value)]
    positive = sorted(max(value, _SMALLEST) for value in finite if value > 0)
    low, high = min([0.0, *finite]), max([0.0, *finite])
    if positive and low == 0 and (log or high > LOG_FROM * positive[len(positive) // 4]):
        # Whole decades, so that there are always two labels. Zeros get a decade of their own.
        bottom = math.floor(math.log10(min(positive))) - (0 in finite)
        top = max(math.ceil(math.log10(max(positive))), bottom + 1)
        return _Scale(True, 10.0**bottom, 10.0**top)
    return _Scale(False, low, high if high > low else low + 1)


def _hover(point: Point, name: str = "") -> str:
    value = f"{'≈' if point.estimated else ''}{words.number(point.y)}"
    rows = [name, f"{point.when}: {value}", point.remark]
    return "<br>".join(html.escape(row, quote=False) for row in rows if row)


def _line(line: Line, scale: _Scale) -> dict[str, Any]:
    values = [point.y if scale.shows(point.y) else None for point in line.points]
    drawn = sum(value is not None for value in values)
    mode = "lines+markers" if drawn <= MOST_DOTS else "lines"
    return {
        "type": "scatter",
        "mode": mode if line.joined else "markers",
        "x": [point.x for point in line.points],
        "y": values,
        "hovertext": [_hover(point, line.name) for point in line.points],
        "hoverinfo": "text",
        "line": {"color": f"@{line.colour}", "width": 1.2 if line.faint else 1.8},
        "marker": {"size": 3 if line.faint and line.joined else 5, "color": f"@{line.colour}"},
        "opacity": 0.55 if line.faint else 1,
    }


def _marks(points: Sequence[Point], y: float, marker: dict[str, Any], colour: str, side: str) -> dict[str, Any]:
    """Drawn at the chart's edge, so the first says what it is."""
    distinct = sorted({point.x: point for point in points}.values(), key=lambda point: point.x)
    return {
        "type": "scatter",
        "mode": "markers+text",
        "x": [point.x for point in distinct],
        "y": [y] * len(distinct),
        "text": ["" if index else words.number(point.y) for index, point in enumerate(distinct)],
        "textposition": side,
        "textfont": {"color": f"@{colour}"},
        "hovertext": [_hover(point) for point in distinct],
        "hoverinfo": "text",
        "marker": marker,
        "cliponaxis": False,
    }
