"""Gives a warning the line, and so the filters, that it would have had without the recorder's frames on the stack.

PyTorch warns from C++, where nothing can be wrapped. So a filter lets through each warning that names one of those
frames, and instead of being shown it is raised again at the right one.
"""

import contextlib
import re
import sys
import traceback
import warnings
from collections.abc import Callable, Iterator
from types import FrameType
from typing import Any

import torch

from explorer.recorder import internals

Show = Callable[[warnings.WarningMessage], None]

SHOW = warnings, "_showwarnmsg"  # Unlike `showwarning`, programs and `catch_warnings` leave it alone.
_IN_BETWEEN = re.compile(r"explorer\.recorder\.(mode|watcher|wrappers\.\w+)$")  # These call torch for the program.
FILTER = "always", None, Warning, _IN_BETWEEN, 0


def put_filter_first() -> None:
    """Not by `filterwarnings`, which would make Python show the program's own warnings again."""
    remove_filter()
    filters: Any = warnings.filters
    filters.insert(0, FILTER)


def remove_filter() -> None:
    filters: Any = warnings.filters
    with contextlib.suppress(ValueError):
        filters.remove(FILTER)


def wrap_show(original: Show) -> Show:
    def show(warning: warnings.WarningMessage) -> None:
        stack = [frame for frame, _ in traceback.walk_stack(sys._getframe(1))]
        lines = [(frame.f_code.co_filename, frame.f_lineno) for frame in stack]
        named = warning.filename, warning.lineno
        level = lines.index(named) if named in lines else None
        if level is None or not _is_in_between(stack[level]):
            return original(warning)
        return _warn_again(warning, _without_recorder(stack), level)

    internals.never_compile(show, callees_too=True)
    return show


def _is_in_between(frame: FrameType) -> bool:
    return bool(_IN_BETWEEN.match(str(frame.f_globals.get("__name__"))))


def _without_recorder(stack: list[FrameType]) -> list[FrameType]:
    """A function that is written in Python hands itself to the function mode, which calls it a second time."""
    plain = []
    frames: Iterator[FrameType] = iter(stack)
    for frame in frames:
        if not _is_in_between(frame):
            plain.append(frame)
        elif frame.f_back and frame.f_back.f_code is torch.overrides.handle_torch_function.__code__:
            next(frames)  # That.
            next(frames)  # The function's first call.
    return plain


def _warn_again(warning: warnings.WarningMessage, stack: list[FrameType], level: int) -> None:
    filename, line, variables = "sys", 1, vars(sys)  # As Python has it, where the stack is not that deep.
    if level < len(stack):
        frame = stack[level]
        filename, line, variables = frame.f_code.co_filename, frame.f_lineno, frame.f_globals
    warnings.warn_explicit(
        warning.message,
        warning.category,
        filename,
        line,
        module=variables.get("__name__", "<string>"),
        registry=variables.setdefault("__warningregistry__", {}),
        source=warning.source,
    )
