"""Measures the recorder beside plain PyTorch and other tools. docs/performance.md has the method."""

import gc
import json
import os
import resource
import statistics
import subprocess
import sys
import time
import tracemalloc
import warnings
from collections.abc import Callable
from typing import Any

import torch

import explorer
from explorer.analysis.flow import Flow
from explorer.draw.graph.diagram import Diagram
from explorer.trace import file as trace_file
from scripts import turns, workloads
from scripts.workloads import Workload

LOOP_TARGETS = {  # By the workload and its `every`: the most time, as a ratio to plain PyTorch.
    ("mlp_loop", 1): 2.5,
    ("mlp_loop", 100): 1.3,
    ("encoder_loop", 1): 1.8,
    ("encoder_loop", 100): 1.12,
    ("rollout", 1): 3,
    ("data_loader", 1): 3,
}
OTHER_TARGETS = "Targets: gpt2 1.25x, 1.2x memory, 3 MB; rnn 4x; ten times the steps 12x time, 1.5x memory and file"
# For glibc. Otherwise each pass faults its gradients' pages in again, at a cost that swings more than a tool's.
KEEP_PAGES = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(2**40)}


def plain(workload: Workload) -> None:
    workload[2]().backward()


def recorded(workload: Workload) -> explorer.Trace:
    with explorer.record() as recording:
        plain(workload)
    return recording.trace


def anomaly_mode(workload: Workload) -> None:
    with torch.autograd.detect_anomaly():
        plain(workload)


def torchviz(workload: Workload) -> None:
    from torchviz import make_dot

    loss = workload[2]()
    make_dot(loss)
    loss.backward()


def torchlens(workload: Workload) -> None:
    import torchlens

    log = torchlens.trace(
        workload[0], workload[1][0], capture=torchlens.options.CaptureOptions(backward_ready=True, save_grads=True)
    )
    log.log_backward(log[log.output_layers[0]].out.sum())


TOOLS: dict[str, Callable[[Workload], object]] = {
    "Autograd Explorer": recorded,
    "anomaly mode": anomaly_mode,
    "torchviz": torchviz,
    "TorchLens": torchlens,
}


def seconds(work: Callable[[], object]) -> float:
    gc.collect()
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def measure(name: str, tool: str, rounds: int) -> tuple[float, float, float]:
    """Plain seconds, and the tool's ratios of time and of peak memory. Runs in a process of its own."""
    warnings.simplefilter("ignore")
    workload = getattr(workloads, name)()

    def once(run: Callable[[Workload], object]) -> float:
        workload[0].zero_grad()
        return seconds(lambda: run(workload))

    for _ in range(3):
        once(plain)
    plain_peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    base = statistics.median(once(plain) for _ in range(3))
    once(TOOLS[tool])
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    if tool == "TorchLens":  # It leaves torch wrapped, so plain runs after it would not be plain.
        return base, once(TOOLS[tool]) / base, peak / plain_peak
    pairs = [(once(plain), once(TOOLS[tool])) for _ in range(rounds)]
    base = statistics.median(pair[0] for pair in pairs)
    return base, statistics.median(tooled / alone for alone, tooled in pairs), peak / plain_peak


def in_new_process(function: Callable[..., Any], *arguments: Any) -> Any:
    """A whole new interpreter: TorchLens refuses to run in a multiprocessing child."""
    code = f"import json, {__spec__.name} as bench; print(json.dumps(bench.{function.__name__}(*{arguments!r})))"
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, env=os.environ | KEEP_PAGES)
    if done.returncode:
        raise ChildProcessError(done.stderr.strip().rpartition("\n")[2])
    return json.loads(done.stdout.splitlines()[-1])


def record_diagnose_fold(steps: int) -> float:
    workload = workloads.rnn(steps)

    def work() -> object:
        trace = recorded(workload)
        return explorer.diagnose(trace), Diagram(Flow(trace, trace.passes[0]), frozenset()).by_structure()

    return seconds(work)


def growth() -> float:
    """The two lengths take turns, so that a change in the machine's speed falls on both."""
    record_diagnose_fold(1000)
    return statistics.median(
        record_diagnose_fold(10_000) / statistics.mean(record_diagnose_fold(1000) for _ in range(3)) for _ in range(5)
    )


def long_run(steps: int) -> tuple[int, int]:
    """The most memory that Python held beyond a warm start, and the file's size."""
    workloads.train_mlp(2)
    explorer.record()
    tracemalloc.start()
    with explorer.record() as recording:
        workloads.train_mlp(steps)
    return tracemalloc.get_traced_memory()[1], len(trace_file.encode(recording.trace))


def loops() -> None:
    for (name, every), target in LOOP_TARGETS.items():
        pairs = turns.times(name, every, runs=5)
        base = statistics.median(alone for alone, _ in pairs)
        ratios = [watched / alone for alone, watched in pairs]
        spread = f"{min(ratios):.2f} to {max(ratios):.2f}; plain {base:.2f} s; target {target}x"
        print(f"{name}, every {every}: {statistics.median(ratios):.2f}x ({spread})", flush=True)


def main() -> None:
    loops()
    print(OTHER_TARGETS)
    for name, rounds in (("gpt2", 11), ("rnn", 11)):
        for tool in TOOLS:
            try:
                base, slower, larger = in_new_process(measure, name, tool, rounds)
                print(f"{name}, {tool}: {slower:.2f}x time (plain {base:.3f} s), {larger:.2f}x peak memory", flush=True)
            except ChildProcessError as error:
                print(f"{name}, {tool}: {error}", flush=True)
    print(f"gpt2 trace: {len(trace_file.encode(recorded(workloads.gpt2()))) / 1e6:.2f} MB a pass")
    print(f"10,000 RNN steps against 1,000: {in_new_process(growth):.1f}x the time to record, diagnose and fold")
    (memory, size), (more_memory, more_size) = (in_new_process(long_run, steps) for steps in (1000, 10_000))
    print(
        f"10,000 MLP steps against 1,000: {more_memory / memory:.2f}x memory ({more_memory / 1e6:.1f} MB), "
        f"{more_size / size:.2f}x file ({more_size / 1e6:.2f} MB)"
    )


if __name__ == "__main__":
    main()
