"""--every and --start-at."""

import itertools
import json
import shlex

import pytest
import torch

import explorer
from explorer.analysis.accumulating.verdicts import verdicts
from explorer.analysis.run import Run
from explorer.draw.data.page_data import page_data
from explorer.draw.wording.text import notices
from tests.support import command, plain, program, trace_of

LOOP = """
    model = nn.Linear(3, 1); opt = torch.optim.SGD(model.parameters(), 0.01); seen = []
    for i in range(60 * {window}):
        loss = F.mse_loss(model(torch.randn(4, 3)), torch.randn(4, 1)) / {window}
        {fault}
        loss.backward()
        seen.append((loss.item(), model.weight.grad.norm().item(), torch._C._len_torch_function_stack()))
        if i % {window} == {window} - 1:
            opt.step()
            if {clears}: opt.zero_grad()
"""


def loop(window=1, fault="pass", clears="True"):
    return LOOP.format(window=window, fault=fault, clears=clears)


def numbers(trace):
    return [event.number for event in trace.passes]


def test_light_passes_have_pytorchs_loss_and_norms():
    trace, seen = trace_of(loop(), every=20), plain(program(loop()))["seen"]
    assert numbers(trace) == [1, 2, 3, 4, 5, 20, 40, 60]
    assert [span.loss for span in trace.history] == [loss for loss, _, _ in seen]
    assert [span.norms[0] for span in trace.history] == pytest.approx([norm for _, norm, _ in seen], rel=1e-6)
    assert Run(trace).step_count == 60 and explorer.diagnose(trace) == []
    assert {trace.places[node.place].line for node in trace.graphs[-1].nodes if node.leaf < 0} == {4}


def test_light_passes_run_with_no_mode_and_no_hooks():
    namespace, hooks = {}, torch.utils.hooks.RemovableHandle
    with explorer.record(start_at=1000) as recording:
        before = hooks.next_id
        exec(program(loop()), namespace)
        assert hooks.next_id == before
    assert {modes for _, _, modes in namespace["seen"]} == {0}
    assert (recording.trace.pass_count, recording.trace.passes) == (60, [])
    assert "watched lightly" in page_data(recording.trace)


def test_a_step_is_its_whole_window():
    trace = trace_of(loop(window=3), every=30)
    assert numbers(trace) == [*range(1, 16), 88, 89, 90, 178, 179, 180]
    assert [verdict.answer for verdict in verdicts(Run(trace))] == ["equal"] * 7


def test_starting_inside_a_window_claims_nothing_of_it():
    trace = trace_of(loop(window=3), start_at=173)
    assert numbers(trace) == list(range(173, 181)) and explorer.diagnose(trace) == []
    assert [verdict.answer for verdict in verdicts(Run(trace))] == ["cannot tell", "equal", "equal"]


def test_a_step_is_a_turn_of_all_the_optimizers():
    body = """
        maker, judge = nn.Linear(2, 2), nn.Linear(2, 1)
        one, other = torch.optim.SGD(judge.parameters(), 0.01), torch.optim.SGD(maker.parameters(), 0.01)
        for _ in range(25):
            fake = maker(torch.randn(4, 2))
            one.zero_grad(); judge(fake.detach()).mean().backward(); one.step()
            other.zero_grad(); judge(fake).mean().neg().backward(); other.step()
    """
    trace = trace_of(body, every=10)
    assert numbers(trace)[10:] == [19, 20, 39, 40] and explorer.diagnose(trace) == []
    assert len(trace.graphs) == 2


def test_a_loop_with_no_module_and_no_optimizer():
    body = """
        w, modes = torch.ones(2, requires_grad=True), []
        for _ in range(30):
            (w * w).sum().backward()
            w.data -= 0.1 * w.grad; w.grad = None
            modes.append(torch._C._len_torch_function_stack())
        assert sum(modes) <= 12
    """
    trace = trace_of(body, every=10)
    assert numbers(trace) == [1, 2, 3, 4, 5, 10, 20, 30] and explorer.diagnose(trace) == []


