import contextlib
import os
import socket
import subprocess
import sys
import textwrap
import time
from pathlib import Path

import numpy as np

from explorer import targets
from explorer.presets import PRESETS
from explorer.recorder.programs import run_source

ROOT = Path(__file__).parents[1]
CASES = ROOT / "tests" / "cases"
HEADER = "import torch; import torch.nn.functional as F; from torch import nn; torch.manual_seed(0)\n"


def program(body):
    """Its first line is line 2."""
    return HEADER + textwrap.dedent(body).strip("\n") + "\n"


def trace_of(body):
    trace = run_source("test.py", program(body))
    assert not [notice for notice in trace.notices if "could not follow" in notice]
    return trace


def plain(source):
    namespace = {"__name__": "__main__"}
    exec(source, namespace)
    return namespace


def preset_trace(key, **settings):
    return targets.run_preset(PRESETS[key], PRESETS[key].settings()[0] | settings)


def gradient(trace, name, position=-1):
    return next(g for g in trace.passes[position].leaves if trace.leaves[g.leaf].name == name)


def values(summary):
    return np.reshape(summary.values(), summary.shape)


def command(*arguments, launcher=(), **options):
    line = [sys.executable, *launcher, "-m", "explorer", *map(str, arguments)]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join([str(ROOT), os.environ.get("PYTHONPATH", "")])}
    return subprocess.run(line, capture_output=True, text=True, timeout=240, env=environment, **options)


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


@contextlib.contextmanager
def serving(line, cwd=ROOT):
    """Starts a server, with "PORT" in its command line replaced, and yields its address."""
    port = str(free_port())
    process = subprocess.Popen(
        [port if part == "PORT" else str(part) for part in line], cwd=cwd, stdin=subprocess.DEVNULL
    )
    try:
        for _ in range(300):
            with contextlib.suppress(OSError), socket.create_connection(("127.0.0.1", int(port))):
                break
            time.sleep(0.1)
        yield f"http://127.0.0.1:{port}"
    finally:
        process.terminate()
        process.wait(30)
