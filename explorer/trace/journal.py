"""Keeps a trace file up to date while its recording runs, so that however the run ends, the file opens."""

import _thread
import contextlib
import os
import threading
from collections.abc import Callable
from pathlib import Path

from explorer.trace import file
from explorer.trace.model import Trace
from explorer.trace.records import Log, Record

SECONDS_BETWEEN_WRITES = 0.7
MOST_APPENDED = 24 * file.MB  # Unpacked. Then the file is written afresh, without the rows that were replaced.


class Journal:
    def __init__(self, path: Path, log: Log, tell: Callable[[str], None], before_write: Callable[[], None]) -> None:
        self._path = path
        self._log = log
        self._tell = tell
        self._before_write = before_write
        self._may_write = not self._has_older_run()  # That stays until there is something to put in its place.
        self._in_file: set[tuple[str, int]] = set()
        self._appended: int | None = None  # None when the file must be written afresh.
        self._writing = threading.Lock()
        self._closed = threading.Event()
        self._failing = False
        self.write()
        # Not a threading.Thread: a program that joins all its threads would wait for this one.
        _thread.start_new_thread(self._keep_writing, ())

    def take_over(self) -> None:
        """There is something worth keeping now."""
        self._may_write = True
        self.write()

    def write(self) -> None:
        with self._writing:
            if self._closed.is_set() or not self._may_write:
                return
            try:
                self._write_news()
            except (OSError, MemoryError) as error:
                self._failed(error)
            else:
                self._failing = False

    def close(self, trace: Trace) -> bool:
        """Replace the journal by the finished trace. False if an older file was left instead. Raises OSError."""
        with self._writing:
            self._closed.set()
            if not self._may_write and self._has_older_run():
                return False
            try:
                file.save(trace, self._path)
            except OSError:
                if self._appended is None:
                    raise
                self._append()  # There may be no room for a second copy, but enough for the end of the first.
            return True

    def _has_older_run(self) -> bool:
        """A newer file would also hide the files of its ranks."""
        return self._path.exists() or bool(file.saved_ranks(self._path))

    def _keep_writing(self) -> None:
        while not self._closed.wait(SECONDS_BETWEEN_WRITES):
            with contextlib.suppress(MemoryError):
                self._before_write()
                self.write()

    def _write_news(self) -> None:
        if self._appended is None or self._appended > MOST_APPENDED or not self._path.exists():
            self._write_afresh()
        else:
            self._append()

    def _write_afresh(self) -> None:
        self._appended = None
        with self._log.lock:
            self._log.take_changed()
            records = self._log.records()
        file.write_atomically(self._path, file.HEADER + file.frame(file.pack(records)))
        self._in_file = {(record.field, record.key) for record in records}
        self._appended = 0

    def _append(self) -> None:
        appended, self._appended = self._appended or 0, None  # A failure below loses records, or leaves half a frame.
        records = self._news()
        packed = file.pack(records)
        if appended + len(packed) > MOST_APPENDED:
            return self._write_afresh()
        if records:
            with self._path.open("ab") as journal:
                journal.write(file.frame(packed))
        else:
            os.utime(self._path)  # Tells a reader that the run is alive.
        self._appended = appended + len(packed)
        return None

    def _news(self) -> list[Record]:
        """A row that came and went between two writes never reaches the file."""
        with self._log.lock:
            changed = self._log.take_changed()
            gone = [(field, key) for field, key in self._in_file if key not in self._log.rows[field]]
        self._in_file.difference_update(gone)
        self._in_file.update((record.field, record.key) for record in changed)
        return changed + [Record(field, key, None) for field, key in gone]

    def _failed(self, error: Exception) -> None:
        if not self._failing:
            cause = getattr(error, "strerror", None) or "out of memory"
            self._tell(f"Cannot write {self._path}: {cause}. The program goes on, and the write will be tried again.")
        self._failing = True
