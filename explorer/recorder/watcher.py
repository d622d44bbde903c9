"""Follows the program through its passes and steps, and sends each to the probes or to the light watch."""

import contextlib
import itertools
import sys
import threading
from collections.abc import Callable
from typing import Any

import torch
from torch import nn

from explorer.recorder import internals
from explorer.recorder.backward import EngineCall
from explorer.recorder.calls import Call
from explorer.recorder.dispatcher import Dispatcher, all_probes
from explorer.recorder.light import LightWatch
from explorer.recorder.mode import Mode
from explorer.recorder.scene import Scene
from explorer.recorder.schedule import Schedule
from explorer.recorder.tags import Tags
from explorer.trace.collector import collector_paused
from explorer.trace.model import NOWHERE, PlaceId

AroundPass = Callable[[int], contextlib.AbstractContextManager[None]]  # Takes the pass's number.
MOST_DEPTH = 32
PROMPT_STEPS = 2
IDLE_SECONDS = 0.4
_CAPTURE = "The recorder stands aside while a CUDA graph is captured, and does not see the graph's replays."
_COMPILED_AUTOGRAD = (
    "Hooks would change compiled autograd's results, so the rest of the run was only watched lightly. "
    "Turn it off to record a pass in full."
)


class Watcher:
    def __init__(self, scene: Scene, schedule: Schedule, thread: int, around_pass: AroundPass) -> None:
        self.scene = scene
        self.schedule = schedule
        self.passes = 0
        self._thread: int | None = thread
        self._around_pass = around_pass
        self._running: EngineCall | None = None
        self._step_in_hooks: PlaceId | None = None
        self._steps_since_pass = 0
        self._has_stepped: Tags[bool] = scene.tags()
        self._light = LightWatch(scene)
        self.dispatcher = Dispatcher(scene, all_probes(scene, self._watch_this_thread))
        self.tell = scene.hook(self.dispatcher.tell)
        self.mode: Mode = Mode(scene, self.dispatcher.operation, self._forward_began, self.tell)
        self._mode_is_on = False
        self.full = schedule.full
        self.resting = False  # The pass to come is a light one, and the function mode is off.

    def is_ours(self) -> bool:
        """The thread that started the recording is, and so are the engine's while they run its pass."""
        if self.scene.thread.muted:
            return False
        return self._thread == threading.get_ident() or (self._running is not None and internals.inside_backward())

    def switch(self) -> None:
        """Put the function mode on or off, as the schedule says. That cannot be done from inside a torch function."""
        scheduled = self.schedule.full
        if self.resting and not scheduled:
            return
        if self._thread != threading.get_ident() or self._running or self.scene.thread.muted:
            return
        self.full |= scheduled
        self.mode.on = self.full
        self.mode.closing = self.full and not scheduled
        thread = self.scene.thread
        wanted = self.full and not thread.stepping  # An optimizer's own arithmetic tells nothing.
        if not thread.in_compiled:  # There, it is off until the call ends.
            if wanted and not self._mode_is_on:
                self._mode_is_on = internals.add_mode(self.mode)
            elif self._mode_is_on and not wanted:
                self._mode_is_on = not internals.remove_mode(self.mode)
        self.resting = not self.full and not self._mode_is_on

    def _watch_this_thread(self) -> None:
        if not self.scene.thread.in_compiled:
            internals.add_mode(self.mode)

    def set_stepping(self, optimizer: torch.optim.Optimizer | None) -> None:
        self.scene.thread.stepping = optimizer
        self.switch()

    def stand_down(self) -> None:
        """The program may have kept a wrapped function, and a forked process keeps them all."""
        self._thread = self._running = None
        self.mode.on = self.full = False
        internals.remove_mode(self.mode)

    def finish(self) -> None:
        self._light.file_steps()
        self.dispatcher.tell("recording_ended")
        self.scene.settle()

    def settle_if_idle(self) -> None:
        """Called from the journal's thread, which must never wait for a device."""
        scene = self.scene
        if self._running or scene.changes.empty or scene.meter.needs_device:
            return
        if scene.changes.seconds_idle() > IDLE_SECONDS:
            scene.settle()

    def _forward_began(self) -> None:
        """What follows a full pass, such as a hand-written step, belongs to it. The next forward does not."""
        if not self.scene.thread.muted:
            self.full = self.mode.on = self.mode.closing = False

    def enter_module(self, module: nn.Module) -> Call | None:
        """Returns the call to go back to."""
        scene = self.scene
        outer, parent = scene.thread.call, scene.caller
        depth = parent.depth + 1 if parent else 0
        if parent is None:
            self.tell("module_entered", module)
        if depth < MOST_DEPTH:
            distributed = nn.parallel.DistributedDataParallel in type(module).__mro__  # isinstance is slow.
            scene.thread.call = Call(
                parent=parent,
                module=scene.leaves.names.module(module),
                kind=type(module).__name__,
                depth=depth,
                synchronized=bool(module.require_backward_grad_sync) if distributed else None,
            )
        return outer

    def before_module(self) -> None:
        self.scene.thread.stepping = None  # In case a step raised, and its second hook never ran.
        if self.mode.closing and torch.is_grad_enabled():
            self._forward_began()
        if self.full != self._mode_is_on:
            self.switch()

    def run_pass(self, engine: Callable[..., Any], outputs: Any, *args: Any, **kwargs: Any) -> Any:
        scene = self.scene
        if scene.thread.muted:
            return engine(outputs, *args, **kwargs)
        if self._running and internals.inside_backward():
            if kwargs.get("accumulate_grad"):
                scene.guarded(self.dispatcher.follow if self.full else self._light.follow, outputs)
        elif not self.is_ours():
            if self._thread is not None and not internals.is_tracing():
                scene.guarded(scene.log.notice, "Passes that ran on other threads were not recorded.")
        elif internals.is_capturing():
            scene.guarded(self.stand_aside, kwargs["accumulate_grad"])
        elif not internals.is_tracing():
            with self._around_pass(self.passes + 1):
                return self._watch_pass(engine, outputs, args, kwargs)
        return engine(outputs, *args, **kwargs)

    def _watch_pass(self, engine: Callable[..., Any], outputs: Any, args: tuple[Any, ...], kwargs: Any) -> Any:
        scene = self.scene
        seeds, keep_graph, create_graph, inputs, *_ = args
        scene.thread.stepping = None
        if self.mode.closing:
            self._forward_began()
        with collector_paused():
            self.passes += 1
            with scene.log.lock:
                scene.pass_place = scene.places.here()
            call = EngineCall(
                number=self.passes,
                kind="backward" if kwargs["accumulate_grad"] else "grad",
                place=scene.pass_place,
                outputs=outputs,
                seeds=seeds,
                inputs=inputs,
                keep_graph=keep_graph,
                create_graph=create_graph,
            )
            self._running = call
            scene.places.waiting = threading.get_ident(), sys._getframe(1)
            self._steps_since_pass = 0
            try:
                scene.guarded(self._begin_pass, call)
                results = engine(outputs, *args, **kwargs)
                call.results = results if call.kind == "grad" else ()
                return results
            except BaseException as error:
                call.failed(error)
                raise
            finally:
                scene.places.waiting = None
                scene.guarded(self._end_pass, call)
                scene.guarded(self._count_if_lost, call.number)
                self._running, scene.pass_place = None, NOWHERE
                self.switch()

    def _begin_pass(self, call: EngineCall) -> None:
        self._light.file_steps()
        if self.full and internals.compiles_backward():
            self.scene.log.notice(_COMPILED_AUTOGRAD)
            self.schedule.only_light = True
            self._forward_began()
        if self.full:
            self.dispatcher.begin_pass(call)
        else:
            self._light.follow(call.outputs, call.kind)

    def _end_pass(self, call: EngineCall) -> None:
        self.schedule.pass_ended(call.kind, call.place, self.full)
        if self._step_in_hooks is not None:
            self.schedule.stepped(self._step_in_hooks)
            self._step_in_hooks = None
        if self.full:
            self._light.forget()
            self.dispatcher.end_pass()
        else:
            self._light.pass_ended(call)

    def _count_if_lost(self, number: int) -> None:
        """A fault of the recorder's may have kept the pass from being filed."""
        if self.scene.retention.last_pass != number:
            self.scene.settle()
            self.scene.retention.add_lost_pass(number)

    def step_began(self, optimizer: torch.optim.Optimizer, place: PlaceId) -> None:
        if internals.is_capturing():
            return self.stand_aside(changes_leaves=True)
        parameters = [tensor for group in optimizer.param_groups for tensor in group["params"] if tensor.is_leaf]
        present = itertools.filterfalse(nn.parameter.is_lazy, parameters)
        leaves = [p for p in present if p.requires_grad or p.grad is not None]  # An optimizer goes by .grad alone.
        self._steps_since_pass += 1
        if not self._has_stepped.get(optimizer):
            self.dispatcher.tell("first_step_began", optimizer, leaves)
        if not leaves:
            self.dispatcher.tell("stepped_frozen", optimizer, place, self.passes)
        if self.full:
            self._light.file_steps()
            self.dispatcher.tell("step_began", optimizer, leaves, place)
        else:
            self._light.step(optimizer, leaves, place, may_wait=self._may_wait())
        return None

    def step_ended(self, optimizer: torch.optim.Optimizer, place: PlaceId) -> None:
        if internals.is_capturing():
            return
        if not self._has_stepped.get(optimizer):
            self._has_stepped.set(optimizer, True)
            self.dispatcher.tell("first_step_ended", optimizer)
        if self.full:
            self.dispatcher.tell("step_ended", optimizer)
        if not self.schedule.always_full:
            self._light.step_ended(optimizer)
        if self._running:
            self._step_in_hooks = place
            return
        if self._may_wait() or not self.scene.meter.needs_device:
            self.scene.settle()
        self.schedule.stepped(place)

    def stand_aside(self, changes_leaves: bool) -> None:
        if changes_leaves:
            self.scene.miss_part_of_loop(_CAPTURE)
        else:  # As for a forward alone, or for make_graphed_callables, whose replays are nodes of ordinary passes.
            self.scene.log.notice(_CAPTURE)

    def _may_wait(self) -> bool:
        """With an optimizer for each parameter, the later ones' figures come with the next pass's."""
        return self._steps_since_pass <= PROMPT_STEPS and not self._running


internals.never_compile(Watcher.is_ours, callees_too=True)
internals.never_compile(Watcher.run_pass, callees_too=False)
internals.never_compile(Watcher._watch_pass, callees_too=False)
internals.never_compile(Watcher.switch, callees_too=True)
internals.never_compile(Scene.guarded, callees_too=True)
internals.never_compile(internals.is_capturing, callees_too=True)
