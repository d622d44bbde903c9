"""Finite differences of one input, at a few elements, each with a measure of how far it can be trusted."""

import math
from typing import NamedTuple

import torch

from explorer.recorder.checking.trial import Tensors, Trial, finite, largest

RELATIVE_STEPS = (1e-6, 1e-3, 1e-2)
SMALLER = 0.37  # No simple ratio, so that rounding cannot give two steps the same slope.
SETTLED = 1e-2  # The largest doubt, as a share of the gradient, that still allows a verdict.
CERTAIN = 1e-4
AGREEMENT = 1e-3  # As in gradcheck.
OVERSHOT = 1.5  # A slope that grows so much as the step shrinks was measured far beyond where it holds.
ALIASED = 4  # One that falls so much as the step grows may span whole periods of a wave.
MASK = 1e4  # Values from this size up may stand for an infinity.
FEWEST_ELEMENTS, MOST_ELEMENTS = 6, 16
WORK = 2**22  # Elements tested, times the values in the input.


class Slope(NamedTuple):
    element: int
    claimed: float  # By the backward.
    measured: float
    doubt: float  # Large at a kink, at a jump, and where rounding drowns the step.
    size: float  # What errors are a share of.

    @property
    def settled(self) -> bool:
        return self.doubt <= SETTLED * self.size

    @property
    def error(self) -> float:
        return abs(self.claimed - self.measured) if math.isfinite(self.claimed) else math.inf

    @property
    def agrees(self) -> bool:
        return self.error <= 4 * self.doubt + AGREEMENT * self.size


