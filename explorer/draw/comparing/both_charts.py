"""Puts a second run into the charts of the first."""

from dataclasses import replace

from msgspec import structs

from explorer.draw.comparing.compared import Compared
from explorer.draw.data.leaf_data import Leaf
from explorer.draw.data.other_data import OtherNorm
from explorer.draw.data.training_data import RunChart, Training
from explorer.draw.plots import run_chart
from explorer.draw.plots.training_charts import Chart, training_charts
from explorer.trace.model import Pass, Summary, Trace

OWN_COLOUR, OTHER_COLOUR = "accent", "warning"


def shared_charts(compared: Compared) -> dict[str, RunChart]:
    """The loss, the gradient's norm and the like, by key. The other run is dashed."""
    traces = compared.trace, compared.other_trace
    own, other = (_charts(trace) for trace in traces)
    last = {
        "pass": max(trace.pass_count for trace in traces),
        "step": max((step.number + step.among - 1 for trace in traces for step in trace.steps), default=1),
    }
    legend = sorted([(compared.shown, OWN_COLOUR), (compared.other_letter, OTHER_COLOUR)])
    shared = {}
    for key, chart in own.items():
        if key not in other or other[key].across != chart.across:
            continue
        solid = _renamed(chart, compared.shown, OWN_COLOUR)
        lines = solid + _renamed(other[key], compared.other_letter, OTHER_COLOUR)
        figure = run_chart.figure(lines, last[chart.across])
        for drawn in figure["data"][len(solid) : len(lines)]:
            drawn["line"]["dash"] = "dot"
            drawn["marker"] |= {"symbol": "circle-open", "size": 7}
        about = ", ".join(dict.fromkeys(filter(None, [f"by {chart.across}", chart.about, other[key].about])))
        about += ", of unequal batches" if key == "loss" and compared.is_split_differently else ""
        shared[key] = RunChart(key, chart.title, about, chart.across, legend, figure)
    return shared


def _charts(trace: Trace) -> dict[str, Chart]:
    """Without modules: a line for each, in each run, could not be read."""
    return {chart.key: chart for chart in training_charts(trace, [])}


def _renamed(chart: Chart, letter: str, colour: str) -> list[run_chart.Line]:
    return [replace(line, name=f"{letter} {line.name}".strip(), colour=colour) for line in chart.lines]


def with_both(training: Training | None, shared: dict[str, RunChart], shown: str) -> Training | None:
    if not training:
        return None
    charts = [
        shared.get(chart.key) or structs.replace(chart, about=f"{shown} alone, {chart.about}")
        for chart in training.charts
    ]
    return structs.replace(training, charts=charts)


def other_norms(compared: Compared, leaves: dict[int, Leaf]) -> dict[int, list[OtherNorm]]:
    """For each leaf's chart: the other run's .grad after the same pass, or after its last of the same step."""
    runs = compared.comparison.runs
    grads: dict[int, dict[int, Summary | None]] = {}
    for pair in runs.passes:
        theirs = compared.other(pair.a, pair.b).event
        grads[compared.stop(compared.flow(pair).event)] = _grads(theirs)
    for both in runs.rounds.values():
        own, other = compared.own(*both), compared.other(*both)
        if runs.is_split_differently(*both) and own.passes and other.passes:
            grads.setdefault(compared.stop(own.passes[-1]), _grads(other.passes[-1]))
    partner = {compared.own(*both): compared.other(*both) for both in runs.leaves.items()}
    found = {}
    for leaf, data in leaves.items():
        last_frames = {frame.stop: index for index, frame in enumerate(data.frames)}
        known = ((frame, grads.get(stop, {}).get(partner.get(leaf, -1))) for stop, frame in last_frames.items())
        if norms := [OtherNorm(frame, grad.norm) for frame, grad in known if grad and grad.measured]:
            found[leaf] = norms
    return found


def _grads(event: Pass) -> dict[int, Summary | None]:
    return {gradient.leaf: gradient.added if event.kind == "grad" else gradient.after for gradient in event.leaves}
