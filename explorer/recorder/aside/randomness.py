"""The state of the random generators that a whole process shares."""

import contextlib
import functools
import random
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch


@contextlib.contextmanager
def random_state_kept() -> Iterator[None]:
    with contextlib.ExitStack() as undo:
        for read, write in _generators():
            undo.callback(write, read())
        yield


def random_states() -> list[Any]:
    return [read() for read, _ in _generators()]


def same_state(one: Any, other: Any) -> bool:
    """For the states of random generators, and for lists of them."""
    if isinstance(one, dict):
        return same_state(list(one.values()), list(other.values()))
    if isinstance(one, list):
        return len(one) == len(other) and all(map(same_state, one, other))
    if isinstance(one, torch.Tensor):
        return torch.equal(one, other)
    return bool(np.array_equal(one, other) if isinstance(one, np.ndarray) else one == other)


def _generators() -> Iterator[tuple[Callable[[], Any], Callable[[Any], None]]]:
    """How to read and write the state of Python's, of NumPy's, and of torch's on the CPU and on each device in use."""
    yield random.getstate, random.setstate
    yield functools.partial(np.random.get_state, legacy=False), np.random.set_state
    yield torch.get_rng_state, torch.set_rng_state
    for device in _devices_in_use():
        module = torch.get_device_module(device.type)
        yield functools.partial(module.get_rng_state, device), functools.partial(module.set_rng_state, device=device)


def _devices_in_use() -> list[torch.device]:
    """Asking an accelerator for its state would start it."""
    accelerator = torch.accelerator.current_accelerator()
    if accelerator is None:
        return []
    module = torch.get_device_module(accelerator.type)
    started = getattr(module, "is_initialized", module.is_available)
    if not (started() and hasattr(module, "get_rng_state")):
        return []
    return [torch.device(accelerator.type, index) for index in range(module.device_count())]
