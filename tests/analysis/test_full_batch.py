import re
from collections import defaultdict

import pytest
import torch
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

import explorer
from explorer.analysis.accumulating.verdicts import verdicts
from explorer.analysis.headline import headline
from explorer.analysis.run import Run
from explorer.analysis.tracks import tracks
from explorer.draw.data import tables
from explorer.draw.report import course
from explorer.trace import timeline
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


SPLIT = """
    model = nn.Sequential(nn.Linear(3, 4), nn.Tanh(), nn.Linear(4, 2)); opt = torch.optim.SGD(model.parameters())
    for a in torch.randn(8, 3).requires_grad_({input_grad}).split({size}):
        out = model(a)
        ({loss} * {size} / 8).backward()
    opt.step()
"""
PENALTY = "torch.autograd.grad({}, a, create_graph=True)[0].square().mean()"


@pytest.mark.parametrize(
    ("loss", "input_grad", "reason"),
    [
        (PENALTY.format("out.mean()"), True, "holds a gradient"),
        (PENALTY.format("out.softmax(0)[:, 0].square().sum()"), True, "holds a gradient"),
        ("torch.func.grad(lambda a: model(a).mean())(a).square().mean()", False, "holds a gradient"),
        ("F.cross_entropy(out @ out.T, torch.arange(len(a)))", True, "requires grad"),
    ],
)
def test_coupling_that_no_check_sees_is_not_called_equal(loss, input_grad, reason):
    split, whole = (SPLIT.format(size=size, loss=loss, input_grad=input_grad) for size in (4, 8))
    got, full = (plain(program(body))["model"][0].weight.grad for body in (split, whole))
    assert (got - full).norm() > 0.05 * full.norm()
    [verdict] = verdicts(Run(trace_of(split)))
    assert (verdict.answer, verdict.figures) == ("cannot tell", None)
    assert reason in verdict.why


def test_a_gradient_penalty_keeps_the_warning_for_uneven_micro_batches():
    [verdict] = verdicts(Run(trace_of(SPLIT.format(size=6, loss=PENALTY.format("out.sum()"), input_grad=True))))
    assert "uneven" in [cause.name for cause in verdict.causes]


def test_a_call_of_torch_func_beside_the_loss_leaves_the_verdict_alone():
    body = source([4, 4]).replace("opt.step()", "torch.func.jacrev(model)(x[0]); opt.step()")
    assert [verdict.answer for verdict in verdicts(Run(trace_of(body)))] == ["equal"]


def test_a_vmap_beside_a_call_of_torch_func_is_not_said_to_hold_a_gradient():
    body = source([4, 4], "F.mse_loss(torch.vmap(model)(a), a)")
    [verdict] = verdicts(Run(trace_of(body.replace("opt.step()", "torch.func.jacrev(model)(x[0]); opt.step()"))))
    assert verdict.answer == "cannot tell"
    assert "could not be seen" in verdict.why


def test_a_loss_that_another_pass_has_run_is_not_called_a_different_loss():
    trace = trace_of("""
        model = nn.Linear(3, 1); opt = torch.optim.SGD(model.parameters())
        for a in torch.randn(2, 4, 3):
            loss = model(a).square().mean() / 2
            torch.autograd.grad(loss, model.weight, retain_graph=True)
            loss.backward()
        opt.step()
    """)
    [verdict] = verdicts(Run(trace))
    assert verdict.answer == "cannot tell"
    assert "already been run by the pass at line 5" in verdict.why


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


def test_a_parameter_that_joins_later_does_not_widen_the_window():
    trace = trace_of("""
        body, head = nn.Linear(2, 2).requires_grad_(False), nn.Linear(2, 1)
        opt = torch.optim.SGD([*body.parameters(), *head.parameters()], 0.1)
        for step in range(4):
            body.requires_grad_(step > 1)
            opt.zero_grad(); head(body(torch.randn(3, 2))).mean().backward(); opt.step()
    """)
    assert verdicts(Run(trace)) == []