@pytest.mark.parametrize(
    ("source", "kind", "line"),
    [
        (loop(fault="if i == 32: loss = loss + (0 * loss).sqrt()"), "non-finite", 5),
        (loop(window=2, fault="if i == 64: loss = loss + (0 * loss).sqrt()"), "non-finite", 5),
        (loop(clears="i != 32"), "stale-gradient", 9),
        (loop(fault="if i == 32: loss = loss.detach()"), "cut-graph", 5),
    ],
    ids=["nan", "nan in a window", "stale", "raises"],
)
def test_the_command_in_a_light_finding_records_the_fault_in_full(tmp_path, source, kind, line):
    (tmp_path / "my train.py").write_text(program(source))
    light = json.loads(command("report", "my train.py", "--json", "--every", "25", "--", "a b", cwd=tmp_path).stdout)
    [finding] = light["findings"]
    assert finding["kind"] == kind and finding["severity"] != "note"
    _, *arguments = shlex.split(finding["fix"].partition(": ")[2])
    assert arguments[-2:] == ["--", "a b"]
    full = json.loads(command(arguments[0], "--json", *arguments[1:], cwd=tmp_path).stdout)
    assert [(found["kind"], found["line"]) for found in full["findings"]] == [(kind, line)]


@pytest.mark.parametrize(
    ("source", "kind"),
    [
        (loop(fault="if i >= 32: loss = loss.round() + 1"), "zero-gradient"),
        (loop().replace("opt.step()", "i >= 32 and opt.zero_grad(); opt.step()"), "cleared-before-step"),
    ],
    ids=["dies", "cleared"],
)
def test_a_gradient_that_is_lost_in_light_passes_is_a_note_with_a_command(tmp_path, source, kind):
    (tmp_path / "train.py").write_text(program(source))
    [light] = json.loads(command("report", "train.py", "--json", "--every", "100", cwd=tmp_path).stdout)["findings"]
    assert (light["kind"], light["severity"]) == (kind, "note") and "pass 33" in light["message"]
    _, *arguments = shlex.split(light["fix"].partition(": ")[2])
    [full] = json.loads(command(*arguments, "--json", cwd=tmp_path).stdout)["findings"]
    assert (full["kind"], full["severity"]) == (kind, "warning") and "pass 33" in full["message"]


def test_a_death_late_in_a_long_run_has_its_exact_date():
    body = loop(fault="if i >= 1190: loss = loss.round() + 1").replace("range(60 * 1)", "range(1200)")
    [finding] = explorer.diagnose(trace_of(body, every=500))
    assert "from pass 1,191 on" in finding.message


@pytest.mark.parametrize(
    "source",
    [
        loop(fault="if i % 10: loss = loss.round() + 1"),
        loop(window=2).replace("opt.step()", "opt.step(); opt.zero_grad(); opt.step()"),
    ],
    ids=["rarely used", "a further step"],
)
def test_what_loses_no_gradient_in_light_passes_gets_no_note(source):
    assert explorer.diagnose(trace_of(source, start_at=1000)) == []


def test_zeros_that_full_passes_explain_are_dated_by_the_light_ones():
    [finding] = explorer.diagnose(trace_of(loop(fault="if i >= 22: loss = loss.round() + 1"), every=10))
    assert finding.severity == "warning" and "from pass 23 on" in finding.message


@pytest.mark.parametrize("last", [5, 32], ids=["after a full pass", "after a light one"])
def test_a_check_that_stops_a_light_forward_leads_to_its_nan(tmp_path, last):
    fault = f"loss = (loss - 100 * (i == {last})).sqrt()\n        loss = loss * 2\n        assert loss.isfinite()"
    (tmp_path / "train.py").write_text(program(loop(fault=fault)))
    light = json.loads(command("report", "train.py", "--json", "--every", "100", cwd=tmp_path).stdout)
    [notice] = [text for text in light["notices"] if text.startswith(f"The program failed after pass {last},")]
    _, *arguments = shlex.split(notice.partition(": ")[2])
    full = json.loads(command(*arguments, "--json", cwd=tmp_path).stdout)
    assert [(found["kind"], found["line"]) for found in full["findings"]] == [("non-finite", 5)]


