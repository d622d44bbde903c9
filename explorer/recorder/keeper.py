"""Finds the line that keeps old graphs alive by putting their tensors in a container."""

import gc
import sys
from collections.abc import Sized
from types import FrameType
from typing import Any

import torch

from explorer.recorder.registry import Registry
from explorer.trace import NOWHERE

MOST_LINES = 20_000


class Keeper:
    """No operation shows `history.append(loss)`. So find the container, then watch for the line that lengthens it."""

    def __init__(self, registry: Registry) -> None:
        self._registry = registry
        self.place = NOWHERE
        self.searched = False
        self._containers: list[Sized] = []
        self._length = 0
        self._line = NOWHERE
        self._lines_left = MOST_LINES

    def search(self, oldest_pass: int) -> None:
        self.searched = True
        tensors = [item for item in gc.get_objects() if issubclass(type(item), torch.Tensor)]
        origins = [(tensor, self._registry.origin(tensor.grad_fn)) for tensor in tensors]
        held = next(((t, o) for t, o in origins if o and o.mark and o.mark.number == oldest_pass), None)
        del tensors, origins
        if held is None:
            return
        level: list[Any] = [held[0]]
        self.place, held = held[1].place if held[1] else NOWHERE, None
        for _ in range(2):  # The tensor may sit in a tuple or a dict inside the container.
            level = [
                item for item in gc.get_referrers(*level) if type(item) in (list, tuple, dict) and item is not level
            ]
            self._containers += [item for item in level if len(item) > 2 and "__builtins__" not in _keys(item)]
        self._containers = [item for item in self._containers if item is not self._containers]
        if self._containers and sys.gettrace() is None:  # A debugger or a coverage tool comes first.
            self._length = sum(map(len, self._containers))
            sys.settrace(self._called)
            for frame in self._registry.places.user_frames():
                frame.f_trace = self._stepped

    def stop(self) -> None:
        self._containers = []
        if sys.gettrace() == self._called:
            sys.settrace(None)
            for frame in self._registry.places.user_frames():
                frame.f_trace = None

    def _called(self, frame: FrameType, event: str, _: object) -> Any:
        return self._stepped if self._registry.places.is_users(frame.f_code.co_filename) else None

    def _stepped(self, frame: FrameType, event: str, _: object) -> Any:
        self._lines_left -= 1
        if sum(map(len, self._containers)) > self._length:
            self.place = self._line or self.place
            return self.stop()
        self._line = self._registry.places.at_line(frame.f_code.co_filename, frame.f_lineno or 0)
        return self._stepped if self._lines_left > 0 else self.stop()


def _keys(container: object) -> Any:
    return container if isinstance(container, dict) else ()