LOOP = """
    model = nn.Sequential(nn.Linear(3, 4), nn.Tanh(), nn.Linear(4, 3)); opt = torch.optim.SGD(model.parameters(), 0.0)
    sizes = {sizes}; k, n = len(sizes), sum(sizes)
    y, keep = torch.randint(3, (n,)), (torch.arange(n) % 3 != 1).float()
    scaler, used = torch.amp.GradScaler("cpu", enabled={scaler}), []
    def flat(): return torch.cat([p.grad.flatten() for p in model.parameters()]).double()
    for step in range(2):
        x = torch.randn(n, 3)
        if {clears}: opt.zero_grad()
        for a, b, m in zip(x.split(sizes), y.split(sizes), keep.split(sizes)):
            loss, penalty = {loss}, {penalty}
            scaler.scale({combined}).backward()
        scaler.unscale_(opt)
        {edit}
        used.append(flat())
        {clip}
        scaler.step(opt); scaler.update()
"""
SUM_OF_ROWS = "(model(a) - a).pow(2).sum() / len(a)"
MEANS = [
    *LOSSES,
    "-model(a).log_softmax(-1)[:, 0].mean()",
    "F.cross_entropy(model(a), b, reduction='sum') / len(a)",
    SUM_OF_ROWS,
    "(F.cross_entropy(model(a), b, reduction='none') * m).sum() / m.sum()",
    "F.cross_entropy(model(a), b) + 0.3 * model(a).pow(2).mean()",
    "(model(a) - a).pow(2).mean(0).sum()",
]
PENALTIES = ["0", "0.1 * model[0].weight.pow(2).sum()", "0.3 * sum(p.norm() for p in model.parameters())"]
SHARES = ["/ k", "* len(a) / n", "* 1", "/ (k + 1)", "/ k / k", "* len(a) / (n + 7)"]
DIVIDE = "for p in model.parameters(): p.grad /= k"
CLIP = "nn.utils.clip_grad_norm_(model.parameters(), 0.01)"


def loop(sizes=(4, 4), combined="loss / k", **parts):
    defaults = {"loss": LOSSES[0], "penalty": "0", "scaler": False, "clears": True, "edit": "pass", "clip": "pass"}
    return LOOP.format(sizes=list(sizes), combined=combined, **defaults | parts)


FUSED = loop(scaler=True).replace("0.0)", "0.0, fused=True)").replace("scaler.unscale_(opt)", "pass")


def judge(body):
    trace = trace_of(body)
    findings = [finding for finding in explorer.diagnose(trace) if finding.kind == "accumulation-mismatch"]
    return verdicts(Run(trace)), [finding.severity for finding in findings]


@settings(max_examples=100)
@given(
    sizes=st.one_of(
        st.lists(st.integers(2, 9), min_size=2, max_size=4),
        st.builds(lambda size, times: [size] * times, st.integers(2, 6), st.integers(2, 4)),
    ),
    loss=st.sampled_from(MEANS),
    penalty=st.sampled_from(["0", *PENALTIES]),
    share=st.sampled_from(SHARES),
    shape=st.sampled_from(["(loss + penalty) {}", "(loss) {} + penalty"]),
    edit=st.sampled_from(["pass", "pass", "pass", DIVIDE, "model[0].weight.grad.mul_(3)"]),
    clip=st.sampled_from(["pass", CLIP]),
    scaler=st.booleans(),
    clears=st.booleans(),
)
def test_every_verdict_and_figure_holds_against_a_real_full_batch(sizes, loss, penalty, share, shape, **parts):
    body = loop(sizes, shape.format(share), loss=loss, penalty=penalty, **parts)
    judged = verdicts(Run(trace_of(body)))
    # A further division by 3 makes that loss a mean over the elements: another reference, which the verdict states.
    assume(loss != SUM_OF_ROWS or f"over {3 * sum(sizes)} items" not in judged[0].reference)
    whole = plain(program(loop([sum(sizes)], "loss + penalty", loss=loss, penalty=penalty)))["used"]
    for verdict, got, full in zip(judged, plain(program(body))["used"], whole, strict=True):
        error = float((got - full).norm() / full.norm())
        if verdict.answer == "equal":
            assert error < 0.02, body
        if verdict.answer == "differs":
            assert error > 1e-5 or (verdict is judged[1] and not parts["clears"]), body
        if figures := verdict.figures:
            assert figures.relative_error == pytest.approx(error, rel=1e-4, abs=1e-5), body
            assert figures.scale == pytest.approx(float(got.norm() / full.norm()), rel=1e-4), body
            assert figures.cosine == pytest.approx(float(got @ full / got.norm() / full.norm()), abs=1e-4), body


