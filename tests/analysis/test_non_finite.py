import pytest

import explorer
from tests.support import trace_of

pytestmark = pytest.mark.filterwarnings("ignore")

START = "w = torch.tensor([-1.0, 0.0, 2.0, 300.0], requires_grad=True); h = w * 1\n"
KL = "loss = F.kl_div(h.log_softmax(0), {}, reduction='batchmean')"
# Each makes a `loss`. Then words of the message and of the fix.
CAUSES = {
    "a root of 0": ("loss = h.abs().sqrt().sum()", "the forward pass was finite", "away from 0"),
    "a negative power of 0": ("loss = (h**-2).sum()", "1 infinite value", "away from 0"),
    "a division by 0": ("loss = (h.exp().clamp(max=1) / h).sum()", "1 infinite value", "divisor away from 0"),
    "a negative root": ("loss = (h + 1e-8).sqrt().sum()", "1 NaN", "negative values"),
    "a negative base": ("loss = (h**1.5).sum()", "1 NaN", "negative values"),
    "a square that overflows": ("loss = h.half().pow(2).sum()", "1 infinite value", "too large for float16"),
    "a quotient that overflows": ("loss = (h / 1e-37).sum()", "1 infinite value", "too large for float32"),
    "a spread of one": ("loss = h[:, None].std(1).sum()", "4 NaNs", "too few elements"),
    "a variance and mean of one": ("loss = sum(torch.var_mean(h[:1]))", "1 NaN", "too few elements"),
    "inside a call": ("loss = F.lp_pool1d(h.view(1, 4), 1.5, 2).sum()", "the pow inside `F.lp_pool1d(", "negative"),
    "inside a call, from a constant that it makes": (
        KL.format("torch.full((4,), 1e3), log_target=True"),
        "at or before its",
        "is not known",
    ),
    "log-probabilities as a target": (KL.format("torch.ones(4).log_softmax(0)"), "negative values", "log_target=True"),
    "a teacher's log-probabilities": (KL.format("(h / 300).log_softmax(0)"), "negative values", "log_target=True"),
    "an overflow beside a mask inside attention": (
        "x, hidden = w.view(2, 1, 2) * 1e30, torch.eye(2, dtype=torch.bool)\n"
        "loss = nn.MultiheadAttention(2, 1)(x, x, x, attn_mask=hidden)[0].sum()",
        "at or before its softmax",
        "is not known",
    ),
    "a mask inside attention": (
        "x, hidden = w.view(2, 1, 2) / 300, torch.ones(2, 2, dtype=torch.bool)\n"
        "loss = nn.MultiheadAttention(2, 1)(x, x, x, attn_mask=hidden)[0].sum()",
        "at or before its softmax",
        "is not known",
    ),
    "a harmless mask": (
        "loss = h.masked_fill(h > 9, -torch.inf).softmax(0).sqrt().sum()",
        "though the loss was finite",
        "away from 0",
    ),
    "a tensor's hook": ("h.register_hook(lambda g: g / 0); loss = h.sum()", "as it arrived", "hook on this tensor"),
    "a node's hook": (
        "h.grad_fn.register_hook(lambda sent, _: (sent[0] / 0, None)); loss = h.sum()",
        "the backward of `w * 1`",
        "A hook runs after it",
    ),
    "a large graph": (
        "for _ in range(400): h = h + 0\nloss = h.sqrt().sum()",
        "1 NaN",
        "Check its inputs",
    ),
}


@pytest.mark.parametrize("case", CAUSES)
def test_a_nan_is_given_only_a_cause_that_was_measured(case):
    body, message, fix = CAUSES[case]
    findings = explorer.diagnose(trace_of(f"{START}{body}\nloss.backward()"))
    [finding] = [finding for finding in findings if finding.kind == "non-finite"]
    assert message in finding.message
    assert fix in finding.fix


def test_an_edit_that_spoils_a_gradient_is_blamed_and_not_the_step():
    trace = trace_of("""
        net = nn.Linear(4, 1); opt = torch.optim.SGD(net.parameters(), 0.1)
        for _ in range(3):
            opt.zero_grad()
            net(torch.randn(8, 4)).pow(2).mean().backward()
            net.bias.grad /= net.bias.grad.std()
            nn.utils.clip_grad_value_(net.parameters(), 1.0)
            opt.step()
    """)
    [finding] = explorer.diagnose(trace)
    assert (finding.kind, finding.line) == ("non-finite", 6)
    assert "learning rate" not in finding.fix


