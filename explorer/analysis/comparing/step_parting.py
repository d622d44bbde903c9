"""Differences between two runs that lie outside their graphs: in the number of passes, and at a step."""

import math
from collections.abc import Sequence

from explorer.analysis import words
from explorer.analysis.comparing.distance import APART, Basis, Distance, contrast, distance, error_in_words
from explorer.analysis.comparing.gradient_rows import Row
from explorer.analysis.comparing.pairing import Round, RunPair
from explorer.analysis.comparing.parting import Tally
from explorer.analysis.comparing.sites import Parting, Site
from explorer.trace.model import ABSENT, NOWHERE, Trace

# An update is the difference of two rounded weights, so it is only known to this share of the weight.
_ROUNDING = {"float64": 2**-52, "float16": 2**-10, "bfloat16": 2**-7}
_FLOAT32_ROUNDING = 2**-23


def _end_site(one: Round, leaf: int = ABSENT) -> Site:
    """The step, or else the last pass."""
    if one.steps:
        return Site(one.steps[0].name or "step", one.steps[0].place, one.steps[0], leaf=leaf)
    event = one.passes[-1] if one.passes else None
    return Site("backward", event.place if event else NOWHERE, event, leaf=leaf)


def extra_passes(number: int, a: Round, b: Round) -> Parting:
    takes = [f"{one.size} {'and then a step' if one.steps else 'and no step'}" for one in (a, b)]
    if bool(a.steps) == bool(b.steps):
        takes = [a.size, b.size]
    when = f"step {number:,}" if a.steps or b.steps else "the end"
    return Parting("passes", when, f"A takes {takes[0]}, and B takes {takes[1]}.", _end_site(a), _end_site(b))


def row_distance(row: Row) -> Distance:
    basis: Basis = "norm" if row.norms_only else "sample" if row.figures and row.figures.sampled else "whole"
    if row.match:
        return Distance(0.0, basis)
    error = row.figures.relative_error if row.figures else math.nan
    return Distance(error, basis) if math.isfinite(error) else APART


def row_in_words(row: Row) -> str:
    norms = [words.number(None) if norm is None else f"norm {words.number(norm)}" for norm in row.norms]
    apart = row_distance(row)
    return f"{norms[0]} in A, {norms[1]} in B" + ("" if apart == APART else f"; relative error {error_in_words(apart)}")


def step_gradients(runs: RunPair, unequal: Sequence[Row], a: Round, b: Round) -> Parting:
    row = unequal[0]
    moment = "that the step uses" if row.step else "at the end"
    message = f"The gradient of {row.name} {moment} differs: {row_in_words(row)}."
    if a.edits or b.edits:
        message += f" After the last pass, A has {_edits(runs.a, a)}, and B has {_edits(runs.b, b)}."
    sites = [_edit_site(one, leaf) for one, leaf in zip((a, b), row.leaves)]
    return Parting(
        "step-gradient", f"step {row.step:,}" if row.step else "the end", message, sites[0], sites[1], row_distance(row)
    )


def _edits(trace: Trace, one: Round) -> str:
    named = dict.fromkeys(f"{change.kind} ({trace.where(change.place)})" for change in one.edits)
    return words.listing(named) or "no change to .grad"


def _edit_site(one: Round, leaf: int) -> Site:
    if not one.edits:
        return _end_site(one, leaf)
    return Site(one.edits[-1].kind, one.edits[-1].place, one.edits[-1], leaf=leaf)


def updates(runs: RunPair, number: int, a: Round, b: Round, tolerance: float, seen: Tally) -> Parting | None:
    when = f"step {number:,}"
    if not (a.steps and b.steps):
        without, trace = (b, runs.b) if a.steps else (a, runs.a)
        if (a.steps or b.steps) and without.whole and trace.ending == "finished":
            return Parting("update", when, f"Only {'A' if a.steps else 'B'} takes a step.", _end_site(a), _end_site(b))
        return None
    own = {int(move.leaf): (step, move) for step in a.steps for move in step.moves}
    theirs = {int(move.leaf): (step, move) for step in b.steps for move in step.moves}
    if not (own and theirs):
        seen["unmeasured"] += 1
        return None
    for leaf, other in runs.leaves.items():
        step_a, move_a = own.get(leaf, (a.steps[0], None))
        step_b, move_b = theirs.get(other, (b.steps[0], None))
        if move_a and move_b:
            noise = _ROUNDING.get(move_a.weight.dtype, _FLOAT32_ROUNDING) * move_a.weight.norm
            apart = distance(move_a.update, move_b.update, noise if tolerance and move_a.weight.finite else 0)
        elif (move := move_a or move_b) and move.update.norm:
            apart = APART
        else:
            continue
        if not apart.exceeds(tolerance):
            seen[apart.basis] += 1
            continue
        figures = contrast(move_a.update if move_a else None, move_b.update if move_b else None, apart)
        message = f"The step's update of {runs.a.leaves[leaf].name} differs: {figures}."
        site_a = Site(step_a.name or "a hand-written update", step_a.place_of(leaf), step_a, leaf=leaf)
        site_b = Site(step_b.name or "a hand-written update", step_b.place_of(other), step_b, leaf=other)
        if site_a.name != site_b.name:
            message += f" A steps with {site_a.name}, and B with {site_b.name}."
        if step_a.lr != step_b.lr and None not in (step_a.lr, step_b.lr):
            message += f" The learning rate is {words.number(step_a.lr)} in A, and {words.number(step_b.lr)} in B."
        return Parting("update", when, message, site_a, site_b, apart)
    return None
