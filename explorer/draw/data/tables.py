"""The viewer's extra tabs: the verdicts on accumulation, and the strategies side by side."""

from collections import Counter
from collections.abc import Mapping

import numpy as np

from explorer.analysis import words
from explorer.analysis.accumulating.verdicts import Answer, Verdict
from explorer.analysis.headline import main_leaf
from explorer.analysis.memory import Holdings, saved_bytes
from explorer.analysis.run import Run
from explorer.analysis.tracks import totals, tracks
from explorer.draw.data.tab_data import Section, Tab
from explorer.draw.plots.memory_chart import runs_chart
from explorer.draw.wording import text
from explorer.trace.model import Trace

MOST_VERDICTS, MOST_BATCHES = 20, 16
ANSWERS: tuple[Answer, ...] = ("differs", "cannot tell", "equal")
STRATEGIES = "strategies"  # The key of their tab.


def full_batch(verdicts: list[Verdict], stop_of: dict[int, int]) -> list[Tab]:
    if not verdicts:
        return []
    shown = sorted(verdicts, key=lambda verdict: ANSWERS.index(verdict.answer))[:MOST_VERDICTS]
    sections = [_verdict_section(verdict, stop_of[id(verdict.window.step)]) for verdict in shown]
    if len(shown) < verdicts[0].window.run_steps:
        sections.insert(0, _tally_section(verdicts, len(shown)))
    return [Tab("full-batch", "Full batch?", sections)]


def _tally_section(verdicts: list[Verdict], shown: int) -> Section:
    steps = verdicts[0].window.run_steps
    tally = Counter(verdict.answer for verdict in verdicts)
    texts = [" ".join(f"{answer.capitalize()}: {tally[answer]:,}." for answer in ANSWERS if tally[answer])]
    if others := steps - len(verdicts):
        texts.append(f"Not judged: {words.count(others, 'step')}, left out of the trace or without accumulation.")
    if shown < len(verdicts):
        texts.append(f"{shown} are listed below, starting with any that differ.")
    return Section(f"{len(verdicts):,} of {words.count(steps, 'step')} judged", texts=texts)


def _verdict_section(verdict: Verdict, stop: int) -> Section:
    rows = [
        [batch.label, words.number(batch.items), words.number(batch.weight), words.number(batch.right_weight)]
        for batch in verdict.batches[:MOST_BATCHES]
    ]
    if more := sum(batch.times for batch in verdict.batches[MOST_BATCHES:]):
        rows.append([f"{more:,} more", "", "", ""])
    reasons = [cause.message for cause in verdict.causes] or [verdict.why]
    return Section(
        title=text.verdict_title(verdict),
        tone=verdict.answer,
        stop=stop,
        texts=list(filter(None, [verdict.figures_in_words(), *reasons])),
        rows=[["micro-batch", "items", "weight of each item", "in a full batch"], *rows] if rows else [],
    )


def strategies(traces: Mapping[str, Trace]) -> Tab:
    runs = {name: Run(trace) for name, trace in traces.items()}
    first = next(iter(runs.values()))
    leaf = main_leaf(first, tracks(first)) or 0
    results = {
        name: {run.trace.leaves[i].name: total for i, total in totals(run).items()} for name, run in runs.items()
    }
    shown = first.trace.leaves[leaf].name
    rows = [["strategy", "result", "passes", "nodes alive", "saved bytes"]]
    for name, trace in traces.items():
        nodes = max(len(trace.graphs[event.graph].nodes) for event in trace.passes)
        saved = max(saved_bytes(event) or 0 for event in trace.passes)
        rows.append([name, words.size(results[name][shown]), f"{trace.pass_count}", f"{nodes:,}", f"{saved:,}"])
    values = [np.concatenate([total.values() for _, total in sorted(result.items())]) for result in results.values()]
    difference = float(np.ptp(values, axis=0).max())
    texts = [
        f"The result is the total gradient of {shown}. Between any two runs, the largest difference in any value of "
        f"any gradient is {words.number(difference, 2)}.",
        "Nodes and saved bytes are counted as a pass starts. The weights are left out.",
    ]
    results_section = Section("Four real runs, on the same weights and inputs", texts=texts, rows=rows)
    return Tab(STRATEGIES, "Strategies", [results_section, *_memory_cost(runs)])


def _memory_cost(runs: Mapping[str, Run]) -> list[Section]:
    """The strategy that holds the most beside the one that holds the least, if they differ."""
    held = {
        name: [Holdings(flow, flow.event.memory) for flow in run.flows if flow.event.memory]
        for name, run in runs.items()
    }
    peaks = {name: max(holdings.total for holdings in passes) for name, passes in held.items()}
    most, least = max(peaks, key=peaks.__getitem__), min(peaks, key=peaks.__getitem__)
    if peaks[most] == peaks[least]:
        return []
    reason = (
        "Each forward pass saves tensors, and only a backward pass frees them. Adding the losses first keeps every "
        f"step's at once: {words.byte_size(peaks[most])}, against {words.byte_size(peaks[least])}."
    )
    chart = runs_chart({name: held[name] for name in (most, least)})
    return [Section("Why a summed loss costs memory", texts=[reason], chart=chart, simple_chart=True)]


def strategies_to_come() -> Tab:
    return Tab(STRATEGIES, "Strategies", [Section("Running all four strategies…")])
