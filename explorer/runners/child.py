"""Records a program in a process of its own, so that nothing it does can reach the caller."""

import atexit
import contextlib
import os
import re
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Sequence
from pathlib import Path

from explorer.recorder.ending import stop_request
from explorer.recorder.options import Options
from explorer.runners import ctrl_c

MOST_LINES, MOST_BYTES = 300, 100_000
SECONDS_TO_CLEAN_UP = 20
_ESCAPE_CODES = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")


class Child:
    """One run. Its trace is at `path` from the start, and grows there until `close`."""

    def __init__(self, target: str, arguments: Sequence[str], options: Options, keep_output: bool) -> None:
        """With `keep_output`, what the program prints goes to `output`, and not to this process's terminal."""
        self._folder = tempfile.TemporaryDirectory(ignore_cleanup_errors=True)
        self.path = Path(self._folder.name, "run.gradtrace")
        self.started = time.monotonic()
        self.stopping = False
        self._printed = b""
        command = [sys.executable, "-u", "-m", "explorer", "record", target, "-o", str(self.path), "--as-child"]
        self._process = subprocess.Popen(
            [*command, *options.flags(), "--", *arguments],
            stdin=subprocess.DEVNULL if keep_output and _in_background() else None,
            stdout=subprocess.PIPE if keep_output else None,
            stderr=subprocess.STDOUT if keep_output else None,
            bufsize=0,  # A prompt has no line end.
            env=os.environ | {"PYTHONIOENCODING": "utf-8"} if keep_output else None,
            creationflags=getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0) if keep_output else 0,
        )
        threading.Thread(target=self._read, daemon=True).start()
        atexit.register(self.end)

    @property
    def status(self) -> int | None:
        """None while it runs, and minus the signal's number if one ended it."""
        return self._process.poll()

    @property
    def output(self) -> str:
        text = _ESCAPE_CODES.sub("", self._printed.decode(errors="replace"))
        return "\n".join(text.splitlines()[-MOST_LINES:])

    def wait(self) -> int:
        return self._process.wait()

    def stop(self) -> None:
        """The first time, ask. The second time, kill."""
        if self.stopping:
            self._process.kill()
        else:
            stop_request(self.path).touch()
            self._process.send_signal(getattr(signal, "CTRL_BREAK_EVENT", signal.SIGTERM))
        self.stopping = True

    def end(self) -> None:
        """Close, but let the program finish a cleanup first, such as saving a checkpoint. Ctrl-C cuts that short."""
        if self.status is None:
            signal.signal(signal.SIGINT, signal.default_int_handler)  # The server had a handler of its own.
            with contextlib.suppress(KeyboardInterrupt):
                if ctrl_c.reached_children():
                    self._wait_for_cleanup()
                if not self.stopping:
                    self.stop()
                self._wait_for_cleanup()
        self.close()

    def close(self) -> None:
        atexit.unregister(self.end)
        self._process.kill()
        self._process.wait()
        self._folder.cleanup()

    def _wait_for_cleanup(self) -> None:
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(SECONDS_TO_CLEAN_UP)

    def _read(self) -> None:
        while self._process.stdout and (printed := self._process.stdout.read(MOST_BYTES)):
            self._printed = (self._printed + printed)[-MOST_BYTES:]


def _in_background() -> bool:
    """A background job that reads its terminal is suspended, and the server with it."""
    try:
        return sys.platform != "win32" and os.tcgetpgrp(0) != os.getpgrp()
    except OSError:  # Standard input is not this process's terminal.
        return False
