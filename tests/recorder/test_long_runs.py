import pytest

import explorer
from explorer.analysis.accumulating.verdicts import verdicts
from explorer.analysis.run import Run
from explorer.trace import file as trace_file
from tests.support import trace_of

LOOP = """
    model = nn.Linear(3, 1); opt = torch.optim.SGD(model.parameters(), 0.01)
    for i in range({passes}):
        x = torch.randn(4, 3)
        loss = F.mse_loss(model(x), torch.randn(4, 1)) / {window}
        {fault}
        loss.backward()
        if i % {window} == {window} - 1:
            opt.step()
            if {clears}: opt.zero_grad()
"""


def run(passes, window=1, fault="pass", clears="True"):
    return trace_of(LOOP.format(passes=passes, window=window, fault=fault, clears=clears))


def test_the_file_does_not_grow_with_the_run():
    short, long = run(1000), run(3000)
    assert long.pass_count == 3000 and len(long.history) <= 256
    assert [long.passes[0].number, long.passes[-1].number] == [1, 3000]
    assert len(trace_file.encode(long)) < 1.3 * len(trace_file.encode(short))
    assert explorer.diagnose(long) == []


def test_a_nan_in_the_middle_is_kept():
    [finding] = explorer.diagnose(run(600, fault="if i == 400: loss = loss + (0 * loss).sqrt()"))
    assert (finding.kind, finding.line, finding.event.number) == ("non-finite", 6, 401)


def test_one_missed_clearing_in_the_middle_is_kept():
    [finding] = explorer.diagnose(run(600, clears="i != 300"))
    assert (finding.kind, finding.event.number) == ("stale-gradient", 302)


@pytest.mark.parametrize(
    "variety",
    [
        "loss = loss.sqrt()",
        "loss = loss * (1 + i / 10)",
        "extra = extra if i else nn.Parameter(torch.ones(1)); loss = loss.sqrt() + extra.sum() * (i % 2)",
    ],
)
@pytest.mark.parametrize("window", [1, 2])
def test_harmless_variety_does_not_crowd_out_a_late_fault(variety, window):
    findings = explorer.diagnose(run(700, window, variety, clears="i != 601"))
    assert "stale-gradient" in [finding.kind for finding in findings]


@pytest.mark.parametrize(
    ("usual", "odd"),
    [("randn(4,", "randn(1 if i == 301 else 4,"), ("i % 4 == 4 - 1", "i % 302 % 4 == 3 or i == 301")],
    ids=["small micro-batch", "short window"],
)
def test_one_odd_window_in_the_middle_is_kept(usual, odd):
    program = LOOP.format(passes=602, window=4, fault="pass", clears="True").replace(usual, odd)
    [finding] = explorer.diagnose(trace_of(program))
    assert finding.kind == "accumulation-mismatch" and 300 < finding.event.number < 305


@pytest.mark.parametrize(("when", "severity"), [("i == 601", "note"), ("i >= 601", "error")])
def test_routine_overflows_are_no_fault_and_do_not_hide_a_real_nan(when, severity):
    program = f"""
        model = nn.Sequential(nn.Linear(3, 8), nn.ReLU(), nn.Linear(8, 3))
        opt, scaler = torch.optim.AdamW(model.parameters(), 0.01), torch.amp.GradScaler("cpu", growth_interval=5)
        for i in range(700):
            with torch.autocast("cpu", torch.float16):
                loss = F.cross_entropy(model(torch.randn(8, 3)), torch.randint(3, (8,))) / 4
            if {when}: loss = (-loss).sqrt()
            scaler.scale(loss).backward()
            if i % 4 == 3: scaler.step(opt); scaler.update(); opt.zero_grad()
    """
    [finding] = explorer.diagnose(trace_of(program))
    assert (finding.kind, finding.severity, finding.event.number) == ("non-finite", severity, 602)


def test_it_says_when_an_unusual_pass_had_to_be_left_out():
    branches = "\n        ".join(f"if i == {110 + 3 * n}: loss = loss + loss.detach()" for n in range(60))
    assert any("may be missed" in notice for notice in run(400, fault=branches).notices)
    assert run(400, fault="loss = loss.sqrt()").notices == ()


@pytest.mark.parametrize("window", [7, 50, 350])
def test_verdicts_stay_right_across_gaps(window):
    trace = run(350, window)
    assert {verdict.answer for verdict in verdicts(Run(trace))} == {"equal"}
    assert {verdict.window.size for verdict in verdicts(Run(trace))} == {window}
    unscaled = verdicts(Run(run(350, window, fault=f"loss = loss * {window}")))
    assert [verdict.figures.scale for verdict in unscaled] == pytest.approx([window] * len(unscaled), rel=1e-4)
