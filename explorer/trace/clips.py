"""What several clips, or a clip of some leaves, come to for the whole gradient."""

import math
from collections.abc import Iterable, Mapping

from explorer.trace.model import LeafId, Summary

Factors = Mapping[LeafId, float | None]  # None for a clip that has no factor, as one by value.


def overall_factor(grads: Iterable[tuple[LeafId, Summary | None]], factors: Factors) -> float | None:
    """The gradients' norm over what it would be without clipping. None if none was clipped, or if that is unknown."""
    present = {leaf: grad for leaf, grad in grads if grad}
    if factors.keys().isdisjoint(present):
        return None
    distinct = {factors.get(leaf, 1.0) for leaf in present}
    if len(distinct) == 1:
        return distinct.pop()
    unclipped = []
    for leaf, grad in present.items():
        factor = factors.get(leaf, 1.0)
        if not factor or not grad.measured:
            return None
        unclipped.append(grad.norm / factor)
    before = math.hypot(*unclipped)
    return math.hypot(*(grad.norm for grad in present.values())) / before if before else 1.0
