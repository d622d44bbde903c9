"""How a recorded program ends: by being stopped, or with an error."""

import dis
import functools
import inspect
import itertools
import signal
import sys
import traceback
import weakref
from collections.abc import Iterable, Iterator
from pathlib import Path
from types import CodeType, FrameType

from explorer.recorder.places import Places
from explorer.trace.model import NOWHERE, Failure

LONGEST_MESSAGE = 4000


class Stop(BaseException):
    """Ends a recorded program early, and is not its error."""


class Terminated(BaseException):
    """SIGTERM. It is no KeyboardInterrupt, which many a loop catches in order to go on with what follows it."""


def stop_request(trace: Path) -> Path:
    """The page makes this file as it signals, since the program may have replaced the signal's handler."""
    return trace.with_name("stop")


class Insisting:
    """A bare `except:` swallowed the error. It is now raised again whenever a loop around this point would go on.

    Handlers and cleanups are left to run.
    """

    def __init__(self, error: type[BaseException], frames: Iterable[FrameType]) -> None:
        self._error = error
        self._jumps = {frame: _jumps_back(frame) for frame in frames}
        self._follow()

    def end(self) -> None:
        frames, self._jumps = self._jumps, {}
        sys.settrace(None)
        for frame in frames:
            frame.f_trace = None

    def _follow(self) -> None:
        for frame in self._jumps:
            frame.f_trace_opcodes = True
            frame.f_trace = functools.partial(self._before_instruction)  # An object that nothing else holds.
        if self._jumps:
            sys.settrace(lambda *_: None)

    def _before_instruction(self, frame: FrameType, event: str, _: object) -> None:
        if event == "opcode" and frame.f_lasti in self._jumps[frame]:
            weakref.finalize(frame.f_trace, self._follow)  # Python stops tracing, and drops a tracer that raises.
            raise self._error


def _jumps_back(frame: FrameType) -> set[int]:
    """The offsets of the instructions at which a loop around the frame's present point goes on.

    From Python 3.12 on, no `finally` covers a conditional jump back. So a `for` is stopped as it asks for its next
    item, and a `while` at the end of its condition.
    """
    steps = dict(_instructions(frame.f_code))
    offsets, condition_end = set(), 0
    for (previous_start, previous), (start, step) in itertools.pairwise(steps.items()):
        if "JUMP_BACKWARD" in step.opname and step.argval <= frame.f_lasti < step.offset:
            target = steps[step.argval]
            if target.opname == "FOR_ITER":
                offsets.add(step.argval)
            elif previous.opname.startswith("POP_JUMP_IF") and _line(step) <= _line(target):
                offsets.add(condition_end)
            else:
                offsets.add(start)
        condition_end = previous_start
    return offsets


def _line(step: dis.Instruction) -> int:
    return (step.positions and step.positions.lineno) or 0


def _instructions(code: CodeType) -> Iterator[tuple[int, dis.Instruction]]:
    """Each with the offset at which a tracer sees it, which is that of any prefix."""
    start = None
    for step in dis.get_instructions(code):
        start = step.offset if start is None else start
        if step.opname != "EXTENDED_ARG":
            yield start, step
            start = None


def is_cleaning_up() -> bool:
    """Whether the program is dealing with a stop, a Ctrl-C or an error that arose from one, or closes a generator."""
    error = sys.exception()
    while error and not isinstance(error, Stop | KeyboardInterrupt | GeneratorExit):
        error = error.__context__
    return error is not None


def answers_stop(error: BaseException, places: Places) -> bool:
    """An exit, an interrupt, or the script's own `raise` where it caught the stop or its signal. All else crashes."""
    if isinstance(error, SystemExit | KeyboardInterrupt):
        return True
    entry = error.__traceback__
    if entry is None or isinstance(error, AssertionError):
        return False
    if not isinstance(error.__context__, Stop) and not _is_from_signal_handler(error):
        return False
    while entry.tb_next:
        entry = entry.tb_next
    code = entry.tb_frame.f_code
    return places.is_users(code.co_filename) and dis.opname[code.co_code[entry.tb_lasti]] == "RAISE_VARARGS"


def _is_from_signal_handler(error: BaseException) -> bool:
    """Not a failure that the handler only passes on. After a handler returns, no error can be tied to the signal."""
    in_handler = any(_handles_sigterm(frame) for frame, _ in traceback.walk_tb(error.__traceback__))
    return in_handler and error.__context__ is None


def _handles_sigterm(frame: FrameType) -> bool:
    """Where the script has set another handler by now, its arguments still tell: the signal and a frame."""
    if frame.f_code is getattr(signal.getsignal(signal.SIGTERM), "__code__", None):
        return True
    names, rest, _, values = inspect.getargvalues(frame)
    extra = values.get(rest) if rest else None
    given = [*map(values.get, names), *(extra if isinstance(extra, tuple) else ())]
    has_signal = any(isinstance(value, int) and value == signal.SIGTERM for value in given)
    return has_signal and any(isinstance(value, FrameType) for value in given)


def failure_of(error: BaseException | None, places: Places) -> Failure | None:
    if error is None or isinstance(error, Stop) or (isinstance(error, SystemExit) and error.code in (None, 0)):
        return None
    lines = [(frame.f_code.co_filename, line) for frame, line in traceback.walk_tb(error.__traceback__)]
    if isinstance(error, SyntaxError) and error.filename:
        lines.append((error.filename, error.lineno or 1))
    own = [(filename, line) for filename, line in lines if places.is_users(filename)]
    message = _message(error)[:LONGEST_MESSAGE].encode(errors="backslashreplace").decode()
    return Failure(type=type(error).__name__, message=message, place=places.at_line(*own[-1]) if own else NOWHERE)


def _message(error: BaseException) -> str:
    if isinstance(error, SyntaxError) and error.filename:
        return str(error.msg)
    if isinstance(error, Terminated):
        return "the process got SIGTERM"
    if isinstance(error, SystemExit) and isinstance(error.code, int):
        return f"exit status {error.code}"
    try:
        return str(error)
    except BaseException as broken:
        return f"(its message raised {type(broken).__name__})"
