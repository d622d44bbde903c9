"""The norms of many tensors, at once and as cheaply as can be, for a pass that is only watched lightly."""

import functools
import math
from collections import defaultdict

import numpy as np
import torch

from explorer.recorder import arithmetic, host, internals
from explorer.recorder.transfers import Transfers

Norms = list[float | None]  # None for a tensor that cannot be measured.
Group = list[tuple[int, torch.Tensor]]  # Of one type on one device, each with its position among the norms.


def norms_now(tensors: list[torch.Tensor], transfers: Transfers) -> Norms:
    found = list(map(host.norm_of, tensors))
    if None in found:
        with internals.measuring():
            _fill_in(found, tensors, transfers)
    return found


def _fill_in(found: Norms, tensors: list[torch.Tensor], transfers: Transfers) -> None:
    on_devices: dict[object, Group] = defaultdict(list)
    for index, tensor in enumerate(tensors):
        dense = _dense_values(tensor) if found[index] is None else None
        if dense is not None and (dense.is_cpu or not dense.numel()):
            found[index] = arithmetic.figures_now(dense).norm
        elif dense is not None:
            on_devices[dense.device, dense.dtype].append((index, dense))
    for group in on_devices.values():
        norms = internals.norms_of([tensor for _, tensor in group])
        transfers.request([norms], functools.partial(_take, found, group, transfers))
    while not transfers.idle:
        transfers.fetch()


def _take(found: Norms, group: Group, transfers: Transfers, norms: np.ndarray) -> None:
    def take_exact(index: int, squares: np.ndarray) -> None:
        found[index] = arithmetic.figures_of(squares).norm

    for (index, tensor), norm in zip(group, norms.tolist()):
        found[index] = norm
        if norm <= arithmetic.SAFE_NORM or norm == math.inf:
            transfers.request([arithmetic.scaled_squares(tensor)], functools.partial(take_exact, index))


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
