"""What the recorder needs of torch.compile, without importing it: that takes seconds."""

import contextlib
import functools
import sys
from collections.abc import Callable, Iterator
from types import ModuleType
from typing import Any

import wrapt

from explorer.recorder.internals.modes import never_compile

AroundCall = Callable[[int], Callable[[], None]]  # Takes an id for the function, and returns what to call after it.
_FRAMES = "torch._dynamo.eval_frame"
_HOOKS = "enter_exit_hooks"
_around_calls: list[AroundCall] = []


def compiles_backward() -> bool:
    """Whether compiled autograd is on."""
    module = sys.modules.get("torch._dynamo.compiled_autograd")
    return bool(module and module.compiled_autograd_enabled)


@contextlib.contextmanager
def around_compiled_calls(hook: AroundCall) -> Iterator[None]:
    """Also around those of functions that were compiled before."""
    _extend_hooks_on_import()
    _around_calls.append(hook)
    try:
        yield
    finally:
        _around_calls.remove(hook)


class _WithOurs:
    """Stands for the list of hooks that the compiler keeps for one function, and adds ours without storing them."""

    def __init__(self, context: object) -> None:
        self._function = id(context)
        self._own = vars(context)[_HOOKS]
        self.append = self._own.append

    def __iter__(self) -> Iterator[Callable[[], object]]:
        return iter([*self._own, *(functools.partial(hook, self._function) for hook in _around_calls)])


def _get_hooks(context: object) -> Any:
    return _WithOurs(context) if _around_calls and not _is_switched_off() else vars(context)[_HOOKS]


def _is_switched_off() -> bool:
    """The function then runs as it is written, and can be seen."""
    frames = sys.modules[_FRAMES]
    return bool(frames.config.disable or frames._stance.stance == "force_eager")


def _set_hooks(context: object, hooks: list[Any]) -> None:
    vars(context)[_HOOKS] = hooks


@functools.cache
def _extend_hooks_on_import() -> None:
    def extend(frames: ModuleType) -> None:
        setattr(frames._TorchDynamoContext, _HOOKS, property(_get_hooks, _set_hooks))

    wrapt.register_post_import_hook(extend, _FRAMES)


never_compile(_get_hooks, callees_too=True)
never_compile(_set_hooks, callees_too=True)
