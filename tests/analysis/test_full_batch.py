import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from explorer.analysis.compare import compare
from explorer.analysis.run import Run
from explorer.analysis.verdicts import verdicts
from tests.support import plain, preset_trace, program, trace_of

ACCUMULATION = """
    model = nn.Sequential(nn.Linear(3, 4), nn.Tanh(), nn.Linear(4, 3)); opt = torch.optim.SGD(model.parameters(), 0.1)
    sizes = {sizes}
    x, y = torch.randn(sum(sizes), 3), torch.randint(3, (sum(sizes),))
    for a, b in zip(x.split(sizes), y.split(sizes)):
        ({loss} / {divisor}).backward()
    opt.step()
"""
LOSSES = [
    "F.cross_entropy(model(a), b)",
    "F.cross_entropy(model(a), b, weight=torch.tensor([1.0, 2, 5]))",
    "F.mse_loss(model(a), a)",
    "(model(a) - a).abs().sum(1).mean()",
]


def source(sizes, loss=LOSSES[0], divisor=None):
    return ACCUMULATION.format(sizes=sizes, loss=loss, divisor=divisor or len(sizes))


def flat_grad(body):
    return torch.cat([p.grad.flatten() for p in plain(program(body))["model"].parameters()]).double()


@given(st.lists(st.integers(2, 9), min_size=2, max_size=5), st.sampled_from(LOSSES), st.booleans())
def test_the_figures_are_those_of_a_real_full_batch_run(sizes, loss, divided):
    body = source(sizes, loss, None if divided else 1)
    got, full = flat_grad(body), flat_grad(source([sum(sizes)], loss))
    [verdict] = verdicts(Run(trace_of(body)))
    error = float((got - full).norm() / full.norm())
    assert verdict.figures.relative_error == pytest.approx(error, abs=1e-5)
    assert verdict.figures.scale == pytest.approx(float(got.norm() / full.norm()), abs=1e-5)
    assert verdict.figures.cosine == pytest.approx(float(got @ full / got.norm() / full.norm()), abs=1e-5)
    assert verdict.answer == ("equal" if error < 1e-5 else "differs")


CAUSES = {"scale": "no 1/N", "uneven": "uneven", "short": "short window", "batchnorm": "BatchNorm", "clip": "clipping"}


@pytest.mark.parametrize("switch", CAUSES)
def test_each_cause_is_named_and_its_fix_works(switch):
    broken, fixed = (verdicts(Run(preset_trace("full-batch", **{switch: state}))) for state in ("on", "fixed"))
    assert {cause.name for verdict in broken for cause in verdict.causes} == {CAUSES[switch]}
    assert {verdict.answer for verdict in fixed} == {"equal"}


@pytest.mark.parametrize(
    ("loss", "causes"),
    [
        ("F.mse_loss(model(a), a).sqrt()", ["coupling"]),
        ("F.cross_entropy(model(a) @ model(-a).T, torch.arange(4))", ["coupling"]),
        ("((model(a) @ model(a).T).softmax(-1) @ model(a)).mean()", []),
        ("(F.mse_loss(model(a), a) + 0.1 * model[0].weight.norm())", []),
    ],
)
def test_losses_that_couple_the_examples(loss, causes):
    [verdict] = verdicts(Run(trace_of(source([4, 4], loss))))
    assert [cause.name for cause in verdict.causes] == causes


def test_dividing_the_gradient_afterwards_is_as_good():
    body = source([4, 4], divisor=1).replace("opt.step()", "[p.grad.div_(2) for p in model.parameters()]; opt.step()")
    assert [(verdict.answer, verdict.why[:14]) for verdict in verdicts(Run(trace_of(body)))] == [
        ("equal", "Every item had")
    ]


def test_compare():
    whole = trace_of(source([12]))
    assert compare(whole, trace_of(source([4, 4, 4]).replace("model", "net")), 1e-4).match
    uneven = compare(whole, trace_of(source([10, 2])), 1e-4)
    assert not uneven.match and uneven.same_start
    reseeded = compare(whole, trace_of("    torch.manual_seed(1)" + source([12])), 1e-4)
    assert not reseeded.same_start and "starting weights differ" in reseeded.remarks[0]
    assert compare(preset_trace("linear"), preset_trace("linear", strategy="autograd-grad"), 1e-4).match
    assert not compare(preset_trace("linear"), preset_trace("linear", steps=4), 1e-4).match


@pytest.mark.parametrize("sparse", [False, True])
def test_compare_sees_rows_that_the_sample_misses(sparse):
    body = "table = nn.Embedding(20000, 64, sparse={})\n({} * table(torch.tensor([7, 9])).sum()).backward()"
    assert compare(trace_of(body.format(False, 1)), trace_of(body.format(sparse, 1)), 1e-4).match
    [row] = compare(trace_of(body.format(False, 1)), trace_of(body.format(sparse, -1)), 1e-4).rows
    assert not row.match and row.figures.cosine == pytest.approx(-1)


def test_optimizers_that_step_together_make_one_step():
    split = source([12]).replace("opt.step()", "[torch.optim.SGD([p], 0.1).step() for p in model.parameters()]")
    assert compare(trace_of(source([12])), trace_of(split), 1e-4).match


def test_a_parameter_that_joins_later_does_not_widen_the_window():
    trace = trace_of("""
        body, head = nn.Linear(2, 2).requires_grad_(False), nn.Linear(2, 1)
        opt = torch.optim.SGD([*body.parameters(), *head.parameters()], 0.1)
        for step in range(4):
            body.requires_grad_(step > 1)
            opt.zero_grad(); head(body(torch.randn(3, 2))).mean().backward(); opt.step()
    """)
    assert verdicts(Run(trace)) == []
