"""A summed loss's terms, and their own gradients. The oracle is plain PyTorch."""

import random
import textwrap

import msgspec
import numpy as np
import pytest
import torch

import explorer
from explorer.analysis.flow import Flow
from explorer.analysis.loss_terms import constant_part, summed_losses
from explorer.analysis.run import Run
from explorer.trace import checks, retention, term_history
from tests.support import plain, program, trace_of

START = """
net = nn.Sequential(nn.Linear(4, 6), nn.Tanh(), nn.Linear(6, 3))
x, y = torch.randn(300, 4), torch.randn(300, 3)
out = net(x)
"""
TWO = "a = F.mse_loss(out, y); b = out.abs().mean()\n"
ITEMS = "rec = (out - y).pow(2).sum(1); kl = out.abs().sum(1)\n"
REVERSAL = """
class Reverse(torch.autograd.Function):
    @staticmethod
    def forward(ctx, factor, value):
        ctx.factor = factor
        ctx.save_for_backward(value)
        return value.clone(), value.sum()
    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx, grad, of_sum):
        grad = grad.clone()
        grad[ctx.saved_tensors[0] < 0] = 0
        return None, -ctx.factor * grad + of_sum
out, _ = Reverse.apply(2, out)
"""
# Each makes `loss`. For each term: its weight, and an expression for its own value.
SUMS = {
    "vae": (
        "a = F.mse_loss(out, y); kl = -0.5 * torch.sum(1 + out - out.exp()); beta = 0.1; loss = a + beta * kl",
        {"a": (1, "a"), "kl": (0.1, "kl")},
    ),
    "minus signs": (
        TWO + "entropy = out.var(); loss = -a + 0.5 * b - 0.01 * entropy",
        {"a": (-1, "a"), "b": (0.5, "b"), "entropy": (-0.01, "entropy")},
    ),
    "pinn": (
        "t = torch.rand(9, 4, requires_grad=True); du, = torch.autograd.grad(net(t).sum(), t, create_graph=True)\n"
        "pde = du.pow(2).mean(); edge = F.mse_loss(out, y) + out.pow(2).mean(); loss = pde + 10 * edge",
        {"pde": (1, "pde"), "edge": (10, "edge")},
    ),
    "a function's dict": (
        "def total():\n d = {'fit': F.mse_loss(out, y), 'l1': 0.3 * out.abs().mean()}\n return sum(d.values())\n"
        "loss = total()",
        {"fit": (1, "F.mse_loss(out, y)"), "l1": (0.3, "out.abs().mean()")},
    ),
    "a dict's entries with a sign and a count": (
        "d = {'kl': -0.5 * (1 - out.exp()).mean(), 'l1': out.abs().sum() / 8}\nloss = sum(d.values())",
        {"kl": (1, "d['kl']"), "l1": (1, "d['l1']")},
    ),
    "a dict's entry with a factor of its own": (
        "d = {'fit': F.mse_loss(out, y), 'kl': -0.5 * (1 - out.exp()).mean()}\nloss = d['fit'] + 0.1 * d['kl']",
        {"fit": (1, "d['fit']"), "kl": (0.1, "d['kl']")},
    ),
    "a dict from one line": (
        "d = {key: out[:, i].pow(2).mean() for i, key in enumerate('uv')}; w = dict(u=2, v=3); loss = 0\n"
        "for key, value in d.items(): loss += w[key] * value",
        {"u": (2, "d['u']"), "v": (3, "d['v']")},
    ),
    "in place": (
        "loss = F.mse_loss(out, y)\nreg = sum(p.pow(2).sum() for p in net.parameters())\nloss += 1e-3 * reg",
        {"F.mse_loss(out, y)": (1, "F.mse_loss(out, y)"), "reg": (1e-3, "reg")},
    ),
    "stack": (TWO + "loss = (torch.tensor([2., 3.]) * torch.stack([a, b])).sum()", {"a": (2, "a"), "b": (3, "b")}),
    "divided": (TWO + "loss = (a + b) / 4", {"a": (0.25, "a"), "b": (0.25, "b")}),
    "for each item": (ITEMS + "loss = (rec + 0.1 * kl).mean()", {"rec": (1, "rec.mean()"), "kl": (0.1, "kl.mean()")}),
    "in a column": (
        ITEMS + "rec, kl = rec[:, None], kl[:, None]; loss = (rec + 0.1 * kl).mean()",
        {"rec": (1, "rec.mean()"), "kl": (0.1, "kl.mean()")},
    ),
    "ppo": (
        "entropy = out.var(1); each = out.amin(1) + 0.5 * out.std() - 0.01 * entropy; loss = each.mean()",
        {
            "out.amin(1)": (1, "out.amin(1).mean()"),
            "out.std()": (0.5, "out.std()"),
            "entropy": (-0.01, "entropy.mean()"),
        },
    ),
    "means": (ITEMS + "loss = rec.sum() - kl.mean()", {"rec": (1, "rec.sum()"), "kl": (-1, "kl.mean()")}),
    "a named difference": (
        ITEMS + "gap = (rec - kl).mean(); a = out.var(); loss = a + gap",
        {"a": (1, "a"), "gap": (1, "gap")},
    ),
    "a named sum of names": (
        TWO + "both = a + 2 * b; c = out.var(); loss = 3 * both + c",
        {"a": (3, "a"), "b": (6, "b"), "c": (1, "c")},
    ),
    "weight 0": (TWO + "loss = a + 0.0 * b", {"a": (1, "a"), "b": (0, "b")}),
    "learned weight": (
        TWO + "s = nn.Parameter(torch.tensor(0.5)); loss = torch.exp(-s) * a + s + b",
        {"a": (np.exp(-0.5), "a"), "s": (1, "s"), "b": (1, "b")},
    ),
    "used twice": (TWO + "loss = a + b + 2 * a", {"a": (3, "a"), "b": (1, "b")}),
    "used inside another": (TWO + "loss = a + b + a**2", {"a": (1, "a"), "b": (1, "b"), "a**2": (1, "a**2")}),
    "unpacked": (
        "def both(): return F.mse_loss(out, y), -0.5 * out.exp().mean()\nrec, kl = both()\nloss = rec + 2 * kl",
        {"rec": (1, "rec"), "kl": (2, "kl")},
    ),
    "results of one call": (
        "a, b, c = (out - y).pow(2).mean(0); loss = a + 0.1 * b - c",
        {"a": (1, "a"), "b": (0.1, "b"), "c": (-1, "c")},
    ),
    "results with weight 0, and used twice": (
        "var, mean = torch.var_mean(out); loss = 2 * var + 0 * mean + var",
        {"var": (3, "var"), "mean": (0, "mean")},
    ),
    "results by index": (
        "both = torch.var_mean(out); loss = both[0] + 0.1 * both[-1]",
        {"both[0]": (1, "both[0]"), "both[-1]": (0.1, "both[1]")},
    ),
    "results in a dict": (
        "d = dict(zip('uv', torch.var_mean(out))); loss = sum(d.values())",
        {"u": (1, "d['u']"), "v": (1, "d['v']")},
    ),
    "results with no name": (
        "loss = sum(torch.var_mean(out))",
        {
            "output 0 of torch.var_mean(out)": (1, "out.var()"),
            "output 1 of torch.var_mean(out)": (1, "out.mean()"),
        },
    ),
    "results of two sizes": (
        "rest, last = out.pow(2).mean(0).split([2, 1]); a = out.var()[None]\n"
        "loss = (torch.tensor([2., 3.]) * torch.cat([a, last])).sum()",
        {"a": (2, "a"), "last": (3, "last")},
    ),
    "results that are reduced": (
        "rec, kl, _ = out.pow(2).unbind(1); loss = rec.sum() + 0.1 * kl.mean()",
        {"rec": (1, "rec.sum()"), "kl": (0.1, "kl.mean()")},
    ),
    "calls": (
        "def prior(): return -0.5 * out.exp().mean()\ncrit = nn.MSELoss()\nloss = crit(out, y) + 0.1 * prior()",
        {"crit(out, y)": (1, "crit(out, y)"), "prior()": (0.1, "prior()")},
    ),
    "custom backward": (REVERSAL + TWO + "loss = a + b", {"a": (1, "a"), "b": (1, "b")}),
    "lstm, a view written to, sparse": (
        "out = nn.LSTM(3, 3)(out[:9, None])[0][:, 0].clone(); y = y[:9]; out[:, 0] *= 2\n"
        "out = out + nn.Embedding(9, 3, sparse=True)(torch.arange(9))\n" + TWO + "loss = a + b",
        {"a": (1, "a"), "b": (1, "b")},
    ),
}