@pytest.mark.parametrize(
    ("body", "reference"),
    [
        (loop(clip=CLIP), "the mean over 8 items, both before the final clip"),
        (loop(clip=CLIP.replace("0.01", "1e6")), "the mean over 8 items"),
        (loop(clip=CLIP.replace("norm", "value")), "the mean over 8 items, both before the final clip"),
        (loop(scaler=True, clip=CLIP), "the mean over 8 items, both before the final clip"),
        (FUSED, "the mean over 8 items"),
        (loop([5, 3], "loss * len(a)"), "the sum over 8 items"),
        (loop([5, 3], "loss", loss="F.cross_entropy(model(a), b, reduction='sum')"), "the sum over 8 items"),
        (loop(combined="loss", edit=DIVIDE, scaler=True), "the mean over 8 items"),
        (loop(loss=MEANS[4]), "the mean over 8 items"),
        (loop(loss=f"0.7 * {LOSSES[0]} + 0.3 * {LOSSES[2]}"), "the mean over 8 items, its terms weighted 0.7 and 0.3"),
        (loop([5, 3], "(loss + penalty) * len(a) / n", penalty=PENALTIES[2]), "once with the weight 0.3"),
        (loop([5, 3], "loss * len(a) / n + penalty / k", penalty=PENALTIES[1]), "once with the weight 0.1"),
    ],
)
def test_correct_loops_are_equal_and_state_their_reference(body, reference):
    judged, severities = judge(body)
    assert [verdict.answer for verdict in judged] == ["equal"] * 2 and not severities
    assert judged[0].why.endswith(f"{reference}.") and judged[0].figures.relative_error < 1e-5


@pytest.mark.parametrize(
    ("body", "cause", "severity", "scale"),
    [
        (loop([4] * 3, "loss / 4"), "scaled", "note", 0.75),
        (loop([10, 10, 10, 2], "loss * len(a) / 40"), "scaled", "note", 0.8),
        (loop(combined="loss / 2 / 2"), "scaled", "note", 0.5),
        (loop(edit="for p in model.parameters(): p.grad *= 0.3"), "scaled", "note", 0.3),
        (loop([5, 3], "loss * len(a) / n + penalty", penalty=PENALTIES[1]), "repeated term", "warning", None),
    ],
)
def test_a_wrong_total_differs(body, cause, severity, scale):
    judged, severities = judge(body)
    assert [found.name for found in judged[0].causes] == [cause] and severities == [severity]
    assert scale is None or judged[0].figures.scale == pytest.approx(scale)


@pytest.mark.parametrize(
    "body",
    [
        loop(combined="loss / 40", loss="F.cross_entropy(model(a), b, reduction='sum')"),
        loop(loss=f"{LOSSES[0]} + model(a).norm()"),
        loop(loss=f"{LOSSES[0]} + model(a).pow(2).sum()"),
        loop([6, 2], loss=f"{LOSSES[0]}.mean()"),
        loop([3, 3, 3], loss="model(a).pow(2).mean(0).sum()"),
        loop([3, 7], loss="model(a).pow(2).mean(0).mean()"),
        loop([6, 2], loss=f"torch.stack([{LOSSES[0]}, {LOSSES[2]}]).mean()"),
        loop([4] * 4, "loss / k + penalty", penalty="0.1 / k * model[0].weight.pow(2).sum()"),
        loop([2] * 10, "loss / k + penalty", penalty=PENALTIES[1]),
        loop([2] * 10, "loss / k + penalty", penalty=PENALTIES[2].replace("0.3", "0.1")),
        loop(edit="for p in model.parameters(): p.grad += 0.1"),
        loop(combined="loss", edit=CLIP, clip=DIVIDE),
    ],
)
def test_what_is_not_known_gets_no_verdict_and_no_figures(body):
    judged, severities = judge(body)
    assert {(verdict.answer, verdict.figures) for verdict in judged} == {("cannot tell", None)} and not severities


