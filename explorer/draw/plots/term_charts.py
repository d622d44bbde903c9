"""The charts of a summed loss: its terms over the run, and their shares of each module's gradient."""

import html
from collections.abc import Sequence
from typing import Any

from explorer.analysis.loss_terms import Measured, SummedLoss
from explorer.draw.plots import charts, run_chart
from explorer.draw.plots.run_chart import Line, Point
from explorer.draw.wording import term_words
from explorer.draw.wording.text import cut

MOST_LABELLED = 7  # Bars that have room for a name each.
LONGEST_NAME = 24
_COLOURS = ("accent", "positive", "second", "negative", "warning", "flow")
_LEGEND = {"orientation": "h", "x": 0, "y": 1, "yanchor": "bottom", "traceorder": "normal", "itemclick": False}
_LEGEND |= {"itemdoubleclick": False, "font": {"color": "@text", "size": 12}}


def values(loss: SummedLoss) -> charts.Figure:
    """What each term adds to the loss."""
    numbers = [sample.number for sample in loss.samples]
    return _over_run(loss, numbers, [[each.value for each in loss.course(term)] for term in range(len(loss.names))])


def norms(loss: SummedLoss) -> charts.Figure:
    numbers = [each.event.number for each in loss.measured]
    return _over_run(loss, numbers, list(zip(*(each.whole.norms for each in loss.measured))))


def _over_run(loss: SummedLoss, numbers: list[int], courses: Sequence[Sequence[float | None]]) -> charts.Figure:
    lines = []
    for term, (name, course) in enumerate(zip(loss.names, courses)):
        points = [Point(x, y, f"pass {x:,}") for x, y in zip(numbers, course) if y is not None]
        lines.append(Line(name, points, _colour(term)))
    figure = run_chart.figure(lines, loss.samples[-1].number)
    for term, trace in enumerate(figure["data"]):
        trace["showlegend"] = term < len(lines)
        if term < len(lines):
            trace["name"] = _label(loss.names[term])
            trace["line"]["dash"] = "solid" if term < len(_COLOURS) else "dot"
    return _with_legend(figure)


def shares(loss: SummedLoss, found: Measured) -> charts.Figure:
    """A bar for each module. Many stand side by side, without names."""
    modules = found.modules
    labelled = len(modules) <= MOST_LABELLED
    across, along = ("y", "x") if labelled else ("x", "y")
    bars = []
    for term, name in enumerate(loss.names):
        texts = [term_words.share(module, term) for module in modules]
        pattern = {"shape": "" if term < len(_COLOURS) else "/"}
        bar: dict[str, Any] = {
            "type": "bar",
            "name": _label(name),
            "orientation": "h" if labelled else "v",
            across: list(range(len(modules))),
            along: [module.shares[term] for module in modules],
            "marker": {"color": f"@{_colour(term)}", "pattern": pattern},
            "hovertext": [_escaped(f"{module.name}: {name} {text}") for module, text in zip(modules, texts)],
            "hoverinfo": "text",
        }
        bars.append(bar)
    layout = charts.run_layout()
    names = {"tickvals": list(range(len(modules))), "ticktext": [_label(module.name) for module in modules]}
    in_order = {"showticklabels": False, "title": {"text": "modules, first to last", "standoff": 4}}
    names_axis = names | {"autorange": "reversed", "automargin": True} if labelled else in_order
    axes = {
        f"{across}axis": layout["xaxis"] | names_axis,
        f"{along}axis": layout["yaxis"] | {"range": [0, 1], "tickformat": ".0%", "dtick": 0.5},
    }
    margin = layout["margin"] | {"r": 20}
    return _with_legend({"data": bars, "layout": layout | axes | {"barmode": "stack", "margin": margin}})


def _with_legend(figure: charts.Figure) -> charts.Figure:
    layout = figure["layout"]
    margin = layout["margin"] | {"autoexpand": True}
    return figure | {"layout": layout | {"showlegend": True, "legend": _LEGEND, "margin": margin}}


def _colour(term: int) -> str:
    return _COLOURS[term % len(_COLOURS)]


def _label(name: str) -> str:
    return _escaped(cut(name, LONGEST_NAME))


def _escaped(text: str) -> str:
    return html.escape(text, quote=False)
