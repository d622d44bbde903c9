import os
import subprocess
import sys
import textwrap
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
