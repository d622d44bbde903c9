import gzip
import os
import random

import msgspec
import pygraphviz
import pytest

import explorer
from explorer import exports
from explorer.analysis.comparing.compare import compare
from explorer.draw.comparing.compared_page import compared_page_data
from explorer.draw.data.page_data import page_data
from explorer.draw.report.reports import Reports
from explorer.trace import file as trace_file
from explorer.trace.checks import MOST_NESTING
from explorer.trace.model import Scope
from tests.support import ROOT, gradient, preset_trace

ROUNDS = int(os.environ.get("FUZZ_ROUNDS", 120))


def packed(raw):
    return trace_file.HEADER + trace_file.frame(msgspec.msgpack.encode(raw))


def test_a_trace_survives_the_round_trip(tmp_path):
    trace = preset_trace("full-batch", clip="on")
    explorer.save(trace, tmp_path / "run.gradtrace")
    assert trace_file.encode(explorer.load(tmp_path / "run.gradtrace")) == trace_file.encode(trace)
    assert [path.name for path in tmp_path.iterdir()] == ["run.gradtrace"]


def test_format_1_still_opens_whole():
    file = ROOT / "tests" / "data" / "format-1.gradtrace"
    trace = explorer.load(file)
    assert (trace.pass_count, trace.error.type) == (130, "KeyError")
    assert gradient(trace, "model.weight", 0).added.values().tolist() == [0.5, 1]
    assert [(finding.kind, finding.line) for finding in explorer.diagnose(trace)] == [("non-finite", 8)]
    assert "passes are kept as norms only" in page_data(trace)


def test_a_loss_that_never_recovers_is_still_an_error_in_format_1():
    (finding,) = explorer.diagnose(explorer.load(ROOT / "tests" / "data" / "format-1-stalled.gradtrace"))
    assert (finding.kind, finding.severity, finding.line) == ("non-finite", "error", 7)


def test_format_1_survives_being_saved_again():
    trace = explorer.load(ROOT / "tests" / "data" / "format-1.gradtrace")
    assert page_data(trace_file.decode(trace_file.encode(trace))) == page_data(trace)


def test_format_2_still_opens_whole():
    """The file is the journal of a killed run, with rows that were replaced and rows that were taken away."""
    trace = explorer.load(ROOT / "tests" / "data" / "format-2.gradtrace")
    assert (trace.pass_count, trace.ending) == (400, "open")
    assert gradient(trace, "model.weight", 0).added.values().tolist() == [0.5, 1]
    assert [(finding.kind, finding.line) for finding in explorer.diagnose(trace)] == [("non-finite", 9)]


def test_a_journal_that_is_cut_anywhere_opens_or_is_refused():
    content, counts = (ROOT / "tests" / "data" / "format-2.gradtrace").read_bytes(), []
    for length in range(len(trace_file.HEADER), len(content), 97):
        try:
            counts.append(trace_file.decode(content[:length]).pass_count)
        except explorer.TraceFileError as refusal:
            assert "cut short" in str(refusal) and not counts
    assert counts == sorted(counts) and len(set(counts)) > 2


def test_a_failed_save_leaves_the_old_file(tmp_path, monkeypatch):
    (tmp_path / "run").write_text("old")
    monkeypatch.setattr("pathlib.Path.replace", lambda *_: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        explorer.save(preset_trace("sigmoid-chain"), tmp_path / "run")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def test_refusals(monkeypatch):
    trace = preset_trace("sigmoid-chain")
    good, graph = trace_file.encode(trace), trace.graphs[0]
    scopes = tuple(Scope(index - 1, "m", "M") for index in range(MOST_NESTING + 1))
    for content, reason in [
        (b"", "empty"),
        (b"\x80\x04pickle", "not a trace"),
        (good[:-20], "cut short"),
        (good.replace(b"gradtrace 2", b"gradtrace 3"), "version 3: upgrade"),
        (good[:40] + bytes(9) + good[49:], "damaged"),
        (b"gradtrace 1\n" + gzip.compress(b"\x91" * 100_000), "damaged"),
        (b"gradtrace 1\n" + gzip.compress(bytes(2**21)), "more than the limit of 1 MB"),
        (trace_file.HEADER + trace_file.frame(bytes(2**22)), "more than the limit of 1 MB"),
        (packed([["future", 0, 1]]), "upgrade"),
        (trace_file.encode(msgspec.structs.replace(trace, leaves=())), "inconsistent"),
        (trace_file.encode(msgspec.structs.replace(trace, history=trace.history * 600)), "1,024 full passes"),
        (
            trace_file.encode(msgspec.structs.replace(trace, graphs=(msgspec.structs.replace(graph, scopes=scopes),))),
            "deeper than",
        ),
    ]:
        with pytest.raises(explorer.TraceFileError, match=reason) as refusal:
            trace_file.decode(content, 2**20)
        assert "\n" not in str(refusal.value)
    monkeypatch.setattr(trace_file, "BYTES_PER_NODE", trace_file.MOST_BYTES // 3)
    with pytest.raises(explorer.TraceFileError, match="limit of 3 nodes"):
        trace_file.decode(good)


def slots(value):
    for index, item in enumerate(value):
        yield value, index
        if isinstance(item, list):
            yield from slots(item)


def mutated(content, chance):
    raw = msgspec.msgpack.decode(content)
    for holder, index in chance.sample(list(slots(raw)), chance.randint(1, 2)):
        old = holder[index]
        choices = {
            bool: [True, False],
            int: [-1, 0, 1, 2, 3, 7, -5, 2**62],
            float: [0.0, -1.0, 1e308, 5e-324, float("nan"), float("inf")],
            str: ["", '<b>\x00\\"]&', "step", "grad", "MmBackward0", "AccumulateGrad"],
            bytes: [b"", b"\xff" * len(old) if isinstance(old, bytes) else b""],
            list: [[], old[1:], old * 2, old[::-1], None] if isinstance(old, list) else [],
        }
        holder[index] = chance.choice(choices.get(type(old), [0]))
    return packed(raw)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("key", "settings"),
    [
        ("faults", {"fault": "nan"}),
        ("faults", {"fault": "cut"}),
        ("full-batch", {"uneven": "on"}),
        ("sigmoid-chain", {"strategy": "summed-loss", "depth": 7}),
    ],
)
def test_a_fuzzed_file_is_refused_or_can_be_shown(key, settings):
    original, chance, opened = preset_trace(key, **settings), random.Random(0), 0
    for _ in range(ROUNDS):
        try:
            trace = trace_file.decode(mutated(trace_file.pack(trace_file.unfold(original)), chance))
        except explorer.TraceFileError:
            continue
        opened += 1
        reports = Reports([trace])
        reports.as_text()
        reports.as_text(with_tree=True, everything=True)
        reports.as_json()
        compared_page_data(compare(original, trace, 1e-4), "B")
        if trace.passes:
            pygraphviz.AGraph(string=exports.export(trace, "dot").decode())
    assert 0 < opened < ROUNDS
