"""Turns tensors into summaries without changing them, keeping them alive, or waiting for their device.

Measuring hands back a handle at once. `fetch` fills in all the handles together.
"""

import functools
import math
from collections import defaultdict
from collections.abc import Callable

import numpy as np
import torch
from msgspec.structs import replace

from explorer.recorder import arithmetic, batches, host, internals
from explorer.recorder.readings import NonFinite, Postponed, Reading
from explorer.recorder.transfers import Receiver, Transfers
from explorer.trace import sampling
from explorer.trace.model import Summary
from explorer.trace.rounds import EDGE_SHARE
from explorer.trace.timeline import Timeline

SMALL_GRAPH = 400  # In a larger graph, forward and saved values are not kept.
ROOMY = 1024  # Nor are they once the budget leaves a leaf fewer values than this.
FORWARD_VALUES = 256

Ask = Callable[[list[torch.Tensor], Receiver], None]


class Meter:
    def __init__(self, timeline: Timeline, fault: Callable[[Exception], None]) -> None:
        self._timeline = timeline
        self._fault = fault
        self._transfers = Transfers()
        self._batches = batches.Batches()
        # By the id of the leaf. Whatever the program does next, other than a step, must clear it.
        self.just_clipped: dict[int, tuple[tuple[int, int], Reading]] = {}
        # Runs are compared at their steps. Only one that has none is compared at its end, by any .grad's sketch.
        self.may_be_final = True
        self.detailed = True  # Whether forward values are kept, besides their norms.
        self._nodes_made = 0
        self._large_graph = False

    @property
    def whole_values(self) -> int:
        """A leaf with up to this many is kept whole."""
        return self._timeline.most_values

    @property
    def needs_device(self) -> bool:
        """Whether a fetch would wait for one."""
        return not self._transfers.idle

    def leaf(self, tensor: torch.Tensor, same_values: Reading | None = None, sketch: bool = False) -> Reading:
        """For a leaf's values or its gradient."""
        return self._read(tensor, None, self._timeline.most_values, same_values, sketch)

    def edge(self, tensor: torch.Tensor, most: int, same_values: Reading | None = None) -> Reading:
        """`same_values` is the reading of a tensor that this one only rearranges."""
        thinned_to = self._timeline.most_values // EDGE_SHARE
        how = host.direct_plan(tensor, most, thinned_to)
        if how is None:
            return self._read_or_outline(tensor, most, thinned_to, same_values, False, self._transfers.request)
        if how.batched and self._large_graph:
            return self._batches.add(tensor, how)
        values = host.values_of(tensor, how)
        return Reading(host.summarize(values, how, same_values.summary if same_values else None, False))

    def weight(self, tensor: torch.Tensor, same_values: Reading | None = None) -> Reading:
        """Never thinned, so that a small leaf's update is exact."""
        return self._read(tensor, None, sampling.WHOLE, same_values, False)

    def count_nodes(self, made: int) -> None:
        self._nodes_made += made
        if self._nodes_made > SMALL_GRAPH:
            self.detailed = False

    def graph_found(self, nodes: int) -> None:
        """The next forward is likely to be of the same size."""
        self._nodes_made = 0
        self._large_graph = nodes > SMALL_GRAPH
        self.detailed = not self._large_graph and self.whole_values >= ROOMY

    def value(self, tensor: torch.Tensor, same_values: Postponed | None = None) -> Postponed:
        """For a tensor of the forward pass."""
        same = same_values.reading if same_values and not same_values.requests else None
        how = host.direct_plan(tensor, FORWARD_VALUES, self._timeline.most_values)
        if how is None:
            return self._postponed(tensor, same)
        values = host.values_of(tensor, how)
        if self.detailed or how.size == 1:
            return Postponed(Reading(host.summarize(values, how, same.summary if same else None, sketch=False)))
        figures = same.summary if same else host.figures_of(values)
        return Postponed(Reading(host.with_figures(how.outline, figures)))

    def unread(self, tensor: torch.Tensor) -> Postponed:
        return Postponed(Reading(outline(tensor)))

    def claim(self, postponed: Postponed) -> Reading:
        """It is filled in by the next fetch."""
        for request in postponed.requests or ():
            self._transfers.request(*request)
        postponed.requests = None
        return postponed.reading

    def _postponed(self, tensor: torch.Tensor, same_values: Reading | None) -> Postponed:
        requests: list[tuple[list[torch.Tensor], Receiver]] = []

        def ask(tensors: list[torch.Tensor], receiver: Receiver) -> None:
            if tensors[0].is_cpu:
                self._transfers.request(tensors, receiver)
            else:
                requests.append((tensors, receiver))

        most = FORWARD_VALUES if self.detailed else 1
        return Postponed(self._read_or_outline(tensor, most, self.whole_values, same_values, False, ask), requests)

    def grad(self, leaf: torch.Tensor, sketch: bool = False) -> Reading | None:
        grad = leaf.grad
        if grad is None:
            return None
        identity, reading = self.just_clipped.pop(id(leaf), (None, None)) if self.just_clipped else (None, None)
        # Memory that NumPy was lent can be written with no torch function and no new version.
        if reading and identity == internals.identity(grad) and not internals.borrows_memory(grad):
            return reading
        return self.leaf(grad, sketch=sketch)

    def clipped_grad(self, leaf: torch.Tensor, grad: torch.Tensor) -> Reading:
        """The step usually comes next, and can use the same reading."""
        reading = self.leaf(grad, sketch=True)
        self.just_clipped[id(leaf)] = internals.identity(grad), reading
        return reading

    def non_finite(self, tensor: torch.Tensor) -> NonFinite | None:
        """None if it is known to have none. Otherwise, pass the result to `include` before a fetch."""
        if not tensor.is_floating_point():
            return None
        if (values := host.memory_of(tensor)) is not None:
            figures = None if host.looks_finite(values) else host.figures_of(values)
            return NonFinite(figures.nans, figures.infs) if figures and figures.nans + figures.infs else None
        if tensor.element_size() < 2 or not internals.is_ordinary(tensor):
            return None
        if tensor.is_cpu and math.isfinite(tensor.detach().sum().item()):
            return None
        if not tensor.numel() or internals.is_capturing(tensor.device):
            return None
        found = NonFinite(on_device=arithmetic.non_finite_counts(tensor.detach()))
        if not tensor.is_cpu:
            return found
        self.include(found)
        return found if found.any else None

    def include(self, counts: NonFinite) -> None:
        if counts.on_device is not None:
            self._transfers.request([counts.on_device], counts.receive)
            counts.on_device = None

    def norms(self, tensors: list[torch.Tensor]) -> list[float | None]:
        """At once, and as cheaply as can be. None for a tensor that cannot be measured."""
        found = [None if (values := host.memory_of(t)) is None else host.figures_of(values).norm for t in tensors]
        if None in found:
            with internals.measuring():
                self._fill_in_norms(found, tensors)
        return found

    def _fill_in_norms(self, found: list[float | None], tensors: list[torch.Tensor]) -> None:
        on_devices = defaultdict(list)
        for index, tensor in enumerate(tensors):
            dense = _dense_values(tensor) if found[index] is None else None
            if dense is not None and (dense.is_cpu or not dense.numel()):
                found[index] = arithmetic.figures_now(dense).norm
            elif dense is not None:
                on_devices[dense.device, dense.dtype].append((index, dense))
        for group in on_devices.values():
            norms = internals.norms_of([tensor for _, tensor in group])
            self._transfers.request([norms], functools.partial(self._take_norms, found, group))
        while not self._transfers.idle:
            self._transfers.fetch()

    def _take_norms(self, found: list[float | None], group: list[tuple[int, torch.Tensor]], norms: np.ndarray) -> None:
        def take_exact(index: int, squares: np.ndarray) -> None:
            found[index] = arithmetic.figures_of(squares).norm

        for (index, tensor), norm in zip(group, norms.tolist()):
            found[index] = norm
            if norm <= arithmetic.SAFE_NORM or norm == math.inf:
                self._transfers.request([arithmetic.scaled_squares(tensor)], functools.partial(take_exact, index))

    def fetch(self) -> None:
        self._batches.finish()
        if not self._transfers.idle:
            with internals.measuring():
                self._transfers.fetch()

    def _read(
        self, tensor: torch.Tensor, most: int | None, thinned_to: int, same_values: Reading | None, sketch: bool
    ) -> Reading:
        how = host.direct_plan(tensor, most, thinned_to)
        if how is not None and (not sketch or tensor.is_contiguous()):
            values = host.values_of(tensor, how)
            return Reading(host.summarize(values, how, same_values.summary if same_values else None, sketch))
        return self._read_or_outline(tensor, most, thinned_to, same_values, sketch, self._transfers.request)

    def _read_or_outline(
        self, tensor: torch.Tensor, most: int | None, thinned_to: int, same: Reading | None, sketch: bool, ask: Ask
    ) -> Reading:
        try:
            with internals.measuring():
                return _read_through_torch(tensor, most, thinned_to, same, sketch, ask)
        except (RuntimeError, TypeError) as error:  # A device may lack an operation. That must not cost the pass.
            self._fault(error)
            return Reading(outline(tensor))


def _read_through_torch(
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
        reading.summary = replace(summary, rows=how.rows, columns=how.columns, data=data, sketch=projections)

    ask(list(parts.values()), receive)
    return reading


def _take_small(reading: Reading, how: host.Plan, sketch: bool, values: np.ndarray) -> None:
    reading.summary = host.summarize(host.stored(values), how, None, sketch)


def _dense_values(tensor: torch.Tensor) -> torch.Tensor | None:
    """A real, dense tensor with the same norm."""
    if not internals.is_ordinary(tensor):
        tensor = internals.unwrapped(tensor)
        if not internals.is_readable(tensor):
            return None
        if tensor.layout is not torch.strided:
            tensor = internals.values_of(arithmetic.coalesced(tensor.detach()))
    tensor = tensor.detach() if tensor.requires_grad else tensor
    return torch.view_as_real(tensor.resolve_conj()) if tensor.is_complex() else tensor


def outline(tensor: torch.Tensor) -> Summary:
    """Shape and type alone."""
    return host.outline_of(() if tensor.is_nested else internals.local_part(tensor).shape, tensor.dtype)
