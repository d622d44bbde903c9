"""The rounds that a trace holds and the gaps between them, kept within one budget for the whole file."""

import itertools
from collections import Counter
from dataclasses import dataclass

import msgspec
from msgspec.structs import replace

from explorer.trace import sampling
from explorer.trace.file import BYTES_PER_NODE, MB
from explorer.trace.model import Change, Gap, Graph, Pass
from explorer.trace.records import Log
from explorer.trace.rounds import Round, Worth, joined

MOST_BYTES = 24 * MB  # Unpacked. With the history and the small tables, that is within what an upload may hold.
MOST_VALUE_BYTES = 4 * MB  # Values hardly compress, so this is most of the file's size on disk.
FEWEST_VALUES = 16
MANY_ROUNDS = 16
BYTES_PER_LEAF = 200


@dataclass(eq=False)
class _LeftOut:
    key: int
    gap: Gap


class Timeline:
    def __init__(self, log: Log) -> None:
        self.most_values = sampling.WHOLE  # That any one tensor keeps. It falls whenever the budget is exceeded.
        self._log = log
        self._lost_unusual = False
        self._entries: list[Round | _LeftOut] = []
        self._keys = itertools.count()
        self._graph_keys: dict[bytes, int] = {}
        self._graph_uses: Counter[int] = Counter()
        self._graph_bytes = 0
        self._round_bytes = 0
        self._value_bytes = 0
        self._uncounted: set[Round] = set()
        self._leaves_counted = 0
        self._leaf_value_bytes = 0

    def start_round(self, event: Pass | None, graph: Graph) -> Round | None:
        """None if it would not fit even alone."""
        started = Round(event, graph)
        if event:
            packed = msgspec.msgpack.encode(graph)
            while (size := _size(event, graph)) + len(packed) > MOST_BYTES - self._table_bytes():
                if self.most_values <= FEWEST_VALUES:
                    return None
                self._thin()
                started.thin(self.most_values)
                event = started.event or event
            started.event = replace(event, graph=self._graph_key(graph, packed))
            started.graph = self._log.rows["graphs"][started.event.graph]
            self._put(started, started.event, size)
        self._entries.append(started)
        return started

    def add_change(self, latest: Round, change: Change) -> None:
        latest.changes.append(change)
        self._put(latest, change, _size(change, latest.graph))
        if self._bytes() > MOST_BYTES:
            self.fit()

    def add_gap(self, gap: Gap) -> None:
        last = self._entries[-1] if self._entries else None
        if isinstance(last, _LeftOut):
            last.gap = joined(last.gap, gap)
        else:
            last = _LeftOut(next(self._keys), gap)
            self._entries.append(last)
        self._log.put("events", last.key, last.gap)

    def note_values(self, changed: Round) -> None:
        """They are counted only once they may be too many. Until then, all the round's bytes stand for them."""
        self._uncounted.add(changed)
        self._set_values(changed, changed.size)

    def leave_out(self, dropped: Round) -> None:
        if dropped not in self._entries:
            return
        if dropped.worth is Worth.UNUSUAL and dropped.event and not self._lost_unusual:
            self._lost_unusual = True
            self._log.notice(f"Unusual passes such as {dropped.event.number:,} did not all fit: a fault may be missed.")
        index = self._entries.index(dropped)
        self._entries[index] = _LeftOut(dropped.keys[0], dropped.as_gap())
        for key in dropped.keys[1:]:
            self._log.drop("events", key)
        self._settle_gap(index)
        self._round_bytes -= dropped.size
        self._value_bytes -= dropped.values
        self._uncounted.discard(dropped)
        if dropped.event:
            self._release_graph(dropped.event.graph)

    def fit(self) -> None:
        """Values give way first. Only then are whole rounds left out, the least telling first."""
        while self.most_values > FEWEST_VALUES and self._too_many_values():
            self._thin()
        while self._bytes() > MOST_BYTES and len(rounds := self._rounds()) > 1:
            self.leave_out(_least_telling(rounds))

    def _rounds(self) -> list[Round]:
        return [entry for entry in self._entries if isinstance(entry, Round)]

    def _too_many_values(self) -> bool:
        if self._bytes() > MOST_BYTES:
            return True
        most = MOST_VALUE_BYTES - self._leaf_value_bytes
        while self._value_bytes > most and self._uncounted:
            self._count_values(self._uncounted.pop())
        return self._value_bytes > most

    def _count_values(self, counted: Round) -> None:
        """Equal values cost the file almost nothing."""
        self._set_values(counted, sum(map(len, {summary.data for summary in counted.summaries() if summary})))

    def _set_values(self, of: Round, size: int) -> None:
        self._value_bytes += size - of.values
        of.values = size

    def _bytes(self) -> int:
        return self._round_bytes + self._graph_bytes + self._table_bytes()

    def _table_bytes(self) -> int:
        leaves, sources = self._log.rows["leaves"], self._log.rows["sources"]
        while self._leaves_counted < len(leaves):
            self._leaf_value_bytes += len(leaves[self._leaves_counted].value.data)
            self._leaves_counted += 1
        text = sum(len(source.text) for source in sources.values())
        return BYTES_PER_LEAF * len(leaves) + self._leaf_value_bytes + text

    def _put(self, into: Round, event: Pass | Change, size: int) -> None:
        into.keys.append(next(self._keys))
        self._log.put("events", into.keys[-1], event)
        into.size += size
        self._round_bytes += size

    def _thin(self) -> None:
        rounds = self._rounds()
        # Thinning rewrites every round, so a run that has many takes two steps at once.
        self.most_values = max(self.most_values // (4 if len(rounds) > MANY_ROUNDS else 2), FEWEST_VALUES)
        for thinned in rounds:
            thinned.thin(self.most_values)
            for key, event in zip(thinned.keys, thinned.events):
                self._log.put("events", key, event)
            size = sum(_size(event, thinned.graph) for event in thinned.events)
            self._round_bytes += size - thinned.size
            thinned.size = size
            self.note_values(thinned)
        for key, leaf in self._log.rows["leaves"].items():
            self._log.put("leaves", key, replace(leaf, value=sampling.thinned(leaf.value, self.most_values)))
        self._leaves_counted = self._leaf_value_bytes = 0

    def _settle_gap(self, index: int) -> None:
        """Write the gap at `index`, joined with those beside it."""
        start = index - 1 if index and isinstance(self._entries[index - 1], _LeftOut) else index
        first, *others = [entry for entry in self._entries[start : index + 2] if isinstance(entry, _LeftOut)]
        for other in others:
            first.gap = joined(first.gap, other.gap)
            self._log.drop("events", other.key)
        del self._entries[start + 1 : start + 1 + len(others)]
        self._log.put("events", first.key, first.gap)

    def _graph_key(self, graph: Graph, packed: bytes) -> int:
        if packed not in self._graph_keys:
            self._graph_keys[packed] = next(self._keys)
            self._log.put("graphs", self._graph_keys[packed], graph)
            self._graph_bytes += len(packed)
        self._graph_uses[self._graph_keys[packed]] += 1
        return self._graph_keys[packed]

    def _release_graph(self, key: int) -> None:
        self._graph_uses[key] -= 1
        if not self._graph_uses[key]:
            packed = msgspec.msgpack.encode(self._log.rows["graphs"][key])
            del self._graph_uses[key], self._graph_keys[packed]
            self._log.drop("graphs", key)
            self._graph_bytes -= len(packed)


def _size(event: Pass | Change, graph: Graph) -> int:
    """A reader also limits the nodes of all passes together, so a pass counts as at least that."""
    size = len(msgspec.msgpack.encode(event))
    return max(size, BYTES_PER_NODE * len(graph.nodes)) if isinstance(event, Pass) else size


def _least_telling(rounds: list[Round]) -> Round:
    """The one of least worth that is farthest from both ends. The latest is still growing, and always stays."""

    def claim(position: int) -> tuple[Worth, int]:
        distance = min(position, 3 * (len(rounds) - 1 - position))
        return rounds[position].worth, -distance

    return rounds[min(range(len(rounds) - 1), key=claim)]
