"""Where the recorder touches PyTorch, besides its function mode: a few wrapped functions, and the optimizer hooks."""

import contextlib
import functools
import inspect
import sys
from collections.abc import Callable, Iterator
from multiprocessing.process import BaseProcess
from types import ModuleType
from typing import Any

import torch
from torch import nn
from torch.compiler import is_dynamo_compiling
from torch.optim.lr_scheduler import LRScheduler, ReduceLROnPlateau
from torch.optim.optimizer import register_optimizer_step_post_hook, register_optimizer_step_pre_hook

from explorer.recorder import compiled_calls, internals
from explorer.recorder.operations import Function, tensors_in
from explorer.recorder.step_hooks import StepHooks
from explorer.recorder.tags import Tags
from explorer.recorder.watcher import Watcher
from explorer.recorder.workers import Workers

Wrapper = Callable[..., Any]
WATCHED_BATCHES = 2
_CLIP_IN_STEP = "An optimizer clips inside its step(). The gradients that are shown for it are from before that."
_FUSED_FORWARDS = {
    kind.forward.__code__ for kind in (nn.MultiheadAttention, nn.TransformerEncoderLayer, nn.TransformerEncoder)
}


@contextlib.contextmanager
def installed(watcher: Watcher, workers: Workers) -> Iterator[None]:
    call_module = _module_call(watcher, nn.Module.__call__)
    watcher.scene.module_call = call_module.__code__
    # A function with two names is replaced under both, or pickle would refuse it.
    start_processes = workers.wrap_spawn(torch.multiprocessing.start_processes)
    total_norm = _unwatched(watcher, getattr(*internals.TOTAL_NORM))
    clip_by_norm = _clip_by_norm(watcher, getattr(*internals.CLIP_BY_NORM))
    replacements: dict[tuple[Any, str], object] = {
        internals.ENGINE: functools.partial(watcher.run_pass, getattr(*internals.ENGINE)),
        internals.FUNCTION_APPLY: classmethod(_function_apply(watcher)),
        (internals.SPAWN_MODULE, "start_processes"): start_processes,
        (torch.multiprocessing, "start_processes"): start_processes,
        (BaseProcess, "start"): workers.wrap_start(BaseProcess.start),
        (nn.Module, "__call__"): call_module,
        (nn.Parameter, "__new__"): staticmethod(_new_parameter(watcher, nn.Parameter.__new__)),
        (torch.optim.Optimizer, "add_param_group"): _add_param_group(watcher, torch.optim.Optimizer.add_param_group),
        (torch.optim.Optimizer, "zero_grad"): _zero_grad(watcher, torch.optim.Optimizer.zero_grad),
        internals.TOTAL_NORM: total_norm,
        (nn.utils, "get_total_norm"): total_norm,
        internals.CLIP_BY_NORM: clip_by_norm,
        (nn.utils, "clip_grads_with_norm_"): clip_by_norm,
        internals.NEXT_BATCH: _next_batch(watcher, getattr(*internals.NEXT_BATCH)),
        (LRScheduler, "step"): _scheduler_step(watcher, LRScheduler.step),
        (ReduceLROnPlateau, "step"): _scheduler_step(watcher, ReduceLROnPlateau.step),
        (nn.parallel.DistributedDataParallel, "__getattr__"): _wrapper_attribute(watcher, nn.Module.__getattr__),
        (torch.ScriptFunction, "__call__"): compiled_calls.scripted(watcher, torch.ScriptFunction.__call__),
        (torch.ScriptMethod, "__call__"): compiled_calls.scripted(watcher, torch.ScriptMethod.__call__),
        (torch.cuda.CUDAGraph, "replay"): _replay(watcher, torch.cuda.CUDAGraph.replay),
        (torch.utils, "swap_tensors"): _swap_tensors(watcher, torch.utils.swap_tensors),
    }
    if not watcher.schedule.always_full:
        replacements[torch.Tensor, "backward"] = _tensor_backward(watcher, torch.Tensor.backward)
    steps = StepHooks(watcher)
    with contextlib.ExitStack() as undo:
        for (owner, name), replacement in replacements.items():
            if name in vars(owner):
                undo.callback(setattr, owner, name, vars(owner)[name])
            else:
                undo.callback(delattr, owner, name)
            setattr(owner, name, replacement)
        undo.callback(setattr, torch.overrides, "__class__", type(torch.overrides))
        torch.overrides.__class__ = _overrides_hiding(watcher.mode)
        undo.callback(register_optimizer_step_pre_hook(steps.before).remove)
        undo.callback(register_optimizer_step_post_hook(steps.after).remove)
        undo.enter_context(internals.around_compiled_calls(functools.partial(compiled_calls.enter, watcher)))
        undo.callback(watcher.stand_down)
        watcher.dispatcher.tell("recording_began")
        watcher.switch()
        yield


