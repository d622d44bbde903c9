"""Saved bytes and checkpoint savings, against what plain PyTorch really keeps in memory."""

import weakref
from pathlib import Path

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves
from torch.utils.checkpoint import checkpoint

from explorer.analysis.memory import fullest
from explorer.analysis.run import Run
from explorer.draw.data import tables
from explorer.draw.report.reports import Reports
from explorer.trace import file as trace_file
from tests.support import plain, preset_trace, program, trace_of

MODELS = {
    "mlp": """
block = lambda: nn.Sequential(nn.Linear(16, 64), nn.GELU(), nn.Dropout(), nn.Linear(64, 16), nn.Tanh())
model = nn.Sequential(block(), block(), nn.Linear(16, 3))
x = torch.randn(8, 16)
""",
    "cnn": """
block = lambda a, b: nn.Sequential(nn.Conv2d(a, b, 3), nn.BatchNorm2d(b), nn.ReLU(), nn.MaxPool2d(2))
model = nn.Sequential(block(3, 8), block(8, 4), nn.Flatten(), nn.Linear(16, 3))
model[0][0].requires_grad_(False)
x = torch.randn(4, 3, 16, 16)
""",
    "transformer": """
layer = lambda: nn.TransformerEncoderLayer(16, 2, 32, batch_first=True, norm_first=True)
model = nn.Sequential(nn.Embedding(10, 16), layer(), layer())
x = torch.randint(10, (4, 6))
""",
    "inputs in a dict": """
class Gate(nn.Module):
    def forward(self, h, extra):
        return h.sin() * extra["gates"][0].cos()
class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.gate = nn.Linear(16, 16), Gate()
    def forward(self, x):
        return self.gate(self.first(x), {"gates": [self.first(x).neg()], "name": "a"})
model = Net()
x = torch.randn(8, 16)
""",
    "one module called again": """
class Loop(nn.Module):
    def __init__(self):
        super().__init__()
        self.cell = nn.Sequential(nn.Sigmoid(), nn.Linear(16, 16), nn.SiLU())
        self.first = nn.Linear(16, 16)
    def forward(self, x):
        h = self.first(x)
        return self.cell(self.cell(h) + self.cell(h))
model = Loop()
x = torch.randn(8, 16)
""",
}
PASS = "loss = model(x).square().sum()\nloss.backward()"
LINEAR = "model = nn.Linear(10, 10)\nx = torch.rand(5, 10)\n"  # x and model(x) are 200 bytes each.


class Allocations(TorchDispatchMode):
    """Every storage that an operation returns."""

    def __init__(self):
        super().__init__()
        self.made = set()

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        result = function(*args, **(kwargs or {}))
        self.made |= {weakref.ref(t.untyped_storage()) for t in tree_leaves(result) if torch.is_tensor(t)}
        return result


def alive_after_forward(model, x):
    """The bytes that a forward pass leaves in memory."""
    before = {tensor.untyped_storage().data_ptr() for tensor in (x, *model.state_dict().values())}
    with Allocations() as allocations:
        loss = model(x).square().sum()
    alive = [storage for reference in allocations.made if (storage := reference()) is not None]
    return sum(storage.nbytes() for storage in alive if storage.data_ptr() not in before) - loss.nbytes


def holdings_of(body, **options):
    return fullest(Run(trace_of(body, **options)))


@pytest.fixture(scope="module", params=MODELS)
def twins(request):
    names = plain(program(MODELS[request.param]))
    return holdings_of(MODELS[request.param] + PASS), names["model"], names["x"]


def test_the_total_is_what_pytorch_saves_less_the_parameters(twins):
    holdings, model, x = twins
    saved = []
    with torch.autograd.graph.saved_tensors_hooks(lambda tensor: saved.append(tensor), lambda _: None):
        model(x).square().sum()
    sizes = {tensor.untyped_storage().data_ptr(): tensor.untyped_storage().nbytes() for tensor in saved}
    for parameter in model.parameters():
        sizes.pop(parameter.data_ptr(), None)
    assert holdings.total == sum(sizes.values()) == holdings.by_line().total() == holdings.by_node.total()
    assert holdings.freed.total() == alive_after_forward(model, x)
    assert not holdings.memory.unread


def test_a_checkpoint_frees_what_was_foretold(twins):
    holdings, model, x = twins
    before = alive_after_forward(model, x)
    really = {}
    for module in holdings.by_module():
        target = model.get_submodule(module.name.partition(".")[2])
        forward = target.forward
        target.forward = lambda *args, forward=forward, **kwargs: checkpoint(
            forward, *args, use_reentrant=False, preserve_rng_state=False, **kwargs
        )
        really[module.name] = before - alive_after_forward(model, x)
        del target.forward
    assert {module.name: module.checkpoint_frees for module in holdings.by_module()} == really
    assert max(really.values()) > 0


def test_it_falls_as_the_storages_really_go():
    body = "x = torch.rand(100, requires_grad=True)\nloss = (x.exp().sin().tanh() * x[:1].cos()).sum()\n"
    with Allocations() as allocations:
        loss = plain(program(body))["loss"]
    seen, nodes = [], [loss.grad_fn]

    def count(_):
        seen.append(sum(storage.nbytes() for ref in allocations.made if (storage := ref()) is not None))

    for node in nodes:
        nodes += [child for child, _ in node.next_functions if child and not hasattr(child, "variable")]
        node.register_prehook(count)
    loss.backward()
    count(None)
    _, fall = holdings_of(body + "loss.backward()").course()
    assert fall == [size - seen[-1] for size in seen]


