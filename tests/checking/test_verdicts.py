"""torch.autograd.gradcheck is the oracle."""

import math

import pytest
import torch

import explorer
from explorer.draw.report.reports import Reports
from explorer.recorder.probes import custom_backwards
from tests.checking.functions import MEANT, TWINS, elementwise, matrix, randn, swish
from tests.support import error_of, trace_of


def checked(apply, *calls, **options):
    with explorer.record(check=True, **options) as recording:
        apply = apply.__self__.apply if hasattr(apply, "__self__") else apply  # Torch 2.14 hides one from before.
        for args in calls:
            apply(*args).abs().sum().backward()
    return recording.trace


def severities(trace):
    return [finding.severity for finding in explorer.diagnose(trace) if finding.kind == "wrong-backward"]


def verdicts(trace):
    return [row["verdict"] for row in Reports([trace]).as_json()["custom_backwards"]]


def gradcheck(apply, args):
    def wide(arg):
        if not (isinstance(arg, torch.Tensor) and arg.requires_grad):
            return arg
        return arg.detach().to(torch.promote_types(arg.dtype, torch.float64)).requires_grad_()

    return torch.autograd.gradcheck(apply, tuple(map(wide, args)), raise_exception=False, check_undefined_grad=False)


BEYOND_GRADCHECK = {"log_of_tiny_values", "cross_entropy"}  # Its step is too large, or it runs a backward twice.


@pytest.mark.parametrize("bug", [False, True], ids=["right", "wrong"])
@pytest.mark.parametrize("twin", TWINS)
def test_it_agrees_with_gradcheck(twin, bug):
    torch.manual_seed(0)
    apply, args = twin(bug)
    if twin.__name__ not in BEYOND_GRADCHECK:
        assert gradcheck(apply, args) is not bug
    trace = checked(apply, args)
    assert (verdicts(trace), severities(trace)) == ((["wrong"], ["warning"]) if bug else (["agrees"], []))
    assert trace.custom_backwards[0].dtype == "float64"


@pytest.mark.parametrize("name", MEANT)
def test_what_may_be_meant_is_never_a_warning(name):
    torch.manual_seed(0)
    forward, backward, outcomes = MEANT[name]
    trace = checked(elementwise(forward, backward), matrix())
    assert trace.custom_backwards[0].outcome in outcomes.split()
    assert severities(trace) == (["note"] if verdicts(trace) == ["differs"] else [])


def test_the_two_gradients_are_the_backwards_and_autograds():
    torch.manual_seed(0)
    apply, (x,) = swish(bug=True)
    (row,) = checked(apply, (x,)).custom_backwards
    (true,) = torch.autograd.grad((x * x.sigmoid()).sum(), x)
    assert len(row.elements) == 6
    for element in row.elements:
        assert element.value == x[element.index]
        expected = x.sigmoid()[element.index] / true[element.index]
        assert element.backward / element.measured == pytest.approx(expected.item(), rel=1e-4)


def test_a_kink_cannot_be_told():
    trace = checked(elementwise(torch.abs, lambda g, x: g), (torch.zeros(3, requires_grad=True),))
    assert verdicts(trace) == ["cannot tell"]
    assert Reports([trace]).as_json()["unseen"] == [
        "whether the custom backward of Elementwise is right (--check cannot tell)"
    ]


def test_an_empty_batch_is_passed_over():
    apply, (x,) = swish(bug=True)
    trace = checked(apply, (x[:0],), (x,))
    assert (verdicts(trace), trace.notices) == (["wrong"], ())


def test_one_wrong_element_among_many_is_found():
    torch.manual_seed(0)

    def backward(g, x):
        gradient = g * x.cos()
        gradient[123, 45] = 0
        return gradient

    (row,) = checked(elementwise(torch.sin, backward), (randn(300, 200),)).custom_backwards
    assert (row.outcome, row.elements[0].index) == ("wrong", (123, 45))


@pytest.mark.parametrize("every", [1, 50])
def test_a_fault_for_late_inputs_is_found_at_a_bounded_cost(every, monkeypatch):
    monkeypatch.setattr(custom_backwards, "REPEAT_SECONDS", math.inf)  # A busy machine must not skip a call.
    torch.manual_seed(0)
    apply = elementwise(torch.square, lambda g, x: 2 * g * x.abs())
    calls = [((torch.rand(2) / 4 + (-1 if call == 77 else 0.6)).requires_grad_(),) for call in range(1, 100)]
    (row,) = checked(apply, *calls, every=every).custom_backwards
    assert (row.outcome, row.call, row.calls) == ("wrong", 77, 99)
    assert row.tested < 12


SCALE = """
class Scale(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, gain):
        ctx.save_for_backward(x)
        return (x * gain).tanh(), x.mean()
    @staticmethod
    def backward(ctx, g, _):
        (x,) = ctx.saved_tensors
        return g / x.cosh() ** 2, None
x = torch.randn(4, requires_grad=True)
first, _ = Scale.apply(x, 1.0)
second, _ = Scale.apply(first, 2.0)
second.sum().backward()
"""


