"""The function mode, through which the recorder sees each torch function that the program calls."""

import sys
import warnings
from collections.abc import Callable
from typing import Any

import torch
from torch.compiler import is_dynamo_compiling

from explorer.recorder import internals, warning_lines
from explorer.recorder.operations import RANDOM_INSIDE, Function, classify
from explorer.recorder.scene import Scene

_TOLD_BEFORE = {internals.GRAD_SWITCH, "detach_", *RANDOM_INSIDE}


class Mode(torch.overrides.TorchFunctionMode):
    def __init__(
        self, scene: Scene, observer: Callable[..., None], forward_began: Callable[[], None], tell: Callable[..., None]
    ) -> None:
        super().__init__()
        self.on = False
        self.closing = False  # The next node that is made ends the stretch that is recorded in full.
        self._scene = scene
        self._observer = observer
        self._forward_began = forward_began
        self._tell = tell
        self._functions: dict[Any, Function | None] = {}

    def __torch_function__(self, func: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if is_dynamo_compiling() or not self.on:
            return func(*args, **kwargs)
        if not warnings.filters or warnings.filters[0] is not warning_lines.FILTER:
            warning_lines.put_filter_first()
        try:
            function = self._functions[func]
        except KeyError:
            function = self._functions[func] = classify(func)
        if function is None:
            return func(*args, **kwargs)
        caller = sys._getframe(1)
        if function.attribute and internals.gathers_for_clipping(caller):
            return func(*args, **kwargs)
        scene = self._scene
        if scene.thread.stepping or scene.thread.muted or internals.is_tracing():
            return func(*args, **kwargs)
        if function.name in _TOLD_BEFORE:
            if function.name == internals.GRAD_SWITCH:
                self._tell("switching_grad", any(args), caller)
                return func(*args, **kwargs)
            if function.name == "detach_":
                self._tell("detaching", args[0])
            else:
                self._tell("drawing")
        first = internals.next_sequence_number()
        try:
            result = func(*args, **kwargs)
        except Exception:
            self._tell("refused", args)
            raise
        if self.closing and internals.next_sequence_number() > first:
            self._forward_began()
            return result
        with scene.log.lock, internals.unobserved():  # As `scene.guarded` does, but this runs for every call.
            try:
                self._observer(function, args, kwargs, result, first, caller)
            except Exception as error:
                scene.fault(error)
        return result


internals.never_compile(Mode.__torch_function__, callees_too=True)
