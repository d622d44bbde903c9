"""What each step did, against plain PyTorch."""

import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import explorer
from explorer.analysis.accumulating.verdicts import verdicts
from explorer.analysis.run import Run
from explorer.analysis.stops import stops
from explorer.analysis.training import by_optimizer
from explorer.draw.data.page_data import page_data
from explorer.draw.report.reports import Reports
from explorer.recorder import strips
from explorer.recorder.meter import Meter
from explorer.recorder.scene import RAISE_FAULTS
from explorer.recorder.schedule import Schedule
from explorer.recorder.walk import Walk
from explorer.recorder.watcher import Watcher
from explorer.trace import sampling
from explorer.trace.retention import Retention
from tests.support import plain, program, trace_of

LOOP = """
    model, truth = nn.Linear({width}, 3), []
    opt = torch.optim.{optimizer}(model.parameters(), lr=0.05)
    schedule = torch.optim.lr_scheduler.ExponentialLR(opt, 0.9)
    scaler = torch.amp.GradScaler("cpu", init_scale=512, enabled={scaled})
    for _ in range(3):
        opt.zero_grad()
        scaler.scale(model(torch.randn(8, {width})).pow(2).mean()).backward()
        scaler.unscale_(opt)
        norm = nn.utils.clip_grad_norm_(model.parameters(), {limit})
        before, used = model.weight.detach().clone(), torch.cat([p.grad.flatten() for p in model.parameters()]).norm()
        scaler.step(opt); scaler.update()
        truth.append([opt.param_groups[0]["lr"], used.item(), (used / norm).item(), before, before - model.weight.data])
        schedule.step()
"""


@given(
    st.sampled_from(["SGD", "Adam", "AdamW", "RMSprop"]), st.sampled_from([2, 5000]), st.booleans(), st.floats(0.01, 99)
)
def test_a_steps_figures_are_pytorchs(optimizer, width, scaled, limit):
    body = LOOP.format(optimizer=optimizer, width=width, scaled=scaled, limit=limit)
    trace = trace_of(body)
    for step, (lr, norm, factor, weight, update) in zip(trace.steps, plain(program(body))["truth"], strict=True):
        assert (step.optimizer, step.loss_scale) == (optimizer, 512 if scaled else None)
        assert (step.lr, step.grad_norm, step.clip_factor) == pytest.approx((lr, norm, factor), rel=1e-4)
        assert step.weight_norms[0] == pytest.approx(weight.norm().item(), rel=1e-5)
        assert (0 in step.sampled) == (width == 5000)
        assert step.update_norms[0] == pytest.approx(update.norm().item(), rel=0.1 if step.sampled else 1e-5)


@pytest.mark.parametrize(
    "update",
    [
        "w.data -= 0.25 * w.grad",
        "w.data = w.data - 0.25 * w.grad",
        "with torch.no_grad(): w.sub_(w.grad, alpha=0.25)",
        "with torch.no_grad(): w.sub_(w.grad, alpha=0.125); w.sub_(w.grad / 8)",
    ],
)
def test_a_hand_written_update(update):
    [step] = trace_of(f"w = torch.full((4,), 3.0, requires_grad=True)\n(2 * w).sum().backward()\n{update}").steps
    assert (step.optimizer, step.grad_norm, step.weight_norms, step.update_norms) == ("", 4, {0: 6}, {0: 1})


TWO_LEAVES = """
w, b = torch.tensor(1.0, requires_grad=True), torch.tensor(0.5, requires_grad=True)
norms = []
for _ in range(3):
    ((2 * w + b - 4) ** 2).backward()
    norms.append(torch.stack([w.grad, b.grad]).norm().item())
    with torch.no_grad():
        {}
"""
STEP_W, STEP_B, CLEAR_W, CLEAR_B = "w -= 0.05 * w.grad", "b -= 0.05 * b.grad", "w.grad.zero_()", "b.grad = None"


def updating(*lines):
    return TWO_LEAVES.format("\n        ".join(lines))


def text_at(trace, line):
    return trace.sources[0].text.splitlines()[line - 1].strip()


