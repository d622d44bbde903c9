"""Follows each leaf whose gradient has become exactly 0, through passes that are kept and those that are not."""

from collections import Counter

from explorer.trace.model import Death, LeafId, Span
from explorer.trace.records import Log

FEWEST_PASSES = 3
BEYOND_LONGEST = 3  # A rarely used head has zeros for a while too. A death lasts this many times as long as those did.


class Deaths:
    def __init__(self, log: Log) -> None:
        self._log = log
        self._began: dict[LeafId, Span] = {}  # For each leaf whose latest gradient is 0, the first such pass in a row.
        self._passes: Counter[LeafId] = Counter()
        self._longest: Counter[LeafId] = Counter()  # Of the rows that ended.

    def add(self, one_pass: Span) -> None:
        if not self._began and 0 not in one_pass.norms.values():
            return
        for leaf, norm in one_pass.norms.items():
            if norm == 0:
                self._count_zero(leaf, one_pass)
            elif leaf in self._began:
                self._revive(leaf)

    def _count_zero(self, leaf: LeafId, one_pass: Span) -> None:
        began = self._began.setdefault(leaf, one_pass)
        self._passes[leaf] += 1
        if self._passes[leaf] == max(FEWEST_PASSES, BEYOND_LONGEST * self._longest[leaf]):
            self._log.put("deaths", leaf, Death(leaf, began.first, began.light))

    def _revive(self, leaf: LeafId) -> None:
        del self._began[leaf]
        self._longest[leaf] = max(self._longest[leaf], self._passes.pop(leaf))
        if leaf in self._log.rows["deaths"]:
            self._log.drop("deaths", leaf)
