"""Turns what a user names on the command line into a trace."""

import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import parse_qsl

from explorer import storage
from explorer.presets import PRESETS
from explorer.presets.preset import Preset, Settings
from explorer.trace import Trace

PROGRAMS = (".py", ".ipynb")
SECONDS_BETWEEN_REPORTS = 1.0


class TargetError(ValueError):
    """The target cannot be read. The message is one line."""


@dataclass(frozen=True)
class Target:
    path: Path | None = None
    preset: Preset | None = None
    settings: Settings | None = None

    @property
    def is_program(self) -> bool:
        return self.path is not None and self.path.suffix.lower() in PROGRAMS


def parse(text: str) -> Target:
    """A path, or preset:NAME with any settings after a "?", as in the app's URL."""
    if not text.startswith("preset:"):
        if not Path(text).is_file():
            raise TargetError(f"{text}: {'this is a folder' if Path(text).is_dir() else 'no such file'}.")
        return Target(Path(text))
    name, _, query = text.removeprefix("preset:").partition("?")
    if name not in PRESETS:
        raise TargetError(f"There is no preset {name!r}. The presets are {', '.join(PRESETS)}.")
    given = dict(parse_qsl(query, keep_blank_values=True))
    settings, bad = PRESETS[name].settings(given)
    if bad := bad + [key for key in given if key not in settings]:
        raise TargetError(
            f"{bad[0]}={given[bad[0]]} is not a setting of {name}. Its settings are {', '.join(settings)}."
        )
    return Target(None, PRESETS[name], settings)


def run_preset(preset: Preset, settings: Settings, stop_after: int | None = None) -> Trace:
    from explorer.recorder.programs import run_source

    return run_source(f"{preset.key}.py", preset.program(settings), stop_after)


def trace_of(target: Target, arguments: Sequence[str] = (), stop_after: int | None = None) -> Trace:
    try:
        if target.path is None:
            assert target.preset and target.settings
            return run_preset(target.preset, target.settings, stop_after)
        if not target.is_program:
            return storage.load(target.path)
        from explorer.recorder.programs import run_file

        progress = _Progress()
        try:
            return run_file(target.path, arguments, stop_after, progress.report)
        finally:
            progress.erase()
    except ImportError as error:
        raise TargetError(str(error)) from None
    except (OSError, ValueError) as error:
        raise TargetError(f"{target.path}: {getattr(error, 'strerror', None) or error}") from None


def record_command(script: Path, output: Path, arguments: Sequence[str], stop_after: int | None) -> list[str]:
    options = ["--quiet", *(["--stop-after", str(stop_after)] if stop_after else [])]
    return [
        sys.executable,
        "-u",
        "-m",
        "explorer",
        "record",
        str(script.absolute()),
        "-o",
        str(output),
        *options,
        "--",
        *arguments,
    ]


def trace_in_child(target: Target, arguments: Sequence[str], stop_after: int | None) -> Trace:
    """A program gets a process of its own, so that it cannot leave seeds or modules behind for the next."""
    if not (target.path and target.is_program):
        return trace_of(target)
    with tempfile.TemporaryDirectory() as folder:
        output = Path(folder, "run.gradtrace")
        status = subprocess.run(record_command(target.path, output, arguments, stop_after)).returncode
        if not output.exists():
            raise TargetError(f"{target.path} ended with status {status} and left no trace.")
        return storage.load(output)


class _Progress:
    """On standard error: one line rewritten in a terminal, and a line now and then in a log."""

    def __init__(self) -> None:
        self._stream, self._last, self._shown = sys.stderr, 0.0, False
        self._wait = SECONDS_BETWEEN_REPORTS

    def report(self, passes: int) -> None:
        self._last = self._last or time.monotonic()
        if time.monotonic() - self._last < self._wait or self._stream.closed:
            return
        self._last, self._shown = time.monotonic(), self._stream.isatty()
        self._wait = self._wait if self._shown else min(self._wait * 1.2, 30)
        print(f"recording: pass {passes:,}", end="\r" if self._shown else "\n", file=self._stream, flush=True)

    def erase(self) -> None:
        if self._shown and not self._stream.closed:
            print("\033[K", end="", file=self._stream, flush=True)