@pytest.mark.parametrize(
    "lines",
    [
        (STEP_W, STEP_B, CLEAR_W, CLEAR_B),
        (STEP_W, CLEAR_W, STEP_B, CLEAR_B),
        ("w.grad.clamp_(-9, 9)", STEP_W, CLEAR_W, "b.grad.clamp_(-9, 9)", STEP_B, CLEAR_B),
    ],
)
def test_an_update_with_a_line_for_each_leaf_is_one_step(lines):
    trace = trace_of(updating(*lines))
    assert [step.grad_norm for step in trace.steps] == pytest.approx(plain(program(updating(*lines)))["norms"])
    assert all(len(step.update_norms) == 2 for step in trace.steps)
    assert explorer.diagnose(trace) == []
    assert "3 backward calls fed 3 hand-written steps" in page_data(trace)


@pytest.mark.parametrize(
    ("lines", "kind", "blamed"),
    [
        ((STEP_W, STEP_B, CLEAR_W), "stale-gradient", STEP_B),
        ((STEP_W, "b -= b.grad / 0", CLEAR_W, CLEAR_B), "non-finite", "b -= b.grad / 0"),
    ],
)
def test_a_finding_names_the_line_that_updates_its_leaf(lines, kind, blamed):
    trace = trace_of(updating(*lines))
    [finding] = [finding for finding in explorer.diagnose(trace) if finding.kind == kind]
    assert text_at(trace, finding.line) == blamed and "step" in finding.message


def test_a_fused_step_is_told_without_its_loss_scale():
    body = """
        w = torch.ones(4, requires_grad=True)
        opt, scaler = torch.optim.AdamW([w], fused=True), torch.amp.GradScaler("cpu", init_scale=64)
        scaler.scale(w.sum()).backward(); scaler.step(opt)
    """
    [step] = trace_of(body).steps
    assert (step.grad_norm, step.loss_scale) == (2, 64)


def test_a_long_run_keeps_the_largest_gradient_among_its_steps():
    trace = trace_of(
        """
        w = torch.ones(1, requires_grad=True); opt = torch.optim.SGD([w], 0.01)
        for i in range(2500):
            opt.zero_grad(); (w * (50 if i == 1776 else 1)).backward(); opt.step()
        """,
        every=100,
    )
    assert len(trace.steps) <= 1024 and sum(step.among for step in trace.steps) == 2500
    assert [(step.number, step.grad_norm) for step in trace.steps if not math.isclose(step.grad_norm, 1)] == [
        (1777, 50)
    ]


def test_stops_are_the_cuts_that_reach_a_loss_and_the_frozen_modules():
    trace = trace_of("""
        embed, branch, actor = nn.Linear(2, 2), nn.Sequential(nn.Linear(2, 2), nn.Linear(2, 2)), nn.Linear(2, 2)
        branch[1].requires_grad_(False)
        x = embed(torch.ones(2))
        logged = x.sum().item()
        x = x.detach() + branch(x)
        policy = torch.distributions.Normal(actor(x), 1.0)
        action = policy.sample()
        policy.log_prob(action).sum().backward()
    """)
    found = {(stop.how, trace.places[stop.place].line): stop.leaves for stop in stops(Run(trace))}
    assert found.keys() == {("detach", 6), ("no_grad", 8), ("frozen", 3)}
    assert found["detach", 6] == ("embed.weight", "embed.bias") and "actor.weight" in found["no_grad", 8]
    assert found["frozen", 3] == ("branch.1.weight", "branch.1.bias")


def test_a_leaf_in_an_attribute_is_named():
    trace = trace_of("""
        class Solver:
            def __init__(self):
                self._x = torch.ones(2, requires_grad=True)
                self.y = torch.ones(2, dtype=torch.double, requires_grad=True).float()
        solver = Solver()
        (solver._x * solver.y).sum().backward()
    """)
    assert {leaf.name for leaf in trace.leaves} == {"self._x", "leaf of self.y"}


