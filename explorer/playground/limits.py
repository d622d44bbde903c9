"""How much one program may ask for."""

import operator
import time
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

from explorer.playground.refusal import Refusal


@dataclass(frozen=True, eq=False)
class Limit:
    most: int
    what: str

    def check(self, amount: float) -> None:
        if amount > self.most:
            raise self.refusal()

    def refusal(self, line: int = 0) -> Refusal:
        return Refusal(f"The Playground allows at most {self.most:,} {self.what}.", line)


TEXT = Limit(4000, "characters of code")
NESTING = Limit(30, "levels of nesting in code or in a value")
CALL_DEPTH = Limit(8, "calls of your own functions and comprehensions inside one another")
STEPS = Limit(20_000, "steps of Python in a run")
OPERATIONS = Limit(3000, "tensor operations in a run")
PASSES = Limit(120, "backward passes in a run")
GRAPH = Limit(2000, "nodes in one graph")
NODES = Limit(3200, "nodes over all backward passes")
INTEGER_BITS = Limit(63, "bits in an integer")
STRING = Limit(2000, "characters in a string")
ITEMS = Limit(1000, "items in a list, range or model, counting those inside it")
PRINTED = Limit(20_000, "printed characters")
SHOWN = Limit(3000, "tensor elements printed in a run")
GIVEN = Limit(50_000, "elements in a list of small tensors that is given to PyTorch")
DIMENSIONS = Limit(5, "dimensions in a tensor")
ELEMENTS = Limit(100_000, "elements in a tensor")
ALL_ELEMENTS = Limit(10_000_000, "elements over all tensors and gradients")
WORK = Limit(100_000_000, "multiplications in matrix products and convolutions")
# Only a backstop, and a loose one: a crowded server needs several times the processor time for the same work.
MILLISECONDS = Limit(2000, "milliseconds of processor time, without the recorder")
LIMITS = [value for value in list(globals().values()) if isinstance(value, Limit)]
RECORDING_MILLISECONDS = Limit(2000, "milliseconds of processor time for a recording")  # It stops, and never refuses.
ROUNDS_TO_JUDGE = 10


class Budget:
    """What one run has spent so far."""

    def __init__(self, clock: Limit) -> None:
        self.spent: Counter[Limit] = Counter()
        self._clock = clock
        self._start = time.thread_time()  # Not the wall clock, or a busy server would refuse a good program.

    def spend(self, limit: Limit, amount: int = 1) -> None:
        self.spent[limit] += amount
        limit.check(self.spent[limit])

    def check_time(self) -> None:
        self._clock.check(1000 * (time.thread_time() - self._start))


class Pace:
    """Refuses a loop that is bound for a limit, so that nobody waits while it gets there."""

    def __init__(self, budget: Budget, rounds: Iterator[object]) -> None:
        self._budget = budget
        self._rounds = rounds
        self._before = budget.spent.copy()
        self._costs: list[Counter[Limit]] = []

    def round_ended(self) -> None:
        if len(self._costs) == ROUNDS_TO_JUDGE:
            return
        spent = self._budget.spent
        self._costs.append(spent - self._before)
        self._before = spent.copy()
        if len(self._costs) == ROUNDS_TO_JUDGE:
            self._judge()

    def _judge(self) -> None:
        rounds_left = operator.length_hint(self._rounds)
        for limit, spent in self._budget.spent.items():
            least = min(cost[limit] for cost in self._costs)
            if spent + least * rounds_left > limit.most:
                raise Refusal(f"This loop has too many rounds for what it does in each. {limit.refusal().message}")