def _module_call(watcher: Watcher, original: Wrapper) -> Wrapper:
    scene, dispatcher = watcher.scene, watcher.dispatcher

    @functools.wraps(original)
    def call_module(self: nn.Module, /, *args: Any, **kwargs: Any) -> Any:
        if is_dynamo_compiling() or watcher.resting or scene.thread.in_compiled:
            return original(self, *args, **kwargs)
        compiled = internals.is_compiled(self)
        followed = compiled or torch.is_grad_enabled()
        nothing_to_switch = watcher.full and watcher.mode_is_on
        if (nothing_to_switch and not followed) or not watcher.is_ours():
            return original(self, *args, **kwargs)
        watcher.before_module()
        if not (watcher.full and followed):
            return original(self, *args, **kwargs)
        outer, first = watcher.enter_module(self), internals.next_sequence_number()
        watcher.tell("module_given", args, kwargs)
        try:
            result = original(self, *args, **kwargs)
            if compiled:
                inputs = (*args, *self.parameters())
                scene.guarded(dispatcher.operation, Function("module"), inputs, kwargs, result, first, sys._getframe())
        finally:
            scene.thread.call = outer
        if isinstance(result, torch.Tensor):
            watcher.tell("module_returned", result, first, sys._getframe())
        return result

    call_module.__qualname__ = "Module.__call__"  # Pickle finds a function by this. The original has another name too.
    internals.never_compile(call_module, callees_too=False)
    internals.never_compile(internals.is_compiled, callees_too=True)
    return call_module


def _function_apply(watcher: Watcher) -> Wrapper:
    original = inspect.getattr_static(*internals.FUNCTION_APPLY)

    def applied(args: tuple[Any, ...], result: Any, first: int) -> None:
        if any(tensor.grad_fn is not None for tensor in tensors_in([result])):
            watcher.dispatcher.operation(Function("apply"), args, {}, result, first, sys._getframe())

    def apply(cls: Any, /, *args: Any, **kwargs: Any) -> Any:
        bound = original.__get__(None, cls)
        if (watcher.full or watcher.scene.options.check) and watcher.is_ours():
            watcher.tell("applying", cls, bound, args, kwargs)
        first = internals.next_sequence_number()
        result = bound(*args, **kwargs)
        if watcher.full and watcher.is_ours() and not internals.is_tracing():
            watcher.scene.guarded(applied, args, result, first)
        return result

    internals.never_compile(apply, callees_too=False)
    return apply


def _new_parameter(watcher: Watcher, original: Wrapper) -> Wrapper:
    @functools.wraps(original)
    def new(cls: type, /, *args: Any, **kwargs: Any) -> Any:
        parameter = original(cls, *args, **kwargs)
        if not is_dynamo_compiling() and watcher.is_ours():
            sources = tensors_in((*args, *kwargs.values()))
            watcher.tell("made_leaf", parameter, sources)
        return parameter

    return new


def _add_param_group(watcher: Watcher, original: Wrapper) -> Wrapper:
    def given(optimizer: torch.optim.Optimizer, group: object) -> None:
        watcher.schedule.has_optimizer = True
        tensors = tensors_in([group.get("params")]) if isinstance(group, dict) else []
        watcher.dispatcher.tell("optimizer_given", optimizer, tensors)

    @functools.wraps(original)
    def add_param_group(self: torch.optim.Optimizer, param_group: dict[str, Any]) -> Any:
        try:
            return original(self, param_group)
        finally:
            if watcher.is_ours():
                watcher.scene.guarded(given, self, param_group)

    return add_param_group


def _scheduler_step(watcher: Watcher, original: Wrapper) -> Wrapper:
    @functools.wraps(original)
    def step(self: LRScheduler, *args: Any, **kwargs: Any) -> Any:
        result = original(self, *args, **kwargs)
        # A scheduler's constructor takes step 0.
        if not is_dynamo_compiling() and watcher.is_ours() and self.last_epoch > 0:
            watcher.tell("scheduler_stepped", self.optimizer, isinstance(self, ReduceLROnPlateau))
        return result

    return step


def _wrapper_attribute(watcher: Watcher, original: Wrapper) -> Wrapper:
    @functools.wraps(original)
    def get_attribute(self: nn.Module, name: str) -> Any:
        if not is_dynamo_compiling() and name == "module" and watcher.full and watcher.is_ours():
            watcher.tell("unwrapped")
        return original(self, name)

    internals.never_compile(get_attribute, callees_too=True)
    return get_attribute


