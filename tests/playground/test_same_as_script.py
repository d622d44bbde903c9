"""The oracle is the same text, run by Python itself under the recorder."""

import contextlib
import io
import warnings

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from explorer.analysis.findings import diagnose_run
from explorer.analysis.run import Run
from explorer.playground.refusal import Refusal
from explorer.playground.running import TITLE, run
from explorer.presets import basics
from explorer.recorder.options import Options
from explorer.runners.programs import run_source

START = "import copy\nimport math\nimport torch\nimport torch.nn.functional as F\nfrom torch import nn\n"
LEAVES = "w = torch.tensor([0.5, -1.0, 2.0], requires_grad=True)\nx = torch.rand(2, 3)\n"
PRESETS = (basics.LINEAR, basics.SIGMOID, basics.COSINE, basics.MATMUL)
PROGRAMS = {
    "descent": """
for step in range(8):
    loss = ((x @ w - 1) ** 2).mean()
    loss.backward()
    with torch.no_grad():
        w -= 0.1 * w.grad
    w.grad.zero_()
    if step % 2 == 0:
        print(f"{step:>2}: {loss.item():.3f} {loss:.1e} {w!r}", w.grad, sep=" | ")
""",
    "layers and optimizers": """
model = nn.Sequential(nn.Linear(3, 4), nn.BatchNorm1d(4), nn.Tanh(), nn.Dropout(0.2), nn.Linear(4, 2))
nn.init.xavier_uniform_(model[0].weight)
twin = copy.deepcopy(model)
for net, kind in zip((model, twin), (torch.optim.SGD, torch.optim.Adam)):
    optimizer = kind(net.parameters(), lr=0.1)
    for step in range(3):
        optimizer.zero_grad()
        loss = nn.CrossEntropyLoss()(net(x), torch.tensor([0, 1]))
        loss.backward()
        nn.utils.clip_grad_norm_(net.parameters(), 0.5)
        optimizer.step()
print(model, model[:2](x), {name: p.grad.norm() for name, p in twin.named_parameters()})
""",
    "pictures and words": """
net = nn.Sequential(nn.Conv2d(1, 2, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2), nn.Flatten(), nn.LayerNorm(8))
table = nn.Embedding(5, 8, padding_idx=0)
loss = F.mse_loss(net(torch.rand(2, 1, 4, 4)), table(torch.tensor([0, 3])))
loss.backward()
""",
    "functions": """
def layer(v, scale=2):
    h = torch.tanh(v * scale)
    return h + v

def twice(v):
    return layer(layer(v), scale=3)

y = layer(w)
z = twice(y)
z.sum().backward()
""",
    "a leaf in a function": """
def train():
    v = torch.ones(2, requires_grad=True)
    (v * v).sum().backward()
    return v.grad
print(train())
""",
    "comprehensions": """
ws = [torch.randn(3, requires_grad=True) for _ in range(3)]
print([v.grad for v in ws])
loss = sum((v * w).sum() for v in ws)
best = max([loss, loss * 2])
a, b = torch.stack([v * i for i, v in enumerate(ws) if i]).sum(1)
(best + a * b).backward()
""",
    "a chain over lines": "loss = (\n    (x * w)\n    .exp()\n    .T\n    .sum()\n)\nloss.backward()\n",
    "writes": "y = w * 2\ny[0] = 1\ny[1:] *= w[:2]\ny += w\ny[y > 0].sum().backward()\n",
    "a step through data": "w.exp().sum().backward()\nw.data -= w.grad\nw.grad = None\n",
    "a graph's nodes": "y = (w * w).sum()\nprint(y.grad_fn.next_functions[0][0].name())\ny.backward()",
    "pieces": "a, b = x.chunk(2)\n(a * w.unbind()[0] + torch.ones(3, dtype=float)).clip(0, 2).sum().backward()\n",
    "angles and masks": """
y = x.asin().mean(0, keepdims=True) * w.gt(0) + F.logsigmoid(w) * math.tan(1)
F.huber_loss(y, x[:1].acos()).backward()
print(nn.Linear(3, 2).in_features, math.pow(2, 3))
""",
    "a cut": "h = (x * w).detach()\nloss = (h * w).sum() + (w * 2).sum().item()\nloss.backward()\n",
    "a read of None": "h = w * 2\nprint(w.grad)\nif w.grad is None:\n    h.sum().backward()\nprint(h.grad)\n",
    "a broadcast": "loss = F.mse_loss(x @ w, torch.rand(2, 1))\nloss.backward()\n",
    "kept graphs": """
kept = []
for i in range(9):
    loss = w.exp().sum()
    loss.backward()
    kept.append(loss)
""",
    "a second backward": "loss = (w * w).sum()\nloss.backward()\nloss.backward()\n",
    "shapes that do not fit": "loss = w.sum()\nloss.backward()\ny = x @ x\n",
    "None has no methods": "w.grad.zero_()\n",
    "an unknown name": "y = w * 2\nprint(\n    z)\n",
    "an error in a function": "def f(v):\n    return v[7]\n\nf(w)\n",
    "a variable before its time": "def f():\n    w = w + 1\nf()\n",
    "a spent generator": "model = nn.Linear(3, 1)\nps = model.parameters()\nlist(ps)\ntorch.optim.SGD(ps, lr=0.1)\n",
    "an assertion": "assert w.sum() > 9, 'too small'\n",
}


