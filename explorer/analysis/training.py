"""A run's steps, arranged for looking at the whole of it: by optimizer, by module, and against the timeline."""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from explorer.trace.model import Change, Event, Gap, LeafId, Pass, Step, Trace
from explorer.trace.steps import MOST_MEMBERS


class Ratio(NamedTuple):
    step: int
    value: float
    sampled: bool


@dataclass(frozen=True)
class ModuleCourse:
    """The norm of a module's update over the norm of its weights, at each step where both were measured."""

    name: str
    leaves: tuple[LeafId, ...]
    ratios: tuple[Ratio, ...]


class Position(NamedTuple):
    """Where an event falls in the run. A pass belongs to the step that it feeds."""

    pass_number: int
    step_number: int


def by_optimizer(trace: Trace) -> dict[str, list[Step]]:
    """Steps by their optimizer and line, since two that take turns have nothing in common."""
    marks = member_marks(trace)
    series = defaultdict(list)
    for step in trace.steps:
        series[f"{step.optimizer or 'by hand'}{marks[step.number]}, {trace.where(step.place)}"].append(step)
    return series


def member_marks(trace: Trace) -> dict[int, str]:
    """By a step's number: " #2" for the second optimizer of a line that steps several, but not too many."""
    shared = {step.place for step in trace.steps if step.member}
    shared -= {step.place for step in trace.steps if step.member == MOST_MEMBERS}
    return {step.number: f" #{step.member + 1}" if step.place in shared else "" for step in trace.steps}


def by_module(trace: Trace, leaves: Iterable[LeafId]) -> dict[str, list[LeafId]]:
    """In the order that they were made. A leaf outside any module stands for itself."""
    members = defaultdict(list)
    for leaf in sorted(leaves, key=lambda leaf: (trace.leaves[leaf].born, leaf)):
        about = trace.leaves[leaf]
        module = about.name.rpartition(".")[0] if about.owner else ""
        members[module or about.name].append(leaf)
    return members


def module_courses(trace: Trace) -> list[ModuleCourse]:
    moved = {leaf for step in trace.steps for leaf in step.update_norms}
    courses = []
    for name, leaves in by_module(trace, moved).items():
        ratios = [_ratio(step, leaves) for step in trace.steps]
        courses.append(ModuleCourse(name, tuple(leaves), tuple(filter(None, ratios))))
    return courses


def _ratio(step: Step, leaves: Sequence[LeafId]) -> Ratio | None:
    measured = [leaf for leaf in leaves if leaf in step.update_norms]
    weight = math.hypot(*(step.weight_norms[leaf] for leaf in measured))
    update = math.hypot(*(step.update_norms[leaf] for leaf in measured))
    sampled = any(leaf in step.sampled for leaf in measured)
    if not (math.isfinite(weight) and math.isfinite(update)):
        return Ratio(step.number, math.nan, sampled)
    if not weight:  # Weights that start at zero have no ratio yet, and that is no fault.
        return None
    return Ratio(step.number, update / weight, sampled)


def is_step(event: Event) -> bool:
    return isinstance(event, Change) and event.kind == "step"


def positions(events: Sequence[Event]) -> list[Position]:
    found = []
    passes = steps = 0
    for event in events:
        if isinstance(event, Gap):
            found.append(Position(passes + (event.passes + 1) // 2, steps + (event.steps + 1) // 2))
            passes += event.passes
            steps += event.steps
            continue
        if isinstance(event, Pass):
            passes = event.number
        found.append(Position(passes, steps + 1))
        steps += is_step(event)
    return found
