"""The Plotly figures. The viewer pours one frame's measured values into them, and swaps "@name" for theme colours."""

import functools
import html
import math
from typing import Any

import plotly.graph_objects as go

from explorer.analysis import words
from explorer.trace.model import LeafId, Trace

Figure = dict[str, Any]
MOST_CELLS = 256_000  # In the overview: 1,000 leaves of the longest run.
_STAND_IN = {"negative": "#000001", "zero": "#000002", "positive": "#000003", "accent": "#000004", "alarm": "#000005"}
_STAND_IN |= {"muted": "#000006", "border": "#000007", "text": "#000008", "second": "#000009", "leaf": "#00000a"}
_C = _STAND_IN  # Plotly accepts only real colours, so these hold the places of the theme's.
_SIGN = [[0, _C["negative"]], [0.5, _C["zero"]], [1, _C["positive"]]]
_AXIS = {"fixedrange": True, "gridcolor": _C["border"], "zerolinecolor": _C["muted"], "exponentformat": "e"}
_AXIS |= {"ticks": "", "ticklabelstandoff": 3}
_BARE = {"fixedrange": True, "showticklabels": False, "showgrid": False, "zeroline": False, "ticks": ""}
_CROSS = {"symbol": "x-thin", "size": 7, "line": {"width": 2, "color": _C["alarm"]}}


