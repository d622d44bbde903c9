"""How an edge's width stands for its gradient's norm, in the viewer and in a picture."""

import math
from collections.abc import Sequence

from explorer.trace.model import Summary

THINNEST, THICKEST = 1.2, 5.5
FEWEST_DECADES, MOST_DECADES = 2, 12


def size_range(gradients: Sequence[Summary]) -> tuple[float, float]:
    """The log10 of the norms that get the thinnest and the thickest edge."""
    logs = [math.log10(norm) for norm in {gradient.norm for gradient in gradients} if 0 < norm < math.inf]
    high = max(logs, default=0.0)
    low = min([*logs, high - FEWEST_DECADES])
    return max(low, high - MOST_DECADES), high