def test_a_second_line_has_its_own_verdict_and_an_unused_output_is_no_fault():
    trace = trace_of(SCALE, check=True)
    report = Reports([trace])
    assert [(row["line"], row["verdict"]) for row in report.as_json()["custom_backwards"]] == [
        (12, "agrees"),
        (13, "wrong"),
    ]
    (finding,) = explorer.diagnose(trace)
    assert (finding.kind, finding.line) == ("wrong-backward", 10)
    assert "For input x, Scale.backward gives" in finding.message and "applied at line 13" in finding.message
    assert "backward   finite differences" in report.as_text()


def test_an_input_that_is_given_by_keyword_is_tested():
    body = SCALE.replace("apply(first, 2.0)", "apply(gain=2.0, x=first)")
    if error_of(body):
        pytest.skip("this torch's Function.apply takes no keywords")
    second = trace_of(body, check=True).custom_backwards[1]
    assert (second.outcome, second.input) == ("wrong", "x")


def test_without_the_flag_the_report_says_that_it_was_not_checked():
    text = Reports([trace_of(SCALE)]).as_text()
    assert "Not seen: whether the custom backward of Scale is right (not checked: add --check)." in text
    assert "No faults found" not in text


@pytest.mark.parametrize("check", [False, True])
def test_torchs_own_functions_are_not_the_users(check):
    body = """
    from torch.utils.checkpoint import checkpoint
    layer = nn.Linear(2, 2)
    layer.register_full_backward_hook(lambda *_: None)
    checkpoint(layer, torch.ones(2, requires_grad=True), use_reentrant=True).sum().backward()
    """
    assert trace_of(body, check=check).custom_backwards == ()


def test_the_verdicts_survive_a_file(tmp_path):
    trace = trace_of(SCALE, check=True)
    explorer.save(trace, tmp_path / "run.gradtrace")
    assert explorer.load(tmp_path / "run.gradtrace").custom_backwards == trace.custom_backwards


def masked_scores(fill, share=0.5):
    return torch.randn(8, 16).masked_fill(torch.rand(8, 16) < share, fill)


WIDE_RANGES = {
    "mask of -1e9": (lambda x: x.softmax(-1), lambda: masked_scores(-1e9)),
    "rows that are all mask": (lambda x: x.softmax(-1), lambda: masked_scores(-1e9, 0.85)),
    "lowest mask": (lambda x: x.softmax(-1), lambda: masked_scores(torch.finfo().min)),
    "mask in float32": (lambda x: x.float().softmax(-1), lambda: masked_scores(-1e9)),
    "log": (torch.log, lambda: (torch.randn(32, 10) * 5).softmax(-1)),
    "clamped log": (lambda x: x.clamp(min=1e-8).log(), lambda: (torch.randn(32, 10) * 5).softmax(-1)),
    "root of zeros": (lambda x: (x + 1e-12).sqrt(), lambda: torch.randn(32, 10).relu()),
}


@pytest.mark.parametrize("factor", [1, 2], ids=["right", "doubled"])
@pytest.mark.parametrize("name", WIDE_RANGES)
def test_values_of_very_different_sizes_do_not_decide_the_verdict(name, factor):
    forward, given = WIDE_RANGES[name]

    class ByAutograd(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            ctx.save_for_backward(x)
            return forward(x)

        @staticmethod
        def backward(ctx, incoming):
            x = ctx.saved_tensors[0].detach().requires_grad_()
            with torch.enable_grad():
                return factor * torch.autograd.grad(forward(x), x, incoming)[0]

    for seed in range(3):
        torch.manual_seed(seed)
        trace = checked(ByAutograd.apply, (given().requires_grad_(),))
        (row,) = trace.custom_backwards
        assert verdicts(trace) == ["agrees" if factor == 1 else "wrong"]
        assert row.dtype == ("float32" if "float32" in name else "float64")
        assert all(one.backward == pytest.approx(one.measured, rel=0.03) for one in row.elements if one.agrees)


def test_a_step_over_whole_periods_does_not_make_a_right_backward_wrong():
    torch.manual_seed(0)
    apply = elementwise(lambda x: (30 * x.float()).sin(), lambda g, x: 30 * g * (30 * x).cos())
    for start in range(0, 160, 8):
        x = torch.cat([54 + torch.arange(start, start + 8) / 100, torch.rand(8)])
        assert verdicts(checked(apply, (x.requires_grad_(),))) != ["wrong"]


def test_an_apply_that_was_named_before_the_recording_is_checked_or_said_to_be_unseen():
    apply, args = swish(bug=True)
    with explorer.record(check=True) as recording:
        apply(*args).sum().backward()
    unseen = any("call of Elementwise was not seen" in notice for notice in recording.trace.notices)
    assert (verdicts(recording.trace), unseen) == (([], True) if torch.__version__ >= "2.14" else (["wrong"], False))
