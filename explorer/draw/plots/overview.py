"""The "All leaves" chart: what each pass added to each leaf."""

import html
import math
from collections.abc import Callable
from typing import Any

from explorer.analysis import words
from explorer.analysis.run import Run
from explorer.draw.plots import charts
from explorer.trace.model import LeafId, Span, Trace

MOST_CELLS = 256_000  # 1,000 leaves of the longest run.
LONGEST_NAME = 40
MOST_LABELLED_COLUMNS = 10
MOST_LABELLED_ROWS = 24


def overview(run: Run, leaves: list[int]) -> charts.Figure:
    """Where a column stands for several passes, it shows their largest."""
    trace = run.trace
    spans = trace.history
    leaves = leaves[: MOST_CELLS // (len(spans) or 1)]
    names = [html.escape(run.brief_names[leaf][-LONGEST_NAME:], quote=False) for leaf in leaves]
    norms = [[span.norms.get(LeafId(leaf)) for span in spans] for leaf in leaves]
    unmeasured = _unmeasured(trace)
    kept = {event.number for event in trace.passes}
    absences = [[_absence(span, unmeasured.get(leaf), kept) for span in spans] for leaf in leaves]
    times = [_when(span) for span in spans]
    texts = [
        [f"{name}, {when}: {size}" for when, size in zip(times, sizes)]
        for name, sizes in zip(names, _worded(norms, absences, words.number))
    ]
    marks = _worded(norms, absences, _mark)

    template = charts.overview_template()
    heatmap, *markers = template["data"]
    data = [_coloured(heatmap, norms) | {"text": texts}, *(_placed(marker, marks) for marker in markers)]
    layout = template["layout"]
    axes = {"xaxis": layout["xaxis"] | _pass_axis(spans), "yaxis": layout["yaxis"] | _leaf_axis(names)}
    return {"data": data, "layout": layout | axes}


def _unmeasured(trace: Trace) -> dict[int, set[int]]:
    """By leaf, the numbers of the passes for which the history has no norm, although they gave it a gradient."""
    numbers: dict[int, set[int]] = {}
    for event in trace.passes:
        for gradient in event.leaves:
            if gradient.added and not gradient.added.measured:
                numbers.setdefault(gradient.leaf, set()).add(event.number)
    return numbers


def _absence(span: Span, unmeasured: set[int] | None, kept: set[int]) -> str:
    """What it means that a leaf has no norm in a column. Only a pass that was kept in full can tell."""
    if not unmeasured:
        return "None"
    numbers = range(span.first, span.first + span.passes)
    if any(number in numbers for number in unmeasured):
        return "not measured"
    return "None" if kept.issuperset(numbers) else "None, or not measured"


def _worded(
    norms: list[list[float | None]], absences: list[list[str]], word: Callable[[float], str]
) -> list[list[str]]:
    return [[absence if norm is None else word(norm) for norm, absence in zip(*rows)] for rows in zip(norms, absences)]


def _when(span: Span) -> str:
    last = span.first + span.passes - 1
    when = f"pass {span.first:,}" if span.passes == 1 else f"passes {span.first:,}–{last:,}"
    return f"{when} (.grad after it)" if span.light else when


def _mark(norm: float) -> str:
    """The name of the marker for a norm that no colour can show."""
    if norm == 0:
        return "zero"
    return "" if math.isfinite(norm) else "NaN or ∞"


def _log(norm: float | None) -> float | None:
    return round(math.log10(norm), 3) if norm is not None and 0 < norm < math.inf else None


def _coloured(heatmap: dict[str, Any], norms: list[list[float | None]]) -> dict[str, Any]:
    logs = [[_log(norm) for norm in row] for row in norms]
    known = [log for row in logs for log in row if log is not None] or [0.0]
    low = math.floor(min(known))
    high = math.floor(max(known)) + 1
    colorbar = heatmap["colorbar"] | {"dtick": math.ceil((high - low) / 6)}
    return heatmap | {"z": logs, "zmin": low, "zmax": high, "colorbar": colorbar}


def _placed(marker: dict[str, Any], marks: list[list[str]]) -> dict[str, Any]:
    """The empty first point keeps it in the legend."""
    cells = [(x, y) for y, row in enumerate(marks) for x, mark in enumerate(row) if mark == marker["name"]]
    return marker | {"x": [None, *(x for x, _ in cells)], "y": [None, *(y for _, y in cells)]}


def _pass_axis(spans: tuple[Span, ...]) -> dict[str, Any]:
    columns = _labelled(len(spans), MOST_LABELLED_COLUMNS)
    labels = [f"{spans[column].first:,}" for column in columns]
    return {"tickvals": columns, "ticktext": labels, "range": [-0.5, len(spans) - 0.5]}


def _leaf_axis(names: list[str]) -> dict[str, Any]:
    rows = _labelled(len(names), MOST_LABELLED_ROWS)
    return {"tickvals": rows, "ticktext": [names[row] for row in rows], "range": [len(names) - 0.5, -0.5]}


def _labelled(count: int, most: int) -> list[int]:
    return list(range(0, count, math.ceil(count / most) or 1))