@pytest.mark.parametrize(
    ("check", "raises"),
    [
        ("nn.utils.clip_grad_norm_(model.parameters(), 1, 2, True)", "RuntimeError"),
        ("assert loss.isfinite()", "AssertionError"),
    ],
)
def test_a_light_nan_that_ends_the_run_is_an_error(check, raises):
    body = loop(fault="if i == 32: loss = loss * torch.nan")
    body = body.replace("opt.step()", f"{check}; opt.step()")
    [finding] = explorer.diagnose(trace_of(body, raises=raises, every=100))
    assert (finding.kind, finding.severity) == ("non-finite", "error")


def test_a_skipped_light_nan_is_not_blamed_for_an_error_that_follows():
    body = loop(fault="if i == 59: loss = loss * torch.nan").replace("opt.step()", "loss.isfinite() and opt.step()")
    [finding] = explorer.diagnose(trace_of(body + "    1 / 0", raises="ZeroDivisionError", every=100))
    assert (finding.kind, finding.severity) == ("non-finite", "note")


@pytest.mark.parametrize(
    ("fault", "expected"),
    [
        ("i == 20 or i >= 40", ("error", 41)),
        ("20 <= i < 30 or i >= 40", ("error", 41)),
        ("i in (20, 59)", ("note", 21)),
    ],
)
def test_a_skipped_overflow_is_not_blamed_for_a_later_one_that_lasts(fault, expected):
    body = loop(fault=f"if {fault}: loss = loss * torch.inf").replace("opt.step()", "loss.isfinite() and opt.step()")
    for options in ({}, {"every": 100}):
        [finding] = explorer.diagnose(trace_of(body, **options))
        assert finding.severity == expected[0] and f"In pass {expected[1]}," in finding.message


@pytest.mark.parametrize(
    ("fault", "severity"), [("i >= 22", "error"), ("i >= 3", "error"), ("i == 29", "note"), ("1 <= i < 8", "note")]
)
@pytest.mark.parametrize("every", [1, 100])
def test_one_of_two_losses_may_never_recover(fault, severity, every):
    body = f"""
        first, second = nn.Linear(4, 1), nn.Linear(4, 1)
        opts = [torch.optim.SGD(model.parameters(), 0.01) for model in (first, second)]
        for i in range(30):
            opts[0].zero_grad(); loss = first(torch.randn(8, 4)).square().mean() * (torch.nan if {fault} else 1)
            loss.backward(); loss.isfinite() and opts[0].step()
            opts[1].zero_grad(); second(torch.randn(8, 4)).square().mean().backward(); opts[1].step()
    """
    findings = explorer.diagnose(trace_of(body, every=every))
    assert {(finding.kind, finding.severity) for finding in findings} == {("non-finite", severity)}
    assert ("no later loss" in findings[0].message) == (severity == "error")


def test_any_error_in_a_light_pass_says_how_to_record_it(tmp_path):
    source = """
        w = torch.ones(3, requires_grad=True)
        for i in range(20):
            with torch.autograd.set_detect_anomaly(True):
                (w * (i != 15)).sqrt().sum().backward()
    """
    (tmp_path / "train.py").write_text(program(source))
    said = " ".join(command("report", "train.py", "--every", "100", cwd=tmp_path).stdout.split())
    assert "Pass 16 raised while it was watched lightly" in said and "--stop-after 19" in said


@pytest.mark.parametrize("value", [0, -1, 2.5, True, "3"])
def test_a_bad_count_is_refused(value):
    with pytest.raises(ValueError, match="every must be a whole number"):
        explorer.record(every=value)


@pytest.mark.parametrize("step", [18, 19, 20, 23])
@pytest.mark.parametrize("optimizer", ["0.01", "0.01, momentum=0.5, nesterov=True, foreach=True"])
def test_one_missed_clearing_is_found_on_either_side_of_a_full_step(step, optimizer):
    trace = trace_of(loop(clears=f"i != {step}").replace("0.01", optimizer), every=20)
    assert [(finding.kind, finding.line) for finding in explorer.diagnose(trace)] == [("stale-gradient", 9)]