def as_script(text):
    printed = io.StringIO()
    with contextlib.redirect_stdout(printed), warnings.catch_warnings(action="ignore"), torch.random.fork_rng([]):
        torch.manual_seed(0)
        return run_source(text, Options(title=TITLE)), printed.getvalue()


def failure(trace):
    return trace.error and (trace.error.type, trace.error.message, trace.places[trace.error.place].line)


def nodes(trace):
    return [(n.op, n.name, n.role, n.edges, trace.places[n.place]) for graph in trace.graphs for n in graph.nodes]


def leaves(trace):
    return [(leaf.name, leaf.value, trace.places[leaf.place]) for leaf in trace.leaves]


def findings(trace):
    return [(finding.kind, finding.line) for finding in diagnose_run(Run(trace))]


def assert_same_trace(text):
    outcome, (trace, printed) = run(text), as_script(text)
    assert outcome.printed == printed
    assert failure(outcome.trace) == failure(trace)
    assert nodes(outcome.trace) == nodes(trace)
    assert leaves(outcome.trace) == leaves(trace)
    assert findings(outcome.trace) == findings(trace)
    if "def " not in text:  # A script also numbers the places that its functions return to.
        for field in trace.__struct_fields__:
            assert getattr(outcome.trace, field) == getattr(trace, field), field


@pytest.mark.parametrize("preset", PRESETS, ids=lambda preset: preset.key)
def test_a_preset_gives_the_same_trace(preset):
    for variant in preset.variants():
        assert_same_trace(preset.program(variant | {"steps": 2, "depth": 3}))


@pytest.mark.parametrize(
    ("preset", "changes"),
    [
        (basics.SIGMOID, {"strategy": "buffer"}),
        (basics.SIGMOID, {"strategy": "summed-loss"}),
        (basics.COSINE, {}),
        (basics.MATMUL, {"d": "same"}),
    ],
)
def test_the_largest_settings_are_within_the_limits(preset, changes):
    trace = run(preset.program(preset.settings()[0] | changes | {"steps": 50, "depth": 12, "seed": 2**32 - 1})).trace
    assert trace.error is None
    assert trace.pass_count >= 1


@pytest.mark.parametrize("use", ["a, b = v", "for a in v: b = a", "[a, b] = [a for a in v]"])
def test_taking_a_tensor_apart_gives_the_same_trace(use):
    assert_same_trace(f"{START}v = torch.ones(2, requires_grad=True)\n{use}\n(a * b).backward()")


@pytest.mark.parametrize("name", PROGRAMS)
def test_a_program_gives_the_same_trace(name):
    assert_same_trace(START + LEAVES + PROGRAMS[name])


def grown(parts):
    def filled(*forms):
        return st.builds(str.format, st.sampled_from(forms), parts, parts, parts)

    operators = ("+", "-", "*", "/", "//", "%", "**", "@", "<", "==", "and", "or", "in", "&")
    return st.one_of(
        filled(*(f"({{}} {operator} {{}})" for operator in operators)),
        filled("(-{})", "(not {})", "({} if {} else {})", "({} < {} <= {})", "[{}, {}]", "({}, *{})", "{{1: {}}}[1]"),
        filled("{}[0]", "{}[::-1]", "{}[..., None]", "[{}, 1][{}]", "[{} for a in {}]", "sum({} for b in {} if {})"),
        filled("abs({})", "len({})", "max({}, {})", "round({}, 2)", "list(zip({}, {}))", "str({})", "int({})"),
        filled("torch.tanh({})", "(w * {}).sum()", "(x + {}).mean(0)", "torch.stack([{}, {}])", "F.relu({})"),
    )


ATOMS = st.sampled_from(["w", "x", "a", "b", "w", "a", "0", "1", "-2", "0.5", "True", "[1, 2]", "range(3)", "'s'"])
EXPRESSIONS = st.recursive(ATOMS, grown, max_leaves=4)
FORMS = (
    "a = {}",
    "b = a = {}",
    "a, b = {}, {}",
    "a += {}",
    "a[0] = {}",
    "print({}, {})",
    "print(f'{{a}} {{b!r}}')",
    "if {}:\n    a = {}\nelse:\n    b = {}",
    "for b in {}:\n    if {}:\n        continue\n    a = {}\n    break",
    "with torch.no_grad():\n    b = {}",
    "def f(a, c={}):\n    return a * c\nb = f({})",
    "(w * {}).sum().backward()",
)
STATEMENTS = st.builds(str.format, st.sampled_from(FORMS), EXPRESSIONS, EXPRESSIONS, EXPRESSIONS)


@settings(max_examples=150)
@given(st.lists(STATEMENTS, min_size=1, max_size=3))
def test_an_accepted_program_gives_what_python_gives(statements):
    text = START + LEAVES + "a = w * 2\nb = 3\n" + "\n".join(statements) + "\nprint(a, b, w.grad, torch.rand(1))\n"
    try:
        outcome = run(text)
    except Refusal:
        return
    printed, error = io.StringIO(), None
    with contextlib.redirect_stdout(printed), warnings.catch_warnings(action="ignore"), torch.random.fork_rng([]):
        torch.manual_seed(0)
        try:
            exec(text, {})
        except Exception as raised:
            error = type(raised).__name__
    assert (outcome.printed, outcome.trace.error and outcome.trace.error.type) == (printed.getvalue(), error)