@pytest.mark.parametrize("options", [{}, {"every": 50}], ids=str)
def test_a_scaled_loss_is_called_one(options):
    text = """
        net = nn.Linear(4, 1); opt = torch.optim.SGD(net.parameters(), 0.01); scaler = torch.amp.GradScaler("cpu")
        for step in range(12):
            opt.zero_grad()
            loss = net(torch.randn(8, 4)).pow(2).mean() + (net.bias * float(step != 8)).abs().sqrt().sum()
            scaler.scale(loss).backward(); scaler.step(opt); scaler.update()
    """
    [finding] = explorer.diagnose(trace_of(text, **options))
    assert finding.kind == "non-finite" and "scaled loss" in finding.message


@pytest.mark.parametrize(
    ("ending", "lines"),
    [
        ("bad = (w - 2).sqrt()\nloss = bad.sum()", [3]),
        ("bad = (w - 2).sqrt()\nloss = torch.where(w > 5, bad, w).sum()", []),
        ("loss = w.masked_fill(w > 0, -torch.inf)", []),
        ("(w - 2).sqrt().sum()\n(w * w).sum().backward()", []),
        ("(w - 2).sqrt().sum()\n(w * w).sum().backward()\nloss = (w - 2).log()", [5]),
        ("bad = (w - 2).sqrt()\nfine = torch.where(w > 5, bad, w)\nloss = (fine - 2).log()\nloss.sum()", [5]),
        ("bad = (w - 2).sqrt() * 1\nbad += w\nbad.sum()", [3]),
        ("x = torch.zeros(2) / 0\nx = x + 1\nloss = x * w\nloss.sum()", [3]),
        ("mask = torch.zeros(2).log()\nscores = w + mask\nscores.softmax(0)", [5]),
        ("big = (w * 200).exp()\nloss = big - big", [3]),
        ("bad = (w - 2).sqrt()\npenalty = w.pow(2).sum()", [3]),
        ("a, b = (w - 2).sqrt().chunk(2)\nloss = (a + b).nan_to_num()", []),
    ],
)
def test_a_last_forward_that_ends_in_nan(ending, lines):
    trace = trace_of(f"w = torch.ones(2, requires_grad=True)\n{ending}")
    found = [(finding.kind, finding.severity, finding.line) for finding in explorer.diagnose(trace)]
    assert found == [("non-finite", "note", line) for line in lines]


@pytest.mark.parametrize(
    ("loss", "ending", "raises", "expected"),
    [
        ("(w - 2).sqrt()", "assert loss.isfinite().all()", "AssertionError", ["error"]),
        ("(w - 2).sqrt()", "if loss.isnan().any(): raise ValueError('diverged')", "ValueError", ["error"]),
        ("(w - 2).sqrt()", "torch.distributions.Normal(loss, 1, validate_args=True)", "ValueError", ["error"]),
        ("(w - 2).sqrt()", "1 / 0", "ZeroDivisionError", ["note"]),
        ("(w * 200).exp()", "assert loss.isfinite().all()", "AssertionError", ["error"]),
        ("(w * 200).exp()", "1 / 0", "ZeroDivisionError", []),
        ("w.masked_fill(w > 0, -torch.inf)", "assert False", "AssertionError", []),
        ("w.masked_fill(w > 0, -torch.inf).sum()", "assert loss.item() > -9", "AssertionError", ["error"]),
        ("w.masked_fill(w > 0, -torch.inf)", "loss + torch.ones(3)", "RuntimeError", []),
        ("w.masked_fill(w > 0, -torch.inf)", "loss[0].item()\nassert False", "AssertionError", []),
        ("(w - 1).log()", "assert loss.argmax() == 1", "AssertionError", []),
        ("(w - 1).log()", "open('no/inf/such')", "FileNotFoundError", []),
        ("(w - 2).sqrt()", "assert False", "AssertionError", ["note"]),
        ("(w - 2).sqrt()", "F.binary_cross_entropy(loss, torch.ones(2))", "RuntimeError", ["error"]),
        ("(w * 200).exp().sum()", "w[:1].std()\nassert loss.isfinite()", "AssertionError", ["error"]),
        ("(w - 2).sqrt()", "total = loss.sum()\nassert not loss.isnan().any()", "AssertionError", ["error"]),
        ("torch.zeros(2).log()", "loss = loss * w\nassert loss.isfinite().all()", "AssertionError", ["error"]),
    ],
)
def test_a_last_forward_is_an_error_only_if_a_check_may_have_caught_it(loss, ending, raises, expected):
    trace = trace_of(f"w = torch.ones(2, requires_grad=True)\nloss = {loss}\n{ending}", raises=raises)
    assert [(finding.severity, finding.line) for finding in explorer.diagnose(trace)] == [(e, 3) for e in expected]


