"""A few whole columns of a weight with many rows, to measure its update by.

A step may move few rows, as in an embedding. A leaf's grid holds too few of them to tell how far.
"""

import math

import torch

from explorer.recorder import arithmetic, internals
from explorer.trace import sampling

MANY_ROWS = 256
ENOUGH_COLUMNS = 32  # As many as a large leaf's grid has.
MOST_VALUES = 2**20


def is_tall(weight: torch.Tensor) -> bool:
    return not weight.is_nested and weight.dim() == 2 and weight.shape[0] > MANY_ROWS


def strip_of(weight: torch.Tensor) -> torch.Tensor | None:
    """A copy, on the weight's device. None for a weight that is kept whole, or that cannot be read."""
    columns = _columns(weight)
    return None if columns is None else arithmetic.widened(columns, copy=True)


def change_since(before: torch.Tensor, weight: torch.Tensor) -> torch.Tensor | None:
    """None if the weight has since been moved or resized."""
    after = _columns(weight) if is_tall(weight) else None
    if after is None or (after.shape, after.device) != (before.shape, before.device):
        return None
    return before - arithmetic.widened(after)


def _columns(weight: torch.Tensor) -> torch.Tensor | None:
    weight = internals.unwrapped(weight)
    if not _can_slice(weight) or weight.numel() <= sampling.WHOLE:
        return None
    rows, columns = weight.shape
    row_step = math.ceil(rows / MOST_VALUES)
    most_columns = MOST_VALUES * row_step // rows
    column_step = max(columns // ENOUGH_COLUMNS, math.ceil(columns / most_columns))
    return weight.detach()[::row_step, ::column_step]


def _can_slice(weight: torch.Tensor) -> bool:
    if not internals.is_readable(weight) or internals.is_capturing(weight.device):
        return False
    return weight.layout is torch.strided and weight.is_floating_point()
