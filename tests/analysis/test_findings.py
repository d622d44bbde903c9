import json
import sys

import pytest
import torch

import explorer
from explorer.analysis.run import Run
from explorer.analysis.stops import stops
from explorer.recorder.options import Options
from explorer.runners.programs import run_program
from tests.support import CASES, error_of, plain, program, trace_of

pytestmark = pytest.mark.filterwarnings("ignore")
EXPECTED = json.loads((CASES / "expected.json").read_text())


def skip_if_unseen(trace):
    if torch.__version__ < "2.10" and any("Before torch 2.10" in notice for notice in trace.notices):
        assert [finding.kind for finding in explorer.diagnose(trace)][0] == "in-place"
        pytest.skip("this version of torch hides the line")


@pytest.mark.parametrize("name", EXPECTED)
def test_case(name, monkeypatch):
    monkeypatch.setitem(sys.modules, "__main__", sys.modules["__main__"])
    monkeypatch.setattr(sys, "argv", sys.argv)
    monkeypatch.setattr(sys, "path", list(sys.path))
    if torch.__version__ >= EXPECTED[name].get("gone_in_torch", "99"):
        pytest.skip("this version of torch does not have the fault")
    expected, trace = EXPECTED[name], run_program(CASES / name, [], Options()).trace
    findings = explorer.diagnose(trace)
    alarms = [finding for finding in findings if finding.severity != "note"]
    assert (trace.error and trace.error.type) == expected["raises"]
    skip_if_unseen(trace)
    if expected["kind"] == "none":
        assert alarms == []
        return
    kinds = [expected["kind"], *expected.get("also_accept", [])]
    candidates = findings if expected.get("depends_on_intent") or expected.get("only_a_note") else alarms
    assert [finding for finding in candidates if finding.kind in kinds and finding.line in expected["lines"]]
    assert len(alarms) <= 2


TRAINING = """
    body, head, x, y = nn.Linear(4, 4), nn.Linear(4, 1), torch.randn(8, 4), torch.randn(8, 1)
    {setup}
    opt, kept, state = torch.optim.SGD({parameters}, {rate}), [], 0
    for step in range(6):
        {clear}
        code = body(x)
        {forward}
        loss = {loss}
        {backward}
        opt.step()
        {after}
"""
USUAL = {
    "setup": "pass",
    "parameters": "[*body.parameters(), *head.parameters()]",
    "rate": "0.01",
    "clear": "opt.zero_grad()",
    "forward": "pass",
    "loss": "F.mse_loss(head(code), y)",
    "backward": "loss.backward()",
    "after": "pass",
}
PENALTY = "loss + torch.autograd.grad(loss, code, {}=True)[0].pow(2).sum()"
# The kind, the line, the slot that differs, and its faulty and its healthy text.
TWINS = [
    ("cut-graph", 8, "forward", "code = code.detach()", "print(code.detach())"),
    ("cut-graph", 8, "forward", "code = code.data", "code.data.norm()"),
    ("cut-graph", 8, "forward", "code = torch.tensor(code.tolist())", "torch.tensor(code.tolist())"),
    ("cut-graph", 8, "forward", "code = torch.from_numpy(code.detach().numpy())", "code.detach().numpy()"),
    (
        "cut-graph",
        8,
        "forward",
        "code = F.one_hot(code.argmax(1), 4).float()",
        "code = code + F.one_hot(code.argmax(1), 4)",
    ),
    (
        "cut-graph",
        8,
        "forward",
        "code = F.one_hot(torch.max(code, 1)[1], 4).float()",
        "(torch.max(code, 1)[1] == 0).float().mean().item()",
    ),
    (
        "cut-graph",
        8,
        "forward",
        "top, at = code.topk(2); code = torch.zeros(8, 4).scatter(1, at, 1.0)",
        "top, at = code.topk(2); code = torch.zeros(8, 4).scatter(1, at, top)",
    ),
    ("cut-graph", 8, "forward", "code = code.sort().indices.float()", "code = code.gather(1, code.sort().indices)"),
    ("cut-graph", 9, "loss", "head(code).mean() + 0.1 * code.norm().item()", "head(code).mean() / code.norm().item()"),
    ("cut-graph", 9, "loss", "head(code).mean().detach()", "head(code).mean()"),
    ("cut-graph", 9, "loss", "torch.tensor(head(code).mean().item(), requires_grad=True)", "head(code).mean() + 1.0"),
    ("non-leaf-grad", 7, "after", "print(code.grad)", "print(body.weight.grad)"),
    ("unused-parameter", 2, "loss", "code.pow(2).mean()", "head(code).mean() if step else code.mean()"),
    (
        "not-in-optimizer",
        3,
        "setup",
        "body.gain = [nn.Parameter(torch.ones(4))]; x = x + 0; body.register_forward_hook(lambda m, i, o: o "
        "* m.gain[0])",
        "body.gain = nn.Parameter(torch.ones(4)); body.register_forward_hook(lambda m, i, o: o * m.gain)",
    ),
    ("non-finite", 8, "forward", "code = code.log()", "code = code.abs().add(1).log()"),
    (
        "non-finite",
        8,
        "forward",
        "code = (code - code).norm(dim=1, keepdim=True).sqrt() + code",
        "code = code.norm(dim=1, keepdim=True).sqrt() + code",
    ),
    ("non-finite", 3, "setup", "x = x / (x - x).std()", "x = x / x.std()"),
    ("zero-gradient", 8, "forward", "code = code.sign()", "code = code + (code.sign() - code).detach()"),
    (
        "vanishing",
        8,
        "forward",
        "for _ in range(14): code = code.sigmoid()",
        "for _ in range(14): code = code + code.sigmoid() / 9",
    ),
    ("exploding", 11, "rate", "1.2", "0.1"),
    ("stale-gradient", 11, "clear", "pass", "body.zero_grad(); head.zero_grad(False)"),
    ("cleared-before-step", 10, "backward", "loss.backward(); opt.zero_grad()", "opt.zero_grad(); loss.backward()"),
    (
        "second-backward",
        8,
        "forward",
        "code = state = (code + state).tanh()",
        "code = (code + state).tanh(); state = code.detach()",
    ),
    ("in-place", 8, "forward", "code = code.exp(); code += 1", "code += 1; code = code.exp()"),
    ("in-place", 8, "forward", "code = code.exp(); code.data.mul_(2)", "code.data.mul_(2); code = code.exp()"),
    ("in-place", 10, "backward", "head.weight.data *= 2; loss.backward()", "loss.backward(); head.weight.data *= 1"),
    ("growing-graph", 12, "after", "state = state + loss", "state = state + loss.item()"),
    ("growing-graph", 12, "after", "kept.append({'loss': loss})", "kept.append({'loss': loss.detach()})"),
    (
        "missing-create-graph",
        10,
        "backward",
        f"({PENALTY.format('retain_graph')}).backward()",
        f"({PENALTY.format('create_graph')}).backward()",
    ),
    ("broadcast-loss", 9, "loss", "(head(code) - y[:, 0]).abs().mean()", "(head(code)[:, 0] - y[:, 0]).abs().mean()"),
]


