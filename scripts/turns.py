"""Times one loop in two processes, plain and recorded. They take short turns, so a change of speed falls on both."""

import contextlib
import gc
import multiprocessing
import time
from collections.abc import Iterator
from multiprocessing.connection import Connection

import explorer
from scripts import workloads

REST_SECONDS = 0.02  # For the other process's threads to stop spinning.


def times(name: str, every: int, runs: int) -> list[tuple[float, float]]:
    """Plain and recorded seconds, for each run of the loop."""
    with _worker(name, None) as plain, _worker(name, every) as recorded:
        one_run([plain, recorded])  # A warm-up.
        return [(alone, watched) for alone, watched in (one_run([plain, recorded]) for _ in range(runs))]


def one_run(workers: list[Connection]) -> list[float]:
    totals, ended = [0.0] * len(workers), False
    while not ended:
        for index, worker in enumerate(workers):
            time.sleep(REST_SECONDS)
            worker.send("go")
            seconds, ended = worker.recv()
            totals[index] += seconds
    return totals


@contextlib.contextmanager
def _worker(name: str, every: int | None) -> Iterator[Connection]:
    ours, theirs = multiprocessing.Pipe()
    process = multiprocessing.get_context("spawn").Process(target=work, args=(name, every, theirs))
    process.start()
    theirs.close()
    try:
        yield ours
    finally:
        process.kill()


def work(name: str, every: int | None, parent: Connection) -> None:
    """The recording's start and end are timed too."""
    while parent.recv():
        loop = getattr(workloads, name)()
        gc.collect()
        start = time.perf_counter()
        with explorer.record(every=every) if every else contextlib.nullcontext():
            for _ in loop:
                parent.send((time.perf_counter() - start, False))
                parent.recv()
                start = time.perf_counter()
        parent.send((time.perf_counter() - start, True))