def test_a_stale_start_differs_and_is_left_to_its_own_rule():
    (first, second), severities = judge(loop(clears=False))
    assert (first.answer, second.answer, severities) == ("equal", "differs", [])
    assert second.figures.relative_error > 0.1 and "from before this window" in second.why


EPOCHS = """
    model = nn.Linear(3, 1); opt = torch.optim.SGD(model.parameters(), 0.01)
    for epoch in range({epochs}):
        for i in range({batches}):
            (model(torch.randn(4, 3)).pow(2).mean() / {divisor}).backward()
            if i % 4 == 3 or {flush} and i == {batches} - 1: opt.step(); opt.zero_grad()
"""


def test_batches_that_spill_into_the_next_epoch_make_a_long_window():
    judged, severities = judge(EPOCHS.format(epochs=2, batches=11, divisor=4, flush=False))
    assert [verdict.answer for verdict in judged] == ["equal", "equal", "differs", "equal"]
    assert judged[2].figures.scale == pytest.approx(7 / 4) and severities == ["warning"]


@pytest.mark.parametrize(("one_line", "severity"), [(True, "note"), (False, "warning")])
def test_a_short_window_is_a_note_only_where_a_library_runs_the_loop(one_line, severity):
    trace = trace_of(EPOCHS.format(epochs=1, batches=6, divisor=4, flush=True))
    backward, step = trace.passes[0].place, Run(trace).steps[0].place
    places = list(trace.places)
    places[backward] = replace(places[step if one_line else backward], library="trainer/loop.py, line 1")
    [finding] = explorer.diagnose(replace(trace, places=tuple(places)))
    assert finding.severity == severity and "only 2 of the usual 4" in finding.message


@pytest.mark.parametrize(("divisor", "outcome"), [(4, "in the {} judged"), (1, "of the {0} judged, {0} are not")])
def test_counts_say_which_part_of_a_long_run_they_cover(divisor, outcome):
    run = Run(trace_of(EPOCHS.format(epochs=60, batches=4, divisor=divisor, flush=False)))
    judged = verdicts(run)
    assert len(judged) < 60 and outcome.format(len(judged)) in headline(run, tracks(run), [], judged)
    [tab] = tables.full_batch(judged, defaultdict(int))
    assert tab.sections[0].title == f"{len(judged)} of 60 steps judged"


def test_values_thinned_to_different_grids_are_lined_up(monkeypatch):
    monkeypatch.setattr(timeline, "MOST_VALUE_BYTES", 2**12)
    judged, _ = judge(loop([4] * 4, "loss", clip=CLIP).replace("(3, 4)", "(3, 400)").replace("(4, 3)", "(400, 3)"))
    assert [verdict.figures.scale for verdict in judged] == pytest.approx([4, 4]) and judged[0].figures.sampled


EACH = "F.cross_entropy(model(a), b, reduction='none')"
ATTENTION = "nn.MultiheadAttention(3, 1).requires_grad_(False)"


