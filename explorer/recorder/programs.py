"""Runs a script, a notebook or a preset under a recording, in this process."""

import contextlib
import importlib.util
import os
import sys
import traceback
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from types import ModuleType

import torch

from explorer.recorder.recording import Recording, Stop
from explorer.trace import Source, Trace


def run_source(title: str, text: str) -> Trace:
    """Record a program of the project's own, leaving the random state as it was."""
    filename = f"<{title}>"
    with contextlib.suppress(Exception), Recording(title) as recording, torch.random.fork_rng(devices=[]):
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

    def before_pass(done: int) -> None:
        if stop_after is not None and done >= stop_after:
            recording._notice(f"The script was stopped after {done} passes, as asked.")
            raise Stop
        progress(done + 1)

    recording = Recording(path.name, before_pass)
    if path.suffix.lower() == ".ipynb":
        from explorer.recorder.notebooks import prepare
    else:
        prepare = _prepare_script
    with _as_main(path, arguments):
        run = prepare(path.absolute(), recording)
        try:
            with recording:
                run()
        except BaseException as error:
            if recording.trace.error and path.suffix.lower() != ".ipynb":
                _print_error(error)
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
    """Set the process up as `python script.py` does."""
    main, argv, search_path, folder = sys.modules["__main__"], sys.argv, sys.path, os.getcwd()
    sys.modules["__main__"], sys.argv = ModuleType("__main__"), [str(path), *arguments]
    sys.path = [str(path.resolve().parent), *search_path]
    try:
        yield
    finally:
        sys.modules["__main__"], sys.argv, sys.path = main, argv, search_path
        os.chdir(folder)


def _print_error(error: BaseException) -> None:
    """As Python would, without the recorder's own frames."""
    if isinstance(error, SystemExit):
        if not isinstance(error.code, int):
            print(error.code, file=sys.stderr)
        return
    report = traceback.TracebackException.from_exception(error)
    report.stack[:] = [frame for frame in report.stack if Path(frame.filename).parent != Path(__file__).parent]
    report.print()
