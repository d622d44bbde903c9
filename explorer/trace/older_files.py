"""Tells the files that a run's other processes have written from those that an earlier run left at their paths."""

import contextlib
from collections.abc import Iterable, Iterator
from pathlib import Path

from explorer.trace import file
from explorer.trace.checks import TraceFileError
from explorer.trace.model import Trace


class OlderFiles:
    def __init__(self, paths: Iterable[Path] = ()) -> None:
        self._written = {path: _written(path) for path in paths}  # Before this run.

    def add(self, path: Path) -> None:
        self._written[path] = _written(path)

    def replacements(self) -> Iterator[tuple[Path, Trace]]:
        for path, written in list(self._written.items()):
            with contextlib.suppress(OSError, TraceFileError):
                if _written(path) != written:
                    yield path, file.load(path)

    def remove(self) -> None:
        """A process that recorded nothing must not be taken for the one before it."""
        for path, written in self._written.items():
            with contextlib.suppress(OSError):
                if _written(path) == written:
                    path.unlink()


def _written(path: Path) -> int | None:
    try:
        return path.stat().st_mtime_ns
    except OSError:
        return None
