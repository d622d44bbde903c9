import io
import json
import math
import re

import msgspec
import pytest
import torch

import explorer
from explorer import terminal
from explorer.analysis.ignoring import without_ignored
from explorer.analysis.run import Run
from explorer.draw.report.reports import Reports
from explorer.trace.model import Place, Source, Trace
from tests.support import plain, program, trace_of

LOOP = """
model = nn.Linear(3, 1)
opt = torch.optim.SGD(model.parameters(), lr=0.1)
x = torch.randn(8, 3)
for _ in range({steps}):
    {clear}
    model(x).pow(2).mean().backward()
    {clip}
    opt.step()
"""


def loop(steps=4, clear="opt.zero_grad()", clip="pass", **options):
    return trace_of(LOOP.format(steps=steps, clear=clear, clip=clip), **options)


def text_of(trace, **options):
    return Reports([trace]).as_text(**options)


def json_of(trace):
    return json.loads(json.dumps(Reports([trace]).as_json(), allow_nan=False))


@pytest.fixture(scope="module")
def healthy():
    return loop()


@pytest.fixture(scope="module")
def stale():
    return loop(clear="pass")


@pytest.fixture(scope="module")
def noted():
    return trace_of("""
        model = nn.Linear(3, 1)
        opt = torch.optim.SGD(model.parameters(), lr=0.1)
        for part in torch.randn(8, 3).chunk(4):
            model(part).pow(2).mean().backward()
        opt.step()
    """)


def test_findings_come_first(stale):
    lines = text_of(stale).splitlines()
    assert lines[:2] == ["test.py: 4 passes, 4 steps, 2 leaves", "Findings: 1 warning"]
    assert lines[2].startswith("  warning: stale-gradient at line ")


def test_a_healthy_gpt2_run_fits_one_screen():
    trace = trace_of("""
        from transformers import GPT2Config, GPT2LMHeadModel
        model = GPT2LMHeadModel(GPT2Config(n_layer=12, n_embd=16, n_head=2, vocab_size=50, n_positions=8))
        opt = torch.optim.AdamW(model.parameters(), lr=1e-3)
        for _ in range(2):
            for ids in torch.randint(50, (2, 4, 8)):
                (model(ids, labels=ids).loss / 2).backward()
            nn.utils.clip_grad_norm_(model.parameters(), 1.0)
            opt.step()
            opt.zero_grad()
    """)
    lines = text_of(trace).splitlines()
    assert lines[1] == "No faults found."
    assert len(lines) <= 24 and max(map(len, lines)) <= 100
    everything = text_of(trace, everything=True)
    assert all(leaf.name in everything for leaf in trace.leaves)


def test_a_module_row_has_the_norm_of_all_its_leaves():
    body = """
        blocks = [nn.ModuleDict({"up": nn.Linear(3, 3), "down": nn.Linear(3, 3)}) for _ in range(10)]
        class Net(nn.Module):
            def __init__(self):
                super().__init__()
                self.blocks = nn.ModuleList(blocks)
            def forward(self, x):
                return sum(block["down"](block["up"](x)) for block in self.blocks)
        model = Net()
        model(torch.randn(4, 3)).pow(2).mean().backward()
    """
    rows = re.findall(r"model\.blocks\.\*\.(\S+) +(\d+) leaves +norm (\S+)", text_of(trace_of(body)))
    assert sum(int(count) for _, count, _ in rows) == 40
    parameters = dict(plain(program(body))["model"].named_parameters())
    for part, _, norm in rows:
        grads = [parameter.grad.flatten() for name, parameter in parameters.items() if part in name]
        assert float(norm) == pytest.approx(torch.cat(grads).norm().item(), rel=1e-3)


def test_leaves_that_do_not_fit_are_counted():
    names = [f"w_{letter}" for letter in "abcdefghijkl"]
    made = "".join(f"{name} = torch.ones(1, requires_grad=True)\n" for name in names)
    report = text_of(trace_of(f"{made}({' + '.join(names)}).backward()"))
    assert len(re.findall(r"^  w_", report, re.MULTILINE)) == 7 and "… 5 more leaves" in report


