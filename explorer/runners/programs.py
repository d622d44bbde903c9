"""Runs a script, a module, a notebook or a preset under a recording, in this process."""

import contextlib
import os
import sys
import traceback
import warnings
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from types import ModuleType

import wrapt

from explorer.recorder.ending import Stop
from explorer.recorder.options import Options
from explorer.recorder.recording import Recording
from explorer.runners.marks import rules_marks
from explorer.runners.script import prepare_module, prepare_script
from explorer.runners.signals import ending_on_signal
from explorer.trace.model import Source, Trace

_PACKAGE = Path(__file__).parents[1]


def use_one_core() -> None:
    import torch

    torch.set_num_threads(1)


def run_source(text: str, options: Options) -> Trace:
    """Record a program of the project's own, leaving the random state as it was."""
    import torch

    filename, recording = f"<{options.title}>", Recording(options, rules_marks)
    with contextlib.suppress(Exception, Stop), recording, torch.random.fork_rng(devices=[]):
        recording.add_source(filename, Source(options.title, text))
        exec(compile(text, filename, "exec"), {"__name__": "__main__"})
    return recording.trace


def run_program(
    program: Path | str,
    arguments: Sequence[str],
    options: Options,
    on_pass: Callable[[int], None] = lambda number: None,
    on_signal: type[BaseException] | None = None,
) -> Recording:
    """Record a file, or the module of that name. `on_signal` is what SIGTERM raises in it.

    Its errors end up in the trace. OSError and ValueError mean that it is unreadable, and ImportError that this torch
    cannot be recorded.
    """
    recording = Recording(options, rules_marks, wait_for_torch=True)
    recording.on_pass = on_pass
    is_notebook = isinstance(program, Path) and program.suffix.lower() == ".ipynb"
    run, process = _prepare(program, is_notebook, recording), os.getpid()
    with _as_main(program, arguments), _watching_torch(recording) as start, ending_on_signal(recording, on_signal):
        try:
            with recording:
                start()
                run()
        except BaseException as error:
            if os.getpid() != process or not recording.ended:
                raise
            if (recording.trace.error or isinstance(error, Exception)) and not is_notebook:
                _print_error(error)
    if os.getpid() != process:  # A fork of the script has reached its end. Only the parent reports.
        sys.exit(0)
    if recording.trace.ending == "stopped" or recording.terminated:
        recording.workers.stop(other_processes_too=not recording.terminated)
    return recording


def _prepare(program: Path | str, is_notebook: bool, recording: Recording) -> Callable[[], None]:
    if isinstance(program, str):
        return prepare_module(program, recording)
    if not is_notebook:
        return prepare_script(program.absolute(), recording)
    from explorer.runners.notebook import prepare_notebook

    return prepare_notebook(program.absolute(), recording)


@contextlib.contextmanager
def _watching_torch(recording: Recording) -> Iterator[Callable[[], None]]:
    """The script imports torch and NumPy itself, so that what it sets in the environment first still counts."""
    unsupported: list[ImportError] = []

    def watch(_: ModuleType) -> None:
        try:
            recording.watch()
        except ImportError as error:
            unsupported.append(error)
            raise Stop from None

    try:
        yield lambda: wrapt.register_post_import_hook(watch, "torch")
    finally:
        if numpy := sys.modules.get("numpy"):
            numpy.seterr(all="warn", under="ignore")  # The script may have made its warnings fatal.
    if unsupported:
        raise unsupported[0]


@contextlib.contextmanager
def _as_main(program: Path | str, arguments: Sequence[str]) -> Iterator[None]:
    """The module stays afterwards, for the script's threads and exit handlers."""
    sys.modules["__main__"] = ModuleType("__main__")
    sys.argv = [str(program), *arguments]
    folder = os.getcwd() if isinstance(program, str) else str(program.resolve().parent)
    sys.path.insert(0, folder)
    try:
        with warnings.catch_warnings():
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
    report.stack[:] = [frame for frame in report.stack if not Path(frame.filename).is_relative_to(_PACKAGE)]
    report.print()