TWO_PARTS = """
    model, extra, x = nn.Linear(3, 1), nn.Parameter(torch.ones(())), torch.randn(4, 3)
    opt, other = torch.optim.SGD(model.parameters(), 0.01), torch.optim.Adam([extra], 0.01)
    loss = lambda x, gate=1.0: (model(x) + torch.full((4, 1), gate) * extra).square().mean()
    for i in range(40):
        {}
"""
CLEAR = "opt.zero_grad(); other.zero_grad()"
ATTACK = "x.requires_grad_(); loss(x).backward(); x = (x + 0.01 * x.grad.sign()).detach()"
ASSIGN = "model.weight.grad, model.bias.grad = torch.autograd.grad(loss(x), [model.weight, model.bias])"
BOTH = "[one.step() for one in (opt, other)]"


def findings_of(turn, **options):
    return explorer.diagnose(trace_of(TWO_PARTS.format(turn), **options))


@pytest.mark.parametrize("options", [{"every": 10}, {"start_at": 25}], ids=str)
@pytest.mark.parametrize(
    ("turn", "kinds"),
    [
        (f"{ATTACK}; {CLEAR}; loss(x).backward(); {BOTH}", []),
        (f"{ASSIGN}; extra.requires_grad_(False); opt.step()", []),
        (f"{CLEAR}; loss(x, float(i % 10 == 7)).backward(); {BOTH}", []),
        (f"{CLEAR}; loss(x).backward(); opt.step(); i == 17 and other.step()", []),
        (f"{CLEAR}; loss(x, 0.0).backward(); {BOTH}", ["zero-gradient"]),
        (f"{CLEAR}; loss(x).backward(); opt.step()", ["missing-step"]),
        (
            f"other = other if i % 11 != 7 else torch.optim.Adam([extra]); {CLEAR}; loss(x).backward(); {BOTH}",
            ["optimizer-recreated"],
        ),
    ],
    ids=["attack", "assigned", "rare branch", "rare step", "dead branch", "no step", "new optimizers"],
)
def test_watching_lightly_gives_the_findings_of_a_full_recording(turn, kinds, options):
    assert [finding.kind for finding in findings_of(turn)] == kinds
    assert [finding.kind for finding in findings_of(turn, **options)] == kinds


def test_a_gradient_that_lived_in_light_passes_was_not_always_zero():
    [finding] = findings_of(f"{CLEAR}; loss(x, float(i < 9)).backward(); {BOTH}", start_at=25)
    assert "exactly 0 from pass 10 on" in finding.message


def test_a_grad_that_only_a_light_pass_filled_was_not_unused():
    rare = "(loss(x) if i == 12 else model(x).sum()).backward()"
    [finding] = findings_of(f"{CLEAR}; {rare}; i == 19 and print(extra.grad); {BOTH}", every=10)
    assert finding.kind == "none-grad" and "since it was cleared" in finding.message


RARE_PASS = """
    maker, judge = nn.Linear(2, 2), nn.Linear(2, 1)
    one, other = torch.optim.SGD(judge.parameters(), 0.01), torch.optim.SGD(maker.parameters(), 0.01)
    for i in range(100):
        one.zero_grad(); judge(maker(torch.randn(4, 2)).detach()).mean().backward(); one.step()
        if i % {period} == {period} - 1:
            fake = maker(torch.randn(4, 2)){cut}
            other.zero_grad(); judge(fake).mean().neg().backward(); other.step()
"""


@pytest.mark.parametrize("period", [5, 7, 10, 20])
@pytest.mark.parametrize("cut", ["", ".data"])
def test_a_rare_pass_gets_the_findings_of_a_full_recording(period, cut):
    body = RARE_PASS.format(period=period, cut=cut)
    trace = trace_of(body, every=50)
    found = [(finding.kind, finding.line) for finding in explorer.diagnose(trace)]
    assert found == [(finding.kind, finding.line) for finding in explorer.diagnose(trace_of(body))]
    assert len(found) == bool(cut)
    assert len(trace.graphs) == 2
    assert sum(event.place == trace.passes[0].place for event in trace.passes) <= 5 + 2 + period
    assert not any("No pass from" in notice for notice in notices(trace))


