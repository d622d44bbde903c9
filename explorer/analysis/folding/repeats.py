"""Finds the stretches of a sequence that repeat."""

import bisect
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator

FEWEST_ROUNDS = 3
FEWEST_ITEMS = 6
LONGEST_PERIOD = 500
MOST_TRIES = 32


def find_repeats(items: list[Hashable], is_large: Callable[[int], bool]) -> Iterator[list[slice]]:
    """The rounds of each repeat, in order. A short one counts only if it starts at a position that `is_large`."""
    positions = defaultdict(list)
    for index, item in enumerate(items):
        positions[item].append(index)
    start = 0
    taken = 0  # Items before this belong to an earlier repeat.
    while start < len(items):
        alike = positions[items[start]]
        first = bisect.bisect_right(alike, start)
        period, times = _longest_repeat(items, start, alike[first : first + MOST_TRIES])
        end = start + period * times
        if times >= FEWEST_ROUNDS and (end - start >= FEWEST_ITEMS or is_large(start)):
            rounds = [slice(at, at + period) for at in range(start, end, period)]
            yield _short_first_round(items, taken, start, period) + rounds
            start = taken = end
        else:
            start += 1


def _longest_repeat(items: list[Hashable], start: int, recurrences: list[int]) -> tuple[int, int]:
    """The period and the count of the repeat from `start` that covers the most."""
    best_period, best_times = 1, 1
    for period in (at - start for at in recurrences if at - start <= LONGEST_PERIOD):
        covered = best_period * best_times
        if best_times >= FEWEST_ROUNDS and period % best_period == 0 and period < covered:
            continue  # It is the same repeat, taken several rounds at a time.
        pattern = items[start : start + period]
        times = 1
        while items[start + times * period : start + (times + 1) * period] == pattern:
            times += 1
        if times >= FEWEST_ROUNDS and period * times > covered:
            best_period, best_times = period, times
    return best_period, best_times


def _short_first_round(items: list[Hashable], earliest: int, start: int, period: int) -> list[slice]:
    """A loop's first round may stop early, as when there is no total to add to yet."""
    for length in range(min(period - 1, start - earliest), period // 2, -1):
        if items[start - length : start] == items[start : start + length]:
            return [slice(start - length, start)]
    return []