@pytest.mark.parametrize(("target", "listed"), [("w.data", [1, 2]), ("w", [2])])
def test_a_decay_before_the_gradient_is_read_is_part_of_the_update(target, listed):
    trace = trace_of(f"""
        w = torch.full((4,), 4.0, requires_grad=True)
        for _ in range(2):
            w.grad = None; w.sum().backward()
            with torch.no_grad(): {target}.mul_(0.5).sub_(w.grad)
    """)
    truth = {1: (8, 6), 2: (2, 3)}
    got = {step.number: (step.weight_norms[0], step.update_norms[0]) for step in trace.steps if step.weight_norms}
    assert got == {number: truth[number] for number in listed}


def test_an_update_that_its_sample_missed_is_not_called_zero():
    trace = trace_of("""
        table = nn.Embedding(256, 256); opt = torch.optim.SGD(table.parameters(), 0.1)
        table(torch.tensor([7, 9])).sum().backward(); opt.step()
    """)
    assert trace.steps[0].update_norms == {} and "outside its sample" in trace.notices[0]


TABLE = """
    table, head = nn.Embedding({rows}, {width}, sparse={sparse}).to({dtype}), torch.randn({width}, 10).to({dtype})
    opt, truth = torch.optim.SGD(table.parameters(), 0.5), []
    for _ in range(2):
        opt.zero_grad()
        tokens = torch.multinomial(1 / torch.arange(1, {rows} + 1), 64, replacement=True)
        nn.functional.cross_entropy(table(tokens) @ head, torch.randint(10, (64,))).backward()
        before = table.weight.detach().clone()
        {update}
        truth.append((before.double() - table.weight.detach().double()).norm().item())
"""


@pytest.mark.parametrize(("rows", "width"), [(500, 64), (5000, 8), (50_257, 96)])
@pytest.mark.parametrize(
    ("update", "sparse", "dtype"),
    [
        ("opt.step()", False, torch.float32),
        ("opt.step()", True, torch.float32),
        ("opt.step()", False, torch.bfloat16),
        ("table.weight.data -= 0.5 * table.weight.grad", False, torch.float32),
    ],
)
def test_an_update_of_few_rows_is_near_pytorchs(rows, width, update, sparse, dtype):
    body = TABLE.format(rows=rows, width=width, update=update, sparse=sparse, dtype=dtype)
    measured = [step.update_norms[0] for step in trace_of(body).steps]
    assert measured == pytest.approx(plain(program(body))["truth"], rel=0.25)


DENSE = """
    layer, x = nn.Linear({width}, {rows}), torch.randn(64, {width})
    x[:, 1] = {feature}
    layer(x).pow(2).mean().backward()
    before = layer.weight.detach().clone()
    torch.optim.SGD([layer.weight], 0.01).step()
    truth = (before - layer.weight.detach()).norm().item()
"""


@pytest.mark.parametrize(("width", "rows"), [(36, 512), (40, 300), (63, 5000)])
def test_every_column_of_a_narrow_layer_counts_in_its_update(width, rows):
    body = DENSE.format(width=width, rows=rows, feature=80)
    [measured] = trace_of(body).steps[0].update_norms.values()
    assert measured == pytest.approx(plain(program(body))["truth"], rel=1e-4)


def test_a_nan_that_the_grid_holds_and_the_strip_lacks_is_in_the_update():
    shape = (300, 80)
    column = next(column for column in sampling.grid(shape, 1024, 1024).positions if column % 2)
    body = f"""
        w = torch.ones({shape}, requires_grad=True)
        w.sum().backward()
        w.grad[:, {column}] = torch.nan
        torch.optim.SGD([w], 0.01).step()
    """
    assert math.isnan(trace_of(body).steps[0].update_norms[0])


@pytest.mark.parametrize("failing", ["strip_of", "change_since"])
def test_a_strip_that_the_device_has_no_room_for_does_not_cost_the_step(monkeypatch, failing):
    def out_of_memory(*_):
        raise torch.OutOfMemoryError("no room")

    monkeypatch.delenv(RAISE_FAULTS)
    monkeypatch.setattr(strips, failing, out_of_memory)
    body = """
        layer = nn.Linear(32, 1000)
        layer(torch.ones(32)).sum().backward()
        torch.optim.SGD(layer.parameters(), 0.5).step()
    """
    trace = trace_of(body)
    [step] = trace.steps
    measured = {trace.leaves[leaf].name: norm for leaf, norm in step.update_norms.items()}
    leaves = plain(program(body))["layer"].named_parameters(prefix="layer")
    assert measured == pytest.approx({name: (0.5 * leaf.grad).norm().item() for name, leaf in leaves}, rel=1e-3)
    assert "no room" in trace.notices[0]


