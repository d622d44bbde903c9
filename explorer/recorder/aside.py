"""Extra work with the user's code, which neither the recorder nor the program's random numbers may notice."""

import contextlib
import random
from collections.abc import Iterator

import numpy as np
import torch

from explorer.recorder import internals
from explorer.recorder.scene import Scene


@contextlib.contextmanager
def aside(scene: Scene) -> Iterator[None]:
    """Operations, modules and passes in it go unrecorded. The program's own modes and tensor subclasses still work."""
    was_muted, scene.thread.muted = scene.thread.muted, True
    try:
        # A pass then stays on this thread, which is the one that is muted.
        with random_state_kept(), torch.autograd.set_multithreading_enabled(False), internals.observed():
            yield
    finally:
        scene.thread.muted = was_muted


@contextlib.contextmanager
def random_state_kept() -> Iterator[None]:
    """That of Python, of NumPy, and of torch on the CPU and on each device that is in use."""
    with contextlib.ExitStack() as undo:
        undo.callback(random.setstate, random.getstate())
        undo.callback(np.random.set_state, np.random.get_state(legacy=False))
        undo.callback(torch.set_rng_state, torch.get_rng_state())
        for device in _devices_in_use():
            module = torch.get_device_module(device.type)
            undo.callback(module.set_rng_state, module.get_rng_state(device), device)
        yield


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
