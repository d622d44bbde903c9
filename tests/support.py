import os
import subprocess
import sys
import textwrap
from pathlib import Path

import numpy as np
import pytest
import torch

import explorer
from explorer import targets
from explorer.presets import PRESETS
from explorer.recorder.meter import Meter
from explorer.recorder.options import Options
from explorer.runners.programs import run_source
from explorer.trace.records import Log
from explorer.trace.timeline import Timeline

ROOT = Path(__file__).parents[1]
CASES = ROOT / "tests" / "cases"
HEADER = "import torch; import torch.nn.functional as F; from torch import nn; torch.manual_seed(0)\n"
# The browser hears of each change late, and meanwhile sends the widgets that it knows.
LAG = """{
    const listen = WebSocket.prototype.addEventListener;
    WebSocket.prototype.addEventListener = function (name, handler) {
        listen.call(this, name, name === "message" ? (event) => setTimeout(handler, 1200, event) : handler);
    };
}"""


def program(body):
    """Its first line is line 2."""
    return HEADER + textwrap.dedent(body).strip("\n") + "\n"


def trace_of(body, raises=None, **options):
    """Fails if the program crashed, unless `raises` names its error."""
    trace = run_source(program(body), Options(title="test.py", **options))
    assert (trace.error and trace.error.type) == raises, trace.error
    return trace


def plain(source):
    namespace = {"__name__": "__main__"}
    exec(source, namespace)
    return namespace


def run_both_ways(body):
    """Fails unless its `model` ends as it does unrecorded, with no finding."""
    expected, trace = plain(program(body))["model"], trace_of(body)
    assert trace.error is None
    with explorer.record():
        got = plain(program(body))["model"]
    assert all(torch.equal(a, b) for a, b in zip(got.parameters(), expected.parameters(), strict=True))
    assert explorer.diagnose(trace) == []
    return trace


def error_of(body):
    """What the program raises under plain PyTorch."""
    try:
        plain(program(body))
    except Exception as error:
        return type(error).__name__
    return None


def preset_trace(key, raises=None, **settings):
    trace = targets.run_preset(PRESETS[key], PRESETS[key].settings()[0] | settings)
    assert (trace.error and trace.error.type) == raises, trace.error
    return trace


def summarize(tensor):
    log = Log()
    meter = Meter(Timeline(log), fault=pytest.fail)
    reading = meter.leaf(tensor, sketch=True)
    meter.fetch()
    return reading.summary


def gradient(trace, name, position=-1):
    return next(g for g in trace.passes[position].leaves if trace.leaves[g.leaf].name == name)


def values(summary):
    return np.reshape(summary.values(), summary.shape)


def command(*arguments, launcher=(), **options):
    line = [sys.executable, *launcher, "-m", "explorer", *map(str, arguments)]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join([str(ROOT), os.environ.get("PYTHONPATH", "")])}
    return subprocess.run(line, capture_output=True, text=True, timeout=240, env=environment, **options)


def download_picture(page, subject, file_format):
    """Saves the viewer's "graph" or "chart", and returns the file's path."""
    page.get_by_label(f"Download the {subject}").click()
    with page.expect_download() as started:
        page.get_by_role("button", name=file_format, exact=True).click()
    return started.value.path()