def only_loss(trace):
    [loss] = summed_losses(Run(trace))
    return loss


@pytest.mark.parametrize("case", SUMS)
def test_names_weights_values_and_gradients(case):
    body, expected = SUMS[case]
    trace, ran = trace_of(f"{START}{body}\nloss.backward()", terms=True), plain(program(START + body))
    loss = only_loss(trace)
    assert loss.names == list(expected) and not trace.notices
    values = [eval(expression, ran) for _, expression in expected.values()]
    weights = [weight for weight, _ in expected.values()]
    assert [term.weight for term in loss.terms] == pytest.approx(weights)
    assert [term.unweighted for term in loss.terms] == pytest.approx([value.item() for value in values], rel=1e-5)
    assert sum(term.value for term in loss.terms) == pytest.approx(ran["loss"].item(), rel=1e-5)

    [measured] = loss.measured
    first = next(module for module in measured.modules if module.name == "net.0")
    gradients = torch.stack([flat_gradient(w * value, ran["net"][0]) for w, value in zip(weights, values)])
    assert np.array(first.products) == pytest.approx((gradients @ gradients.T).detach().numpy(), rel=1e-3, abs=1e-9)
    assert_adds_up(trace, measured.event)


def flat_gradient(value, module):
    gradients = torch.autograd.grad(value, list(module.parameters()), retain_graph=True, materialize_grads=True)
    return torch.cat([gradient.flatten() for gradient in gradients]).double()


