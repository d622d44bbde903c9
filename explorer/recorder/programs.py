"""Runs a script, a notebook or a preset under a recording, in this process."""

import contextlib
import importlib.util
import os
import sys
import traceback
import warnings
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from types import ModuleType

import numpy as np
import torch

from explorer.recorder.recording import Recording, Stop
from explorer.trace import Source, Trace


def run_source(title: str, text: str, stop_after: int | None = None) -> Trace:
    """Record a program of the project's own, leaving the random state as it was."""
    filename, recording = f"<{title}>", Recording(title, stop_after)
    with contextlib.suppress(Exception, Stop), recording, torch.random.fork_rng(devices=[]):
        recording._add_source(filename, Source(title, text))
        exec(compile(text, filename, "exec"), {"__name__": "__main__"})
    return recording.trace


def run_file(
    path: Path,
    arguments: Sequence[str] = (),
    stop_after: int | None = None,
    progress: Callable[[int], None] = lambda passes: None,
) -> Trace:
    """Record a script or a notebook. Its errors end up in the trace; OSError and ValueError mean it is unreadable."""
    recording, process, is_notebook = (
        Recording(path.name, stop_after, progress),
        os.getpid(),
        path.suffix.lower() == ".ipynb",
    )
    if is_notebook:
        from explorer.recorder.notebooks import prepare
    else:
        prepare = _prepare_script
    run = prepare(path.absolute(), recording)
    with _as_main(path, arguments):
        try:
            with recording:
                run()
        except BaseException as error:
            if os.getpid() != process:
                raise
            if recording.trace.error and not is_notebook:
                _print_error(error)
    if os.getpid() != process:  # A fork of the script has reached its end. Only the parent reports.
        sys.exit(0)
    return recording.trace


def _prepare_script(path: Path, recording: Recording) -> Callable[[], None]:
    content = path.read_bytes()
    try:
        text = importlib.util.decode_source(content)
    except (SyntaxError, UnicodeError):  # Compiling will fail too, and say on which line.
        text = content.decode(errors="replace")

    def run() -> None:
        recording._add_source(str(path), Source(path.name, text))
        if content.startswith((b"\xff\xfe", b"\xfe\xff")):
            raise SyntaxError("the file is UTF-16, which Python cannot run: save it as UTF-8", (str(path), 1, 1, ""))
        main = sys.modules["__main__"]
        main.__file__ = str(path)
        exec(compile(content, str(path), "exec", dont_inherit=True), vars(main))

    return run


@contextlib.contextmanager
def _as_main(path: Path, arguments: Sequence[str]) -> Iterator[None]:
    """Set the process up as `python script.py` does. The module stays, for the script's threads and exit handlers."""
    sys.modules["__main__"], sys.argv = ModuleType("__main__"), [str(path), *arguments]
    folder = str(path.resolve().parent)
    sys.path.insert(0, folder)
    try:
        with warnings.catch_warnings(), np.errstate(**np.geterr()):
            yield
    finally:  # Last from now on, so that the script's neighbours shadow nothing that the report imports.
        sys.path.sort(key=lambda entry: entry == folder)


def _print_error(error: BaseException) -> None:
    """As Python would, without the recorder's own frames."""
    if isinstance(error, SystemExit):
        if not isinstance(error.code, int):
            print(error.code, file=sys.stderr)
        return
    report = traceback.TracebackException.from_exception(error)
    report.stack[:] = [frame for frame in report.stack if Path(frame.filename).parent != Path(__file__).parent]
    report.print()
