"""Keeps Python's cycle collector out of work that makes many objects and frees them itself."""

import contextlib
import gc
from collections.abc import Iterator


@contextlib.contextmanager
def collector_paused() -> Iterator[None]:
    """A pass or a page makes several objects for each node. Scanning them for cycles took up to a third of its time."""
    if not gc.isenabled():  # Whoever turned it off, perhaps on another thread, turns it on again.
        yield
        return
    gc.disable()
    try:
        yield
    finally:
        gc.enable()