@pytest.mark.parametrize(("dtype", "edit", "line"), [("float16", "pass", 7), ("float32", "net.weight.data /= 0", 8)])
def test_a_check_of_the_loss_does_not_move_the_blame_from_what_spoiled_a_weight(dtype, edit, line):
    body = f"""
        net = nn.Linear(4, 1).to(torch.{dtype}); opt = torch.optim.Adam(net.parameters())
        for _ in range(2):
            loss = net(torch.full((8, 4), 1e-3, dtype=torch.{dtype})).mean()
            assert loss.isfinite()
            opt.zero_grad(); loss.backward()
            opt.step()
            {edit}
    """
    [checked] = explorer.diagnose(trace_of(body, raises="AssertionError"))
    [unchecked] = explorer.diagnose(trace_of(body.replace("assert ", "")))
    assert checked.line == unchecked.line == line
    assert checked.fix == unchecked.fix and "net.weight itself held" in checked.message


@pytest.mark.parametrize("distance", ["(w - w.detach()).pow(2).sqrt()", "(w - 2).sqrt()"])
def test_anomaly_mode_does_not_hide_the_nan_that_it_raises_for(distance):
    body = f"w = torch.ones(2, requires_grad=True)\nd = {distance}\nloss = d.sum()\n"
    [usual] = explorer.diagnose(trace_of(body + "loss.backward()"))
    raising = body + "with torch.autograd.set_detect_anomaly(True): loss.backward()"
    [found] = explorer.diagnose(trace_of(raising, raises="RuntimeError"))
    assert (found.kind, found.severity, found.line, found.fix) == ("non-finite", "error", 3, usual.fix)
    assert "The pass raised before it reached a leaf" in found.message


def test_routine_overflows_in_full_and_light_passes_get_one_note():
    text = """
        net = nn.Linear(4, 1); opt = torch.optim.SGD(net.parameters(), 0.01); scaler = torch.amp.GradScaler("cpu")
        for step in range(20):
            opt.zero_grad()
            loss = net(torch.randn(8, 4)).pow(2).mean() + (net.bias * float(step not in (2, 15))).abs().sqrt().sum()
            scaler.scale(loss).backward(); scaler.step(opt); scaler.update()
    """
    [finding] = explorer.diagnose(trace_of(text, every=50))
    assert finding.severity == "note" and finding.message.startswith("In pass 3,")


@pytest.mark.parametrize("options", [{}, {"every": 100}], ids=str)
@pytest.mark.parametrize(("window", "bad_passes", "severity"), [(1, 30, "error"), (1, 10, "note"), (4, 32, "note")])
def test_skipping_every_step_for_good_is_no_routine_overflow(window, bad_passes, severity, options):
    text = f"""
        net = nn.Linear(4, 1); opt = torch.optim.SGD(net.parameters(), 0.01); scaler = torch.amp.GradScaler("cpu")
        for i in range(32 + {bad_passes}):
            loss = net(torch.randn(8, 4)).pow(2).mean() + (net.bias * float(i < 32)).pow(2).sqrt().sum()
            scaler.scale(loss / {window}).backward()
            if (i + 1) % {window} == 0: scaler.step(opt); scaler.update(); opt.zero_grad()
    """
    [finding] = [f for f in explorer.diagnose(trace_of(text, **options)) if f.kind == "non-finite"]
    assert finding.severity == severity and ("From pass 33 on" in finding.message) == (severity == "error")


@pytest.mark.parametrize(("handler", "expected"), [("opt.zero_grad()", []), ("pass", [("stale-gradient", "note")])])
def test_a_retry_after_a_pass_that_raised_needs_only_a_clearing(handler, expected):
    text = f"""
        net = nn.Sequential(nn.Linear(4, 8), nn.Linear(8, 1)); opt = torch.optim.SGD(net.parameters(), 0.01)
        def run_out_of_memory(gradient): raise torch.OutOfMemoryError
        for step in range(5):
            opt.zero_grad()
            for attempt in range(2):
                h = net[0](torch.randn(8, 4))
                if (step, attempt) == (2, 0): h.register_hook(run_out_of_memory)
                loss = net[1](h).pow(2).mean() + h.relu().sqrt().mean()  # The relu drops the root's infinities.
                try: loss.backward(); break
                except torch.OutOfMemoryError: {handler}
            opt.step()
    """
    assert [(finding.kind, finding.severity) for finding in explorer.diagnose(trace_of(text))] == expected


