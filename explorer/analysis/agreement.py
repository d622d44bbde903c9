"""How one gradient compares with another, from the values that the trace kept of them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from explorer.trace.model import Summary
from explorer.trace.sampling import Floats, aligned


def lined_up(summaries: Sequence[Summary | None]) -> list[Summary]:
    """Summaries of one leaf at the same positions. Empty if one has no values, or is of another shard."""
    whole = [summary for summary in summaries if summary and summary.data]
    if len(whole) < len(summaries) or len({summary.shape for summary in whole}) != 1:
        return []
    thinned = aligned(whole)
    return thinned if len({(summary.rows, summary.columns) for summary in thinned}) == 1 else []


@dataclass(frozen=True)
class Agreement:
    """How one gradient compares with a reference, as vectors."""

    scale: float
    relative_error: float
    cosine: float
    sampled: bool


def vector(summaries: list[Summary]) -> Floats:
    """All the values end to end. A sample is weighted to stand for its whole tensor."""
    return np.concatenate([[], *(s.values() * math.sqrt(s.size / (s.rows * s.columns)) for s in summaries if s.data)])


def agreement(got: Floats, reference: Floats, sampled: bool) -> Agreement:
    with np.errstate(all="ignore"):
        size, reference_size = np.linalg.norm(got), np.linalg.norm(reference)
        if size == reference_size == 0:
            return Agreement(1.0, 0.0, 1.0, sampled)
        error, cosine = np.linalg.norm(got - reference) / reference_size, got @ reference / (size * reference_size)
        return Agreement(float(size / reference_size), float(error), float(cosine), sampled)
