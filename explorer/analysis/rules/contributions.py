"""Follows what each pass added to each .grad, until it is cleared."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field

from explorer.analysis.run import Run
from explorer.trace.model import Change, Gap, Pass


@dataclass(eq=False)
class Contribution:
    """What one pass added to the leaves, and what became of it."""

    event: Pass
    stepped: set[int] = field(default_factory=set)  # The leaves at which a step has used it.
    optimized: bool = False  # One of those steps was an optimizer's.
    used: bool = False  # By a step or by the program, at any leaf.


Held = dict[int, list[Contribution]]  # What each leaf's .grad is the sum of.


def replay(run: Run) -> Iterator[tuple[Pass | Change, Held]]:
    """Each event, with the contributions that every .grad held just before it."""
    held: Held = defaultdict(list)
    for event in run.trace.events:
        if isinstance(event, Gap):
            held.clear()
            continue
        yield event, held
        if isinstance(event, Change):
            _apply_change(event, held)
        elif event.kind == "backward":
            _apply_backward(event, held)


def _apply_backward(event: Pass, held: Held) -> None:
    contribution = Contribution(event)
    for gradient in event.leaves:
        if gradient.before is None or gradient.before.norm == 0:
            held[gradient.leaf] = []
        if gradient.added and gradient.added.norm != 0:
            held[gradient.leaf].append(contribution)


def _apply_change(change: Change, held: Held) -> None:
    for leaf, _ in change.grads:
        for contribution in held[leaf]:
            # Clipping returns the norm, on which a loop may rightly decide to skip its step.
            contribution.used |= change.kind in ("step", "read", "collect", "clip")
            if change.kind == "step":
                contribution.stepped.add(leaf)
                contribution.optimized |= bool(change.name)
        decayed = change.kind == "edit" and all(leaf in contribution.stepped for contribution in held[leaf])
        if change.kind == "clear" or decayed:
            held[leaf] = []
