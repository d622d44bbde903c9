"""Keeps extra work away from the recorder, and from the program's random numbers, settings and output."""

import contextlib
import logging
import sys
import threading
import warnings
from collections.abc import Iterator
from typing import Any

import torch

from explorer.recorder import internals
from explorer.recorder.aside.fence import is_fenced
from explorer.recorder.aside.randomness import random_state_kept
from explorer.recorder.scene import Scene


@contextlib.contextmanager
def aside(scene: Scene) -> Iterator[None]:
    with _unrecorded(scene), random_state_kept(), _plain_torch(), _quiet():
        yield


@contextlib.contextmanager
def warnings_ignored() -> Iterator[None]:
    """Those of this thread."""
    filters: Any = warnings.filters  # catch_warnings would make Python show the program's own warnings again.
    ignore = ("ignore", _ThisThread(), Warning, None, 0)
    filters.insert(0, ignore)
    try:
        yield
    finally:
        filters.remove(ignore)


class _ThisThread:
    """Stands where a filter has the pattern for a warning's text."""

    def __init__(self) -> None:
        self._thread = threading.get_ident()

    def match(self, text: str) -> bool:
        return threading.get_ident() == self._thread


@contextlib.contextmanager
def _unrecorded(scene: Scene) -> Iterator[None]:
    was_muted, scene.thread.muted = scene.thread.muted, True
    try:
        # A pass then stays on this thread, which is the one that is muted.
        with torch.autograd.set_multithreading_enabled(False), internals.observed():
            yield
    finally:
        scene.thread.muted = was_muted


@contextlib.contextmanager
def _plain_torch() -> Iterator[None]:
    """Away from the program's autocast, checkpoints, compilers and dispatch modes."""
    with contextlib.ExitStack() as stack:
        stack.enter_context(internals.without_dispatch_modes())
        stack.enter_context(internals.outside_autocast())
        stack.enter_context(torch.autograd.graph.saved_tensors_hooks(torch.Tensor.detach, lambda tensor: tensor))
        stack.enter_context(torch.jit.optimized_execution(False))
        if "torch._dynamo" in sys.modules:
            stack.enter_context(torch.compiler.set_stance("force_eager"))
        yield


@contextlib.contextmanager
def _quiet() -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        stack.enter_context(warnings_ignored())
        stack.enter_context(contextlib.redirect_stdout(_Hushed(sys.stdout)))
        stack.enter_context(contextlib.redirect_stderr(_Hushed(sys.stderr)))
        stack.callback(logging.disable, logging.root.manager.disable)
        logging.disable()
        yield


class _Hushed:
    """A stream that still takes what other threads write."""

    def __init__(self, stream: Any) -> None:
        self._stream = stream

    def write(self, text: str) -> int:
        return len(text) if is_fenced() else int(self._stream.write(text))

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)