@pytest.mark.parametrize(
    ("body", "total", "left", "remark"),
    [
        ("model(x).exp().sum().backward()", 400, 200, "200 B outlives"),
        ("y = model(x).exp(); y.sum().backward()", 400, 400, "400 B outlives"),
        ("model(x).exp().sum().backward(retain_graph=True)", 400, 400, "keeps its graph"),
        ("model(torch.rand(5, 10)).exp().sum().backward()", 400, 0, ""),
        ("data = torch.rand(1000, 10); model(data[:5]).sum().backward()", 200, 200, ""),
        ("data = torch.rand(1000, 10); (model(data[:5]) * data[1:6]).sum().backward()", 240, 240, ""),
        ("data = torch.rand(1000, 10); (model(data[:5]) * data[9].expand(5, 10)).sum().backward()", 240, 240, ""),
        ("data = torch.rand(5, 1000); model(data[:, :10]).sum().backward()", 200, 200, ""),
        ("model(x[5:]).exp().sum().backward()", 0, 0, ""),
        ("model(torch.rand(1000, 10)[:5]).sum().backward()", 40_000, 0, ""),
        ("model(x).exp()[0].sin().sum().backward()", 400, 200, ""),
        ("(model(x) @ model.weight.detach()).sum().backward()", 200, 200, ""),
        ("nn.Linear(10, 99).requires_grad_(False)(model(x)).sum().backward()", 200, 200, ""),
        ("a = model(x).exp(); torch.autograd.grad(a.sin().sum(), a)", 400, 400, "did not run"),
        (
            "with torch.autocast('cpu'):\n  loss = model(model(x)).sum()\nloss.backward()",
            400,
            0,
            "200 B is half-precision copies",
        ),
        (
            "from torch.utils.checkpoint import checkpoint\n"
            "checkpoint(torch.exp, model(x), use_reentrant=False).sum().backward()",
            200,
            200,
            "1 node saved out of sight",
        ),
        (
            "from torch.utils.checkpoint import checkpoint\n"
            "checkpoint(torch.exp, model(x), use_reentrant=True, preserve_rng_state=False).sum().backward()",
            400,
            200,
            "made again during the pass",
        ),
        ("with torch.autograd.graph.save_on_cpu():\n  model(x).exp().sum().backward()", 0, 0, "2 nodes saved out of"),
        ("y = model(x); y[0].exp_(); y.sum().backward()", 200, 200, "1 node saved out of sight"),
        (
            "class Square(torch.autograd.Function):\n"
            "  @staticmethod\n"
            "  def forward(ctx, y): ctx.save_for_backward(y); ctx.two = torch.full((10,), 2.0); return y * y\n"
            "  @staticmethod\n"
            "  def backward(ctx, g): return g * ctx.two * ctx.saved_tensors[0]\n"
            "Square.apply(model(x)).sum().backward()",
            440,
            240,
            "",
        ),
    ],
)
def test_scripts_that_could_mislead(body, total, left, remark):
    trace = trace_of(LINEAR + body)
    reports = Reports([trace])
    data = reports.as_json()
    assert (data["passes"][0]["saved_bytes"], data["memory"]["outliving_bytes"]) == (total, left)
    assert remark in reports.as_text(everything=True)


def test_a_kept_graph_gets_no_estimate():
    holdings = holdings_of(MODELS["mlp"] + "model(x).sum().backward(retain_graph=True)")
    assert {module.checkpoint_frees for module in holdings.by_module()} == {None}


@pytest.mark.parametrize(
    ("result", "extra"),
    [("h.sin() * extra.x.cos()", "types.SimpleNamespace(x=x.neg())"), ("h.sin()[0].exp_() * extra", "x[0]")],
)
def test_a_module_that_was_not_seen_whole_gets_no_estimate(result, extra):
    holdings = holdings_of(f"""
        import types
        class Block(nn.Module):
            def forward(self, h, extra):
                return {result}
        x = torch.rand(9, requires_grad=True)
        Block()(x.neg(), {extra}).sum().backward()
    """)
    assert [module.checkpoint_frees for module in holdings.by_module()] == [None]


def test_the_strategies_tab_shows_a_summed_loss_holding_every_step():
    traces = {name: preset_trace("linear", strategy=name, steps=4) for name in ("in-place", "summed-loss")}
    summed, in_place = tables.strategies(traces).sections[1].chart["data"]
    assert summed["name"] == "summed-loss"
    assert max(summed["y"]) == 4 * max(in_place["y"]) == 4 * (32 * 16 + 32 + 1) * 4  # x, the error and its norm.


def test_the_old_total_of_format_1_is_never_shown():
    trace = trace_file.decode((Path(__file__).parents[1] / "data" / "format-1.gradtrace").read_bytes())
    assert any(event.old_total for event in trace.passes)
    data = Reports([trace]).as_json()
    assert {event["saved_bytes"] for event in data["passes"]} == {data["memory"]} == {None}
