"""Changing and nudging a value. The programs here are the tests' own, so plain Python may check them."""

from urllib.parse import urlencode

import pytest

from explorer import targets
from explorer.playground import nudging, values
from explorer.presets import PRESETS
from explorer.presets.examples import EXAMPLES
from explorer.runners import programs
from tests.support import HEADER, plain

SCALAR = "x = torch.tensor({}, requires_grad=True)\n"
RANDOM = "w = torch.randn((), requires_grad=True)\n"
SQUARE = "def square(x):\n    w = x * x\n    return w\n"


def run(code):
    trace = targets.run_playground(code).trace
    assert not trace.error, trace.error
    return trace


def elements(code):
    return {element.name: element for element in values.elements(code, run(code))}


def objection(code, name):
    return nudging.objection(code, run(code), elements(code)[name], lambda text: targets.run_playground(text).trace)


def nudge(code, name):
    old = elements(code)[name]
    moved = values.with_value(code, old, nudging.nudged(old.value))
    return nudging.compare(run(code), old, run(moved), elements(moved)[name])


@pytest.mark.parametrize(
    ("code", "name", "added_lines"),
    [
        ("é, w = 1, torch.tensor([[1.0, -2], [3, 4]], requires_grad=True)\nw.sum().backward()", "w[0, 1]", 0),
        (
            "w = torch.randn(2, requires_grad=True)\nv = torch.randn((), requires_grad=True)\n(w @ w * v).backward()",
            "v",
            2,
        ),
        (
            "m = nn.Sequential(nn.Linear(2, 1))\nfor i in range(2):\n  m(torch.rand(2)).backward()",
            "m[0].weight[0, 1]",
            2,
        ),
        ("p = [torch.ones(2, requires_grad=True)]\np[0].sum().backward()", "p[0][1]", 2),
        (SCALAR.format(1.0) + "with torch.no_grad():\n\tx *= 2\n(x * x).backward()", "x", 1),
        ("w = torch.tensor([1 / 4, 2.0], requires_grad=True); b = 2\n(\n  b * w\n).sum().backward()", "w[0]", 2),
        (SQUARE + SCALAR.format(1.0) + "square(x).backward()", "x", 0),
        (SQUARE + "square(2)\n" + RANDOM + "nn.init.ones_(w)\nsquare(w).backward()", "w", 2),
        (RANDOM + "def loss():\n    return square(w)\n" + SQUARE + "a = loss()\na.backward()", "w", 2),
        (RANDOM + "a = w * w\nb = w * 3\nb.backward()\na.backward()", "w", 2),
        (RANDOM + "w.backward()", "w", 2),
        ("w = torch.randn(2)\nw = w / 2\nw.requires_grad_()\n(w @ w).backward()", "w[1]", 2),
        ("d = {'a': torch.ones(2, requires_grad=True)}\nd['a'].sum().backward()", "d['a'][1]", 2),
    ],
)
def test_a_change_edits_the_program_and_moves_that_value_alone(code, name, added_lines):
    before = {key: element.value for key, element in elements(code).items()}
    assert not objection(code, name)
    edited = code
    for value in (0.3, -1e-7):
        edited = values.with_value(edited, elements(edited)[name], value)
        assert {key: element.value for key, element in elements(edited).items()} == before | {name: value}
        assert eval(name, plain(HEADER + edited)).item() == pytest.approx(value)
        assert edited.count("\n") == code.count("\n") + added_lines


def test_large_leaves_and_those_made_in_a_loop_get_no_control():
    code = "a = torch.rand(33, requires_grad=True)\nfor i in range(2):\n    b = torch.rand(1, requires_grad=True)\n"
    assert elements(code + "    (a * b).sum().backward()") == {}


@pytest.mark.parametrize(
    ("code", "name", "reason"),
    [
        (f"for i in range(1):\n    {RANDOM}    (w * w).backward()", "w", "needs a variable"),
        (f"def f():\n    {RANDOM}    (w * w).backward()\nf()", "w", "needs a variable"),
        (RANDOM.strip() + "; (w * w).backward()", "w", "needs a variable"),
        (SCALAR.format("math.inf") + "(x * x).backward()", "x", "finite"),
        (RANDOM + SCALAR.format(1.0) + "(x * x).backward()\ntorch.optim.SGD([w, x]).step()", "w", "backward pass"),
    ],
)
def test_a_small_leaf_without_a_control_has_a_reason(code, name, reason):
    [(said, names)] = values.left_out(code, run(code)).items()
    assert reason in said
    assert names == [name]
    assert name not in elements(code)