@pytest.mark.parametrize(("kind", "line", "slot", "faulty", "healthy"), TWINS, ids=[twin[3][:40] for twin in TWINS])
def test_a_planted_fault_is_one_finding_and_its_twin_is_none(kind, line, slot, faulty, healthy):
    broken, sound = (TRAINING.format(**USUAL | {slot: text}) for text in (faulty, healthy))
    trace = trace_of(broken, raises=error_of(broken))
    skip_if_unseen(trace)
    findings = explorer.diagnose(trace)
    assert [(f.kind, f.line, f.severity != "note") for f in findings] == [(kind, line, True)], program(broken)
    assert explorer.diagnose(trace_of(sound)) == []


@pytest.mark.parametrize(("steps", "expected"), [(100, [("vanishing", "note")]), (8, [])])
def test_fading_through_time_is_a_note(steps, expected):
    trace = trace_of(
        f"cell, h = nn.RNNCell(2, 4), None\nfor x in torch.randn({steps}, 2): h = cell(x, h)\nh.sum().backward()"
    )
    assert [(finding.kind, finding.severity) for finding in explorer.diagnose(trace)] == expected


def test_a_runaway_is_blamed_on_its_own_optimizer():
    trace = trace_of("""
        calm, wild, x = nn.Linear(3, 1), nn.Linear(3, 1), torch.randn(8, 3)
        slow, fast = torch.optim.SGD(calm.parameters(), 0.01), torch.optim.SGD(wild.parameters(), 5.0)
        for _ in range(8):
            slow.zero_grad(); fast.zero_grad()
            calm(x).pow(2).mean().backward()
            wild(x).pow(2).mean().backward()
            slow.step()
            fast.step()
    """)
    [finding] = explorer.diagnose(trace)
    assert finding.kind == "exploding"
    assert "fast.step()" in trace.source_of(finding.place).text.splitlines()[finding.line - 1]


def test_a_dead_activation_is_one_finding_with_the_layer_that_it_feeds():
    trace = trace_of("""
        body, head = nn.Linear(3, 4), nn.Linear(4, 1)
        code = (body(torch.randn(8, 3)) - 100).relu()
        F.mse_loss(head(F.dropout(code)), torch.randn(8, 1)).backward()
    """)
    [finding] = explorer.diagnose(trace)
    assert finding.kind == "zero-gradient" and "relu" in finding.message and "head.weight" in finding.message


