"""Measures a tensor whose memory cannot be read in place: one on a device, or a sparse, half or large strided one."""

import functools
import math
from collections.abc import Callable

import numpy as np
import torch
from msgspec.structs import replace

from explorer.recorder import arithmetic, host, internals
from explorer.recorder.readings import Reading
from explorer.recorder.transfers import Receiver
from explorer.trace import sampling
from explorer.trace.model import Summary

Ask = Callable[[list[torch.Tensor], Receiver], None]


def read(
    tensor: torch.Tensor, most: int | None, thinned_to: int, same_values: Reading | None, sketch: bool, ask: Ask
) -> Reading:
    tensor = internals.unwrapped(tensor)
    if not internals.is_readable(tensor) or internals.is_capturing(tensor.device):
        return Reading(outline(tensor))
    dtype, dense = tensor.dtype, tensor.layout is torch.strided
    tensor = tensor.detach() if dense else arithmetic.coalesced(tensor.detach())
    if tensor.is_complex():
        tensor, sketch = torch.view_as_real(tensor.resolve_conj()), False
    if not tensor.numel():
        return Reading(replace(host.outline_of(tensor.shape, dtype), norm=0.0))
    how = host.plan(tensor.shape, None, dtype, most, thinned_to)
    reading = Reading(how.outline)
    if dense and tensor.numel() <= sampling.WHOLE:
        copy = arithmetic.widened(tensor.resolve_neg(), copy=True)
        ask([copy], functools.partial(_take_small, reading, how, sketch))
        return reading

    if dense:
        parts = {"sample": arithmetic.sample(tensor, most, thinned_to)}
    else:
        positions = np.arange(tensor.numel()) if how.offsets is None else how.offsets
        parts = {"sample": arithmetic.sparse_sample(tensor, positions)}
    if sketch and (row := arithmetic.sketch_row(tensor)) is not None:
        parts["row"] = row
    values, figures = tensor if dense else internals.values_of(tensor), None
    if not same_values and (values.is_cpu or not values.numel()):
        figures = arithmetic.figures_now(values)
    elif not same_values:
        parts["squares"] = arithmetic.scaled_squares(values)
    names = list(parts)

    def receive(*arrays: np.ndarray) -> None:
        got = dict(zip(names, arrays))
        known = same_values.summary if same_values else figures or arithmetic.figures_of(got["squares"])
        projections = sampling.sketch_of_row(got["row"]) if "row" in got and math.isfinite(known.norm) else ()
        summary = host.with_figures(how.outline, known)
        data = host.stored(got["sample"]).tobytes()
        reading.summary = _telling(replace(summary, rows=how.rows, columns=how.columns, data=data, sketch=projections))

    ask(list(parts.values()), receive)
    return reading


def _take_small(reading: Reading, how: host.Plan, sketch: bool, values: np.ndarray) -> None:
    reading.summary = _telling(host.summarize(host.stored(values), how, None, sketch))


def _telling(summary: Summary) -> Summary:
    """One value of many is no sample: it would be drawn, and compared, as if it stood for them all."""
    if summary.rows * summary.columns == 1 < summary.size:
        return replace(summary, rows=0, columns=0, data=b"")
    return summary


def outline(tensor: torch.Tensor) -> Summary:
    """Shape and type alone."""
    return host.outline_of(() if tensor.is_nested else internals.local_part(tensor).shape, tensor.dtype)