def test_a_partly_seen_run_is_not_vouched_for_and_its_counts_add_up():
    trace = loop(steps=60, every=20)
    report = text_of(trace)
    assert "No faults found" not in report and "Not seen: the inside of" in report
    assert f"the {len(trace.passes)} of 60 that were kept" in report
    everything = text_of(trace, everything=True)
    in_gaps = sum(map(int, re.findall(r"^  (\d+) pass(?:es)? and", everything, re.MULTILINE)))
    assert in_gaps + len(re.findall(r"^  Pass \d", everything, re.MULTILINE)) == 60
    assert json_of(trace)["unseen"] and json_of(trace)["step_count"] == 60


def test_the_count_of_steps_covers_those_that_were_not_kept():
    trace = loop(steps=1100, every=1000)
    assert len(trace.steps) < 1100 and "  1,100 × SGD · line 9 · lr 0.1" in text_of(trace)
    assert sum(step["among"] for step in json_of(trace)["steps"]) == 1100


def test_a_long_run_says_how_many_steps_were_judged():
    trace = loop(steps=40, clear="opt.zero_grad(); model(x).pow(2).mean().backward()", every=20)
    assert f"({len(json_of(trace)['accumulation'])} of the 40 steps were judged)" in text_of(trace)


@pytest.mark.parametrize(
    ("clip", "said"),
    [
        ("nn.utils.clip_grad_norm_(model.parameters(), 1e6)", "4 × Clip changed nothing (within its limit)"),
        ("nn.utils.clip_grad_norm_([torch.ones(1)], 1.0)", "4 × Clip changed nothing (no gradients)"),
        ("nn.utils.clip_grad_norm_(model.parameters(), 1e-3)", "4 × Gradients clipped"),
        ("nn.utils.clip_grad_value_(model.parameters(), 1e6)", "4 × Clip applied (no factor measured)"),
    ],
)
def test_a_clip_that_changed_nothing_says_so(clip, said):
    assert said in text_of(loop(clip=clip))


def test_a_scaled_loss_is_called_that():
    body = """
        w = torch.tensor(3.0, requires_grad=True)
        opt, scaler = torch.optim.SGD([w], lr=0.1), torch.amp.GradScaler("cpu", init_scale=16)
        scaled = scaler.scale(w * w)
        scaled.backward()
        scaler.scale(w * 5).backward()
        (w * 2).backward()
        scaler.step(opt)
    """
    text = text_of(trace_of(body))
    assert f"scaled loss {plain(program(body))['scaled'].item():.0f} " in text
    assert (text.count("scaled loss"), text.count("· loss 6 ")) == (2, 1)


def test_scaled_and_plain_losses_of_one_line_have_a_row_each():
    body = """
        w = torch.tensor(3.0, requires_grad=True)
        for enabled in (True, True, False, False):
            torch.amp.GradScaler("cpu", init_scale=16, enabled=enabled).scale(w * w).backward()
    """
    text = text_of(trace_of(body))
    assert "· scaled loss 144 " in text and "· loss 9 " in text


def test_hand_written_steps_in_light_passes_are_said_to_be_unseen():
    body = """
        w = torch.tensor(3.0, requires_grad=True)
        for _ in range(20):
            (w * w).backward()
            w.data -= 0.1 * w.grad
            w.grad = None
    """
    assert "hand-written steps in lightly watched passes" in json_of(trace_of(body, every=10))["unseen"]
    assert json_of(trace_of(body))["unseen"] == []


def test_steps_in_json_match_plain_pytorch():
    body = """
        w = torch.tensor([3.0, 4.0], requires_grad=True)
        opt = torch.optim.SGD([w], lr=0.25)
        (w * w).sum().backward()
        norm = nn.utils.clip_grad_norm_([w], 2.0)
        before = w.detach().clone()
        opt.step()
    """
    real = plain(program(body))
    (step,) = json_of(trace_of(body))["steps"]
    assert (step["number"], step["file"], step["line"], step["optimizer"], step["lr"]) == (1, "test.py", 7, "SGD", 0.25)
    assert step["grad_norm"] == pytest.approx(real["w"].grad.norm().item())
    assert step["clip_factor"] == pytest.approx(2 / real["norm"].item(), rel=1e-5)
    weight, update = real["before"].norm().item(), (real["before"] - real["w"]).norm().item()
    norms = {"weight_norm": pytest.approx(weight), "update_norm": pytest.approx(update, rel=1e-5)}
    assert step["leaves"] == [{"name": "w", "sampled": False, **norms}]


