"""Under torch.compile and TorchScript, results are unchanged and what is hidden is said to be."""

import pytest
import torch

import explorer
from tests.support import plain, program, run_both_ways, trace_of

pytestmark = pytest.mark.filterwarnings("ignore")


@pytest.mark.parametrize(
    "compiled",
    ["torch.compile(model, backend='aot_eager', fullgraph=True)", "torch.compile(forward, backend='aot_eager')"],
)
def test_compiled_code_runs_and_is_said_to_be_hidden(compiled):
    trace = run_both_ways(f"""
        torch.compiler.reset()
        model = nn.Sequential(nn.Linear(4, 4), nn.GELU(), nn.Linear(4, 1))
        def forward(x):
            hidden = model[0](x)
            torch._dynamo.graph_break()
            return model[2](model[1](hidden))
        fast, opt = {compiled}, torch.optim.Adam(model.parameters())
        for _ in range(3):
            opt.zero_grad(); fast(torch.randn(5, 4)).pow(2).mean().backward(); opt.step()
    """)
    assert trace.pass_count == 3 and "torch.compile" in trace.notices[0]
    assert {leaf.name for leaf in trace.leaves} == {f"model.{i}.{name}" for i in (0, 2) for name in ("weight", "bias")}


@pytest.mark.parametrize("options", [{}, {"every": 100}, {"start_at": 5}], ids=str)
@pytest.mark.parametrize(
    "compiling",
    [
        "fast = compiled(model, fullgraph=True)",
        "fast = compiled(lambda x: model(x), fullgraph=True)",
        "fast = model; model.compile(backend=counting, dynamic=False)",
        "net, last = compiled(model), compiled(lambda x: x.sin()); fast = lambda x: last(net(x))",
        "fast = compiled(model, fullgraph=True).forward",
        "fast = compiled(lambda x: model(x).unflatten(0, (1, -1)))",
        "inner = compiled(lambda x: model(x)); fast = lambda x: checkpoint(inner, x, use_reentrant=False)",
        "fast, inner = model, compiled(lambda x: x.sin()); opt.register_step_pre_hook(lambda *_: inner(one) and None)",
        "model.breaks = True; fast = compiled(model)",
        "model.breaks = True; fast = compiled(lambda x: model(x))",
    ],
)
def test_the_compiler_makes_the_graphs_that_it_makes_alone(compiling, options):
    source = program(f"""
        import functools
        from torch.utils.checkpoint import checkpoint
        torch.compiler.reset()
        graphs = []
        def counting(graph, inputs):
            graphs.append(len(graph.graph.nodes))
            return graph
        class Net(nn.Module):
            breaks = False
            def __init__(self):
                super().__init__(); self.first, self.last = nn.Linear(4, 4), nn.Linear(4, 1)
            def forward(self, x):
                hidden = self.first(x).tanh()
                if self.breaks: torch._dynamo.graph_break()
                return self.last(hidden)
        model, compiled = Net(), functools.partial(torch.compile, backend=counting, dynamic=False)
        opt, one = torch.optim.SGD(model.parameters(), 0.1), torch.ones(1)
        {compiling}
        for step in range(10):
            opt.zero_grad(); fast(torch.randn(2 + step % 2, 4)).pow(2).mean().backward(); opt.step()
    """)
    expected = plain(source)
    with explorer.record(**options) as recording:
        got = plain(source)
    assert got["graphs"] == expected["graphs"] and torch.equal(got["model"].last.bias, expected["model"].last.bias)
    assert recording.trace.pass_count == 10 and explorer.diagnose(recording.trace) == []


@pytest.mark.parametrize("every", [1, 2])
def test_a_whole_compiled_step_trains_as_it_does_alone(every):
    body = """
        torch.compiler.reset()
        model = nn.Linear(4, 1); model.trainable = True
        opt = torch.optim.SGD(model.parameters(), 0.1)
        schedule = torch.optim.lr_scheduler.StepLR(opt, 4)
        @torch.compile(backend="eager")
        def step(x):
            opt.zero_grad(); (model(x).pow(2).mean() * model.trainable).backward()
            nn.utils.clip_grad_norm_(model.parameters(), 0.5)
            opt.step(); schedule.step()
        for x in torch.utils.data.DataLoader(torch.randn(32, 4), batch_size=4): step(x)
    """
    expected = plain(program(body))["model"].weight
    with explorer.record(every=every) as recording:
        assert torch.equal(plain(program(body))["model"].weight, expected)
    assert recording.trace.pass_count == 8 and explorer.diagnose(recording.trace) == []


