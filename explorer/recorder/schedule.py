"""Which passes are recorded in full. A step here is one turn of the training loop, however many optimizers it has."""

from explorer.trace.model import PassKind, PlaceId

FIRST_STEPS = 5  # Enough for the rules that compare one step with the next.
MOST_STEPS_AWAITED = 20  # In full, for a line's pass to come again, as a generator's does at every fifth step.
PASSES_FOR_A_FIRST_STEP = 256
PASSES_FOR_A_REPEAT = 16


class _Wait:
    """For something that a loop does again and again. A later loop may not do it at all."""

    def __init__(self, passes_for_the_first: int) -> None:
        self._patience = passes_for_the_first
        self._longest = 0
        self._passes = 0

    @property
    def in_vain(self) -> bool:
        return self._passes > self._patience

    def count_pass(self) -> None:
        self._passes += 1

    def start_again(self) -> None:
        self._longest = max(self._longest, self._passes)
        self._patience = max(PASSES_FOR_A_REPEAT, 2 * self._longest)
        self._passes = 0


class Schedule:
    def __init__(self, every: int, start_at: int) -> None:
        self._every = every
        self._start_at = start_at
        self._passes = 0
        self._steps = 0  # Since `start_at`.
        self.has_optimizer = False  # Without one, each pass counts as a step.
        self.only_light = False
        self._for_step = _Wait(PASSES_FOR_A_FIRST_STEP)
        self._for_backward = _Wait(0)  # Until then, a pass of autograd.grad is part of its turn.
        self._stepped: list[PlaceId] = []  # The lines that have stepped in this turn.
        self._last_step: tuple[PlaceId, int] | None = None
        self._closing_line: PlaceId | None = None
        self._lines_met: set[PlaceId] = set()  # Of passes since `start_at`.
        self._awaited: dict[PlaceId, int] = {}  # Those with no pass in full yet, and the last step to wait for one.
        self._awaiting = False  # Decided between steps, so that a step is all in full or all light.

    @property
    def always_full(self) -> bool:
        return self._every == 1 and self._start_at == 1 and not self.only_light

    @property
    def full(self) -> bool:
        """Whether the next pass, and the forward before it, are."""
        if self.only_light or self._passes + 1 < self._start_at:
            return False
        return self._steps < FIRST_STEPS or self._awaiting or (self._steps + 1) % self._every == 0

    def pass_ended(self, kind: PassKind, place: PlaceId, in_full: bool) -> None:
        self._passes += 1
        if self._passes >= self._start_at:
            self._meet(place, in_full)
        self._for_step.count_pass()
        self._for_backward.count_pass()
        if kind == "backward":
            self._for_backward.start_again()
        expects_step = self.has_optimizer and not self._for_step.in_vain
        if not expects_step and (kind == "backward" or self._for_backward.in_vain):
            self._end_turn()

    def stepped(self, place: PlaceId) -> None:
        self.has_optimizer = True
        self._for_step.start_again()
        if self._last_step == (place, self._passes):  # One line is stepping several optimizers.
            return
        self._last_step = place, self._passes
        if place in self._stepped:  # The loop has come round, so the line before this one closes a turn.
            self._closing_line = self._stepped[-1]
            self._end_turn()
        self._stepped.append(place)
        if place == self._closing_line:
            self._end_turn()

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