@pytest.mark.parametrize(
    "loss",
    [
        f"{EACH}.topk(2).values.mean()",
        f"{EACH}.sort().values[:4].mean()",
        "(model(a).sum(0) / model(a).exp().sum(0)).mean()",
        "model(a)[:, 0].logcumsumexp(0).mean()",
        "model(a).log_softmax(-2).mean()",
        *(f"({LOSSES[0]} + model(a).{statistic}.mean())" for statistic in ("std(0)", "var(0)", "max(0).values")),
        "torch.cdist(model(a), a).min(1).values.mean()",
        "F.pdist(model(a)).mean()",
        "F.cross_entropy(model(a) @ model(a + 1).detach().T, torch.arange(len(a)))",
        "F.cross_entropy(model(a + 1).detach() @ model(a).T, torch.arange(len(a)))",
        "F.cross_entropy(torch.einsum('id,jd->ij', model(a), model(a + 1).detach()), torch.arange(len(a)))",
        "F.cross_entropy((model(a)[:, None] * model(a + 1).detach()).sum(-1), torch.arange(len(a)))",
        "F.cross_entropy(F.cosine_similarity(model(a)[:, None], a[None], dim=-1), torch.arange(len(a)))",
        *(
            f"F.cross_entropy(model(a) / model(a).abs().{statistic}, b)"
            for statistic in ("max().detach()", "data.norm(2, 0)", "data.quantile(0.5)", "max().item()")
        ),
        "F.cross_entropy(model(a) / (model(a).max().item() + 1), b)",
        "F.cross_entropy(model(a).div(other=model(a).max().item() + 1), b)",
        *(
            f"(model(a) * model(a).{across}).mean()"
            for across in ("roll(1, 0)", "roll(1)", "flip(0)", "data.roll(1, dims=0)", "data.flipud()")
        ),
        *(f"(model(a) * {running}(model(a).detach(), 0)).mean()" for running in ("F.softmax", "torch.cumsum")),
        "(model(a) * model(a).data.flip(1, 0)).mean()",
        *(
            f"({EACH} * torch.no_grad()(lambda each: {weights}.softmax(dim=-1))({EACH})).mean()"
            for weights in ("each", "each.detach()", "(each / 2)")
        ),
        "(model(a) - model(a).mean().detach()).square().mean()",
        "F.cross_entropy(model(a) / (model(a).var(0) + 1e-5).sqrt().data, b)",
        "(model(a) * F.one_hot(b, 3).float().mean(dim=0)).mean()",
        "F.cross_entropy(model(nn.BatchNorm1d(3, affine=False)(a)), b)",
        f"F.cross_entropy({ATTENTION}(*[model(a)[:, None]] * 3)[0][:, 0], b)",
    ],
)
def test_what_may_mix_the_examples_is_never_equal(loss):
    [verdict], severities = judge(source([8, 8], loss))
    assert verdict.answer == "cannot tell" and "may mix the examples" in verdict.why and not severities


def test_a_weight_from_the_model_is_not_taken_for_a_wrong_divisor():
    each = "F.cross_entropy(model(row), label) * (1 - model(row).softmax(-1)[label].detach())"
    [verdict], severities = judge(source([8, 8], f"sum({each} for row, label in zip(a, b)) / len(a)"))
    assert verdict.answer == "cannot tell" and "that the model computed" in verdict.why and not severities


def test_a_count_from_the_model_is_still_a_divisor():
    [verdict], severities = judge(source([4, 12], f"{EACH}.sum() / ({EACH} > 0).sum()"))
    assert verdict.answer == "differs" and "warning" in severities


