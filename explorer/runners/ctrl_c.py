"""Notices a Ctrl-C in this process, whichever handler takes it. A server puts its own in place."""

import contextlib
import functools
import signal
import socket
import sys


@functools.cache
def listen() -> tuple[socket.socket, socket.socket]:
    """Python writes each signal's number to the second socket. Call this on the main thread."""
    reader, writer = socket.socketpair()
    reader.setblocking(False)
    writer.setblocking(False)
    signal.set_wakeup_fd(writer.fileno(), warn_on_full_buffer=False)
    return reader, writer


def reached_children() -> bool:
    """A terminal sends it to them too, except to those that Windows runs in a group of their own."""
    reader, _ = listen()
    with contextlib.suppress(BlockingIOError):
        return sys.platform != "win32" and signal.SIGINT in reader.recv(4096, socket.MSG_PEEK)
    return False