@pytest.mark.parametrize("failing", ["claim", "value", "leaf", "edge", "grad", "weight", "non_finite"])
def test_the_file_opens_whichever_measurement_fails(monkeypatch, tmp_path, failing):
    def out_of_memory(*_, **__):
        raise torch.OutOfMemoryError("no room")

    monkeypatch.delenv(RAISE_FAULTS)
    monkeypatch.setattr(Meter, failing, out_of_memory)
    explorer.save(trace_of(LOOP.format(optimizer="SGD", width=2, scaled=False, limit=1)), tmp_path / "run.gradtrace")
    assert any("no room" in notice for notice in explorer.load(tmp_path / "run.gradtrace").notices)


def fail_call(monkeypatch, owner, name, number):
    working, calls = getattr(owner, name), []

    def fail_once(*arguments):
        calls.append(None)
        if len(calls) == number:
            raise MemoryError("no room")
        return working(*arguments)

    monkeypatch.setattr(owner, name, fail_once)
    return calls


@pytest.mark.parametrize(
    ("owner", "failing"),
    [
        (Walk, "__init__"),
        (Walk, "numbered"),
        (Schedule, "pass_ended"),
        (Retention, "add_pass"),
    ],
)
def test_a_pass_that_a_fault_damages_counts_as_left_out(monkeypatch, tmp_path, owner, failing):
    monkeypatch.delenv(RAISE_FAULTS)
    fail_call(monkeypatch, owner, failing, 3)
    body = """
        layer = nn.Linear(3, 2); optimizer = torch.optim.SGD(layer.parameters(), 0.1)
        for _ in range(4):
            optimizer.zero_grad()
            for _ in range(2):
                (layer(torch.randn(5, 3)).square().mean() / 2).backward()
            optimizer.step()
    """
    explorer.save(trace_of(body), tmp_path / "run.gradtrace")
    trace = explorer.load(tmp_path / "run.gradtrace")
    assert (trace.pass_count, len(trace.steps)) == (8, 4) and [event.number for event in trace.passes[-2:]] == [7, 8]
    assert "no room" in trace.notices[0] and not explorer.diagnose(trace)


@pytest.mark.parametrize(("owner", "failing"), [(Walk, "extend"), (Retention, "add_change"), (Watcher, "step_began")])
def test_an_event_that_a_fault_loses_causes_no_finding(monkeypatch, owner, failing):
    body = """
        layer = nn.Linear(3, 2); optimizer = torch.optim.SGD(layer.parameters(), 0.1)
        for _ in range(4):
            for _ in range(2):
                (layer(torch.randn(5, 3)).square().mean() / 2).backward()
            optimizer.step()
            optimizer.zero_grad()
    """
    monkeypatch.delenv(RAISE_FAULTS)
    calls = fail_call(monkeypatch, owner, failing, None)
    assert "discarded gradients" in Reports([trace_of(body)]).as_text(everything=True)
    for number in range(1, len(calls) + 1):
        fail_call(monkeypatch, owner, failing, number)
        trace = trace_of(body)
        text = Reports([trace]).as_text(everything=True)
        assert explorer.diagnose(trace) == []
        assert "were not checked" in text and "discarded gradients" not in text
        assert {verdict.answer for verdict in verdicts(Run(trace))} == {"cannot tell"}