def _themed(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _themed(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_themed(item) for item in value]
    return next((f"@{name}" for name, colour in _STAND_IN.items() if colour == value), value)


def _figure(traces: list[Any], **layout: Any) -> Figure:
    clear = "rgba(0,0,0,0)"
    base = {"paper_bgcolor": clear, "plot_bgcolor": clear, "showlegend": False, "dragmode": False, "template": {}}
    font = {"family": "-apple-system, Segoe UI, Roboto, Helvetica, Arial, sans-serif", "size": 11, "color": _C["muted"]}
    figure = go.Figure(traces, base | {"font": font, "hovermode": "closest"} | layout).to_plotly_json()
    return {"data": _themed(figure["data"]), "layout": _themed(figure["layout"])}


def _equation(as_bars: bool) -> Figure:
    """Three panels on one scale. Each has a trace for its values and one that crosses out the non-finite."""
    traces, axes = [], {}
    for panel, suffix in enumerate(("", "2", "3")):
        on = {"xaxis": f"x{suffix}", "yaxis": f"y{suffix}"}
        if as_bars:
            traces.append(
                go.Bar(
                    hovertemplate="[%{x}] %{y:.5g}<extra></extra>",
                    cliponaxis=False,
                    constraintext="none",
                    textposition="outside",
                    textfont={"color": _C["text"], "size": 11},
                    **on,
                )
            )
        else:
            bar = {
                "thickness": 8,
                "outlinewidth": 0,
                "x": 0,
                "xref": "container",
                "xanchor": "left",
                "xpad": 4,
                "ypad": 4,
                "nticks": 3,
            }
            traces.append(
                go.Heatmap(
                    colorscale=_SIGN,
                    showscale=panel == 2,
                    colorbar=bar,
                    hovertemplate="%{z:.5g}<extra></extra>",
                    textfont={"size": 11},
                    **on,
                )
            )
        traces.append(go.Scatter(mode="markers", marker=_CROSS, hovertemplate="NaN or ∞<extra></extra>", **on))
        axes[f"xaxis{suffix}"] = _BARE | {"domain": [panel * 0.355, panel * 0.355 + 0.29], "anchor": f"y{suffix}"}
        axes[f"yaxis{suffix}"] = (_AXIS | {"showticklabels": not panel, "nticks": 5} if as_bars else _BARE) | {
            "anchor": f"x{suffix}"
        }
    return _figure(traces, margin={"l": 52, "r": 8, "t": 6, "b": 6, "autoexpand": False}, bargap=0.18, **axes)


def _course() -> Figure:
    """Values on the left, the norm on the right. The viewer copies each trace, by name, as often as it needs."""
    right = {"xaxis": "x2", "yaxis": "y2"}
    hover = "%{y:.5g}<extra></extra>"
    traces = [
        go.Scatter(name="positive", mode="lines", line={"width": 1.4, "color": _C["positive"]}, hovertemplate=hover),
        go.Scatter(name="negative", mode="lines", line={"width": 1.4, "color": _C["negative"]}, hovertemplate=hover),
        go.Scatter(
            name="grad",
            mode="lines+markers",
            line={"width": 2.2, "color": _C["accent"]},
            marker={"size": 5},
            hovertemplate=hover,
            **right,
        ),
        go.Scatter(
            name="buffer",
            mode="lines+markers",
            line={"width": 2.2, "color": _C["second"]},
            marker={"size": 6, "symbol": "square"},
            hovertemplate=hover,
            **right,
        ),
        go.Scatter(
            name="clear",
            mode="markers",
            marker={"symbol": "circle-open", "size": 9, "color": _C["text"]},
            hovertemplate="cleared<extra></extra>",
            **right,
        ),
        go.Scatter(
            name="step",
            mode="markers",
            marker={"symbol": "diamond", "size": 9, "color": _C["text"]},
            hovertemplate="step<extra></extra>",
            **right,
        ),
        go.Scatter(
            name="bad",
            mode="markers+text",
            marker=_CROSS,
            textposition="bottom center",
            textfont={"color": _C["alarm"]},
            cliponaxis=False,
            hovertemplate="NaN or ∞<extra></extra>",
            **right,
        ),
    ]
    across = _AXIS | {"showgrid": False, "zeroline": False}
    return _figure(
        traces,
        margin={"l": 52, "r": 8, "t": 4, "b": 22, "autoexpand": False},
        xaxis=across | {"domain": [0, 0.45]},
        yaxis=_AXIS | {"nticks": 5},
        xaxis2=across | {"domain": [0.55, 1], "anchor": "y2"},
        yaxis2=_AXIS | {"anchor": "x2", "nticks": 5},
    )


@functools.cache
def templates() -> dict[str, Figure]:
    return {"bars": _equation(as_bars=True), "heatmap": _equation(as_bars=False), "course": _course()}


@functools.cache
def run_layout() -> dict[str, Any]:
    """For the charts of the Training tab."""
    return _figure(
        [],
        margin={"l": 46, "r": 10, "t": 4, "b": 20, "autoexpand": False},
        xaxis=_AXIS | {"showgrid": False, "zeroline": False, "tickformat": ",d", "nticks": 6},
        yaxis=_AXIS | {"nticks": 5, "minexponent": 2},
        hoverlabel={"bgcolor": _C["leaf"], "bordercolor": _C["accent"], "font": {"color": _C["text"], "size": 12}},
    )["layout"]


@functools.cache
def _overview_template() -> Figure:
    bar = {"thickness": 8, "outlinewidth": 0, "title": {"text": "norm"}, "tickprefix": "1e", "tickformat": "d"}
    marks = {"None": {"symbol": "line-ew", "size": 7, "line": {"width": 1.5, "color": _C["muted"]}}}
    marks |= {"zero": {"symbol": "circle-open", "size": 7, "color": _C["text"]}, "NaN or ∞": _CROSS}
    scale = [[0, _C["leaf"]], [1, _C["accent"]]]
    return _figure(
        [
            go.Heatmap(colorscale=scale, colorbar=bar, hovertemplate="%{text}<extra></extra>"),
            *(
                go.Scatter(name=name, mode="markers", marker=marker, hoverinfo="skip", showlegend=True)
                for name, marker in marks.items()
            ),
        ],
        margin={"l": 10, "r": 10, "t": 26, "b": 36},
        showlegend=True,
        legend={"orientation": "h", "y": 1, "yanchor": "bottom", "x": 0, "itemclick": False, "itemdoubleclick": False},
        xaxis=_BARE | {"showticklabels": True, "title": {"text": "pass", "standoff": 4}},
        yaxis=_BARE | {"showticklabels": True, "automargin": True},
    )


def overview(trace: Trace, leaves: list[int]) -> Figure:
    """What each pass added to each leaf. Where a column stands for several passes, it shows their largest."""
    spans, template = trace.history, _overview_template()
    leaves = leaves[: MOST_CELLS // (len(spans) or 1)]
    names = [html.escape(trace.leaves[leaf].name[-40:], quote=False) for leaf in leaves]
    when = [f"pass {s.first:,}" if s.passes == 1 else f"passes {s.first:,}–{s.first + s.passes - 1:,}" for s in spans]
    when = [f"{at} (.grad after it)" if span.light else at for at, span in zip(when, spans)]
    norms = [[span.norms.get(LeafId(leaf)) for span in spans] for leaf in leaves]
    logs = [[round(math.log10(n), 3) if n is not None and 0 < n < math.inf else None for n in row] for row in norms]
    text = [[f"{name}, {at}: {words.number(norm)}" for at, norm in zip(when, row)] for name, row in zip(names, norms)]
    known = [log for row in logs for log in row if log is not None] or [0.0]
    low, high = math.floor(min(known)), math.floor(max(known)) + 1
    colorbar = template["data"][0]["colorbar"] | {"dtick": math.ceil((high - low) / 6)}
    data = [template["data"][0] | {"z": logs, "text": text, "zmin": low, "zmax": high, "colorbar": colorbar}]
    tests = (lambda n: n is None, lambda n: n == 0, lambda n: n is not None and not math.isfinite(n))
    for marks, test in zip(template["data"][1:], tests):
        cells = [(x, y) for y, row in enumerate(norms) for x, norm in enumerate(row) if test(norm)]
        data.append(marks | {"x": [None, *(x for x, _ in cells)], "y": [None, *(y for _, y in cells)]})
    columns = range(0, len(spans), math.ceil(len(spans) / 10) or 1)
    rows = range(0, len(leaves), math.ceil(len(leaves) / 24) or 1)
    x_axis = {
        "tickvals": list(columns),
        "ticktext": [f"{spans[x].first:,}" for x in columns],
        "range": [-0.5, len(spans) - 0.5],
    }
    y_axis = {"tickvals": list(rows), "ticktext": [names[y] for y in rows], "range": [len(leaves) - 0.5, -0.5]}
    layout = template["layout"]
    return {"data": data, "layout": layout | {"xaxis": layout["xaxis"] | x_axis, "yaxis": layout["yaxis"] | y_axis}}
