"""Ends a recorded program on a signal, in a way that keeps its trace."""

import _thread
import contextlib
import os
import signal
import time
from collections.abc import Iterator

from explorer.recorder.ending import Stop, is_cleaning_up, stop_request
from explorer.recorder.recording import Recording

SECONDS_BETWEEN_TRIES = 0.5
_SIGNALS = [getattr(signal, name) for name in ("SIGTERM", "SIGBREAK") if hasattr(signal, name)]


@contextlib.contextmanager
def ending_on_signal(recording: Recording, error: type[BaseException] | None) -> Iterator[None]:
    if error is None:
        yield
        return
    owner, insisting = os.getpid(), False
    if error is Stop and recording.options.output:
        recording.stop_was_asked = stop_request(recording.options.output).exists

    def handler(number: int, _: object) -> None:
        nonlocal insisting
        if os.getpid() != owner:
            os._exit(128 + number)
        if error is Stop and not insisting:
            insisting = True
            _thread.start_new_thread(_insist, (recording, number, _thread.get_ident()))
        if recording.running and not (error is Stop and is_cleaning_up()):
            recording.interrupt(error)

    for number in _SIGNALS:
        signal.signal(number, handler)
    try:
        yield
    finally:
        for number in _SIGNALS:
            signal.signal(number, signal.SIG_IGN if insisting else signal.SIG_DFL)


def _insist(recording: Recording, number: int, main_thread: int) -> None:
    """A bare `except:` may have swallowed the stop, in a loop that runs no further pass."""
    time.sleep(SECONDS_BETWEEN_TRIES)
    while recording.running:
        if hasattr(signal, "pthread_kill"):
            signal.pthread_kill(main_thread, number)  # Unlike the other way, this also ends a sleep.
        else:
            _thread.interrupt_main(signal.Signals(number))
        time.sleep(SECONDS_BETWEEN_TRIES)