def test_a_pass_that_does_not_come_again_is_named_with_the_command_for_it(tmp_path):
    (tmp_path / "gan.py").write_text(program(RARE_PASS.format(period=60, cut=".data")))
    light = json.loads(command("report", "gan.py", "--json", "--every", "50", cwd=tmp_path).stdout)
    [notice] = [notice for notice in light["notices"] if notice.startswith("No pass from line 8")]
    assert len(light["passes"]) == 5 + 20 + 2
    _, *arguments = shlex.split(notice.rpartition(": ")[2])
    full = json.loads(command(*arguments, "--json", cwd=tmp_path).stdout)
    assert [(found["kind"], found["line"]) for found in full["findings"]] == [("cut-graph", 7)]


def test_a_line_before_the_start_is_skipped_on_purpose():
    trace = trace_of(RARE_PASS.format(period=60, cut=""), start_at=65, every=1000)
    assert numbers(trace) == [65, 66, 67, 68, 69]
    assert not any("No pass from" in notice for notice in notices(trace))


@pytest.mark.parametrize("first", [9, 15])
@pytest.mark.parametrize("later", ["backward()", "torch.autograd.grad(model(torch.ones(3)), model.bias)"])
def test_a_later_loop_with_no_optimizer_still_has_passes_in_full(first, later):
    body = f"""
        model = nn.Linear(3, 1); opt = torch.optim.SGD(model.parameters(), 0.01)
        def backward():
            model.zero_grad(); model(torch.randn(4, 3)).square().mean().backward()
        for _ in range({first}):
            backward(); opt.step()
        for _ in range(100):
            {later}
    """
    late = [number for number in numbers(trace_of(body, every=10)) if number > 40]
    assert len(late) >= 6
    assert {after - before for before, after in itertools.pairwise(late)} == {10}


@pytest.mark.parametrize("windows", [[1] * 8 + [40] * 8, [300, 300, 300]], ids=["growing", "long"])
def test_a_window_longer_than_expected_gets_no_finding(windows):
    body = f"""
        model = nn.Linear(3, 1); opt = torch.optim.SGD(model.parameters(), 0.01)
        for window in {windows}:
            for _ in range(window):
                (F.mse_loss(model(torch.randn(4, 3)), torch.randn(4, 1)) / window).backward()
            opt.step(); opt.zero_grad()
    """
    trace = trace_of(body, every=5)
    assert len(trace.passes) < trace.pass_count
    assert explorer.diagnose(trace) == []


def test_the_command_for_a_jump_records_the_growth_from_its_start():
    source = loop(fault="opt.param_groups[0]['lr'] = 0.01 if i < 30 else 2")
    [jump] = [found for found in explorer.diagnose(trace_of(source, every=25)) if found.kind == "exploding"]
    assert "start_at=25" in jump.fix
    assert "exploding" in {found.kind for found in explorer.diagnose(trace_of(source, start_at=25))}


def test_a_lasting_fault_is_dated_by_the_light_passes():
    [finding] = explorer.diagnose(trace_of(loop(clears="i < 32"), every=25))
    assert finding.event.number == 50 and "Pass 34, which was only watched lightly" in finding.message


def test_a_light_nan_loss_with_finite_gradients_is_not_said_to_be_skipped():
    [finding] = explorer.diagnose(trace_of(loop(fault="if i == 32: loss = loss + torch.nan"), every=25))
    assert "its gradients were finite" in finding.message


def test_hand_written_steps_are_not_given_a_full_count():
    by_hand = loop().replace("opt.step()", "[p.data.sub_(0.01 * p.grad) for p in model.parameters()]")
    by_hand = by_hand.replace("opt = torch.optim.SGD(model.parameters(), 0.01)", "opt = model")
    assert "fed 60 hand-written steps" in json.loads(page_data(trace_of(by_hand)))["headline"]
    assert "at least" in json.loads(page_data(trace_of(by_hand, every=25)))["headline"]
    assert "fed 60 optimizer steps" in json.loads(page_data(trace_of(loop(), every=25)))["headline"]