@pytest.mark.parametrize(
    "loss",
    [
        "F.cross_entropy(model(nn.BatchNorm1d(3, affine=False).eval()(a)), b)",
        "F.cross_entropy(model((a - x.mean(0)) / x.std(0)), b)",
        f"F.cross_entropy(model({ATTENTION}(*[model(a.expand(5, 8, 3))] * 3)[0].mean(0)), b)",
        "F.cross_entropy(torch.stack([model(a), model(-a)]).mean(0), b)",
        "F.mse_loss(model(a), torch.stack([model(a), model(-a)]).mean(0).detach())",
        "(model(a) - model(a).mean(1, keepdim=True).detach()).square().mean()",
        "F.cross_entropy(model(a) / torch.linalg.vector_norm(model(a), 2, 1, True).detach(), b)",
        "F.cross_entropy(model(a) + torch.max(a, -a), b)",
        *(
            f"(model(a) * model(a).{within}).mean()"
            for within in ("roll(1, 1)", "flip(-1)", "data.roll(1, dims=1)", "data.flip(dims=[1])", "data.softmax(1)")
        ),
        "F.cross_entropy(model(a) * torch.linspace(0.9, 1, 4).cumprod(0)[b, None], b)",
        "F.cross_entropy(model(a) * torch.ones(2).softmax(0)[0], b)",
        "(model(a) * torch.no_grad()(lambda scores: scores.softmax(-1))(model(a))).mean()",
        "(model(a) * torch.stack([torch.no_grad()(lambda row: model(row).softmax(-1))(row) for row in a])).mean()",
        "F.cross_entropy(model(a) + torch.ones(8, b.max() + 1).mean(1, True), b)",
        "F.cross_entropy(model(a) * 0.5 if (torch.arange(len(a)) % 2.0).mean().item() else None, b)",
        "F.cross_entropy((model(a)[:, None].sigmoid() * model(a[:, None].expand(8, 8, 3))).mean(1), b)",
        "torch.einsum('id,id->i', model(a), a).square().mean()",
        "F.cross_entropy(-torch.cdist(model(a), model[0].weight), b)",
        "F.cross_entropy(model(a), b, label_smoothing=0.1)",
        "(0.5 * F.nll_loss(p := model(a).log_softmax(1), b) + 0.5 * -(a.softmax(1) * p).sum(1).sum() / len(b))",
        "F.cross_entropy(model(a).as_subclass(type('Own', (torch.Tensor,), {})), b).clone().div_(1)",
        "(0.9 * (p := -model(a).log_softmax(1)).gather(1, b[:, None]).sum() / 8 + 0.1 * p.sum(1).sum() / p.numel())",
        "F.cross_entropy(model(a), b, label_smoothing=0.1, reduction='sum') / len(a)",
    ],
)
def test_independent_examples_are_equal(loss):
    [verdict], _ = judge(source([8, 8], loss))
    assert verdict.answer == "equal"


@pytest.mark.parametrize(("divisor", "answer"), [("spread + 1e-8", "cannot tell"), ("3**0.5", "equal")])
def test_a_statistic_that_became_a_float_is_known_again_on_another_line(divisor, answer):
    body = source([8, 8], f"F.cross_entropy(model(a) / ({divisor}), b)")
    [verdict], _ = judge(body.replace("sizes)):\n", "sizes)):\n        spread = model(a).std().item()\n"))
    assert verdict.answer == answer


def test_what_a_trainer_logs_is_not_taken_for_its_models_scale(tmp_path, monkeypatch):
    library = tmp_path / "site-packages"
    library.mkdir()
    (library / "logging_trainer.py").write_text(
        "def loss(scores):\n    scores.mean().item()\n    return (scores / 3**0.5).square().mean()"
    )
    monkeypatch.syspath_prepend(library)
    [verdict], _ = judge(source([8, 8], "__import__('logging_trainer').loss(model(a))"))
    assert verdict.answer == "equal"


def test_a_mean_inside_a_derivative_in_forward_mode_is_never_equal():
    [verdict], _ = judge(source([8, 8], "torch.func.jacfwd(lambda z: model(z).mean())(a).square().sum(1).mean()"))
    assert verdict.answer == "cannot tell" and "forward mode" in verdict.why


def test_a_total_within_one_example_is_no_coupling():
    [verdict], severities = judge(source([1, 1], "-(model(a[0]).exp()[0] / model(a[0]).exp().sum()).log()"))
    assert verdict.answer == "cannot tell" and not severities


SEQUENCES = """
    body, head = {body}, nn.Linear(4, 3); opt = torch.optim.SGD([*body.parameters(), *head.parameters()], 0.1)
    for _ in range(2):
        x = torch.randn({shape})
        (F.cross_entropy(head({features}), torch.randint(3, (6,))) / 2).backward()
    opt.step()
"""