def _swap_tensors(watcher: Watcher, original: Wrapper) -> Wrapper:
    @functools.wraps(original)
    def swap_tensors(t1: torch.Tensor, t2: torch.Tensor) -> None:
        """It refuses tensors that have weak references."""
        with contextlib.ExitStack() as restore:
            restore.callback(watcher.scene.untag(t1))
            restore.callback(watcher.scene.untag(t2))
            original(t1, t2)

    return swap_tensors


def _replay(watcher: Watcher, original: Wrapper) -> Wrapper:
    """The graph may hold no pass and no step, or have been captured before the recording."""

    @functools.wraps(original)
    def replay(self: torch.cuda.CUDAGraph) -> Any:
        if not is_dynamo_compiling():
            watcher.scene.guarded(watcher.stand_aside, False)
        return original(self)

    internals.never_compile(replay, callees_too=False)
    return replay


def _unwatched(watcher: Watcher, original: Wrapper) -> Wrapper:
    """For a function of torch's that makes many calls, none of which tells anything."""

    @functools.wraps(original)
    def unwatched(*args: Any, **kwargs: Any) -> Any:
        if is_dynamo_compiling() or not watcher.full:
            return original(*args, **kwargs)
        with internals.mode_lifted(watcher.mode):
            return original(*args, **kwargs)

    return unwatched


def _zero_grad(watcher: Watcher, original: Wrapper) -> Wrapper:
    unwatched = _unwatched(watcher, original)

    @functools.wraps(original)
    def zero_grad(self: torch.optim.Optimizer, set_to_none: bool = True) -> None:
        if is_dynamo_compiling() or watcher.scene.thread.in_compiled:
            return original(self, set_to_none)
        if not (set_to_none and watcher.mode.on and watcher.is_ours()) or watcher.scene.thread.stepping:
            return original(self, set_to_none)
        with internals.unobserved():
            parameters = [tensor for group in self.param_groups for tensor in group["params"]]
            cleared = [tensor for tensor in parameters if tensor.is_leaf and tensor.grad is not None]
        unwatched(self, set_to_none)
        return watcher.tell("grads_assigned", cleared)

    internals.never_compile(zero_grad, callees_too=False)
    return zero_grad


def _clip_by_norm(watcher: Watcher, original: Wrapper) -> Wrapper:
    unwatched = _unwatched(watcher, original)

    @functools.wraps(original)
    def clip(parameters: Any, max_norm: float, total_norm: torch.Tensor, *args: Any, **kwargs: Any) -> None:
        tensors = [parameters] if isinstance(parameters, torch.Tensor) else list(parameters)
        unwatched(tensors, max_norm, total_norm, *args, **kwargs)
        if is_dynamo_compiling() or not watcher.full or not watcher.is_ours() or internals.is_capturing():
            return
        if watcher.scene.thread.stepping:
            watcher.scene.guarded(watcher.scene.log.notice, _CLIP_IN_STEP)
        else:
            watcher.tell("clipped", tensors, max_norm, total_norm)

    return clip


def _next_batch(watcher: Watcher, original: Wrapper) -> Wrapper:
    """A DataLoader may call torch for each item. Once some batches have stayed outside the graph, it runs unwatched."""
    plain_batches: Tags[int] = Tags()
    unwatched = _unwatched(watcher, original)

    @functools.wraps(original)
    def next_batch(self: Any) -> Any:
        if is_dynamo_compiling():
            return original(self)
        count, first = plain_batches.get(self) or 0, internals.next_sequence_number()
        batch = unwatched(self) if count >= WATCHED_BATCHES else original(self)
        plain_batches.set(self, count + 1 if internals.next_sequence_number() == first else 0)
        return batch

    return next_batch


def _tensor_backward(watcher: Watcher, original: Wrapper) -> Wrapper:
    """In a loop with no modules and no optimizer, this is the only place where the mode can be taken off."""

    @functools.wraps(original)
    def backward(self: torch.Tensor, *args: Any, **kwargs: Any) -> Any:
        if is_dynamo_compiling():
            return original(self, *args, **kwargs)
        watcher.switch()
        result = original(self, *args, **kwargs)
        watcher.switch()
        return result

    return backward


def _overrides_hiding(mode: object) -> type:
    """Attention layers give up their fused inference path under any function mode, and that changes their results.

    They alone are given a `has_torch_function` that overlooks ours. Compilers know the real one by its identity.
    """
    original = torch.overrides.has_torch_function

    def has_torch_function(tensors: Any) -> bool:
        with internals.mode_lifted(mode):
            return bool(original(tensors))

    class Overrides(ModuleType):
        def __getattribute__(self, name: str) -> Any:
            if name == "has_torch_function" and sys._getframe(1).f_code in _FUSED_FORWARDS:
                return has_torch_function
            return super().__getattribute__(name)

    return Overrides