def test_a_loop_whose_last_step_alone_is_uncompiled_gets_no_false_warning():
    trace = run_both_ways("""
        torch.compiler.reset()
        model = nn.Linear(4, 1)
        opt = torch.optim.Adam(model.parameters())
        @torch.compile(backend="eager")
        def compiled_step():
            opt.step()
        for step in (compiled_step, compiled_step, compiled_step, opt.step):
            opt.zero_grad()
            model(torch.randn(5, 4)).pow(2).mean().backward()
            step()
    """)
    assert trace.pass_count == 4 and explorer.diagnose(trace) == []


@pytest.mark.parametrize("other_step", ["pass", "plain_opt.step()"])
def test_a_compiled_optimizer_step_is_seen_or_said_to_be_unseen(other_step):
    trace = run_both_ways(f"""
        torch.compiler.reset()
        model, other = nn.Linear(4, 1), nn.Linear(4, 4).requires_grad_({other_step != "pass"})
        opt, plain_opt = torch.optim.Adam(model.parameters()), torch.optim.SGD(other.parameters(), 0.1)
        @torch.compile(backend="eager")
        def step():
            opt.step()
        for _ in range(4):
            opt.zero_grad(); plain_opt.zero_grad()
            model(other(torch.randn(5, 4))).pow(2).mean().backward()
            step(); {other_step}
    """)
    seen = sum(step.optimizer == "Adam" for step in trace.steps)
    told = any("code stepped" in notice for notice in trace.notices)
    assert (seen, told) in [(0, True), (4, False)]  # Torch 2.11 runs a step's hooks outside the compiled code.


def test_a_function_that_was_compiled_before_the_recording_is_not_compiled_again():
    torch.compiler.reset()
    graphs, x = [], torch.ones(2, requires_grad=True)
    fast = torch.compile(lambda x: x.sin().sum(), backend=lambda graph, _: graphs.append(graph) or graph)
    fast(x)
    with explorer.record() as recording:
        fast(x).backward()
    fast(x)
    assert len(graphs) == 1 and recording.trace.pass_count == 1


LOOP = """
    torch.compiler.reset()
    model = nn.Linear(4, 1)
    def error(x): return x.square().mean()
    def update(p, grad): return p.sub_(0.1 * grad)
    def clear(grad): return grad.zero_()
    {hidden} = {compiler}({hidden})
    for _ in range(5):
        loss = error(model(torch.randn(3, 4)))
        loss.backward()
        with torch.no_grad():
            for p in model.parameters(): update(p, p.grad); {clear}
"""
COMPILERS = [
    "torch.compile(backend='eager')",
    "torch.compile(backend='aot_eager')",
    "(lambda f: torch.jit.trace(f, (torch.ones(2),) * f.__code__.co_argcount, check_trace=False))",
]


@pytest.mark.parametrize("compiler", COMPILERS)
@pytest.mark.parametrize("hidden", ["update", "clear"])
def test_a_hidden_part_of_a_correct_loop_gets_a_notice_and_no_warning(compiler, hidden):
    trace = run_both_ways(LOOP.format(hidden=hidden, compiler=compiler, clear="clear(p.grad)"))
    assert explorer.diagnose(trace) == [] and any("stepped, or changed a .grad" in notice for notice in trace.notices)


@pytest.mark.parametrize("compiler", COMPILERS)
def test_a_loop_around_a_hidden_forward_is_still_checked(compiler):
    trace = trace_of(LOOP.format(hidden="error", compiler=compiler, clear="pass"))
    assert [finding.kind for finding in explorer.diagnose(trace)] == ["stale-gradient"]
    assert len(trace.notices) == 1 and "cannot be seen, such as a detach" in trace.notices[0]
    assert all(trace.places[node.place].line for node in trace.graphs[-1].nodes if node.leaf < 0)