@pytest.mark.parametrize(
    ("body", "shape", "features"),
    [
        ("nn.TransformerEncoderLayer(4, 2, 8)", (5, 6, 4), "body(x).mean(0)"),
        ("nn.TransformerEncoderLayer(4, 2, 8, batch_first=True)", (6, 6, 4), "body(x).mean(1)"),
        ("nn.LSTM(4, 4)", (5, 6, 4), "body(x)[0][-1]"),
        ("nn.GRU(4, 4)", (5, 6, 4), "body(x)[0].max(0).values"),
        ("nn.Sequential(nn.Conv2d(1, 4, 3), nn.InstanceNorm2d(4))", (6, 1, 6, 6), "body(x).mean((2, 3))"),
    ],
)
def test_ordinary_models_are_equal(body, shape, features):
    [verdict], _ = judge(SEQUENCES.format(body=body, shape=shape, features=features))
    assert verdict.answer == "equal"


def test_a_masked_mean_is_not_counted_by_its_elements():
    masked = "(F.cross_entropy(model(a), b, reduction='none') * m).sum() / m.sum()"
    judged, findings = judge(loop([3, 3], "loss * len(a) / n", loss=masked))
    assert ({verdict.answer for verdict in judged}, findings) == ({"cannot tell"}, [])


TASKS = """
    trunk, heads = nn.Linear(3, 4), nn.ModuleList(nn.Linear(4, 4) for _ in range(3))
    router, last, scale = nn.Linear(4, 3), nn.Linear(4, 4), nn.Parameter(torch.ones(()))
    every = [scale, *nn.ModuleList([trunk, heads, router, last]).parameters()]; opt = torch.optim.SGD(every, 0.1)
    for task in range(3):
        h, y = trunk(torch.randn(5, 3)), torch.randint(4, (5,))
        ({loss}).backward()
    opt.step()
"""


@pytest.mark.parametrize(
    "loss",
    [
        "F.cross_entropy(heads[task](h), y)",
        "F.cross_entropy(heads[task % 2](h), y) / 3",
        "F.cross_entropy(heads[task](h) * scale, y)",
        "F.cross_entropy(heads[task](h), y) + h.pow(2).mean() + trunk.weight.pow(2).sum()",
    ],
)
def test_tasks_with_their_own_heads_are_not_taken_for_micro_batches(loss):
    [verdict], severities = judge(TASKS.format(loss=loss))
    assert (verdict.answer, severities) == ("cannot tell", [])
    assert "different tasks" in verdict.why


@pytest.mark.parametrize(
    "logits",
    [
        "last(heads[task](h))",
        "last(h + heads[0](h) if task else h)",
        "h + heads[0](h) if task else h",
        "heads[task](h) * router(h).softmax(1)[:, task, None]",
    ],
)
def test_experts_and_skipped_layers_are_micro_batches(logits):
    [verdict], _ = judge(TASKS.format(loss=f"F.cross_entropy({logits}, y) / 3"))
    assert verdict.answer == "equal"


PARTS = """
    model = nn.Sequential(nn.Linear(5, 5), nn.Tanh(), nn.Linear(5, 5)); opt = torch.optim.SGD(model.parameters(), 0.0)
    x, mask = torch.randn(4, 6, 5) * torch.arange(1, 5).view(4, 1, 1), torch.ones(4, 6).tril()
    for a, m in zip(x.split({size}), mask.split({size})):
        z = model(a)
        errors, mean = (z - a).pow(2).mean(-1), F.mse_loss(z, a)
        (({loss}) * len(a) / len(x)).backward()
    opt.step()
"""


def judge_parts(loss, size):
    """The verdict, and whether plain PyTorch gives the full batch's gradient."""
    body = PARTS.format(loss=loss, size=size)
    [verdict], _ = judge(body)
    return verdict, torch.allclose(flat_grad(body), flat_grad(PARTS.format(loss=loss, size=4)), atol=1e-5)


