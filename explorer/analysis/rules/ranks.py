"""Data-parallel ranks that step on different gradients. It takes the traces of several ranks to see that."""

import math
from collections.abc import Iterator

from explorer.analysis import words
from explorer.analysis.rule import Rule
from explorer.analysis.run import Finding, Run
from explorer.trace.model import ABSENT, Step

TOLERANCE = 1e-4


def _differ(one: float | None, other: float | None) -> bool:
    return one is not None and other is not None and abs(one - other) > TOLERANCE * max(one, other)


def _weights(step: Step) -> float:
    return math.hypot(*step.weight_norms.values())


def _layout(run: Run) -> list[tuple[str, tuple[int, ...]]]:
    return sorted((leaf.name, leaf.value.shape) for index, leaf in enumerate(run.trace.leaves) if index in run.trained)


def ranks_diverge(runs: list[Run]) -> Iterator[tuple[Run, Finding]]:
    ranks = [run for run in runs if run.trace.group_size > 1 and run.trace.steps]
    if len(ranks) < 2 or any(leaf.sharded for run in ranks for leaf in run.trace.leaves):
        return
    first = ranks[0]
    for other in ranks[1:]:
        theirs = {step.number: step for step in other.trace.steps if step.weight_norms}
        pairs = [
            (step, theirs[step.number]) for step in first.trace.steps if step.weight_norms and step.number in theirs
        ]
        unequal = [(own, their) for own, their in pairs if _differ(own.grad_norm, their.grad_norm)]
        if not unequal or _layout(first) != _layout(other):
            continue
        own, their = unequal[0]
        message = (
            f"Step {own.number:,} uses a gradient of norm {words.number(own.grad_norm)} on rank {first.trace.rank}, "
            f"and of {words.number(their.grad_norm)} on rank {other.trace.rank}: they were not averaged."
        )
        # Ranks that never shared their weights, or that share them again later, may be meant to train apart.
        same = [_weights(a) == _weights(b) for a, b in pairs if a.number >= own.number]
        same_start = _weights(pairs[0][0]) == _weights(pairs[0][1])
        meant = not same_start or any(same[1:])
        place = own.place
        fix = "Wrap the model in DistributedDataParallel, and leave no_sync() before the last backward."
        if first.trace.unwrapping != ABSENT:
            place = first.trace.unwrapping
            fix = "Call the DistributedDataParallel model itself, not its .module."
        event = first.pass_near(own.after_pass)
        yield first, first.finding("ranks-diverge", "note" if meant else "warning", place, message, fix, event)
        return


RANKS_DIVERGE = Rule("ranks-diverge", "ranks that diverge", ())
