"""The Plotly figures. The viewer pours one frame's measured values into them, and swaps "@name" for theme colours."""

import functools
from typing import Any

import plotly.graph_objects as go

from explorer.draw.theme import PALETTES

Figure = dict[str, Any]
# Plotly accepts only real colours, so these hold the places of the theme's.
_STAND_IN = {name: f"#{index:06x}" for index, name in enumerate(PALETTES["light"], start=1)}
_SIGN = [[0, _STAND_IN["negative"]], [0.5, _STAND_IN["zero"]], [1, _STAND_IN["positive"]]]
_AXIS = {
    "fixedrange": True,
    "gridcolor": _STAND_IN["border"],
    "zerolinecolor": _STAND_IN["muted"],
    "exponentformat": "e",
}
_AXIS |= {"ticks": "", "ticklabelstandoff": 3}
_AXIS |= {"ticklabeloverflow": "allow"}  # To hide a label at the edge, Plotly would measure each, with a layout.
_BARE = {"fixedrange": True, "showticklabels": False, "showgrid": False, "zeroline": False, "ticks": ""}
_UNSEEN: dict[str, object] = {"fixedrange": True, "visible": False}
_CROSS = {"symbol": "x-thin", "size": 7, "line": {"width": 2, "color": _STAND_IN["alarm"]}}


def _themed(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _themed(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_themed(item) for item in value]
    return next((f"@{name}" for name, colour in _STAND_IN.items() if colour == value), value)


def _figure(traces: list[Any], **layout: Any) -> Figure:
    clear = "rgba(0,0,0,0)"
    base = {"paper_bgcolor": clear, "plot_bgcolor": clear, "showlegend": False, "dragmode": False, "template": {}}
    font = {
        "family": "-apple-system, Segoe UI, Roboto, Helvetica, Arial, sans-serif",
        "size": 11,
        "color": _STAND_IN["muted"],
    }
    figure = go.Figure(traces, base | {"font": font, "hovermode": "closest"} | layout).to_plotly_json()
    return {"data": _themed(figure["data"]), "layout": _themed(figure["layout"])}


def _equation(as_bars: bool) -> Figure:
    """Three panels on one scale. Each has a trace for its values and one that crosses out the non-finite."""
    traces, axes = [], {}
    for panel, suffix in enumerate(("", "2", "3")):
        on = {"xaxis": f"x{suffix}", "yaxis": f"y{suffix}"}
        traces.append(_bars(on) if as_bars else _heatmap(on, with_scale=panel == 2))
        traces.append(go.Scatter(mode="markers", marker=_CROSS, hovertemplate="NaN or ∞<extra></extra>", **on))
        left = panel * 0.355
        upright = _AXIS | {"showticklabels": not panel} if as_bars else _UNSEEN
        axes[f"xaxis{suffix}"] = _UNSEEN | {"domain": [left, left + 0.29], "anchor": f"y{suffix}"}
        axes[f"yaxis{suffix}"] = upright | {"anchor": f"x{suffix}"}
    return _figure(traces, margin={"l": 52, "r": 8, "t": 6, "b": 6, "autoexpand": False}, bargap=0.18, **axes)


def _bars(on: dict[str, str]) -> go.Bar:
    return go.Bar(
        hovertemplate="[%{x}] %{y:.5g}<extra></extra>",
        cliponaxis=False,
        constraintext="none",
        textposition="outside",
        textfont={"color": _STAND_IN["text"], "size": 11},
        **on,
    )


def _heatmap(on: dict[str, str], with_scale: bool) -> go.Heatmap:
    at_the_left = {"x": 0, "xref": "container", "xanchor": "left", "xpad": 4, "ypad": 4}
    ticks = {"tick0": 0, "exponentformat": "e", "minexponent": 2, "ticklabeloverflow": "allow"}
    return go.Heatmap(
        colorscale=_SIGN,
        showscale=with_scale,
        colorbar={"thickness": 8, "outlinewidth": 0, **ticks, **at_the_left},
        hovertemplate="%{z:.5g}<extra></extra>",
        textfont={"size": 11},
        **on,
    )


def _course() -> Figure:
    """Values on the left, the norm on the right. The viewer copies each trace, by name, as often as it needs."""
    right = {"xaxis": "x2", "yaxis": "y2"}
    hover = "%{y:.5g}<extra></extra>"
    traces = [
        go.Scatter(
            name="positive", mode="lines", line={"width": 1.4, "color": _STAND_IN["positive"]}, hovertemplate=hover
        ),
        go.Scatter(
            name="negative", mode="lines", line={"width": 1.4, "color": _STAND_IN["negative"]}, hovertemplate=hover
        ),
        go.Scatter(
            name="grad",
            mode="lines+markers",
            line={"width": 2.2, "color": _STAND_IN["accent"]},
            marker={"size": 5},
            hovertemplate=hover,
            **right,
        ),
        go.Scatter(
            name="buffer",
            mode="lines+markers",
            line={"width": 2.2, "color": _STAND_IN["second"]},
            marker={"size": 6, "symbol": "square"},
            hovertemplate=hover,
            **right,
        ),
        go.Scatter(
            name="clear",
            mode="markers",
            marker={"symbol": "circle-open", "size": 9, "color": _STAND_IN["text"]},
            hovertemplate="cleared<extra></extra>",
            **right,
        ),
        go.Scatter(
            name="step",
            mode="markers",
            marker={"symbol": "diamond", "size": 9, "color": _STAND_IN["text"]},
            hovertemplate="step<extra></extra>",
            **right,
        ),
        go.Scatter(
            name="bad",
            mode="markers+text",
            marker=_CROSS,
            textposition="bottom center",
            textfont={"color": _STAND_IN["alarm"]},
            cliponaxis=False,
            hovertemplate="NaN or ∞<extra></extra>",
            **right,
        ),
    ]
    across = _AXIS | {"showgrid": False, "zeroline": False, "tickangle": 0}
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
        hoverlabel={
            "bgcolor": _STAND_IN["leaf"],
            "bordercolor": _STAND_IN["accent"],
            "font": {"color": _STAND_IN["text"], "size": 12},
        },
    )["layout"]


@functools.cache
def overview_template() -> Figure:
    bar = {"thickness": 8, "outlinewidth": 0, "title": {"text": "norm"}, "tickprefix": "1e", "tickformat": "d"}
    marks = {"None": {"symbol": "line-ew", "size": 7, "line": {"width": 1.5, "color": _STAND_IN["muted"]}}}
    marks |= {"zero": {"symbol": "circle-open", "size": 7, "color": _STAND_IN["text"]}, "NaN or ∞": _CROSS}
    scale = [[0, _STAND_IN["leaf"]], [1, _STAND_IN["accent"]]]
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