class Differences:
    """Of the outputs, weighted by the incoming gradient and summed. Its gradient is what the backward must give."""

    def __init__(self, trial: Trial, position: int, incoming: Tensors, claimed: torch.Tensor | None) -> None:
        self._trial, self._position, self._incoming = trial, position, incoming
        self._values = trial.inputs[position]
        self._symmetric = _is_symmetric(self._values)
        self._claimed = self._balanced(torch.zeros_like(self._values) if claimed is None else claimed).flatten()
        self._typical_gradient = _typical(self._claimed)
        self._typical_value = typical_value(self._values)
        self._wide = trial.forward_bytes == 8
        self._tallest = max((largest(finite(trial.outputs[at] * incoming[at])) for at in incoming), default=0.0)
        self._epsilon = torch.finfo(torch.float64 if self._wide else torch.float32).eps

    def slopes(self, generator: torch.Generator) -> list[Slope]:
        """Errors count against the steepest that was measured, at most. A pole must not excuse them elsewhere."""
        slopes = [self._slope(element) for element in self._elements(generator)]
        clear = [abs(slope.measured) for slope in slopes if slope.doubt < SETTLED * abs(slope.measured)]
        steepest = max(clear, default=math.inf)
        return [slope._replace(size=min(slope.size, steepest)) for slope in slopes]

    def _elements(self, generator: torch.Generator) -> list[int]:
        """All of a small input. Of a large one, the extremes, the most suspect, and some at random."""
        values = finite(self._values.flatten())
        count = values.numel()
        most = min(MOST_ELEMENTS, max(FEWEST_ELEMENTS, WORK // max(count, 1)))
        if count <= most:
            return list(range(count))
        steepest = self._claimed.abs().nan_to_num(math.inf).argmax()
        chosen = [int(index) for index in (values.argmin(), values.argmax(), values.abs().argmin(), steepest)]
        chosen += self._suspect(generator)
        chosen += torch.randint(count, (most,), generator=generator, device="cpu").tolist()
        return list(dict.fromkeys(chosen))[:most]

    def _suspect(self, generator: torch.Generator) -> list[int]:
        """Moves all elements at once. If the backward misjudges that, halves the range until one element is left."""
        direction = random_like(self._values, generator).flatten()
        direction *= finite(self._values.flatten()).abs().clamp(min=self._typical_value / 100)
        direction *= RELATIVE_STEPS[0 if self._wide else 1]

        def residual(start: int, stop: int) -> float:
            move = torch.zeros_like(direction)
            move[start:stop] = direction[start:stop]
            rise = self._rise(move)[0] - self._rise(-move)[0]
            return rise / 2 - float((finite(self._claimed) * move).sum())

        start, stop = 0, direction.numel()
        whole = residual(start, stop)
        if not abs(whole) > SETTLED * self._typical_gradient * _typical(direction):
            return []
        while stop - start > 1:
            middle = (start + stop) // 2
            first = residual(start, middle)
            if abs(first) >= abs(whole - first):
                stop, whole = middle, first
            else:
                start, whole = middle, whole - first
        return [start]

    def _slope(self, element: int) -> Slope:
        """Tries larger steps until one is certain, or settles on the backward's answer. Failing that, the surest."""
        value = abs(float(self._values.flatten()[element]))
        magnitude = max(value, self._typical_value / 100)
        steps = [magnitude * share for share in RELATIVE_STEPS[0 if self._wide else 1 :]]
        if magnitude < SMALLER:  # A small value may be lost in what it is added to.
            steps.append(RELATIVE_STEPS[-1])
        if 0 < value < magnitude:  # Near a pole, only a step in proportion to the value is short enough.
            steps.append(steps[0] * value / magnitude)
        tried: list[Slope] = []
        for step in steps:
            slope = self._slope_over(element, step)
            certain = slope.doubt < CERTAIN * abs(slope.measured)
            if certain or (slope.settled and slope.agrees):
                return slope
            if not any(abs(earlier.measured) > ALIASED * abs(slope.measured) for earlier in tried):
                tried.append(slope)
        return max(tried, key=lambda slope: (slope.settled, slope.measured != 0, -slope.doubt))

    def _slope_over(self, element: int, step: float) -> Slope:
        claimed = float(self._claimed[element])
        slopes, heights = [], []
        for length in (step, -step, step * SMALLER, -step * SMALLER):
            move = torch.zeros_like(self._claimed)
            move[element] = length
            rise, height = self._rise(move)
            slopes.append(rise / length)
            heights.append(height)
        if claimed and not any(slopes):  # The step may have been rounded away.
            heights.append(self._tallest)
        rounding = self._epsilon * max(heights) / step
        far_right, far_left, right, left = slopes
        measured = (far_right + far_left) / 2
        nearer = (right + left) / 2
        doubt = abs(measured - nearer) + abs(right - left) + rounding
        if not math.isfinite(doubt):
            return Slope(element, claimed, math.nan, math.inf, 0.0)
        if abs(nearer) > OVERSHOT * abs(measured) + 4 * rounding:
            return Slope(element, claimed, measured, math.inf, 0.0)
        return Slope(element, claimed, measured, doubt, max(abs(measured), self._typical_gradient))

    def _rise(self, move: torch.Tensor) -> tuple[float, float]:
        """How much the weighted sum changes, and the norm of the terms that took part in that."""
        moved = self._values + self._balanced(move.view_as(self._values))
        outputs = self._trial.forward({self._position: moved})
        rise = height = 0.0
        for at, before in self._trial.outputs.items():
            if at not in outputs or outputs[at].shape != before.shape:
                return math.nan, math.nan
            changed = outputs[at] != before  # A masked -inf stays out of the sum.
            rise += float(torch.where(changed, (outputs[at] - before) * self._incoming[at], 0).sum())
            height += float(torch.where(changed, before * self._incoming[at], 0).norm())
        return rise, height

    def _balanced(self, tensor: torch.Tensor) -> torch.Tensor:
        """A Function that is given a symmetric matrix may rely on that, so it is kept symmetric."""
        return (tensor + tensor.mT) / 2 if self._symmetric else tensor


def random_like(tensor: torch.Tensor, generator: torch.Generator) -> torch.Tensor:
    """Of either sign, and between 1.25 and 2.25 in size: a factor near 0 or 1 would hide an error."""
    uniform = torch.rand(tensor.shape, generator=generator, dtype=torch.float32, device="cpu") * 2 - 1
    return (uniform + 1.25 * uniform.sign()).to(tensor.device, tensor.dtype)


def typical_value(values: torch.Tensor) -> float:
    return _typical(values[values.abs() < MASK]) or 1.0


def _typical(tensor: torch.Tensor) -> float:
    return float(finite(tensor).abs().mean()) if tensor.numel() else 0.0


def _is_symmetric(values: torch.Tensor) -> bool:
    square = values.dim() >= 2 and values.shape[-1] == values.shape[-2] > 1
    return square and bool(values.any()) and torch.allclose(values, values.mT, atol=1e-6 * _typical(values))
