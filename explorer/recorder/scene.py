"""What all probes share: where the program is, and the tools to measure it and to write down what they find."""

import functools
import itertools
import os
import threading
from collections import deque
from collections.abc import Callable
from types import CodeType, FrameType
from typing import Any

from explorer.recorder import internals
from explorer.recorder.calls import Call, Origin, Stretch
from explorer.recorder.change_queue import ChangeQueue
from explorer.recorder.leaves import Leaves
from explorer.recorder.meter import Meter
from explorer.recorder.options import Options
from explorer.recorder.places import Places, Site
from explorer.recorder.tags import Tags
from explorer.recorder.walk import LiveNode
from explorer.trace.model import NOWHERE, PlaceId
from explorer.trace.records import Log
from explorer.trace.retention import Retention

RAISE_FAULTS = "AUTOGRAD_EXPLORER_RAISE"  # Set in the environment, it lets the recorder's own errors through.
MOST_STRETCHES = 256
_LOOP_UNSEEN = "Part of the loop may be missing, so clearing, clipping, stepping and accumulation were not checked."


class ThreadState(threading.local):
    call: Call | None = None
    stepping: object = None  # The optimizer whose own arithmetic is running.
    muted: bool = False  # The recorder is running the user's code for its own ends.
    in_compiled: bool = False


class Scene:
    def __init__(self, log: Log, places: Places, retention: Retention, options: Options) -> None:
        self.options = options
        self.log = log
        self.places = places
        self.retention = retention
        self.clock = itertools.count(1)
        self.thread = ThreadState()
        self.origin_key = object()
        self.module_call: CodeType | None = None  # Each frame of it on the stack is one module that is running.
        self.pass_place: PlaceId = NOWHERE
        self.changed_compiled = False  # Compiled code has changed a leaf or its .grad.
        self.compiled_stretches: deque[Stretch] = deque(maxlen=MOST_STRETCHES)
        self.faulted = False
        self.python_nodes: dict[int, list[LiveNode]] = {}  # By thread: those whose Python backward is running.
        self._all_tags: list[Tags[Any]] = []
        self.meter = Meter(retention.timeline, self.fault)
        self.leaves = Leaves(log, places, self.meter, self.clock, self.tags)
        self.changes = ChangeQueue(retention)

    def guarded(self, observer: Callable[..., object], *args: Any) -> None:
        """Runs the recorder's code, one thread at a time. A fault in it must cost the user a fact, never their run."""
        if self.thread.muted:
            return
        with self.log.lock, internals.unobserved():
            try:
                observer(*args)
            except Exception as error:
                self.fault(error)

    def hook(self, observer: Callable[..., object], *args: Any) -> Callable[..., None]:
        return functools.partial(self.guarded, observer, *args)

    def fault(self, error: Exception) -> None:
        if os.environ.get(RAISE_FAULTS):
            raise error
        self.faulted = True
        what = f"{type(error).__name__}: {error}".partition("\n")[0][:200]
        self.miss_part_of_loop(f"The recorder could not follow part of this program ({what}).")

    def miss_part_of_loop(self, why: str) -> None:
        self.log.notice(why)
        self.log.notice(_LOOP_UNSEEN)
        self.log.set("loop_unseen", True)

    def tags(self) -> Tags[Any]:
        self._all_tags.append(Tags())
        return self._all_tags[-1]

    def untag(self, thing: object) -> Callable[[], None]:
        """Drop every weak reference to `thing`. The result puts them back."""
        held = [(tags, value) for tags in self._all_tags if (value := tags.pop(thing)) is not None]

        def restore() -> None:
            for tags, value in held:
                tags.set(thing, value)

        return restore

    def settle(self) -> None:
        """Fetch what has been measured, and file the changes that waited for it."""
        self.meter.fetch()
        self.leaves.file_values()
        self.changes.file()

    @property
    def python_node(self) -> LiveNode | None:
        running = self.python_nodes.get(threading.get_ident()) if self.python_nodes else None
        return running[-1] if running else None

    @property
    def caller(self) -> Call | None:
        """The module now running. What a checkpoint runs again belongs where the checkpoint was."""
        if self.thread.call or not (node := self.python_node):
            return self.thread.call
        return node.origin.call

    def site(self, start: FrameType | None = None) -> tuple[Site, int]:
        """The user's call that is running, and how many modules lie between it and here."""
        site, depth = self.places.site(self.module_call, start)
        if self.python_nodes and (node := self.python_node) and self.places.same_line(site.place, self.pass_place):
            return Site(node.origin.place), 1  # A checkpoint is recomputing library code.
        return site, depth

    def here(self) -> PlaceId:
        return self.site()[0].place

    def origin(self, node: internals.Node) -> Origin | None:
        return None if node is None else node.metadata.get(self.origin_key)

    def compiled_origin(self, node: internals.Node) -> Origin:
        """For a node that no operation was seen to make. It is blank unless compiled code made it."""
        number = internals.sequence_number(node)
        stretches = reversed(self.compiled_stretches)
        return next((one.origin for one in stretches if one.origin.first <= number < one.end), Origin())
