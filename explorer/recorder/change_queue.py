"""Changes to gradients wait here for their readings, and a loop over parameters becomes one event for each line."""

import time
from collections.abc import Callable
from typing import Any

import numpy as np
from msgspec import Struct

from explorer.recorder.moves import Movement
from explorer.recorder.readings import Reading
from explorer.trace.clips import overall_factor
from explorer.trace.model import ABSENT, Change, ChangeKind, LeafId, Move, PlaceId
from explorer.trace.retention import Retention

MOST_WAITING = 20_000
Settings = Callable[[], dict[str, float | None]]  # Further fields of the event, known once readings are fetched.


class LeafChange(Struct):
    kind: ChangeKind
    place: PlaceId
    leaf: LeafId  # ABSENT for a clip that was given no gradient.
    grad: Reading | None
    name: str = ""
    movement: Movement | None = None
    settings: Settings | None = None


_Key = tuple[ChangeKind, PlaceId, str]
_HAND_WRITTEN: _Key = ("step", ABSENT, "")  # Whatever its lines are.


class ChangeQueue:
    def __init__(self, retention: Retention) -> None:
        self._retention = retention
        self._batches: list[list[LeafChange]] = [[]]  # Changes are merged only within a batch.
        self._last_added = 0.0

    @property
    def empty(self) -> bool:
        return not any(self._batches)

    @property
    def full(self) -> bool:
        return len(self._batches[-1]) > MOST_WAITING

    def seconds_idle(self) -> float:
        return time.monotonic() - self._last_added

    def add(self, change: LeafChange) -> None:
        self._batches[-1].append(change)
        self._last_added = time.monotonic()

    def end_batch(self) -> None:
        if self._batches[-1]:
            self._batches.append([])

    def take(self) -> list[list[LeafChange]]:
        batches, self._batches = self._batches, [[]]
        return batches

    def file(self, batches: list[list[LeafChange]] | None = None) -> None:
        """Only after a fetch."""
        for batch in filter(None, self.take() if batches is None else batches):
            for key, changes in _merged(_with_hand_written_steps_together(batch)):
                self._retention.add_change(self._event(key, changes))

    def _event(self, key: _Key, changes: dict[LeafId, LeafChange]) -> Change:
        kind, _, name = key
        first = next(iter(changes.values()))
        most_values = self._retention.timeline.most_values
        grads = [(leaf, c.grad.summary if c.grad else None) for leaf, c in changes.items() if leaf != ABSENT]
        moves = _moves(changes, most_values) if kind == "step" else ()
        fields: dict[str, Any] = first.settings() if first.settings else {}
        if key is _HAND_WRITTEN:
            fields["other_places"] = {leaf: c.place for leaf, c in changes.items() if c.place != first.place}
        if kind == "clip" and any(change.settings is not first.settings for change in changes.values()):
            factors = {leaf: c.settings()["factor"] if c.settings else None for leaf, c in changes.items()}
            factors.pop(ABSENT, None)
            fields |= {"leaf_factors": factors, "factor": overall_factor(grads, factors)}
        return Change(kind, first.place, tuple(grads), name, moves, **fields)


@np.errstate(all="ignore")
def _moves(changes: dict[LeafId, LeafChange], most_values: int) -> tuple[Move, ...]:
    moves = [change.movement.move(leaf, most_values) for leaf, change in changes.items() if change.movement]
    return tuple(filter(None, moves))


def _with_hand_written_steps_together(batch: list[LeafChange]) -> list[LeafChange]:
    """Other changes may stand between the lines of one update. Each leaf's own changes keep their order."""
    steps = [change for change in batch if change.kind == "step" and not change.name]
    if len({step.place for step in steps}) < 2:
        return batch
    to_come = {step.leaf: step for step in steps}
    before: list[LeafChange] = []
    after: list[LeafChange] = []
    for change in batch:
        if change is to_come.get(change.leaf):
            del to_come[change.leaf]
        elif change.leaf in to_come or len(to_come) == len(steps):
            before.append(change)
        else:
            after.append(change)
    return [*before, *steps, *after]


def _merged(batch: list[LeafChange]) -> list[tuple[_Key, dict[LeafId, LeafChange]]]:
    """A change joins an earlier event from its line, unless that would reorder or hide what happened to its leaf."""
    events: list[tuple[_Key, dict[LeafId, LeafChange]]] = []
    event_of_key: dict[_Key, int] = {}
    event_of_leaf: dict[LeafId, int] = {}
    write_of_leaf: dict[LeafId, int] = {}
    for change in batch:
        kind, leaf = change.kind, change.leaf
        if kind == "edit" and (change.grad is None or change.grad.summary.norm == 0):
            kind = "clear"
        key = _HAND_WRITTEN if kind == "step" and not change.name else (kind, change.place, change.name)
        # An update reads each gradient as it goes, and is still one update.
        must_follow = write_of_leaf if key is _HAND_WRITTEN else event_of_leaf
        position, latest = event_of_key.get(key, -1), must_follow.get(leaf, -1)
        if position < 0 or position < latest or (position == latest and _would_hide(change, events[latest][1][leaf])):
            position = event_of_key[key] = len(events)
            events.append((key, {}))
        events[position][1][leaf] = change
        event_of_leaf[leaf] = position
        if kind != "read":
            write_of_leaf[leaf] = position
    return events


def _would_hide(change: LeafChange, earlier: LeafChange) -> bool:
    """Each step counts, and each clip by norm. A clip by value has no settings, and may write to a leaf twice."""
    if change.leaf == ABSENT:
        return False
    return change.kind == "step" or (change.kind == "clip" and bool(change.settings or earlier.settings))
