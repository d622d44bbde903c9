"""A script that runs in the command's own process takes the command with it if it calls os._exit."""

import contextlib
import functools
import os
import sys
from collections.abc import Callable, Iterator

_LOST = (
    "Error: The script called os._exit, which ends this command before it has a result. "
    "Save a trace with `autograd-explorer record`, and give that as the target."
)


@contextlib.contextmanager
def told_as_failure() -> Iterator[None]:
    """Otherwise the command would pass in silence."""
    real_exit = os._exit
    os._exit = functools.partial(_exit, real_exit, os.getpid())  # type: ignore[assignment]
    try:
        yield
    finally:
        os._exit = real_exit


def _exit(real_exit: Callable[[int], None], owner: int, status: int) -> None:
    if os.getpid() != owner:  # A fork ends this way.
        real_exit(status)
    with contextlib.suppress(OSError, ValueError):
        print(_LOST, file=sys.__stderr__, flush=True)
    real_exit(status or 1)
