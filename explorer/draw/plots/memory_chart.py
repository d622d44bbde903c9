"""Plotly charts of the memory that is saved for backward, as it rises and falls."""

from collections.abc import Mapping, Sequence
from typing import Any

from explorer.analysis import words
from explorer.analysis.memory import Holdings
from explorer.draw.plots import charts

MOST_POINTS = 200  # Of one line.

Point = tuple[float, int]


def pass_chart(holdings: Holdings) -> charts.Figure:
    rise, fall = holdings.course()
    lines = [_line(_spread(rise, 0, 1), "positive"), _line(_spread(fall, 1, 2), "accent")]
    return _figure(lines, {"tickvals": [0.5, 1.5], "ticktext": ["forward", "backward"]}, holdings.total)


def runs_chart(runs: Mapping[str, Sequence[Holdings]]) -> charts.Figure:
    """Two runs, each from its start to its end. Their names are trusted."""
    lines = []
    for (name, passes), colour in zip(runs.items(), ("positive", "accent")):
        sizes = [size for holdings in passes for half in holdings.course() for size in half]
        lines.append(_line(_spread(sizes, 0, 1), colour) | {"name": name})
    most = max(holdings.total for passes in runs.values() for holdings in passes)
    figure = _figure(lines, {"tickvals": [0.5], "ticktext": ["the run, operation by operation"]}, most)
    legend = {"orientation": "h", "x": 0, "y": 1, "yanchor": "bottom", "itemclick": False, "itemdoubleclick": False}
    figure["layout"] |= {"showlegend": True, "legend": legend, "margin": figure["layout"]["margin"] | {"t": 28}}
    return figure


def _spread(sizes: Sequence[int], start: float, end: float) -> list[Point]:
    """Of a long line, the first and last points, and the lowest and the highest of each stretch."""
    step = (end - start) / max(len(sizes) - 1, 1)
    width = 2 * len(sizes) // MOST_POINTS + 1
    kept = {0, len(sizes) - 1}
    for first in range(0, len(sizes), width):
        stretch = range(first, min(first + width, len(sizes)))
        kept |= {min(stretch, key=sizes.__getitem__), max(stretch, key=sizes.__getitem__)}
    return [(round(start + index * step, 4), sizes[index]) for index in sorted(kept)]


def _line(points: list[Point], colour: str) -> dict[str, Any]:
    return {
        "type": "scatter",
        "mode": "lines",
        "x": [x for x, _ in points],
        "y": [size for _, size in points],
        "line": {"color": f"@{colour}", "width": 2, "shape": "hv"},
        "hovertemplate": "%{y:.3~s}B<extra></extra>",
    }


def _figure(lines: list[dict[str, Any]], across: dict[str, Any], most: int) -> charts.Figure:
    layout = charts.run_layout()
    ticks = [0, most // 2, most]
    up = {"range": [0, 1.08 * most], "tickvals": ticks, "ticktext": [words.byte_size(tick) for tick in ticks]}
    changes = {"xaxis": layout["xaxis"] | across, "yaxis": layout["yaxis"] | up, "margin": layout["margin"] | {"l": 56}}
    return {"data": lines, "layout": layout | changes}