@pytest.mark.parametrize(
    ("forward", "after"),
    [
        ("checkpoint(fast, x, use_reentrant=True)", "pass"),
        ("ThreadPoolExecutor().submit(fast, x).result()", "pass"),
        ("model(x)", "clamp(model.weight)"),
    ],
)
def test_compiled_code_anywhere_is_told_of_and_leaves_the_loop_checked(forward, after):
    trace = trace_of(f"""
        from concurrent.futures import ThreadPoolExecutor
        from torch.utils.checkpoint import checkpoint
        torch.compiler.reset()
        model = nn.Linear(4, 1); opt = torch.optim.SGD(model.parameters(), 0.1)
        fast = torch.compile(lambda x: model(x), backend="aot_eager")
        clamp = torch.no_grad()(torch.compile(lambda w: w.clamp_(-0.1, 0.1), backend="aot_eager"))
        for _ in range(4):
            x = torch.randn(5, 4, requires_grad=True)
            {forward}.square().mean().backward(); opt.step(); {after}
    """)
    assert "stale-gradient" in [finding.kind for finding in explorer.diagnose(trace)]
    assert len(trace.notices) == 1 and "cannot be seen, such as a detach" in trace.notices[0]


@pytest.mark.parametrize(
    ("setting", "cause"),
    [
        ("set_stance('default')", "sends it none"),
        ("set_stance('force_eager')", "detach() here"),
        ("config.patch(disable=True)", "detach() here"),
    ],
)
def test_a_cut_is_named_once_the_compiler_is_switched_off(setting, cause):
    trace = trace_of(f"""
        from torch._dynamo import config
        from torch.compiler import set_stance
        torch.compiler.reset()
        first, last = nn.Linear(4, 4), nn.Linear(4, 1)
        opt = torch.optim.SGD([*first.parameters(), *last.parameters()], 0.1)
        fast = torch.compile(lambda x: last(first(x).detach()), backend="aot_eager")
        with {setting}:
            for _ in range(3): opt.zero_grad(); fast(torch.randn(5, 4)).square().mean().backward(); opt.step()
    """)
    [finding] = explorer.diagnose(trace)
    assert finding.kind == "cut-graph" and cause in finding.message


@pytest.mark.parametrize(
    "tracing",
    [
        "torch.export.export(Branching(), (torch.randn(5, 4),))",
        "make_fx(lambda w: w.sin(), tracing_mode='symbolic')(model.weight)",
    ],
)
def test_tracing_a_trained_model_adds_nothing_to_the_trace(tracing):
    trace = trace_of(f"""
        from torch.fx.experimental.proxy_tensor import make_fx
        model = nn.Linear(4, 2)
        class Branching(nn.Module):
            def __init__(self): super().__init__(); self.model = model
            def forward(self, x):
                y = self.model(x)
                return torch.cond(y.sum() > 0, lambda y: y.sin(), lambda y: y.cos(), (y,))
        model(torch.randn(5, 4)).sum().backward()
        {tracing}
    """)
    assert len(trace.leaves) == 2 and not trace.notices


def test_compiled_autograd_is_only_watched_lightly():
    source = program("""
        torch.compiler.reset()
        graphs, model = [], nn.Sequential(nn.Linear(4, 4), nn.Tanh(), nn.Linear(4, 1))
        opt = torch.optim.SGD(model.parameters(), 0.1)
        def counting(graph, inputs):
            graphs.append(len(graph.graph.nodes))
            return graph
        with torch._dynamo.config.patch(compiled_autograd=True):
            backward = torch.compile(lambda loss: loss.backward(), backend=counting)
            for _ in range(4): opt.zero_grad(); backward(model(torch.randn(3, 4)).sum()); opt.step()
    """)
    expected = plain(source)
    with explorer.record() as recording:
        got = plain(source)
    trace = recording.trace
    assert got["graphs"] == expected["graphs"] != [] and explorer.diagnose(trace) == []
    assert "compiled autograd" in trace.notices[0] and not trace.passes
    norms = sorted(parameter.grad.norm().item() for parameter in expected["model"].parameters())
    assert sorted(trace.history[-1].norms.values()) == pytest.approx(norms)