def test_a_hand_written_update_has_no_optimizer_and_no_rate():
    trace = trace_of("""
        w = torch.ones(2, requires_grad=True)
        (w * w).sum().backward()
        with torch.no_grad():
            w -= 0.1 * w.grad
    """)
    (step,) = json_of(trace)["steps"]
    assert (step["optimizer"], step["lr"], step["grad_norm"]) == (None, None, pytest.approx(math.sqrt(8)))


def test_the_tree_gives_a_leaf_the_value_that_it_had_in_that_pass():
    text = """
        w = torch.tensor(8.0, requires_grad=True)
        for _ in range(3):
            used = w.item()
            (w * w).backward()
            w.data -= w.grad / 4
            w.grad = None
    """
    assert f"w  value {plain(program(text))['used']:g}  grad" in text_of(trace_of(text), with_tree=True)


def test_the_tree_does_not_title_a_whole_tensor_as_the_item_that_was_assigned():
    trace = trace_of("x, y = torch.ones(1, requires_grad=True), torch.zeros(2)\ny[1] = x[0]\ny.sum().backward()")
    assert "CopySlices  y[1] = …" in text_of(trace, with_tree=True)


def test_stops_are_facts():
    trace = trace_of("""
        w = torch.ones(2, requires_grad=True)
        y = w * 2
        (y + y.detach()).sum().backward()
    """)
    stop = {"how": "detach", "file": "test.py", "cell": None, "line": 4, "module": None, "leaves": ["w"]}
    assert json_of(trace)["stops"] == [stop]
    assert "No faults found." in text_of(trace) and "  detach · line 4 · w" in text_of(trace)


def test_frozen_modules_are_listed():
    trace = trace_of("""
        model = nn.Sequential(nn.Linear(3, 3), nn.Linear(3, 1))
        model[0].requires_grad_(False)
        model(torch.randn(4, 3)).sum().backward()
    """)
    (stop,) = json_of(trace)["stops"]
    assert (stop["how"], stop["leaves"]) == ("frozen", ["model.0.weight", "model.0.bias"])
    assert "model.0 (2 parameters)" in text_of(trace)


def test_a_finding_gives_the_line_of_the_library(stale):
    where = "lightning/loops.py, line 12"
    places = tuple(msgspec.structs.replace(place, library=where) for place in stale.places)
    trace = msgspec.structs.replace(stale, places=places)
    assert f"In the library: {where}" in text_of(trace)
    assert json_of(trace)["findings"][0]["library"] == where
    assert json_of(stale)["findings"][0]["library"] is None


def test_what_ranks_share_is_said_once(stale, healthy):
    def ranks(*traces):
        return Reports([msgspec.structs.replace(trace, rank=rank) for rank, trace in enumerate(traces)])

    report = ranks(stale, stale).as_text()
    assert report.count("stale-gradient") == 1 and "in all 2 ranks" in report
    assert [f["rank"] for f in ranks(stale, stale).as_json()["findings"]] == [0, 1]
    assert re.search(r"stale-gradient at line \d+, in rank 1\n", ranks(healthy, stale).as_text())


def test_escape_codes_come_only_from_the_report():
    trace = trace_of('raise ValueError("\\x1b[2Jgone\\x9b")', raises="ValueError")
    assert "\x1b" not in text_of(trace)
    coloured = text_of(trace, colour=True)
    assert "\x1b[1;31m" in coloured and re.sub(r"\x1b\[[\d;]+m", "", coloured) == text_of(trace)


@pytest.mark.parametrize(
    ("tty", "setting", "colour"),
    [(True, {}, True), (False, {}, False), (True, {"NO_COLOR": "1"}, False), (True, {"TERM": "dumb"}, False)],
)
def test_colour_is_for_terminals(monkeypatch, tty, setting, colour):
    for name, value in ({"NO_COLOR": "", "TERM": "xterm"} | setting).items():
        monkeypatch.setenv(name, value)
    output = io.StringIO()
    output.isatty = lambda: tty
    assert terminal.takes_colour(output) == colour


def test_ignored_findings_are_counted_and_do_not_fail(stale):
    reports = Reports([stale], ignore=["stale-gradient"])
    assert not reports.failed and (reports.as_json()["findings"], reports.as_json()["ignored"]) == ([], 1)
    assert "No other faults found.\nIgnored: 1 finding (stale-gradient)." in reports.as_text()


def test_fail_on(stale, noted):
    levels = ("error", "warning", "note")
    assert [Reports([stale], fail_on=level).failed for level in levels] == [False, True, True]
    assert [Reports([noted], fail_on=level).failed for level in levels] == [False, False, True]


