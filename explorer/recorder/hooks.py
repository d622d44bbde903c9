"""Where the recorder touches PyTorch: a function mode, a few wrapped methods, and the optimizer hooks."""

import contextlib
import functools
import gc
import inspect
import os
import threading
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import nn
from torch.compiler import is_dynamo_compiling
from torch.optim.optimizer import register_optimizer_step_post_hook, register_optimizer_step_pre_hook

from explorer.recorder import internals
from explorer.recorder.notes import Call
from explorer.recorder.operations import Operation, classify, tensors_in
from explorer.recorder.passes import Passes
from explorer.recorder.registry import Registry

MOST_DEPTH = 32
_FUSED = (nn.MultiheadAttention, nn.TransformerEncoderLayer, nn.TransformerEncoder)


class Hooks(torch.overrides.TorchFunctionMode):
    def __init__(self, before_pass: Callable[[int], None]) -> None:
        super().__init__()
        self.registry = Registry()
        self._before_pass = before_pass
        self._operations: dict[Any, Operation | None] = {}
        self._owner = os.getpid(), threading.get_ident()
        self._stepping: object = None  # The optimizer whose own arithmetic is running.
        self._call_module = self._wrap_module_call(nn.Module.__call__)
        self.passes = Passes(self.registry, self, self.guarded, self._call_module.__code__)

    @contextlib.contextmanager
    def installed(self) -> Iterator[None]:
        with contextlib.ExitStack() as undo:
            for (owner, name), replacement in [
                (internals.ENGINE, functools.partial(self._run_engine, getattr(*internals.ENGINE))),
                (internals.FUNCTION_APPLY, classmethod(self._wrap_apply())),
                ((nn.Module, "__call__"), self._call_module),
                ((nn.Parameter, "__new__"), staticmethod(self._wrap_parameter(nn.Parameter.__new__))),
                ((torch.optim.Optimizer, "add_param_group"), self._wrap_group(torch.optim.Optimizer.add_param_group)),
                ((torch.utils, "swap_tensors"), functools.partial(self._swap, torch.utils.swap_tensors)),
            ]:
                restore = (setattr, owner, name, vars(owner)[name]) if name in vars(owner) else (delattr, owner, name)
                undo.callback(*restore)
                setattr(owner, name, replacement)
            undo.callback(register_optimizer_step_pre_hook(self._before_step).remove)
            undo.callback(register_optimizer_step_post_hook(self._after_step).remove)
            undo.callback(self.passes.keeper.stop)
            undo.callback(setattr, self, "_owner", (0, 0))  # The program may have kept a wrapped function.
            undo.callback(internals.remove_mode, self)
            internals.add_mode(self)
            yield

    def guarded(self, observer: Callable[..., object], *args: Any) -> None:
        """A fault in the recorder must cost the user a fact, never their run."""
        try:
            with internals.unobserved():
                observer(*args)
        except Exception as error:
            what = f"{type(error).__name__}: {error}".partition("\n")[0][:200]
            self.registry.notice(f"The recorder could not follow part of this program ({what}).")

    def _is_ours(self) -> bool:
        """Other threads and forked DataLoader workers pass straight through."""
        return self._owner == (os.getpid(), threading.get_ident())

    def __torch_function__(self, func: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if is_dynamo_compiling():
            return func(*args, **kwargs)
        if func not in self._operations:
            self._operations[func] = classify(func)
        operation = self._operations[func]
        if operation is None or self._stepping or self._owner[0] != os.getpid() or internals.is_tracing():
            return func(*args, **kwargs)
        first = internals.next_sequence_number()
        result = func(*args, **kwargs)
        self.guarded(self.passes.forward.observe, operation, args, kwargs, result, first)
        return result

    def _wrap_module_call(self, original: Callable[..., Any]) -> Callable[..., Any]:
        def call_module(module: nn.Module, /, *args: Any, **kwargs: Any) -> Any:
            if is_dynamo_compiling() or internals.compiler_is_watching():
                return original(module, *args, **kwargs)
            if not self._is_ours() and not (self.registry.host and internals.inside_backward()):
                return original(module, *args, **kwargs)
            outer, first = self._enter(module), internals.next_sequence_number()
            try:
                if _must_run_unwatched(module):
                    with internals.mode_lifted(self):
                        result = original(module, *args, **kwargs)
                    inputs = (*args, *module.parameters())
                    self.guarded(self.passes.forward.observe, Operation("module"), inputs, kwargs, result, first)
                else:
                    result = original(module, *args, **kwargs)
            finally:
                self.registry.call = outer
            self.guarded(self.passes.forward.returned, result, first)
            return result

        internals.never_compile(call_module, callees_too=False)
        return call_module

    def _enter(self, module: nn.Module) -> Call | None:
        registry, outer = self.registry, self.registry.call
        self._stepping = None  # In case a step raised, and its second hook never ran.
        parent = registry.caller
        depth = parent.depth + 1 if parent else 0
        if depth < MOST_DEPTH:
            distributed = isinstance(module, nn.parallel.DistributedDataParallel)
            synchronized = bool(module.require_backward_grad_sync) if distributed else None
            registry.call = Call(parent, registry.modules.of(module), type(module).__name__, depth, synchronized)
        return outer

    def _wrap_apply(self) -> Callable[..., Any]:
        original = inspect.getattr_static(*internals.FUNCTION_APPLY)

        def apply(function: Any, /, *args: Any, **kwargs: Any) -> Any:
            first = internals.next_sequence_number()
            result = original.__get__(None, function)(*args, **kwargs)
            if self._is_ours():
                self.guarded(self.passes.forward.applied, args, result, first)
            return result

        internals.never_compile(apply, callees_too=False)
        return apply

    def _wrap_parameter(self, original: Callable[..., Any]) -> Callable[..., Any]:
        def new(kind: type, /, *args: Any, **kwargs: Any) -> Any:
            parameter = original(kind, *args, **kwargs)
            if not is_dynamo_compiling() and self._is_ours():
                self.guarded(self.passes.forward.wrapped, parameter, tensors_in((*args, *kwargs.values())))
            return parameter

        return new

    def _wrap_group(self, original: Callable[..., Any]) -> Callable[..., Any]:
        def add_param_group(optimizer: torch.optim.Optimizer, param_group: dict[str, Any]) -> Any:
            try:
                return original(optimizer, param_group)
            finally:
                if self._is_ours():
                    self.guarded(self.passes.changes.given, optimizer, param_group)

        return add_param_group

    def _swap(self, original: Callable[..., None], one: torch.Tensor, other: torch.Tensor) -> None:
        """swap_tensors refuses tensors that have weak references."""
        with self.registry.tensors.released(one), self.registry.tensors.released(other):
            original(one, other)

    def _run_engine(self, original: Callable[..., Any], outputs: Any, *args: Any, **kwargs: Any) -> Any:
        passes = self.passes
        if passes.current and internals.inside_backward():
            if kwargs.get("accumulate_grad"):
                self.guarded(passes.current.attach, outputs)
            return original(outputs, *args, **kwargs)
        if not self._is_ours():
            self.registry.notice("Passes that ran on other threads were not recorded.")
            return original(outputs, *args, **kwargs)
        if internals.is_tracing():
            return original(outputs, *args, **kwargs)
        _, keep_graph, create_graph, inputs, *_ = args
        self._stepping = None
        self._before_pass(passes.count)
        with _collector_paused():
            try:
                self.guarded(passes.begin, outputs, keep_graph, create_graph)
                results = original(outputs, *args, **kwargs)
            except BaseException as error:
                self.guarded(passes.end, inputs, (), kwargs["accumulate_grad"], error)
                raise
            self.guarded(passes.end, inputs, results, kwargs["accumulate_grad"], None)
        return results

    def _before_step(self, optimizer: torch.optim.Optimizer, args: Any, kwargs: Any) -> Any:
        if is_dynamo_compiling() or not self._is_ours() or self._stepping:  # A wrapper's inner step is the same step.
            return None
        self._stepping, place = optimizer, self.registry.places.here()
        positional = len(args) > 1 and list(inspect.signature(type(optimizer).step).parameters)[1:2] == ["closure"]
        closure: Any = args[1] if positional else kwargs.get("closure")
        if not callable(closure):
            return self.guarded(self.passes.changes.step, optimizer, place)

        def closure_then_step(*closure_args: Any, **closure_kwargs: Any) -> Any:
            """The gradients that count are those that the closure leaves."""
            self._stepping = None
            loss = closure(*closure_args, **closure_kwargs)
            self._stepping = optimizer
            self.guarded(self.passes.changes.step, optimizer, place)
            return loss

        return (
            ((args[0], closure_then_step, *args[2:]), kwargs)
            if positional
            else (args, kwargs | {"closure": closure_then_step})
        )

    def _after_step(self, optimizer: torch.optim.Optimizer, *_: Any) -> None:
        if not is_dynamo_compiling() and self._stepping is optimizer:
            self._stepping = None


@contextlib.contextmanager
def _collector_paused() -> Iterator[None]:
    """A pass makes several short-lived objects for each node. Scanning them for cycles took a third of its time."""
    was_on = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_on:
            gc.enable()


def _must_run_unwatched(module: nn.Module) -> bool:
    """Any function mode turns off the fused inference path of these modules, and that changes low bits."""
    if isinstance(module, _FUSED) and not module.training:
        with internals.unobserved():
            return not (torch.is_grad_enabled() and all(p.requires_grad for p in module.parameters()))
    return internals.is_compiled(module)


internals.never_compile(Hooks.guarded, callees_too=True)
internals.never_compile(Hooks._is_ours, callees_too=True)
internals.never_compile(Hooks._run_engine, callees_too=False)
internals.never_compile(Hooks.__torch_function__, callees_too=True)
internals.never_compile(internals.compiler_is_watching, callees_too=True)
