"""The optimizer hooks, which tell the watcher when a step's gradients are in place and when it has ended."""

import inspect
from typing import Any

import torch
from torch.compiler import is_dynamo_compiling

from explorer.recorder.watcher import Watcher
from explorer.trace.model import NOWHERE


class StepHooks:
    def __init__(self, watcher: Watcher) -> None:
        self._watcher = watcher
        self._scene = watcher.scene
        self._place = NOWHERE

    def before(self, optimizer: torch.optim.Optimizer, args: Any, kwargs: Any) -> Any:
        scene, thread = self._scene, self._scene.thread
        if is_dynamo_compiling():
            scene.changed_compiled = True  # The compiled code repeats an assignment, with no break in its graph.
            return None
        # A wrapper's inner step is the same step.
        if not self._watcher.is_ours() or thread.stepping:
            return None
        self._watcher.set_stepping(optimizer)
        with scene.log.lock:
            place = self._place = scene.places.here()
        positional = len(args) > 1 and list(inspect.signature(type(optimizer).step).parameters)[1:2] == ["closure"]
        closure: Any = args[1] if positional else kwargs.get("closure")
        if not callable(closure):
            return scene.guarded(self._watcher.step_began, optimizer, place)
        self._watcher.tell("closure_given", optimizer)

        def closure_then_step(*closure_args: Any, **closure_kwargs: Any) -> Any:
            """The gradients that count are those that the closure leaves."""
            self._watcher.set_stepping(None)
            loss = closure(*closure_args, **closure_kwargs)
            self._watcher.set_stepping(optimizer)
            scene.guarded(self._watcher.step_began, optimizer, place)
            return loss

        if positional:
            return (args[0], closure_then_step, *args[2:]), kwargs
        return args, kwargs | {"closure": closure_then_step}

    def after(self, optimizer: torch.optim.Optimizer, *_: Any) -> None:
        if is_dynamo_compiling() or self._scene.thread.stepping is not optimizer:
            return
        self._scene.thread.stepping = None
        self._scene.guarded(self._watcher.step_ended, optimizer, self._place)
        self._watcher.switch()
