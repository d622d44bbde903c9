"""Which passes are recorded in full. A step here is one turn of the training loop, however many optimizers it has."""

from explorer.trace.model import PassKind, PlaceId

FIRST_STEPS = 5  # Enough for the rules that compare one step with the next.
MOST_STEPS_AWAITED = 20  # In full, for a line's pass to come again, as a generator's does at every fifth step.
# After this many passes with no step, or twice as many as a step has ever taken, each counts as a step again.
PASSES_FOR_A_FIRST_STEP, PASSES_FOR_A_STEP = 256, 16


class Schedule:
    def __init__(self, every: int, start_at: int) -> None:
        self._every = every
        self._start_at = start_at
        self._passes = 0
        self._steps = 0  # Since `start_at`.
        self.has_optimizer = False  # Without one, each pass counts as a step.
        self._any_backward = False
        self._unstepped = 0  # Passes since the last step.
        self._longest_window = 0
        self._stepped: list[PlaceId] = []  # The lines that have stepped in this turn.
        self._last_step: tuple[PlaceId, int] | None = None
        self._closing_line: PlaceId | None = None
        self._lines_met: set[PlaceId] = set()  # Of passes since `start_at`.
        self._awaited: dict[PlaceId, int] = {}  # Those with no pass in full yet, and the last step to wait for one.
        self._awaiting = False  # Decided between steps, so that a step is all in full or all light.

    @property
    def always_full(self) -> bool:
        return self._every == 1 and self._start_at == 1

    @property
    def full(self) -> bool:
        """Whether the next pass, and the forward before it, are."""
        if self._passes + 1 < self._start_at:
            return False
        return self._steps < FIRST_STEPS or self._awaiting or (self._steps + 1) % self._every == 0

    def pass_ended(self, kind: PassKind, place: PlaceId, in_full: bool) -> None:
        self._passes += 1
        if self._passes >= self._start_at:
            self._meet(place, in_full)
        self._any_backward |= kind == "backward"
        self._unstepped += 1
        if not self._expects_step() and (kind == "backward" or not self._any_backward):
            self._end_turn()

    def stepped(self, place: PlaceId) -> None:
        self.has_optimizer = True
        self._longest_window = max(self._longest_window, self._unstepped)
        self._unstepped = 0
        if self._last_step == (place, self._passes):  # One line is stepping several optimizers.
            return
        self._last_step = place, self._passes
        if place in self._stepped:  # The loop has come round, so the line before this one closes a turn.
            self._closing_line = self._stepped[-1]
            self._end_turn()
        self._stepped.append(place)
        if place == self._closing_line:
            self._end_turn()

    def _expects_step(self) -> bool:
        """A later loop may update by hand, or step under torch.compile."""
        fewest = PASSES_FOR_A_STEP if self._longest_window else PASSES_FOR_A_FIRST_STEP
        return self.has_optimizer and self._unstepped <= max(fewest, 2 * self._longest_window)

    def _meet(self, place: PlaceId, in_full: bool) -> None:
        if in_full:
            self._awaited.pop(place, None)
        elif place not in self._lines_met:
            self._awaited[place] = self._steps + MOST_STEPS_AWAITED
        self._lines_met.add(place)

    def _end_turn(self) -> None:
        self._stepped.clear()
        if self._passes >= self._start_at:
            self._steps += 1
        self._awaiting = any(self._steps <= last for last in self._awaited.values())