SCALED = """
    def part():
        net = nn.Linear(4, 1)
        return net, torch.optim.SGD(net.parameters(), 0.01), torch.amp.GradScaler("cpu")
    def turn(net, opt, scaler, bad, steps=True):
        loss = net(torch.randn(8, 4)).pow(2).mean() + (net.bias * float(not bad)).pow(2).sqrt().sum()
        scaler.scale(loss).backward()
        if steps: scaler.step(opt); scaler.update(); opt.zero_grad()
    one, other = part(), part()
"""


@pytest.mark.parametrize(
    ("loop", "options", "severity"),
    [
        ("for i in range(40): turn(*one, bad=False); turn(*other, bad=i >= 6)", {}, "error"),
        ("for i in range(65): turn(*one, bad=i > 32, steps=i % 32 == 0)", {}, "note"),
        ("for i in range(130): turn(*one, bad=i > 8 and i % 4 == 2, steps=i % 4 == 0)", {}, "error"),
        ("for i in range(40): turn(*one, bad=i == 17, steps=i % 8 == 7)", {"stop_after": 20}, "note"),
    ],
    ids=["one of two optimizers", "a short first window", "one bad pass in each window", "stopped inside a window"],
)
def test_skipped_steps_are_counted_by_optimizer_and_window(loop, options, severity):
    findings = explorer.diagnose(trace_of(f"{SCALED}    {loop}", **options))
    assert [finding.severity for finding in findings if finding.kind == "non-finite"] == [severity]


def test_a_scaler_that_has_skipped_each_window_so_far_is_no_missing_step():
    trace = trace_of(f"{SCALED}    for i in range(16): turn(*one, bad=i % 4 == 3, steps=i % 4 == 3)")
    assert "missing-step" not in [finding.kind for finding in explorer.diagnose(trace)]


@pytest.mark.parametrize(
    ("source", "leaving", "line", "words"),
    [
        ("x = torch.ones(2)", "target = later.detach()", 4, "made here"),
        ("x = torch.ones(2)", "target = later.data[:1] + 1", 4, "made here"),
        ("x = torch.ones(2)", "with torch.no_grad(): target = later * 2", 4, "made here"),
        ("x = torch.ones(2)", "target = (later.detach() * v).exp().detach()", 4, "made here"),
        ("x = torch.ones(2)", "target = later.detach().nan_to_num() / 0", 6, "made here"),
        ("x = torch.zeros(2) / 0", "target = later.detach()", 3, "made here"),
        ("x = torch.frombuffer(bytearray([255] * 8), dtype=torch.float32)", "target = later.detach()", 7, "the data"),
    ],
)
def test_a_nan_is_followed_out_of_its_graph(source, leaving, line, words):
    body = f"""
        v, w = torch.ones(2, requires_grad=True), torch.ones(2, requires_grad=True)
        {source}
        born = (v * x - 2).sqrt()
        later = born + 1
        {leaving}
        (w * target).sum().backward()
    """
    [finding] = [finding for finding in explorer.diagnose(trace_of(body)) if finding.kind == "non-finite"]
    assert finding.line == line
    assert words in finding.message


@pytest.mark.parametrize(
    ("use", "line"),
    [
        ("target = (scores.detach()[:1] - 2).log()", 5),
        ("with torch.no_grad(): target = scores.softmax(0) * scores.log_softmax(0)", 5),
        ("target = scores.detach() + 1", 3),
    ],
)
def test_a_mask_that_leaves_its_graph_is_blamed_only_for_infinities(use, line):
    trace = trace_of(f"""
        w = torch.ones(2, requires_grad=True)
        masked = w.masked_fill(torch.tensor([False, True]), -torch.inf)
        scores = masked * 1
        {use}
        (w * target).sum().backward()
    """)
    assert [finding.line for finding in explorer.diagnose(trace) if finding.kind == "non-finite"] == [line]


@pytest.mark.parametrize(
    ("loss", "kinds"),
    [
        ("F.cross_entropy(net(x), labels)", {"non-finite", "zero-gradient"}),
        ("F.cross_entropy(net(x), labels, reduction='sum') / (labels >= 0).sum()", {"non-finite", "zero-gradient"}),
        ("F.cross_entropy(net(x), labels, reduction='sum')", {"zero-gradient"}),
        ("F.cross_entropy(net(x), labels.clamp(0), reduction='none').sum() / 0", set()),
    ],
)
def test_labels_that_are_all_ignored_are_named(loss, kinds):
    trace = trace_of(f"""
        net, x, labels = nn.Linear(2, 3), torch.randn(4, 2), torch.full((4,), -100)
        opt = torch.optim.SGD(net.parameters(), 0.1)
        ({loss}).backward(); opt.step()
    """)
    named = [finding for finding in explorer.diagnose(trace) if "ignore_index" in finding.fix]
    assert {finding.kind for finding in named if finding.severity != "note"} == kinds
