"""Gives each worker of torch.multiprocessing.spawn a recording and a file of its own, and tells of other processes."""

import contextlib
import dataclasses
import functools
import inspect
import multiprocessing
from collections.abc import Callable
from multiprocessing.process import BaseProcess
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from explorer.recorder.options import Options
from explorer.trace import file
from explorer.trace.older_files import OlderFiles
from explorer.trace.records import Log

SECONDS_TO_END = 5
_OTHER_PROCESSES = "The program started processes that were not recorded. Only torch.multiprocessing.spawn's are."
_SPAWN = "torch.multiprocessing.spawn"
_DATA_PROCESSES = ("torch.utils.data.", "multiprocessing.managers")  # These only fetch and serve data.
Function = Callable[..., Any]
Recorded = Callable[[Options, Function], None]  # Runs a function under a recording. It must pickle.


class Workers:
    def __init__(self, options: Options, log: Log, recorded: Recorded) -> None:
        self._options = options
        self._log = log
        self._recorded = recorded
        self._count = 0
        self._spawned: list[BaseProcess] = []
        self.older_files = OlderFiles()

    def wrap_spawn(self, original: Function) -> Function:
        signature = inspect.signature(original)

        @functools.wraps(original)
        def start_processes(*args: Any, **kwargs: Any) -> Any:
            call = signature.bind(*args, **kwargs)
            call.apply_defaults()
            call.arguments["fn"] = self._enlist(call.arguments["fn"], call.arguments["nprocs"])
            return original(*call.args, **call.kwargs)

        return start_processes

    def wrap_start(self, original: Function) -> Function:
        @functools.wraps(original)
        def start(process: multiprocessing.Process) -> None:
            home = getattr(getattr(process, "_target", None), "__module__", None) or ""  # Starting deletes it.
            original(process)
            if home == _SPAWN:
                self._spawned = [*filter(BaseProcess.is_alive, self._spawned), process]
            elif not home.startswith(_DATA_PROCESSES):
                with self._log.lock:
                    self._log.notice(_OTHER_PROCESSES)

        return start

    def any_recorded(self) -> bool:
        return any(trace.pass_count for _, trace in self.older_files.replacements())

    def stop(self, other_processes_too: bool) -> None:
        """They end at once, even inside a collective, so their files are told here that it was a stop."""
        workers = multiprocessing.active_children() if other_processes_too else self._spawned
        for worker in workers:
            worker.terminate()
        for worker in workers if self._count else ():
            worker.join(SECONDS_TO_END)
        for path, trace in self.older_files.replacements():
            if trace.ending == "open":
                with contextlib.suppress(OSError):
                    file.save(replace(trace, ending="stopped"), path)

    def _enlist(self, function: Function, count: int) -> Function:
        base = self._options.workers_output
        with self._log.lock:
            if base is None:
                self._log.notice("Spawned workers were not recorded: only the command line can record them.")
                return function
            first, self._count = self._count, self._count + count
            self._log.set("workers", self._count)
        for rank in range(first, self._count):
            self.older_files.add(file.rank_path(base, rank))
        return functools.partial(_run_worker, self._recorded, self._options, base, first, function)


def _run_worker(
    recorded: Recorded, options: Options, base: Path, first: int, function: Function, index: int, *args: Any
) -> None:
    rank = first + index
    output = file.rank_path(base, rank)
    own = dataclasses.replace(options, rank=rank, first_rank=first, output=output, workers_output=None, neighbours=())
    recorded(own, functools.partial(function, index, *args))