def test_an_update_written_row_by_row_reads_few_strips(monkeypatch):
    reads, change_since = [], strips.change_since
    monkeypatch.setattr(strips, "change_since", lambda *both: reads.append(both) or change_since(*both))
    trace = trace_of("""
        table = torch.randn(1000, 16, requires_grad=True)
        table.sum().backward()
        with torch.no_grad():
            for row in range(1000):
                table[row] -= 0.5 * table.grad[row]
    """)
    assert 0 < len(reads) < 10
    assert trace.steps[0].update_norms[0] == pytest.approx(torch.full((1000, 16), 0.5).norm().item(), rel=1e-3)


@pytest.mark.parametrize(("use", "how"), [("(h * 2).detach_() + h", "detach_"), ("h / h.std().item()", "item")])
def test_stops_in_place_and_through_a_number(use, how):
    trace = trace_of(f"w = torch.randn(3, requires_grad=True)\nh = w * 3\n({use}).sum().backward()")
    assert [(stop.how, stop.leaves) for stop in stops(Run(trace))] == [(how, ("w",))]


@pytest.mark.parametrize("edit", ["w.grad.data.mul_(3)", "array *= 3"])
def test_an_edit_between_the_clip_and_the_step_is_in_the_steps_gradient(edit):
    trace = trace_of(f"""
        w = torch.ones(4, requires_grad=True); opt = torch.optim.SGD([w], 0.1)
        w.sum().backward(); array = w.grad.numpy()
        nn.utils.clip_grad_norm_([w], 1.0)
        {edit}
        opt.step()
    """)
    assert trace.steps[0].grad_norm == pytest.approx(3)


TWO_LAYERS = """
    model, truth = nn.Sequential(nn.Linear(8, 16), nn.Tanh(), nn.Linear(16, 1)), []
    body, head, clip = list(model[0].parameters()), list(model[2].parameters()), nn.utils.clip_grad_norm_
    def backward(scale=lambda loss: loss):
        model.zero_grad()
        scale((model(torch.randn(64, 8)) - 3).pow(2).mean()).backward()
    def norm(parameters=body + head):
        return torch.cat([p.grad.flatten() for p in parameters]).norm().item()
"""


@pytest.mark.parametrize(
    "clips",
    [
        "clip(body, 0.5); clip(head, 5)",
        "clip(head, 0.01)",
        "clip(body + head, 1)\n        clip(body + head, 0.5)",
        "clip(body + head, 0.5)\n        clip(body + head, torch.inf)",
        "for p in body + head: clip(p, 0.7)",
        "for limit in (1, torch.inf): clip(body + head, limit)",
        "for group, limit in [(body, 0.1), (body + head, 1)]: clip(group, limit)",
        "clip(body + head + body, 1)",
    ],
)
@pytest.mark.parametrize("groups", ["[body + head]", "[body, head]"])
def test_the_clip_factor_is_of_all_that_a_step_used(clips, groups):
    body = f"""{TWO_LAYERS}
    groups = {groups}
    optimizers = [torch.optim.SGD(group, lr=0.01) for group in groups]
    for _ in range(2):
        backward()
        before = [norm(group) for group in groups]
        {clips}
        truth += [norm(group) / unclipped for group, unclipped in zip(groups, before)]
        for optimizer in optimizers: optimizer.step()
    """
    factors = [1 if step.clip_factor is None else step.clip_factor for step in trace_of(body).steps]
    assert factors == pytest.approx(plain(program(body))["truth"], rel=1e-4)


def test_a_clip_by_value_leaves_the_factor_unknown():
    [step] = trace_of(f"""{TWO_LAYERS}
    backward()
    clip(body + head, 1)
    nn.utils.clip_grad_value_(body + head, 0.01)
    torch.optim.SGD(body + head, lr=0.01).step()
    """).steps
    assert step.clip_factor is None


@pytest.mark.parametrize("foreach", [True, False])
def test_a_clip_by_value_is_one_event(foreach):
    trace = trace_of(f"""{TWO_LAYERS}
    backward()
    nn.utils.clip_grad_value_(body + head, 0.01, foreach={foreach})
    """)
    assert [change.kind for change in Run(trace).changes] == ["clip"]