@pytest.mark.parametrize(
    ("step", "said"),
    [
        ("x.data = torch.tensor(2.0)", "changed it to 2.0"),
        ("x.data.fill_(1.0)", "changed it to 1.0"),
        ("[p.data.zero_() for p in parameters]", "changed it to 0.0"),
        ("with torch.no_grad(): x *= 0.5", "changed it to 0.255"),
        ("assert x == 1", "raised AssertionError"),
        ("if x > 1: break", "no backward pass"),
        ("if x > 1: open", "refused"),
    ],
)
def test_a_control_that_would_not_work_is_found_by_a_trial(step, said):
    code = f"{SCALAR.format(1.0)}parameters = [x]\nfor i in range(2):\n    {step}\n    (x * x).backward()"
    assert said in objection(code, "x")


def test_a_write_after_the_first_pass_leaves_the_control():
    code = f"{RANDOM}for i in range(2):\n    (w * w).backward()\n    w.data.fill_(2.0)"
    assert not objection(code, "w")
    assert nudge(code, "w").verdict.startswith("They agree")


@pytest.mark.parametrize("size", [1, values.MOST_ELEMENTS])
def test_a_nudge_is_refused_if_the_value_is_gone_before_its_first_gradient(size):
    code = f"{RANDOM}x = torch.ones({size}, requires_grad=True)\ntorch.autograd.grad((w * x).sum(), w)\n"
    assert nudge(code + "(x @ x).backward()", "x[0]").verdict.startswith("They agree")
    with pytest.raises(nudging.CannotNudge, match="changes x before pass 2"):
        nudge(code + "x.data.fill_(1.0)\n(x @ x).backward()", "x[0]")


@pytest.mark.parametrize("key", EXAMPLES)
def test_each_starting_point_s_gradient_predicts_a_nudge(key):
    code = EXAMPLES[key].code
    for name in elements(code):
        assert nudge(code, name).verdict.startswith("They agree")


def test_a_nudge_compares_the_pass_before_any_update():
    found = nudge(EXAMPLES["descent"].code, "w")
    assert (found.pass_number, found.gradient) == (1, pytest.approx(-56 / 3))
    assert found.measured == pytest.approx(14 / 3 * (1.99**2 - 4), rel=1e-4)


@pytest.mark.parametrize(
    ("start", "loss", "verdict"),
    [
        (1.0, "x + 1e7", "lost in the rounding"),
        (1e9, "x * 2", "agree within"),
        (-1.0, "x.relu()", "did not move"),
        (2.0, "x * x.detach()", "They differ"),
        (1.0, "(x + 3e5) - 3e5", "Common causes: the loss bends or jumps here, a value on the way to it is rounded"),
    ],
)
def test_a_nudge_says_what_it_can_tell(start, loss, verdict):
    assert verdict in nudge(f"{SCALAR.format(start)}({loss}).backward()", "x").verdict


@pytest.mark.parametrize("ending", ["(x * x).backward(torch.tensor(2.0))", "(x - 1).sqrt().backward()"])
def test_a_nudge_that_would_mislead_is_refused(ending):
    with pytest.raises(nudging.CannotNudge):
        nudge(SCALAR.format(1.0) + ending, "x")


@pytest.mark.parametrize("key", [key for key, preset in PRESETS.items() if preset.editable])
def test_each_editable_preset_gives_the_same_in_the_playground(key):
    preset = PRESETS[key]
    asked = [preset.settings({"ask": experiment.key})[0] for experiment in preset.experiments]
    for settings in [*preset.variants(), *asked]:
        assert run(preset.source(settings)).history == targets.run_preset(preset, settings).history


def test_the_command_takes_a_program_typed_or_from_a_link(monkeypatch):
    monkeypatch.setattr(programs, "run_source", lambda *_: pytest.fail("The Playground's text was executed."))
    code = SCALAR.format(3.0) + "(x * x + x).backward()  # a & b"
    for query in (f"code={code}", urlencode({"code": code})):
        assert targets.trace_of(targets.parse(f"preset:playground?{query}")).passes[0].loss == 12
    with pytest.raises(targets.TargetError, match=r"^playground, line 2: [^\n]+$"):
        targets.trace_of(targets.parse("preset:playground?code=x = 1\nimport os"))
