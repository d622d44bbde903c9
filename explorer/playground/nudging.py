"""Checks a gradient by experiment: two runs that differ a little in one value, and the change of the loss."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from explorer.analysis import words
from explorer.analysis.flow import Flow
from explorer.playground import values
from explorer.playground.refusal import Refusal
from explorer.playground.values import Element
from explorer.trace.model import Pass, Trace

CLOSE = 0.05  # The relative difference up to which the two agree.
ROUNDINGS = 4  # How many of its smallest steps a computed loss may be off by.


class CannotNudge(ValueError):
    """The message says why, to the user."""


@dataclass(frozen=True)
class Nudge:
    moved: float  # As stored, after rounding.
    gradient: float  # Before the move.
    loss_before: float
    loss_after: float
    rounding: float  # A change of the loss below this may be noise.
    pass_number: int | None  # None if there is only one.

    @property
    def predicted(self) -> float:
        return self.gradient * self.moved

    @property
    def measured(self) -> float:
        return self.loss_after - self.loss_before

    @property
    def verdict(self) -> str:
        if self.predicted == self.measured == 0:
            return "The gradient is 0, and the loss did not move."
        if max(abs(self.predicted), abs(self.measured)) <= self.rounding:
            return f"Both are lost in the rounding of the loss, which is about {words.number(self.rounding, 1)}."
        difference = abs(self.measured - self.predicted)
        if difference <= CLOSE * abs(self.measured):
            return f"They agree within {max(math.ceil(1000 * difference / abs(self.measured)), 1) / 10:g}%."
        if difference <= self.rounding:
            return f"They agree as far as the rounding of the loss can tell: about {words.number(self.rounding, 1)}."
        return (
            "They differ. Common causes: the loss bends or jumps here, a value on the way to it is rounded, "
            "or the leaf also reaches it outside the graph."
        )


def nudged(value: float) -> float:
    """By 0.01, or more for a value so large that rounding would swallow that."""
    step = 0.01 * 10 ** max(math.floor(math.log10(abs(value) or 1)) - 1, 0)
    return float(f"{value + step:.12g}")


def objection(code: str, trace: Trace, element: Element, run: Callable[[str], Trace]) -> str:
    """Why a control would not work, or "". Only a run can tell, since any alias of the leaf may write to it."""
    value = nudged(element.value)
    edited = values.with_value(code, element, value)
    trial = f"In a trial with {element.name} = {value}"
    try:
        tried = run(edited)
    except Refusal as refusal:
        return f"{trial}, the program was refused. {refusal.message}"
    if tried.error and not trace.error:
        return f"{trial}, the program raised {tried.error.type}."
    found = values.named(edited, tried, element.name)
    if found is None:
        return f"{trial}, no backward pass began with that value."
    if not math.isclose(found.value, value, rel_tol=values.SAME):
        return f"{trial}, the program had changed it to {found.value} by its first backward pass."
    return ""


def compare(before: Trace, old: Element, after: Trace, new: Element) -> Nudge:
    """In the first pass that reaches the leaf: later ones may follow an update. Raises CannotNudge."""
    first, second = _first_pass(before, old), _first_pass(after, new)
    flow = Flow(before, first)
    seeds = [seed for root in flow.graph.roots for seed in flow.incoming(root)]
    if first.loss is None or second.loss is None or [seed.values().tolist() for seed in seeds] != [[1.0]]:
        raise CannotNudge(f"Pass {first.number} does not start from one loss with a gradient of 1.")
    if first.number != second.number:
        raise CannotNudge("The move changed which passes the program runs.")
    if _is_rewritten(flow, before, old) or _is_rewritten(Flow(after, second), after, new):
        raise CannotNudge(
            f"The program changes {old.owner} before pass {first.number}, the first to give it a gradient."
        )
    added = next(gradient.added for gradient in first.leaves if gradient.leaf == old.leaf)
    if added is None or added.sampled:
        raise CannotNudge(f"The trace does not hold the whole gradient of {old.owner}.")
    gradient = float(added.values()[old.position])
    if not all(map(math.isfinite, (gradient, first.loss, second.loss))):
        raise CannotNudge("The loss or its gradient is not finite here.")
    moved = _stored(after, new) - _stored(before, old)
    if not moved:
        raise CannotNudge(f"The value of {old.name} is the same in both runs.")
    precision = np.finfo(np.float64 if seeds[0].dtype == "float64" else np.float32).eps
    return Nudge(
        moved=moved,
        gradient=gradient,
        loss_before=first.loss,
        loss_after=second.loss,
        rounding=ROUNDINGS * float(precision) * max(abs(first.loss), abs(second.loss)),
        pass_number=first.number if before.pass_count > 1 else None,
    )


def _is_rewritten(flow: Flow, trace: Trace, element: Element) -> bool:
    """Since an earlier pass, which had the leaf in its graph but gave it nothing."""
    value = flow.value(flow.leaf_nodes[element.leaf])
    return value is not None and not value.sampled and value.values()[element.position] != _stored(trace, element)


def _stored(trace: Trace, element: Element) -> float:
    return float(trace.leaves[element.leaf].value.values()[element.position])


def _first_pass(trace: Trace, element: Element) -> Pass:
    for event in trace.passes:
        if any(gradient.leaf == element.leaf and gradient.added for gradient in event.leaves):
            return event
    raise CannotNudge(f"No pass gives {element.owner} a gradient, so nothing predicts the change.")
