"""Real training code, unmodified: the gradients are unchanged and correct runs get no warning."""

import pytest

import explorer
from explorer.analysis.accumulating.verdicts import verdicts
from explorer.analysis.run import Run
from tests.support import run_both_ways, trace_of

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


@pytest.mark.parametrize(("features", "severity"), [("bert(ids)[0]", "note"), ("torch.randn(2, 8)", "warning")])
def test_an_unused_pooler_is_a_note_and_an_unused_model_a_warning(features, severity):
    trace = trace_of(f"""
        import transformers
        sizes = dict(vocab_size=9, hidden_size=8, num_hidden_layers=1, num_attention_heads=2, intermediate_size=8)
        bert = transformers.BertModel(transformers.BertConfig(**sizes))
        head, ids = nn.Linear(8, 1), torch.randint(9, (2, 4))
        opt = torch.optim.SGD([*bert.parameters(), *head.parameters()], 0.01)
        for _ in range(3):
            opt.zero_grad(); head({features}).pow(2).mean().backward(); opt.step()
    """)
    found = {(finding.kind, finding.severity, finding.line) for finding in explorer.diagnose(trace)}
    assert found == {("unused-parameter", severity, 4)}


@pytest.mark.parametrize(
    ("loss", "severity"),
    [
        ("model(images).logits.pow(2).mean()", "note"),
        ("model.dinov2(images).last_hidden_state[:, 0, 0].mean()", "warning"),
    ],
)
def test_a_mask_token_is_a_spare_part_and_a_head_is_not(loss, severity):
    trace = trace_of(f"""
        import transformers
        sizes = dict(hidden_size=8, num_hidden_layers=1, num_attention_heads=2, image_size=28)
        model, images = transformers.Dinov2ForImageClassification(transformers.Dinov2Config(**sizes)), torch.randn(2, 3, 28, 28)
        opt = torch.optim.SGD(model.parameters(), 0.01)
        for _ in range(3):
            opt.zero_grad(); {loss}.backward(); opt.step()
    """)
    assert [found.severity for found in explorer.diagnose(trace) if found.kind == "unused-parameter"] == [severity]


def test_a_checkpointed_model_with_frozen_embeddings_gets_a_verdict():
    frozen = TRAINER.replace("    data = ", "    model.transformer.wte.requires_grad_(False)\n    data = ")
    frozen = frozen.replace("use_cpu=True", "use_cpu=True, gradient_checkpointing=True")
    trace = trace_of(frozen.replace("    data = ", "    model.transformer.wpe.requires_grad_(False)\n    data = "))
    assert not all(leaf.parameter for leaf in trace.leaves)
    assert [verdict.answer for verdict in verdicts(Run(trace))] == ["equal"] * 2


def test_a_trainers_user_is_not_told_to_call_backward():
    own = "type('Own', (transformers.Trainer,), dict(compute_loss=lambda _, model, batch, **__: model(**batch).loss))"
    findings = explorer.diagnose(trace_of(TRAINER.replace("transformers.Trainer(", f"{own}(")))
    assert findings and all("num_items_in_batch" in found.fix and "backward" not in found.fix for found in findings)
