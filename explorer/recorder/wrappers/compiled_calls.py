"""Tells of each call of compiled or scripted code, and keeps the function mode away from it.

Under a mode, torch.compile breaks its graphs at other places. It also compiles anew for each stack of modes, and past
a limit it runs eagerly. Either would change the program's results.
"""

import contextlib
import functools
from collections.abc import Callable
from typing import Any

from explorer.recorder import internals
from explorer.recorder.watcher import Watcher


def enter(watcher: Watcher, function: int) -> Callable[[], None]:
    """A compiled function is about to run. Returns what to call after it."""
    thread = watcher.scene.thread
    if thread.in_compiled or not watcher.is_ours():
        return _nothing
    thread.in_compiled = True
    undo = contextlib.ExitStack()
    undo.enter_context(internals.mode_lifted(watcher.mode))
    if not internals.inside_backward():
        if watcher.full:
            watcher.tell("compiled_call_began", function)
        undo.callback(watcher.tell, "compiled_call_ended")
    return functools.partial(_leave, watcher, undo)


def scripted(watcher: Watcher, original: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(original)
    def call(self: object, /, *args: Any, **kwargs: Any) -> Any:
        leave = enter(watcher, id(self))
        try:
            return original(self, *args, **kwargs)
        finally:
            leave()

    internals.never_compile(call, callees_too=False)
    return call


def _leave(watcher: Watcher, undo: contextlib.ExitStack) -> None:
    watcher.scene.thread.in_compiled = False
    undo.close()
    watcher.switch()


def _nothing() -> None:
    pass


internals.never_compile(enter, callees_too=True)
internals.never_compile(_nothing, callees_too=True)