@pytest.mark.parametrize(
    ("source", "hidden"),
    [
        ("\nf()  # explorer: ignore[cut-graph]", True),
        ("\nf()  # noqa  #explorer:ignore[non-finite, cut-graph] on purpose", True),
        ("!echo it's\nf()  # explorer: ignore[cut-graph]", True),
        ("\r\nf()  # explorer: ignore[cut-graph]\r\n", True),
        ("\nf()  # explorer: ignore[non-finite]", False),
        ("\nf()  # explorer: ignore", False),
        ("# explorer: ignore[cut-graph]\nf()", False),
        ("\nf('# explorer: ignore[cut-graph]')", False),
        ("f('''\n# explorer: ignore[cut-graph]\n''')", False),
    ],
)
def test_only_a_real_comment_on_its_line_hides_a_finding(source, hidden):
    trace = Trace(sources=(Source("a.py", source),), places=(Place(0, 2),))
    finding = Run(trace).finding("cut-graph", "warning", 0, "", "")
    assert without_ignored(trace, [finding]) == ([] if hidden else [finding])


def test_a_comment_works_in_a_run_and_the_report_names_it(stale):
    (finding,) = explorer.diagnose(stale)
    lines = LOOP.format(steps=4, clear="pass", clip="pass").splitlines()
    lines[finding.line - 1] += "  # explorer: ignore[stale-gradient]"
    trace = trace_of("\n".join(lines))
    assert explorer.diagnose(trace) == []
    assert f"No other faults found.\nComments ignore stale-gradient at line {finding.line}." in text_of(trace)


def test_assert_no_faults(healthy, stale, noted):
    explorer.assert_no_faults(healthy)
    explorer.assert_no_faults(noted)
    explorer.assert_no_faults(stale, ignore="stale-gradient")
    explorer.assert_no_faults(stale, fail_on="error")
    for trace, options, why in [
        (stale, {}, re.escape(explorer.diagnose(stale)[0].message)),
        (noted, {"fail_on": "note"}, "accumulation-mismatch"),
        (trace_of("pass"), {}, "never called backward"),
        (loop(start_at=100), {}, "None of its 4 passes"),
        (loop(clip="missing", raises="NameError"), {}, "failed at line 8: NameError"),
        (msgspec.structs.replace(healthy, ending="open"), {}, "cut short"),
    ]:
        with pytest.raises(AssertionError, match=why):
            explorer.assert_no_faults(trace, **options)


def test_bad_calls_of_the_api(healthy):
    with pytest.raises(ValueError, match="Did you mean stale-gradient"):
        explorer.assert_no_faults(healthy, ignore=["stale-gradients"])
    with pytest.raises(ValueError, match="fail_on"):
        explorer.assert_no_faults(healthy, fail_on="warn")
    with pytest.raises(TypeError, match="recording.trace"):
        explorer.assert_no_faults(explorer.record())
    with pytest.raises(TypeError, match="recording.trace"):
        explorer.compare(healthy, explorer.record())
    with pytest.raises(ValueError, match="tolerance"):
        explorer.compare(healthy, healthy, tolerance=math.nan)


def test_compare_takes_traces_and_paths(healthy, stale, tmp_path):
    explorer.save(healthy, tmp_path / "run.gradtrace")
    assert explorer.compare(healthy, tmp_path / "run.gradtrace").match
    assert not explorer.compare(str(tmp_path / "run.gradtrace"), stale).match


def test_a_slip_with_the_api_names_its_cause(tmp_path):
    with explorer.record() as recording:
        torch.ones(1, requires_grad=True).sum().backward()
    with pytest.raises(TypeError, match="diagnose.*recording.trace"):
        explorer.diagnose(recording)
    with pytest.raises(TypeError, match="save.*recording.trace"):
        explorer.save(recording, tmp_path / "run.gradtrace")
    with pytest.raises(FileNotFoundError, match="run.gradtrace"):
        explorer.save(recording.trace, tmp_path / "missing" / "run.gradtrace")
    (tmp_path / "file").touch()
    with pytest.raises(NotADirectoryError, match="run.gradtrace"):
        explorer.save(recording.trace, tmp_path / "file" / "run.gradtrace")
    with pytest.raises(TypeError, match="pixels"):
        explorer.show(recording.trace, height="600px")
