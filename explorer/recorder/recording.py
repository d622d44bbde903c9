"""One recording, from start to Trace."""

import contextlib
import sys
import threading
import traceback
from collections.abc import Callable
from types import TracebackType
from typing import Any

import torch

from explorer.recorder import internals
from explorer.recorder.hooks import Hooks
from explorer.recorder.registry import Registry
from explorer.recorder.walk import Walk
from explorer.trace import NOWHERE, Failure, Pass, Source, Trace

# Seeds, the default dtype and the hooks are shared by all threads, so recordings take turns.
_turn = threading.Lock()
_inside = threading.local()


class Stop(BaseException):
    """Ends a recorded program early, and is not its error."""


class Recording:
    """A context manager that watches the PyTorch code inside it. Afterwards, `trace` is what it saw."""

    def __init__(
        self, title: str = "", stop_after: int | None = None, progress: Callable[[int], None] = lambda count: None
    ) -> None:
        self._title, self._stop_after, self._progress = title, stop_after, progress
        self._stopped = False
        self._trace: Trace | None = None
        self._undo = contextlib.ExitStack()

    @property
    def trace(self) -> Trace:
        if self._trace is None:
            raise RuntimeError("The trace is ready once the `with record()` block has ended.")
        return self._trace

    def __enter__(self) -> "Recording":
        if getattr(_inside, "recording", False):
            raise RuntimeError("A recording is already running on this thread: record() cannot be nested.")
        with contextlib.ExitStack() as undo:
            undo.enter_context(_turn)
            _inside.recording = True
            undo.callback(setattr, _inside, "recording", False)
            self._hooks = Hooks(self._before_pass)
            undo.enter_context(self._hooks.installed())
            self._undo = undo.pop_all()
        return self

    def __exit__(self, kind: object, error: BaseException | None, _: TracebackType | None) -> None:
        self._undo.close()
        registry, passes = self._hooks.registry, self._hooks.passes
        del self._hooks
        passes.changes.flush()
        graphs, events = passes.retention.finish()
        if lost := passes.retention.first_lost:
            registry.notice(f"From pass {lost:,} on, too many passes were unusual to keep: a fault may be missed.")
        failure = _failure(registry, error)
        with internals.unobserved():
            leaves = registry.finish()
        self._trace = Trace(
            self._title or next((source.name for source in registry.places.sources if not source.cell), "recording"),
            str(torch.__version__),
            tuple(registry.places.sources),
            tuple(registry.places.places),
            leaves,
            graphs,
            events,
            tuple(passes.retention.history),
            tuple(passes.changes.optimizers),
            passes.forward.cuts.finish(),
            tuple(passes.forward.broadcasts.found),
            tuple(passes.changes.non_leaf_uses.values()),
            passes.keeper.place,
            tuple(registry.notices),
            failure,
        )

    def _before_pass(self, done: int) -> None:
        if self._stop_after is None or done < self._stop_after:
            return self._progress(done + 1)
        self._notice(f"The script was stopped after pass {done}, as asked.")
        if self._stopped:  # A bare `except:` caught it last time. Raise again from inside that handler.
            sys.settrace(lambda *_: None)
            for frame in self._hooks.registry.places.user_frames():
                frame.f_trace = _stop_at_next_line
        self._stopped = True
        raise Stop

    def _add_source(self, filename: str, source: Source) -> None:
        self._hooks.registry.places.add_source(filename, source)

    def _notice(self, text: str) -> None:
        self._hooks.registry.notice(text)


def _stop_at_next_line(_: object, event: str, __: object) -> Any:
    if event == "line":
        raise Stop
    return _stop_at_next_line


def _failure(registry: Registry, error: BaseException | None) -> Failure | None:
    if error is None or isinstance(error, Stop) or (isinstance(error, SystemExit) and error.code in (None, 0)):
        return None
    lines = [(frame.f_code.co_filename, line) for frame, line in traceback.walk_tb(error.__traceback__)]
    message = str(error)
    if isinstance(error, SyntaxError) and error.filename:
        lines, message = [*lines, (error.filename, error.lineno or 1)], error.msg
    elif isinstance(error, SystemExit) and isinstance(error.code, int):
        message = f"exit status {error.code}"
    own = [(filename, line) for filename, line in lines if registry.places.is_users(filename)]
    message = message[:4000].encode(errors="backslashreplace").decode()
    return Failure(type(error).__name__, message, registry.places.at_line(*own[-1]) if own else NOWHERE)


def structure(tensor: torch.Tensor) -> Trace:
    """The graph behind a tensor, as a trace of one pass in which nothing ran."""
    if not isinstance(tensor, torch.Tensor):
        raise TypeError(f"graph() takes a tensor, not {type(tensor).__name__}.")
    registry = Registry()
    with internals.unobserved():
        if not tensor.requires_grad:
            raise ValueError("This tensor has no backward graph: it does not require grad.")
        walk = Walk(registry)
        walk.extend((tensor,))
        graph, leaves = walk.graph(), registry.finish()
        for node in walk.found:
            node.metadata.pop(registry.key, None)
    event = Pass(1, "backward", NOWHERE, 0, False, None, (), (), ())
    return Trace("graph", str(torch.__version__), (), tuple(registry.places.places[:1]), leaves, (graph,), (event,))
