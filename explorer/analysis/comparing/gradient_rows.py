"""One parameter's gradient in two runs, side by side."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np

from explorer.analysis.agreement import Agreement, agreement, lined_up, vector
from explorer.trace.model import ABSENT, Summary


@dataclass(frozen=True)
class Row:
    step: int | None  # None for the end of the run.
    name: str
    norms: tuple[float | None, float | None]  # None for no gradient, or one that was not measured.
    figures: Agreement | None
    match: bool
    measured: tuple[bool, bool] = (True, True)
    estimated: tuple[bool, bool] = (False, False)  # That norm is from a sample.
    norms_only: bool = False  # Both samples are all zeros, and the tensors are not.
    leaves: tuple[int, int] = (ABSENT, ABSENT)  # In each run.

    @property
    def compared(self) -> bool:
        return all(self.measured)


def noise_of(grads: Iterable[Summary | None]) -> float:
    """A gradient that cancels, such as an attention key's bias, is rounding noise, and no two runs agree on it."""
    return 1e-6 * math.hypot(*(grad.norm for grad in grads if grad and grad.finite and grad.measured))


def row_of(
    step: int | None, name: str, a: Summary | None, b: Summary | None, tolerance: float, noise: float = 0
) -> Row:
    row = Row(
        step,
        name,
        norms=(_norm(a), _norm(b)),
        figures=None,
        match=False,
        measured=(not a or a.measured, not b or b.measured),
        estimated=(bool(a and a.estimated), bool(b and b.estimated)),
    )
    if not a or not b:
        return replace(row, match=a is b)
    if not row.compared or a.shape != b.shape:
        return row
    if not a.size:
        return replace(row, match=True)
    if not (pair := lined_up([a, b])):
        return replace(row, measured=(False, False), norms=(None, None))
    a, b = pair
    if not a.finite and (a.data, a.nans, a.infs) == (b.data, b.nans, b.infs):
        return replace(row, match=True)
    figures = _figures(a, b, tolerance)
    # An estimated norm says nothing that the sample does not.
    same_norm = any(row.estimated) or math.isclose(a.norm, b.norm, rel_tol=max(tolerance, 1e-6))
    close = same_norm and (figures is None or figures.relative_error <= tolerance)
    negligible = a.norm < noise and b.norm < noise
    return replace(row, figures=figures, match=close or negligible, norms_only=figures is None)


def _norm(summary: Summary | None) -> float | None:
    return summary.norm if summary and summary.measured else None


def _figures(a: Summary, b: Summary, tolerance: float) -> Agreement | None:
    """None if all that the tensors hold lies outside what was kept of them."""
    values_a, values_b = vector([a]), vector([b])
    missed = bool(a.norm or b.norm) and not (values_a.any() or values_b.any())
    figures = agreement(values_b, values_a, a.sampled)
    if len(a.sketch) == len(b.sketch) > 0:
        sketched = agreement(np.array(b.sketch), np.array(a.sketch), sampled=True)
        if missed or sketched.relative_error > max(tolerance, 3 * figures.relative_error):
            return sketched
    return None if missed else figures