def assert_adds_up(trace, event):
    """At each leaf by its norm, and on each small edge below the terms value by value."""
    for gradient in event.leaves:
        squared = sum(sum(term.products.get(gradient.leaf, ())) for term in event.term_gradients)
        assert squared == pytest.approx(gradient.added.norm**2 if gradient.added else 0, rel=1e-3, abs=1e-9)
    own = [{firing.node: firing.outgoing for firing in term.firings} for term in event.term_gradients]
    compared, below = 0, Flow(trace, event).below(term.node for term in event.loss_terms)
    for firing in (firing for firing in event.firings if firing.node in below):
        for slot, whole in enumerate(firing.outgoing):
            parts = [event.tensors[t[firing.node][slot]] for t in own if firing.node in t and t[firing.node][slot] >= 0]
            if parts and not parts[0].sampled:
                total = sum(part.values() for part in parts)
                assert total == pytest.approx(event.tensors[whole].values(), rel=1e-3, abs=1e-5)
                compared += 1
    assert compared > 4


@pytest.mark.parametrize(
    "body",
    [
        "F.mse_loss(out, y).backward()",
        "(F.mse_loss(out, y) * 2 + 1).backward()",
        "sum(F.mse_loss(net(x), y) for _ in range(3)).backward()",
        "torch.stack([F.mse_loss(net(x), y) for _ in range(3)]).mean().backward()",
        "total = 0\nfor _ in range(3):\n loss = F.mse_loss(net(x), y)\n total += loss / 3\ntotal.backward()",
        "losses = []\nfor _ in range(3):\n loss = net(x).var()\n losses.append(loss)\nsum(losses).backward()",
        "losses = out.pow(2).sum(1)[:5]\nsum(losses).backward()",
        "total = 0\nfor loss in out.pow(2).sum(1)[:5]:\n total = total + loss\ntotal.backward()",
        "losses = list(out.pow(2).sum(1))\nsum(losses).backward()",
        "losses = out.pow(2).sum(1).unbind()\ntorch.stack(losses).mean().backward()",
        "h = out[0]; (h + net[2].bias).sum().backward()",
        "hidden = out.tanh(); (out + hidden).mean().backward()",
        "w = torch.tensor(2.0, requires_grad=True); (w**2 + 3 * w).backward()",
    ],
)
def test_a_loss_of_one_term_has_none(body):
    trace = trace_of(START + body)
    assert not trace.term_history and not trace.passes[0].loss_terms


@pytest.mark.parametrize(
    "call",
    ["torch.compile(both, backend='aot_eager')(out)", "checkpoint(both, out, use_reentrant=True)"],
)
def test_the_results_of_a_function_that_is_one_node(call):
    body = f"{START}{CHECKPOINT}\ndef both(v): return v.pow(2).mean(), v.abs().mean()\nrec, kl = {call}\n"
    loss = only_loss(trace_of(body + "(rec + 0.1 * kl).backward()"))
    ran = plain(program(body))
    assert loss.names == ["rec", "kl"]
    assert [term.weight for term in loss.terms] == pytest.approx([1, 0.1])
    assert [term.unweighted for term in loss.terms] == pytest.approx([ran["rec"].item(), ran["kl"].item()])


