"""Brings figures from the devices to the host, with one wait for all of them."""

import contextlib
from collections import defaultdict
from collections.abc import Callable

import numpy as np
import torch

from explorer.recorder import internals

MOST_ON_DEVICES = 2**22  # Values that may take up a device's memory while they wait.
Receiver = Callable[..., None]  # Takes one flat array for each tensor that it asked for.


class Transfers:
    def __init__(self) -> None:
        self._waiting: list[tuple[list[torch.Tensor], Receiver]] = []
        self._busy: set[torch.device] = set()
        self._values_on_devices = 0

    @property
    def idle(self) -> bool:
        return not self._waiting

    def request(self, tensors: list[torch.Tensor], receiver: Receiver) -> None:
        """The tensors must be the recorder's own, all on one device. Receivers are called in order of asking."""
        if tensors[0].is_cpu:
            receiver(*[tensor.numpy().reshape(-1) for tensor in tensors])
            return
        self._busy.add(tensors[0].device)
        self._values_on_devices += sum(tensor.numel() for tensor in tensors)
        if self._values_on_devices > MOST_ON_DEVICES:  # These copies do not wait, and are read after the one that does.
            with contextlib.suppress(RuntimeError):  # They need pinned memory, which a device may lack.
                tensors = [tensor.to("cpu", non_blocking=True) for tensor in tensors]
        self._waiting.append((tensors, receiver))

    def fetch(self) -> None:
        waiting, self._waiting = self._waiting, []
        self._values_on_devices = 0
        while self._busy:
            internals.wait_for(self._busy.pop())  # The figures may have been computed on any stream.
        groups = defaultdict(list)
        for tensors, _ in waiting:
            for tensor in tensors:
                groups[tensor.device, tensor.dtype].append(tensor)
        arrays: dict[int, np.ndarray] = {}
        for group in groups.values():
            joined = torch.cat([tensor.reshape(-1) for tensor in group]).cpu().numpy()
            ends = np.cumsum([tensor.numel() for tensor in group])
            arrays.update(zip(map(id, group), np.split(joined, ends[:-1])))
        for tensors, receiver in waiting:
            receiver(*[arrays[id(tensor)] for tensor in tensors])
