"""How far one run's tensor is from the other's, and how much of them that figure rests on."""

import math
from typing import Literal, NamedTuple

import numpy as np

from explorer.analysis import words
from explorer.analysis.agreement import lined_up, vector
from explorer.trace.model import Summary

Basis = Literal["whole", "sample", "norm", "unmeasured"]
NORM_ROUNDING = 1e-6  # Two ways of summing the same values give norms this far apart.


class Distance(NamedTuple):
    error: float  # Relative to the first run. From norms alone it is a lower bound. Infinite where there is no ratio.
    basis: Basis

    def exceeds(self, tolerance: float) -> bool:
        return self.error > tolerance

    def agrees(self, tolerance: float) -> bool:
        return self.basis != "unmeasured" and not self.exceeds(tolerance)


UNKNOWN = Distance(0.0, "unmeasured")
APART = Distance(math.inf, "whole")


def distance(a: Summary | None, b: Summary | None, noise: float = 0) -> Distance:
    """A difference whose norm is within `noise` counts as none."""
    if not a or not b:
        return UNKNOWN
    if a.size != b.size:
        return APART
    if not (a.measured and b.measured):
        return UNKNOWN
    pair = _at_same_positions(a, b)
    basis: Basis = "norm" if not pair else "sample" if pair[0].sampled else "whole"
    if not (a.finite and b.finite):
        alike = (a.nans, a.infs) == (b.nans, b.infs) and (not pair or _same_with_gaps(*pair))
        return Distance(0.0 if alike else math.inf, basis)
    apart = 0.0
    if not math.isclose(a.norm, b.norm, rel_tol=NORM_ROUNDING) and not (pair and (a.estimated or b.estimated)):
        apart = abs(a.norm - b.norm)
    if pair and pair[0].data != pair[1].data:
        apart = max(apart, _norm_of_difference(*pair))
    if apart <= noise:
        return Distance(0.0, basis)
    return Distance(apart / a.norm if a.norm else math.inf, basis)


@np.errstate(all="ignore")
def _norm_of_difference(a: Summary, b: Summary) -> float:
    """A sample that gives more than the norms allow, as an attention's first column does, is scaled down to them."""
    own, theirs = vector([a]), vector([b])
    apart = float(np.linalg.norm(own - theirs))
    by_sample, by_norms = float(np.linalg.norm(own) + np.linalg.norm(theirs)), a.norm + b.norm
    return apart * by_norms / by_sample if a.sampled and apart > by_norms else apart


def _at_same_positions(a: Summary, b: Summary) -> list[Summary]:
    """Graphs of different sizes sample their edges on different grids, which line up only if one divides the other."""
    if not (a.data and b.data) or a.shape != b.shape:
        return []
    if (a.rows, a.columns) == (b.rows, b.columns):
        return [a, b]
    nested = all(max(pair) % min(pair) == 0 for pair in ((a.rows, b.rows), (a.columns, b.columns)))
    return lined_up([a, b]) if nested else []


def _same_with_gaps(a: Summary, b: Summary) -> bool:
    """For tensors with no norm, such as masked scores. Rounding is allowed for."""
    values = a.values()
    largest = np.abs(values[np.isfinite(values)]).max(initial=0)
    return bool(np.allclose(values, b.values(), rtol=0, atol=1e-5 * largest, equal_nan=True))


def contrast(a: Summary | None, b: Summary | None, apart: Distance) -> str:
    """The two tensors, and how far apart they are, in words."""
    if a and b and a.shape != b.shape:
        return f"shape {words.shape(a.shape)} in A, {words.shape(b.shape)} in B"
    sizes = f"{_size(a)} in A, {_size(b)} in B"
    if not math.isfinite(apart.error):
        return sizes
    return f"{sizes}; relative error {error_in_words(apart)}"


def error_in_words(apart: Distance) -> str:
    error = words.number(apart.error, 2)
    return {"sample": f"{error}, from a sample", "norm": f"at least {error}, from the norms"}.get(apart.basis, error)


def _size(summary: Summary | None) -> str:
    if summary and not summary.finite and summary.size > 1:
        counts = [f"{count:,} {name}" for count, name in ((summary.nans, "NaN"), (summary.infs, "∞")) if count]
        return " and ".join(counts)
    return words.size(summary)