def test_a_result_that_was_not_read_has_no_value():
    loss = only_loss(trace_of(START + "a, b, *_ = out.pow(2).sum(1); (a + 0 * b).backward()"))
    assert [(term.name, term.weight, term.unweighted) for term in loss.terms] == [("a", 1, None), ("b", 0, None)]


def test_micro_batches_of_two_terms_and_a_constant():
    body = f"total = 5\nfor _ in range(3):\n out = net(x); {TWO} loss = a + 0.1 * b; total += loss / 3\n"
    loss = only_loss(trace_of(START + body + "total.backward(torch.tensor(7.0))", terms=True))
    assert [(term.name, term.parts) for term in loss.terms] == [("a", 3), ("b", 3)]
    assert [term.weight for term in loss.terms] == pytest.approx([1 / 3, 0.1 / 3])
    assert constant_part(loss.samples[0]) == pytest.approx(5) and loss.measured


def test_items_with_weights_of_their_own_have_no_one_weight():
    loss = only_loss(trace_of(START + ITEMS + "((rec + kl) * torch.rand(300)).sum().backward()", terms=True))
    assert [(term.value, term.weight) for term in loss.terms] == [(None, None)] * 2 and loss.measured


def training(inside, steps=9, before="", backward="loss.backward(); opt.step()"):
    return f"""
net = nn.Sequential(nn.Linear(4, 6), nn.BatchNorm1d(6), nn.Dropout(), nn.Linear(6, 3))
opt, log = torch.optim.Adam(net.parameters()), []
{textwrap.dedent(before)}
for step in range({steps}):
    x, y = torch.randn(8, 4, requires_grad=True), torch.randn(8, 3)
    {inside}
    {TWO}
    loss = a + step / 100 * b
    opt.zero_grad()
    {backward}
    log.append([loss.item(), *(p.grad.tolist() for p in net.parameters())])
"""


def custom(backward):
    return f"""
        scale, calls = torch.ones(()), [0]
        class Odd(torch.autograd.Function):
            slope = 2
            @staticmethod
            def forward(ctx, value):
                ctx.save_for_backward(value.exp())
                return value.clone()
            @staticmethod
            def backward(ctx, grad):
                {backward}
    """


CHECKPOINT = "from torch.utils.checkpoint import checkpoint"
ODD = "out = Odd.apply(net(x))"
# Before the loop, inside it, and the reason for standing aside.
HAZARDS = {
    "hooks that watch": (
        "net[0].register_full_backward_hook(lambda *_: log.append(torch.rand(1).item()))\n"
        "net[0].weight.register_hook(lambda g: log.append(g.sum().item()))\n"
        "net[0].bias.register_post_accumulate_grad_hook(lambda p: log.append('added'))",
        "log.append(step and out.grad.tolist()); out = net(x); out.retain_grad(); "
        "out.grad_fn.register_hook(lambda *_: log.append('node'))",
        "",
    ),
    "lstm": ("lstm = nn.LSTM(4, 4)", "out = net(lstm(x[:, None])[0][:, 0])", ""),
    "autocast": ("", "with torch.autocast('cpu'): out = net(x).float()", ""),
    "a hook that edits": ("", "out = net(x); out.register_hook(lambda g: -g)", "do not add up"),
    "checkpoint": (CHECKPOINT, "out = checkpoint(net, x, use_reentrant=False)", "a checkpoint"),
    "reentrant": (CHECKPOINT, "out = checkpoint(net, x, use_reentrant=True)", "a reentrant checkpoint"),
    "compiled": ("f = torch.compile(torch.sin, backend='aot_eager')", "out = f(net(x))", "a compiled backward"),
    "a random backward": (custom("return grad * torch.rand_like(grad)"), ODD, "do not add up"),
    "a backward that counts": (custom("calls[0] += 1; return grad * calls[0]"), ODD, ""),
    "a backward that prints": (custom("print(grad.sum()); return grad * Odd.slope"), ODD, ""),
    "a backward that uses up what it saved": (
        custom("saved = ctx.saved_tensors[0]; saved.numpy()[:] *= grad.numpy(); return saved"),
        ODD,
        "",
    ),
    "a Function that writes to a view": (
        custom("log.append('ran'); return grad").replace("return value.clone()", "ctx.mark_dirty(value); return value"),
        "out = net(x); Odd.apply(out[:2])",
        "writes to a view",
    ),
    "a library's backward": (
        "from torch.nn.modules._functions import CrossMapLRN2d",
        "out = CrossMapLRN2d.apply(net(x)[..., None, None], 3, 1e-4, 0.75, 1).flatten(1)",
        "may do more than compute",
    ),
    "a backward that writes": (custom("return grad * scale.view(1).mul_(0.9)"), ODD, "could not safely"),
}


