"""Tells, by measurement, a backward that differs from the derivative on purpose from one that is wrong."""

import math

import torch

from explorer.recorder.aside.refusal import Refusal
from explorer.recorder.checking.differences import MASK, Slope, random_like, typical_value
from explorer.recorder.checking.trial import Tensors, Trial, alike, finite, largest
from explorer.trace.model import CheckOutcome

APPROXIMATION = 0.02  # A smaller error than this share of the gradient is only noted.
SAME = 1e-5
STEEP = 4  # Times the gentlest slope.
LARGE = -1024.0  # A power of two, so that scaling by it is exact.


class Mismatch:
    """An input whose gradient is not what finite differences give."""

    def __init__(
        self, trial: Trial, position: int, incoming: Tensors, slopes: list[Slope], generator: torch.Generator
    ) -> None:
        self._trial, self._position, self._incoming, self._generator = trial, position, incoming, generator
        self._slopes = slopes
        self._off = [slope for slope in slopes if not slope.agrees]
        self._claimed = trial.backward(incoming)[position]

    def outcome(self) -> CheckOutcome:
        if self._claimed is None:
            return "none"
        if self._forward_is_identity():
            return "identity"
        if all(slope.measured == 0 for slope in self._slopes):
            return "flat"
        if self._trial.fewest_bytes <= 2:
            return "low-precision"
        if self._passes_through():
            return "straight-through"
        if any(self._has_jumps(position) for position in self._trial.inputs):
            return "steps"
        if all(slope.error < APPROXIMATION * slope.size for slope in self._off):
            return "close"
        scaled = self._trial.backward({at: gradient * LARGE for at, gradient in self._incoming.items()})
        if alike(scaled[self._position], self._claimed, SAME) and finite(self._claimed).any():
            return "final-loss" if self._right_for_one() else "ignores-incoming"
        if not alike(scaled[self._position], self._claimed * LARGE, APPROXIMATION) or not self._is_additive():
            return "clipped"
        if self._fills_flat_parts():
            return "flat"
        return "capped" if self._is_capped() else "wrong"

    def _forward_is_identity(self) -> bool:
        """Tried with every input moved, since a gain that starts at 1 looks the same."""
        moved = {at: values + random_like(values, self._generator) for at, values in self._trial.inputs.items()}
        given = moved[self._position].flatten()
        return any(alike(output.flatten(), given, SAME) for output in self._outputs_at(moved).values())

    def _passes_through(self) -> bool:
        """Where the true gradient is its exact opposite, a minus sign was lost instead."""
        if all(math.isclose(slope.claimed, -slope.measured, rel_tol=APPROXIMATION) for slope in self._off):
            return False
        return any(alike(self._claimed, gradient, SAME) for gradient in self._incoming.values())

    def _has_jumps(self, position: int) -> bool:
        values = self._trial.inputs[position]
        sizes = finite(values).abs()
        move = random_like(values, self._generator) / 3 * sizes.where(sizes >= MASK, typical_value(values))
        return self._jumps_along(position, move) or self._jumps_along(position, -move)

    def _jumps_along(self, position: int, move: torch.Tensor) -> bool:
        """Halves the move again and again, keeping the half with more change. Only at a jump does that stay."""
        values = self._trial.inputs[position]
        wide = self._trial.forward_bytes == 8
        low, high = 0.0, 1.0
        below, above = self._trial.outputs, self._outputs_at({position: values + move})
        changes = []
        for _ in range(36 if wide else 14):
            middle = (low + high) / 2
            between = self._outputs_at({position: values + middle * move})
            if _distance(below, between) >= _distance(between, above):
                high, above = middle, between
            else:
                low, below = middle, between
            changes.append(_distance(below, above))
        rounding = (1e-9 if wide else 1e-5) * _distance(below, {at: 0 * output for at, output in below.items()})
        last = changes[-12 if wide else -4 :]  # At a pole, they grow.
        return min(last) > rounding and max(last) < 1.5 * min(last)

    def _outputs_at(self, changed: Tensors) -> Tensors:
        """Empty where the Function refuses inputs so far from its own."""
        try:
            return self._trial.forward(changed)
        except Refusal as refusal:
            if refusal.outcome != "raised":
                raise
            return {}

    def _right_for_one(self) -> bool:
        """A loss whose backward takes the incoming gradient to be 1."""
        if sum(gradient.numel() for gradient in self._incoming.values()) != 1:
            return False
        weight = sum(float(gradient.sum()) for gradient in self._incoming.values())
        return all(slope._replace(claimed=slope.claimed * weight).agrees for slope in self._slopes)

    def _fills_flat_parts(self) -> bool:
        """It sends a gradient where the forward is flat, and never loses or turns one where it is not."""
        fills = any(slope.measured == 0 and math.isfinite(slope.claimed) for slope in self._off)
        return fills and all(slope.claimed * slope.measured > 0 for slope in self._off if slope.measured)

    def _is_additive(self) -> bool:
        """One that keeps only the largest of the incoming gradient is proportional to it, but not additive."""
        assert self._claimed is not None
        other = {at: random_like(gradient, self._generator) for at, gradient in self._incoming.items()}
        both = {at: gradient + other[at] for at, gradient in self._incoming.items()}
        for_other, for_both = (self._trial.backward(given)[self._position] for given in (other, both))
        return for_other is not None and alike(for_both, self._claimed + for_other, APPROXIMATION)

    def _is_capped(self) -> bool:
        """Elementwise, it is right where the forward is gentle, and too low where that is steep."""
        assert self._claimed is not None
        incoming = next((one for one in self._incoming.values() if one.shape == self._claimed.shape), None)
        if incoming is None or not all(one.measured and 0 < one.claimed / one.measured < 1 for one in self._off):
            return False
        right, low = list[float](), list[float]()  # The true slopes.
        for slope in (slope for slope in self._slopes if slope.measured):
            near = math.isclose(slope.claimed, slope.measured, rel_tol=APPROXIMATION)
            (right if near else low).append(abs(slope.measured / float(incoming.flatten()[slope.element])))
        if not right or not low:
            return False
        only_near_pole = min(low) > max(*right, STEEP * min(right))  # As with an epsilon in a denominator.
        return only_near_pole or self._holds_limit(finite(self._claimed / incoming).abs().flatten())

    def _holds_limit(self, steepness: torch.Tensor) -> bool:
        return all(math.isclose(steepness[slope.element], largest(steepness), rel_tol=SAME) for slope in self._off)


def _distance(one: Tensors, other: Tensors) -> float:
    """At the element that differs most, so that many jumps at once measure no more than one."""
    pairs = [(one[at], other[at]) for at in one.keys() & other.keys() if one[at].shape == other[at].shape]
    return max((largest(finite(first - second)) for first, second in pairs), default=0.0)