@pytest.mark.parametrize(("weights", "stopped"), [("top", []), ("top.detach()", ["detach", "topk"])])
def test_indices_are_a_stop_only_where_their_values_carry_no_gradient(weights, stopped):
    trace = trace_of(f"""
        router, experts = nn.Linear(4, 3), nn.Embedding(3, 2)
        top, chosen = router(torch.randn(8, 4)).topk(2)
        (experts(chosen) * {weights}[..., None]).sum().backward()
    """)
    assert sorted(stop.how for stop in stops(Run(trace))) == stopped


def test_a_window_that_gradscaler_drops_is_not_cleared_too_early():
    trace = trace_of("""
        model = nn.Linear(3, 1); opt = torch.optim.SGD(model.parameters(), 0.01)
        scaler = torch.amp.GradScaler("cpu", init_scale=1024)
        for i in range(8):
            with torch.autocast("cpu", torch.float16):
                loss = F.mse_loss(model(torch.randn(8, 3)), torch.full((8, 1), 1e3 if i == 3 else 1.0)) / 2
            scaler.scale(loss).backward()
            if i % 2: scaler.step(opt); scaler.update(); opt.zero_grad()
    """)
    assert [(f.kind, f.severity) for f in explorer.diagnose(trace)] == [("non-finite", "note")]


@pytest.mark.parametrize(
    ("turn", "severity"),
    [
        ("opt.step(closure); closure().item()", "note"),
        ("closure(); closure(); opt.step()", "warning"),
        ("closure(); x.normal_(); opt.step(closure)", "warning"),
    ],
)
def test_a_closure_may_be_called_again_for_its_loss(turn, severity):
    trace = trace_of(f"""
        model, x = nn.Linear(3, 1), torch.randn(8, 3); opt = torch.optim.SGD(model.parameters(), 0.01)
        def closure():
            opt.zero_grad(); loss = (model(x) - 9).square().mean(); loss.backward()
            return loss
        for _ in range(5): {turn}
    """)
    assert [(f.kind, f.severity) for f in explorer.diagnose(trace)] == [("cleared-before-step", severity)]


@pytest.mark.parametrize(("order", "kinds"), [("{step}; {clear}", []), ("{clear}; {step}", ["cleared-before-step"])])
def test_a_step_may_be_skipped_for_its_clipped_norm(order, kinds):
    trace = trace_of(f"""
        model = nn.Linear(3, 1); opt = torch.optim.SGD(model.parameters(), 0.01)
        for i in range(6):
            F.mse_loss(model(torch.randn(8, 3)), torch.full((8, 1), 1e3 if i == 3 else 1.0)).backward()
            norm = nn.utils.clip_grad_norm_(model.parameters(), 1.0)
            {order.format(step="norm < 50 and opt.step()", clear="opt.zero_grad()")}
    """)
    assert [finding.kind for finding in explorer.diagnose(trace)] == kinds


@pytest.mark.parametrize(
    ("write", "severity"),
    [("w.data -= 1", "warning"), ("w.data = w.data - 1", "note"), ("w.data = w.data", None), ("w.data = w", None)],
)
def test_setting_data_between_the_forward_and_the_backward(write, severity):
    text = f"w = torch.tensor(2.0, requires_grad=True)\nloss = w * w\n{write}\nloss.backward()"
    assert (plain(program(text))["w"].grad == 4) == (severity is None)
    found = [(finding.kind, finding.severity) for finding in explorer.diagnose(trace_of(text))]
    assert found == ([("in-place", severity)] if severity else [])


@pytest.mark.parametrize("uses", [2, 40])
@pytest.mark.parametrize(
    "write",
    [
        "w.data.mul_(mask)",
        "w.data *= mask; w.data.clamp_(-0.5, 0.5)",
        "w.data[0] = 0",
        "w.data.neg_()",
        "w.data.mul_(0.9)",
        "w.data[use % 3] = 0",
    ],
)
def test_a_data_write_in_each_forward_is_a_fault_only_if_it_changes_the_gradient(write, uses):
    text = f"""
        w, x, mask = torch.randn(3, 3, requires_grad=True), torch.randn(3, requires_grad=True), torch.rand(3, 3) > 0.3
        loss, right = 0, 0
        for use in range({uses}):
            {write}
            loss = loss + (w @ x).sum()
            right = right + w.detach().sum(0)
        loss.backward()
    """
    ran = plain(program(text))
    wrong = not torch.allclose(ran["x"].grad, ran["right"])
    kinds = [finding.kind for finding in explorer.diagnose(trace_of(text))]
    assert ("in-place" in kinds) == wrong