@pytest.mark.parametrize("case", HAZARDS)
def test_the_run_is_bit_identical(case, capsys, tmp_path):
    before, inside, reason = HAZARDS[case]
    path = tmp_path / "train.py"
    path.write_text(program(training(inside, steps=4, before=before)))
    source = compile(path.read_text(), path, "exec")

    def outcome():
        random.seed(0)
        ran = plain(source)
        state = {name: value.tolist() for name, value in ran["net"].state_dict().items()}
        return ran["log"], state, torch.get_rng_state().tolist(), random.random(), capsys.readouterr().out

    expected = outcome()
    with explorer.record(terms=True) as recording:
        assert outcome() == expected
    trace = recording.trace
    assert trace.pass_count == 4
    assert [event.number for event in trace.passes if event.term_gradients] == ([] if reason else [1, 2, 4])
    assert [reason in notice for notice in trace.notices if "terms" in notice] == [True] * bool(reason)


@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_a_collective_is_not_repeated_and_ddp_is_measured(tmp_path):
    torch.distributed.init_process_group("gloo", f"file://{tmp_path}/group", rank=0, world_size=1)
    try:
        ddp = "ddp = nn.parallel.DistributedDataParallel(net, find_unused_parameters=True)"
        wrapped = trace_of(training("out = ddp(x)", 2, ddp), terms=True)
        reduced = training("out = all_reduce(net(x))", 2, "from torch.distributed.nn import all_reduce")
        reduced = trace_of(reduced, terms=True)
    finally:
        torch.distributed.destroy_process_group()
    assert len(only_loss(wrapped).measured) == 2
    assert not only_loss(reduced).measured and "AllReduce" in reduced.notices[0]


def test_a_pass_that_raises_is_the_programs_own_fault():
    trace = trace_of(START + TWO + "a.backward(); (a + b).backward()", raises="RuntimeError", terms=True)
    assert not trace.notices and explorer.diagnose(trace)[0].kind == "second-backward"


def test_a_long_run(monkeypatch):
    monkeypatch.setattr(term_history, "MOST_SAMPLES", 16)
    monkeypatch.setattr(retention, "FIRST", 4)
    monkeypatch.setattr(retention, "LATEST", 4)
    source = training("out = net(x)", steps=75)
    trace = trace_of(source, terms=True)
    loss, losses = only_loss(trace), [row[0] for row in plain(program(source))["log"]]
    assert [found.event.number for found in loss.measured] == [2**power for power in range(7)]
    numbers = [sample.number for sample in loss.samples]
    assert (numbers[0], numbers[-1]) == (1, 75) and len(numbers) <= 16 and max(np.diff(numbers)) <= 8
    assert [term.weight for term in loss.course(1)] == pytest.approx([(number - 1) / 100 for number in numbers])
    totals = [sum(term.value for term in sample.terms) for sample in loss.samples]
    assert totals == pytest.approx([losses[number - 1] for number in numbers])
    assert explorer.diagnose(trace) == []


@pytest.mark.parametrize(
    ("backward", "weight"),
    [
        ("scaler.scale(loss).backward(); scaler.step(opt); scaler.update()", 1),
        ("(scaler.scale(loss) * 0.5).backward(); scaler.step(opt); scaler.update()", 0.5),
        ("(scaler.scale(loss) / 4).backward()", 0.25),
        ("(0.5 * loss).backward(); scaler.scale(net(x).sum()).backward(); scaler.step(opt); scaler.update()", 0.5),
    ],
)
def test_a_loss_scale_is_no_weight(backward, weight):
    scaler = "scaler = torch.amp.GradScaler('cpu', growth_interval=1)"
    loss = only_loss(trace_of(training("out = net(x)", 3, scaler, backward), terms=True))
    assert [term.weight for term in loss.course(0)] == [weight] * 3 and len(loss.measured) == 2


def test_a_trace_whose_terms_do_not_fit_is_refused():
    trace = trace_of(START + TWO + "(a + b).backward()", terms=True)
    checks.check(trace)
    [event] = trace.events
    short = msgspec.structs.replace(event, loss_terms=event.loss_terms[:1])
    with pytest.raises(checks.TraceFileError, match="do not match terms"):
        checks.check(msgspec.structs.replace(trace, events=(short,)))
