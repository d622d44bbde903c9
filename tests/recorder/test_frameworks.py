"""Real training code, unmodified: the gradients are unchanged and correct runs get no warning."""

import pytest
import torch

import explorer
from explorer.analysis.accumulating.verdicts import verdicts
from explorer.analysis.run import Run
from tests.support import plain, program, trace_of

pytestmark = pytest.mark.filterwarnings("ignore")

TRAINER = """
    import tempfile, transformers
    model = transformers.GPT2LMHeadModel(transformers.GPT2Config(vocab_size=30, n_positions=8, n_embd=8, n_layer=2, n_head=2))
    data = [{"input_ids": ids, "labels": ids.masked_fill((torch.arange(8) > 2 + i % 5) | (torch.arange(8) == 0), -100)} for i, ids in enumerate(torch.randint(30, (16, 8)))]
    with tempfile.TemporaryDirectory() as folder:
        settings = transformers.TrainingArguments(folder, per_device_train_batch_size=2, gradient_accumulation_steps=4,
            num_train_epochs=1, use_cpu=True, report_to=[], save_strategy="no", disable_tqdm=True, logging_steps=1)
        transformers.Trainer(model, settings, train_dataset=data).train()
"""
ACCELERATE = """
    import accelerate
    accelerate.state.AcceleratorState._reset_state(True)
    accelerator, net = accelerate.Accelerator(gradient_accumulation_steps=4, cpu=True), nn.Linear(4, 2)
    data = torch.utils.data.DataLoader(list(zip(torch.randn(16, 4), torch.randn(16, 2))), batch_size=2)
    model, opt, data = accelerator.prepare(net, torch.optim.AdamW(net.parameters()), data)
    for x, y in data:
        with accelerator.accumulate(model):
            accelerator.backward(F.mse_loss(model(x), y))
            if accelerator.sync_gradients: accelerator.clip_grad_norm_(model.parameters(), 0.1)
            opt.step(); opt.zero_grad()
"""
LIGHTNING = """
    import lightning
    class Net(lightning.LightningModule):
        def __init__(self):
            super().__init__(); self.layer = nn.Linear(4, 2)
        def training_step(self, batch):
            loss = F.mse_loss(self.layer(batch[0]), batch[1]); self.log("loss", loss)
            return loss
        def validation_step(self, batch):
            self.log("held out", F.mse_loss(self.layer(batch[0]), batch[1]))
        def configure_optimizers(self):
            return torch.optim.Adam(self.parameters())
    model, data = Net(), torch.utils.data.DataLoader(list(zip(torch.randn(16, 4), torch.randn(16, 2))), batch_size=2)
    lightning.Trainer(max_epochs=1, accumulate_grad_batches=4, gradient_clip_val=0.1, accelerator="cpu", logger=False,
        enable_checkpointing=False, enable_progress_bar=False, enable_model_summary=False).fit(model, data, data)
"""
CONVOLUTIONAL = """
    model = nn.Sequential(nn.Conv2d(1, 4, 3), nn.BatchNorm2d(4), nn.ReLU(inplace=True), nn.MaxPool2d(2), nn.Dropout(), nn.Flatten(), nn.Linear(36, 3))
    opt = torch.optim.SGD(model.parameters(), 0.1, momentum=0.9)
    schedule = torch.optim.lr_scheduler.StepLR(opt, 2)
    for _ in range(8):
        opt.zero_grad(); F.cross_entropy(model(torch.randn(6, 1, 8, 8)), torch.randint(3, (6,))).backward(); opt.step(); schedule.step()
"""
LBFGS = """
    model, x = nn.Linear(3, 1), torch.randn(9, 3)
    opt = torch.optim.LBFGS(model.parameters(), max_iter=4, lr=0.1)
    def closure():
        opt.zero_grad(); loss = F.mse_loss(model(x), x[:, :1]); loss.backward()
        return loss
    opt.step(closure); opt.step(closure)
"""


def run_both_ways(body):
    expected, trace = plain(program(body))["model"], trace_of(body)
    assert trace.error is None
    with explorer.record():
        got = plain(program(body))["model"]
    assert all(torch.equal(a, b) for a, b in zip(got.parameters(), expected.parameters(), strict=True))
    assert explorer.diagnose(trace) == []
    return trace


@pytest.mark.parametrize(
    ("body", "lines", "windows"),
    [(TRAINER, {8}, 2), (ACCELERATE, {9}, 2), (LIGHTNING, {7}, 2), (CONVOLUTIONAL, {6}, 0), (LBFGS, {5}, 0)],
    ids=["trainer", "accelerate", "lightning", "convolutional", "lbfgs"],
)
def test_training_code(body, lines, windows):
    trace = run_both_ways(body)
    assert trace.pass_count == 8 and len(trace.sources) == 1
    assert all(leaf.name.startswith(("model.", "net.")) for leaf in trace.leaves)
    assert {trace.places[node.place].line for node in trace.graphs[0].nodes if node.leaf < 0} >= lines
    assert [verdict.answer for verdict in verdicts(Run(trace))] == ["equal"] * windows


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
        "model.breaks = True; fast = compiled(model)",
        "model.breaks = True; fast = compiled(lambda x: model(x))",
    ],
)
def test_the_compiler_makes_the_graphs_that_it_makes_alone(compiling, options):
    source = program(f"""
        import functools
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
        {compiling}
        opt = torch.optim.SGD(model.parameters(), 0.1)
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
    told = any("stepped under torch.compile" in notice for notice in trace.notices)
    assert (seen, told) in [(0, True), (4, False)]  # Torch 2.11 runs a step's hooks outside the compiled code.
