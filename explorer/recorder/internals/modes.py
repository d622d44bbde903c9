"""Function modes, dispatch modes, transforms and compilers."""

import functools
import sys
from collections.abc import Callable
from types import FrameType, ModuleType
from typing import Any

import torch
import torch.utils._python_dispatch

from explorer.recorder.internals.lookup import find
from explorer.recorder.internals.nodes import inside_backward

unobserved = find("_C.DisableTorchFunction")
observed = find("_C._EnableTorchFunction")
inside_transform: Callable[[], bool] = find("_C._are_functorch_transforms_active")
_outside_transforms = find("_C._DisableFuncTorch")
_outside_dispatch_modes = find("_C._DisableTorchDispatch")
outside_autocast = find("_C._DisableAutocast")
without_dispatch_modes = find("utils._python_dispatch._disable_current_modes")
_SchemaInfo = find("_C._SchemaInfo")
_push_mode = find("_C._push_on_torch_function_stack")
_pop_mode = find("_C._pop_torch_function_stack")
_mode_count = find("_C._len_torch_function_stack")
_dispatch_mode = find("_C._get_dispatch_mode")
dispatch_mode_count = find("_C._len_torch_dispatch_stack")
_jit_is_tracing = find("_C._is_tracing")
_frames = find("_C._dynamo.eval_frame")
_FAKE = find("_C._TorchDispatchModeKey.FAKE")
_OWN_MODULES = {
    *("torch", "torch._tensor", "torch.functional", "torch.nn.functional"),
    *("torch._C", "torch._C._nn", "torch._C._linalg", "torch._C._special", "torch._C._fft"),
}
BOOKKEEPING = "_record_function"  # How the names of functions that compute nothing begin.
GRAD_SWITCH = "_set_grad_enabled"


class measuring:
    """Hides the recorder's own arithmetic from autocast, torch.func and the program's dispatch modes."""

    __slots__ = ("_guards",)

    def __enter__(self) -> None:
        self._guards = _outside_transforms(), _outside_dispatch_modes(), outside_autocast()
        for guard in self._guards:
            guard.__enter__()

    def __exit__(self, *_: object) -> None:
        for guard in reversed(self._guards):
            guard.__exit__(None, None, None)


def is_bare_grad_switch(frame: FrameType) -> bool:
    """For the caller of GRAD_SWITCH. Torch's own blocks, such as `no_grad`, go through `set_grad_enabled` too."""
    if frame.f_code.co_qualname != "set_grad_enabled.__init__" or frame.f_back is None:
        return False
    return not frame.f_back.f_globals.get("__name__", "").startswith("torch.")


def enters_grad_block(frame: FrameType) -> bool:
    return frame.f_code.co_qualname == "set_grad_enabled.__enter__"


def is_tracing() -> bool:
    """True while a compiler runs code to capture it, and would capture the recorder's own operations too."""
    return _jit_is_tracing() or (dispatch_mode_count() > 0 and _dispatch_mode(_FAKE) is not None)


def never_compile(function: Callable[..., Any], callees_too: bool) -> None:
    skip, default = _frames._FrameAction.SKIP, _frames._FrameAction.DEFAULT
    _frames.set_code_exec_strategy(
        function.__code__, _frames._FrameExecStrategy(skip, skip if callees_too else default)
    )


def add_mode(mode: object) -> bool:
    """Put `mode` under the program's own modes, which pop whatever is on top when they end.

    A default device's mode must stay at the bottom. While that is lifted, this refuses.
    """
    devices = sys.modules.get("torch.utils._device")
    if not _mode_count() and not (devices and devices.CURRENT_DEVICE is not None):
        _push_mode(mode)
        return True
    stack = [_pop_mode() for _ in range(_mode_count())][::-1]
    below = int(bool(devices and stack and _is_default_device(stack[0], devices)))
    possible = bool(below or not devices or devices.CURRENT_DEVICE is None or inside_backward())
    if possible and mode not in stack:
        stack.insert(below, mode)
    for other in stack:
        _push_mode(other)
    return possible


def _is_default_device(mode: object, devices: ModuleType) -> bool:
    """`with torch.device(...)` pushes the same kind of mode without entering it, and pops whatever is on top."""
    return isinstance(mode, devices.DeviceContext) and hasattr(mode, "old_device")


def remove_mode(mode: object) -> bool:
    """Take `mode` off this thread's stack, wherever in it it is. False if it was not there."""
    if not _mode_count():
        return False
    top = _pop_mode()
    if top is mode:
        return True
    found = remove_mode(mode)
    _push_mode(top)
    return found


class mode_lifted:
    """A class, since it is entered several times a step and a generator costs more."""

    __slots__ = ("_mode", "_was_there")

    def __init__(self, mode: object) -> None:
        self._mode = mode

    def __enter__(self) -> None:
        self._was_there = remove_mode(self._mode)

    def __exit__(self, *_: object) -> None:
        if self._was_there:
            add_mode(self._mode)


class EagerDispatchMode(torch.utils._python_dispatch.TorchDispatchMode):
    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # That would import the compiler, which takes seconds.


def written_arguments(kernel: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> list[Any]:
    """The arguments that a kernel may write to."""
    return [args[at] if at < len(args) else kwargs.get(name) for at, name in _written_positions(kernel)]


def draws_random_numbers(kernel: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
    """Attention's kernels are marked as doing so, but without dropout they draw none."""
    if torch.Tag.nondeterministic_seeded not in kernel.tags:
        return False
    for at, argument in enumerate(kernel._schema.arguments):
        if argument.name == "dropout_p":
            return bool(args[at] if at < len(args) else kwargs.get(argument.name, argument.default_value))
    return True


def takes(kernel: Any, name: str) -> bool:
    return any(argument.name == name for argument in kernel._schema.arguments)


def is_torchs_own(function: Callable[..., Any]) -> bool:
    """Not an operator from a library, nor a function of the program's that honours function modes."""
    return getattr(getattr(function, "__objclass__", function), "__module__", None) in _OWN_MODULES


@functools.cache
def _written_positions(kernel: Any) -> list[tuple[int, str]]:
    info = _SchemaInfo(kernel._schema)  # Unlike the schema, it knows that batch norm updates its statistics.
    return [
        (at, argument.name) for at, argument in enumerate(kernel._schema.arguments) if info.is_mutable(argument.name)
    ]