@pytest.mark.parametrize("order", [1, -1])
def test_a_clip_by_norm_and_one_by_value_from_one_call_are_both_kept(order):
    trace = trace_of(f"""{TWO_LAYERS}
    backward()
    for how in [clip, nn.utils.clip_grad_value_][::{order}]: how(body + head, 0.05)
    """)
    assert [change.limit for change in Run(trace).changes] == [0.05, None][::order]


def test_a_clip_inside_the_step_is_said_and_is_not_late():
    trace = trace_of(f"""{TWO_LAYERS}
    class Clipping(torch.optim.SGD):
        def step(self):
            clip(body + head, 0.5)
            return super().step()
    optimizer = Clipping(body + head, lr=0.1)
    for _ in range(4):
        backward(); optimizer.step()
    """)
    assert not explorer.diagnose(trace)
    assert ["clips inside its step()" in notice for notice in trace.notices] == [True]


def test_a_step_that_calls_a_module_counts_once():
    trace = trace_of(f"""{TWO_LAYERS}
    class Learned(torch.optim.SGD):
        @torch.no_grad()
        def step(self):
            nn.Tanh()(torch.ones(1))
            return super().step()
    torch.optim.SGD(body, lr=0.1)  # This gives the parent class's step its hooks too.
    optimizer = Learned(body + head, lr=0.1)
    for _ in range(4):
        optimizer.zero_grad(); backward(); optimizer.step()
    """)
    assert len(trace.steps) == 4


def test_a_light_step_of_a_fused_optimizer_is_unscaled():
    body = f"""{TWO_LAYERS}
    optimizer, scaler = torch.optim.AdamW(body + head, fused=True), torch.amp.GradScaler("cpu")
    for _ in range(15):
        backward(scaler.scale); scaler.step(optimizer); scaler.update()
        truth.append(norm())
    """
    norms = [step.grad_norm for step in trace_of(body, every=10).steps]
    assert norms == pytest.approx(plain(program(body))["truth"], rel=1e-4)


@pytest.mark.parametrize(("turns", "every"), [(5, 1), (700, 100)])
def test_optimizers_on_one_line_each_keep_their_first_and_last_step(turns, every):
    body = f"""{TWO_LAYERS}
    optimizers = [torch.optim.Adam(body, lr=0.01), torch.optim.Adam(head, lr=0.0001)]
    for _ in range({turns}):
        backward()
        truth.append((norm(body), norm(head)))
        for optimizer in optimizers: optimizer.step()
    """
    truth = plain(program(body))["truth"]
    series = by_optimizer(trace_of(body, every=every))
    assert [name.partition(",")[0] for name in series] == ["Adam #1", "Adam #2"]
    for steps, lr, norms in zip(series.values(), (0.01, 0.0001), zip(*truth)):
        assert {step.lr for step in steps} == {lr} and sum(step.among for step in steps) == turns
        assert [steps[0].grad_norm, steps[-1].grad_norm] == pytest.approx([norms[0], norms[-1]], rel=1e-4)


@pytest.mark.parametrize(
    ("before", "between"),
    [
        ("", ""),
        ("", "w.data.mul_(2)"),
        ("", "w.data = w.data * 2"),
        ("lent = w.detach().numpy()", "lent *= 2"),
        ("w.register_hook(lambda grad: w.data.mul_(2).sum() * 0 + grad)", ""),
        ("w.register_post_accumulate_grad_hook(lambda leaf: [leaf.data.mul_(2), None][1])", ""),
        ("other = Doubling([nn.Parameter(torch.ones(1))], {})", "other.step()"),
        ("", "thread = threading.Thread(target=lambda: w.data.mul_(2)); thread.start(); thread.join()"),
    ],
)
def test_a_large_weights_norm_is_the_one_that_its_step_began_with(before, between):
    source = f"""
        import threading
        class Doubling(torch.optim.Optimizer):
            def step(self):
                w.data.mul_(2)
        w = nn.Parameter(torch.randn(200, 200))
        opt = torch.optim.SGD([w], lr=0)
        {before}
        w.sum().backward()
        {between}
        opt.step()
    """
    [norm] = trace_of(source).steps[-1].weight_norms.values()
    assert norm == pytest.approx(plain(program(source))["w"].norm().item(), rel=1e-5)
