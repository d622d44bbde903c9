"""A round is what is kept or left out as one: a pass, and the changes that follow it."""

import enum
from collections import Counter

from msgspec import Struct, field
from msgspec.structs import replace

from explorer.trace import sampling
from explorer.trace.model import Change, Gap, Graph, LeafGradient, Pass, Repeated, Summary

MOST_REPEATED = 64
EDGE_SHARE = 4  # An edge or a saved tensor keeps this many times fewer values than a leaf may.


class Worth(enum.IntEnum):
    ORDINARY = 0
    CONTEXT = 1  # Near an unusual round, or different only in a detail.
    UNUSUAL = 2


class Round(Struct, eq=False):
    event: Pass | None  # None for changes with no recorded pass before them.
    graph: Graph
    changes: list[Change] = field(default_factory=list)
    keys: list[int] = field(default_factory=list)  # Of its rows among the events.
    since_step: int = 0  # Passes since the last step, counting this one.
    worth: Worth = Worth.ORDINARY
    keep: bool = False
    size: int = 0  # Its share of the budget, in bytes.
    values: int = 0  # Of that, the bytes of its different values, or more until they are counted.

    @property
    def steps(self) -> int:
        return [change.kind for change in self.changes].count("step")

    @property
    def events(self) -> list[Pass | Change]:
        return [self.event, *self.changes] if self.event else list(self.changes)

    def as_gap(self) -> Gap:
        steps = self.steps
        cleared = any(change.kind == "clear" for change in self.changes)
        pending: tuple[Repeated, ...] = ()
        if self.event and self.event.kind == "backward" and not (steps or cleared):
            pending = (Repeated(self.event.place, self.event.terms, 1),)
        passes = 1 if self.event else 0
        return Gap(passes=passes, steps=steps, rounds=min(steps, passes), cleared=cleared, pending=pending)

    def summaries(self) -> list[Summary | None]:
        found: list[Summary | None] = []
        if self.event:
            found += self.event.tensors
            for gradient in self.event.leaves:
                found += gradient.before, gradient.added, gradient.after, gradient.unrounded
        for change in self.changes:
            found += [grad for _, grad in change.grads]
            for move in change.moves:
                found += move.weight, move.update
        return found

    def thin(self, most: int) -> None:
        if self.event:
            self.event = _thinned_pass(self.event, self.graph, most)
        self.changes = [_thinned_change(change, most) for change in self.changes]


def joined(first: Gap, second: Gap) -> Gap:
    return Gap(
        passes=first.passes + second.passes,
        steps=first.steps + second.steps,
        rounds=first.rounds + second.rounds,
        cleared=first.cleared or second.cleared,
        pending=second.pending if second.steps or second.cleared else _together(first.pending, second.pending),
        light=first.light + second.light,
    )


def _together(first: tuple[Repeated, ...] | None, second: tuple[Repeated, ...] | None) -> tuple[Repeated, ...] | None:
    if first is None or second is None:
        return None
    counts: Counter[Repeated] = Counter()
    for repeated in (*first, *second):
        counts[replace(repeated, times=1)] += repeated.times
    if len(counts) > MOST_REPEATED:
        return None
    return tuple(replace(repeated, times=times) for repeated, times in counts.items())


def _thinned(summary: Summary | None, most: int) -> Summary | None:
    return sampling.thinned(summary, most) if summary else None


def _thinned_pass(event: Pass, graph: Graph, most: int) -> Pass:
    of_leaves = {index for firing in event.firings if graph.nodes[firing.node].leaf >= 0 for index in firing.incoming}
    tensors = [
        sampling.thinned(summary, most if index in of_leaves else most // EDGE_SHARE)
        for index, summary in enumerate(event.tensors)
    ]
    leaves = [
        LeafGradient(
            leaf=gradient.leaf,
            before=_thinned(gradient.before, most),
            added=_thinned(gradient.added, most),
            after=_thinned(gradient.after, most),
            unrounded=_thinned(gradient.unrounded, most),
        )
        for gradient in event.leaves
    ]
    return replace(event, tensors=tuple(tensors), leaves=tuple(leaves))


def _thinned_change(change: Change, most: int) -> Change:
    grads = []
    for leaf, grad in change.grads:
        if grad and change.kind == "step" and grad.size > most and grad.finite and not grad.sampled:
            grad = replace(grad, sketch=sampling.sketch_of_values(grad.values(), grad.shape))
        grads.append((leaf, _thinned(grad, most)))
    moves = [
        replace(move, weight=sampling.thinned(move.weight, most), update=sampling.thinned(move.update, most))
        for move in change.moves
    ]
    return replace(change, grads=tuple(grads), moves=tuple(moves))
