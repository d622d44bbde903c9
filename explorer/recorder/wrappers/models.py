"""Wrappers for what builds and runs a model."""

import contextlib
import functools
import inspect
import sys
from types import ModuleType
from typing import Any

import torch
from torch import nn
from torch.compiler import is_dynamo_compiling

from explorer.recorder import internals
from explorer.recorder.operations import Function, tensors_in
from explorer.recorder.watcher import Watcher
from explorer.recorder.wrappers import Wrapper

_FUSED_FORWARDS = {
    kind.forward.__code__ for kind in (nn.MultiheadAttention, nn.TransformerEncoderLayer, nn.TransformerEncoder)
}


def wrap_module_call(watcher: Watcher, original: Wrapper) -> Wrapper:
    scene, dispatcher = watcher.scene, watcher.dispatcher

    @functools.wraps(original)
    def call_module(self: nn.Module, /, *args: Any, **kwargs: Any) -> Any:
        if is_dynamo_compiling() or watcher.resting or scene.thread.in_compiled:
            return original(self, *args, **kwargs)
        compiled = internals.is_compiled(self)
        followed = compiled or torch.is_grad_enabled()
        if (watcher.full and not followed) or not watcher.is_ours():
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


def wrap_function_apply(watcher: Watcher) -> Wrapper:
    original = inspect.getattr_static(*internals.FUNCTION_APPLY)

    def applied(args: tuple[Any, ...], result: Any, first: int) -> None:
        if not all(map(internals.is_leaf, tensors_in([result]))):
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


def wrap_new_parameter(watcher: Watcher, original: Wrapper) -> Wrapper:
    @functools.wraps(original)
    def new(cls: type, /, *args: Any, **kwargs: Any) -> Any:
        parameter = original(cls, *args, **kwargs)
        if not is_dynamo_compiling() and watcher.is_ours():
            sources = tensors_in((*args, *kwargs.values()))
            watcher.tell("made_leaf", parameter, sources)
        return parameter

    return new


def wrap_ddp_attribute(watcher: Watcher, original: Wrapper) -> Wrapper:
    @functools.wraps(original)
    def get_attribute(self: nn.Module, name: str) -> Any:
        if not is_dynamo_compiling() and name == "module" and watcher.full and watcher.is_ours():
            watcher.tell("unwrapped")
        return original(self, name)

    internals.never_compile(get_attribute, callees_too=True)
    return get_attribute


def wrap_swap_tensors(watcher: Watcher, original: Wrapper) -> Wrapper:
    @functools.wraps(original)
    def swap_tensors(t1: torch.Tensor, t2: torch.Tensor) -> None:
        """It refuses tensors that have weak references."""
        with contextlib.ExitStack() as restore:
            restore.callback(watcher.scene.untag(t1))
            restore.callback(watcher.scene.untag(t2))
            original(t1, t2)

    return swap_tensors


def overrides_hiding(mode: object) -> type:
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