@pytest.mark.parametrize(
    ("loss", "answer", "same"),
    [
        ("torch.nan_to_num(mean)", "equal", True),
        ("torch.nan_to_num(mean / 2) * 2", "equal", True),
        ("mean.clamp(max=100)", "equal", True),
        ("(mean + 0.1 * model[0].weight.pow(2).sum()).clamp(min=1e-8)", "equal", True),
        ("(-mean).abs()", "equal", True),
        ("torch.minimum(mean, torch.tensor(100.0))", "equal", True),
        ("torch.where(mean.isfinite(), mean, 0.0)", "equal", True),
        ("0.1 * mean + z.pow(2).mean().clamp(min=100)", "cannot tell", True),
        ("errors.sum().clamp(max=170) / errors.numel()", "cannot tell", False),
        ("mean.clamp(max=5)", "differs", False),
        ("mean.clamp(min=5)", "differs", False),
        ("(mean - 5).abs()", "differs", False),
        ("torch.nan_to_num(mean).sqrt()", "differs", False),
    ],
)
def test_a_gate_on_the_loss_couples_the_examples_only_where_it_switches(loss, answer, same):
    verdict, is_same = judge_parts(loss, 2)
    assert (verdict.answer, is_same) == (answer, same)
    assert [cause.name for cause in verdict.causes] == ["coupling"] * (answer == "differs")


@pytest.mark.parametrize(
    ("loss", "answer", "same"),
    [
        ("mean", "equal", True),
        ("F.cross_entropy(z.flatten(0, 1), a.flatten(0, 1).argmax(1))", "equal", True),
        ("(errors * m / m.mean(1, keepdim=True)).mean()", "equal", True),
        ("(z @ z.transpose(1, 2)).pow(2).mean()", "cannot tell", True),
        ("((w := z + F.embedding(torch.arange(6) % 5, model[0].weight)) @ w.mT).mean()", "cannot tell", True),
        ("(z[:, :, None] - z[:, None]).pow(2).mean()", "cannot tell", True),
        ("(z.mean(1) @ z.mean(1).T).pow(2).mean()", "cannot tell", False),
        ("mean.sqrt()", "cannot tell", False),
        ("(errors * m / m.mean()).mean()", "cannot tell", False),
        ("(errors * m / m.sum() * m.numel()).mean()", "cannot tell", False),
        ("F.mse_loss(z, a - a.mean(0, keepdim=True))", "cannot tell", False),
        ("F.mse_loss(z / z.std(), a)", "cannot tell", False),
        ("F.mse_loss(z - z.mean(0), a)", "cannot tell", False),
        ("F.mse_loss(model(nn.BatchNorm1d(6, affine=False)(a)), a)", "cannot tell", False),
        ("F.mse_loss(nn.BatchNorm1d(6, affine=False)(z), a)", "differs", False),
        ("F.mse_loss(nn.InstanceNorm1d(6)(z), a)", "equal", True),
    ],
)
def test_one_example_in_each_micro_batch(loss, answer, same):
    verdict, is_same = judge_parts(loss, 1)
    assert (verdict.answer, is_same) == (answer, same)


def test_an_example_without_a_batch_dimension_is_equal():
    [verdict], _ = judge(source([1, 1], "F.cross_entropy(model(a[0]), b[0])"))
    assert verdict.answer == "equal"


@pytest.mark.parametrize("options", [{"start_at": 3}, {"start_at": 4}, {"start_at": 31, "every": 2}])
def test_a_window_that_was_seen_in_part_is_given_no_exact_size(options):
    run = Run(trace_of(EPOCHS.format(epochs=12, batches=4, divisor=4, flush=False), **options))
    judged = verdicts(run)
    [tab] = tables.full_batch(judged, defaultdict(int))
    for shown in (course.accumulation(run, False), course.accumulation(run, True), tab):
        assert set(re.findall(r"(?<!at least )(\d+) micro-batch", str(shown))) == {"4"}
        assert "at least" in str(shown)
    assert judged[0].answer == "cannot tell"
