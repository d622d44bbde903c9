"""Where several lines or causes could explain what was measured, the finding takes the right one."""

import pytest
import torch

import explorer
from explorer.analysis.run import Run
from explorer.analysis.stops import stops
from tests.support import plain, program, trace_of

pytestmark = pytest.mark.filterwarnings("ignore")


def found(text):
    lines = program(text).split("\n")
    return [(f.kind, f.severity, lines[f.line - 1].strip()) for f in explorer.diagnose(trace_of(text))]


GAN = """
    G, D = nn.Linear(2, 3), nn.Linear(3, 1)
    for_G, for_D = torch.optim.SGD(G.parameters(), 0.1), torch.optim.SGD(D.parameters(), 0.1)
    for _ in range(5):
        D.zero_grad()
        fake = G(torch.randn(4, 2))
        F.softplus(-D(torch.randn(4, 3))).mean().backward()
        F.softplus(D(fake.detach())).mean().backward()
        for_D.step()
        G.zero_grad()
        score = D({seen})
        F.softplus(-score).mean().backward()
        for_G.step()
"""


def test_a_generator_that_never_learns_is_blamed_on_its_own_detach():
    assert found(GAN.format(seen="fake.detach()")) == [("cut-graph", "warning", "score = D(fake.detach())")]
    assert found(GAN.format(seen="fake")) == []


TWO_MODELS = """
    def make():
        return nn.Sequential(nn.Linear(3, 4), nn.Tanh(), nn.Linear(4, 1))
    def train(model, opt):
        losses = []
        for _ in range(4):
            opt.zero_grad()
            loss = model(torch.ones(2, 3)).pow(2).mean()
            loss.backward()
            opt.step()
            losses.append(loss.item())
        return losses
    first, second = make(), make()
    train(first, torch.optim.SGD(first.parameters(), 0.1))
    losses = train(second, torch.optim.SGD({held}.parameters(), 0.1))
"""


@pytest.mark.parametrize("held", ["first", "second", "second[2]"])
def test_an_optimizer_of_another_model_is_a_warning_but_one_of_a_head_is_not(held):
    text = TWO_MODELS.format(held=held)
    learns = len(set(plain(program(text))["losses"])) > 1
    warnings = [kind for kind, severity, _ in found(text) if severity == "warning"]
    assert warnings == ([] if learns else ["not-in-optimizer"])


NO_BACKWARD = """
    class Jitter(torch.optim.Optimizer):
        def step(self):
            for weight in self.param_groups[0]["params"]:
                weight.data.add_(0.1)
    model = nn.Linear(3, 1)
    opt, start = {optimizer}, model.weight.detach().clone()
    for _ in range(4):
        opt.zero_grad()
        loss = model(torch.ones(3)).sum()
        {backward}
        opt.step()
"""


@pytest.mark.parametrize(
    ("optimizer", "backward"),
    [
        ("torch.optim.Adam(model.parameters())", "loss.backward"),
        ("torch.optim.Adam(model.parameters())", "model.weight.grad = torch.ones(1, 3)"),
        ("Jitter(model.parameters(), {})", "pass"),
    ],
)
def test_steps_with_no_backward_are_a_fault_only_if_nothing_moves(optimizer, backward):
    text = NO_BACKWARD.format(optimizer=optimizer, backward=backward)
    real = plain(program(text))
    still = torch.equal(real["start"], real["model"].weight)
    assert found(text) == [("no-update", "warning", "opt.step()")] * still


def test_a_run_that_crashed_before_its_first_backward_gets_only_a_note():
    text = """
        model = nn.Linear(3, 1)
        opt = torch.optim.SGD(model.parameters(), 0.1)
        for _ in range(4):
            opt.step()
        model(torch.ones(5)).backward()
    """
    [finding] = explorer.diagnose(trace_of(text, raises="RuntimeError"))
    assert (finding.kind, finding.severity) == ("no-update", "note")


HALF_FROZEN = """
    model = nn.Sequential(nn.Linear(3, 4), nn.Tanh(), nn.Linear(4, 1))
    opt, start = torch.optim.SGD(model[2].parameters(), 0.1), model[2].weight.detach().clone()
    model[{frozen}].requires_grad_(False)
    for step in range(5):
        if step == {thaw}:
            model.requires_grad_(True)
        model.zero_grad()
        model(torch.ones(2, 3)).sum().backward()
        opt.step()
"""


@pytest.mark.parametrize(("frozen", "thaw"), [(2, None), (0, None), (2, 3)])
def test_an_optimizer_of_frozen_parameters_is_a_fault_if_they_stay_so(frozen, thaw):
    text = HALF_FROZEN.format(frozen=frozen, thaw=thaw)
    real = plain(program(text))
    still = torch.equal(real["start"], real["model"][2].weight)
    assert [one for one in found(text) if one[1] == "warning"] == [("no-update", "warning", "opt.step()")] * still


def test_an_optimizer_of_frozen_parameters_is_found_in_light_passes_too():
    trace = trace_of(HALF_FROZEN.format(frozen=2, thaw=None).replace("range(5)", "range(30)"), every=10)
    assert [finding.kind for finding in explorer.diagnose(trace)] == ["no-update"]


def test_a_frozen_optimizer_is_not_blamed_for_another_that_never_steps():
    text = HALF_FROZEN.format(frozen=2, thaw=None).replace(
        "    for step", "    forgotten = torch.optim.SGD(model[0].parameters(), 0.1)\n    for step"
    )
    assert [kind for kind, _, _ in found(text)] == ["missing-step"]


RESIDUAL = """
    torch.manual_seed(0)
    embed, head = nn.Embedding(9, 32), nn.Sequential(nn.Linear(32, 32), nn.Tanh(), nn.Linear(32, 2))
    query, key, value, out = (nn.Linear(32, 32, bias=False) for _ in range(4))
    deep = nn.Sequential(*(layer for _ in range(12) for layer in (nn.Linear(32, 32), nn.Sigmoid())))
    for layer in (query, key, value, out, head[0], head[2]):
        nn.init.normal_(layer.weight, std=0.02)
    x = embed(torch.randint(9, (4, 5)))
    x = x + {branch}
    F.cross_entropy(head(x[:, 0]), torch.randint(2, (4,))).backward()
"""


@pytest.mark.parametrize(
    ("branch", "kinds"),
    [
        ("out(F.scaled_dot_product_attention(query(x), key(x), value(x)))", []),
        ("deep(x)", ["vanishing"]),
        ("torch.sigmoid(out(x) - 20)", ["vanishing"]),
    ],
)
def test_beside_a_skip_connection_only_the_branch_itself_can_fade(branch, kinds):
    assert [kind for kind, _, _ in found(RESIDUAL.format(branch=branch))] == kinds


FADED_BEHIND_FORKS = {
    "a faded trunk": """
        stem, block, head = nn.Linear(32, 32), chain(5), chain(9)
        h = stem(torch.randn(16, 32))
        out, faded = head(h + block(h)), stem
    """,
    "nested skips": """
        h, skips = nn.Linear(32, 32)(torch.randn(16, 32)), []
        for _ in range(4):
            skips.append(h)
            h = chain(1)(h)
        faded = nn.Linear(32, 32)
        h = faded(h)
        for skip in reversed(skips):
            h = chain(2)(h + skip)
        out = h
    """,
    "an initial state": """
        x, faded, cell = nn.Embedding(9, 32)(torch.randint(9, (40, 16))), nn.Linear(32, 32), nn.RNNCell(32, 32)
        out = faded(x.mean(0))
        for row in x:
            out = cell(row, out)
    """,
}


@pytest.mark.parametrize("model", FADED_BEHIND_FORKS)
def test_a_long_fall_counts_also_where_the_graph_forks(model):
    text = f"""
        torch.manual_seed(0)
        def chain(depth):
            return nn.Sequential(*(layer for _ in range(depth) for layer in (nn.Linear(32, 32), nn.Sigmoid())))
        {FADED_BEHIND_FORKS[model]}
        last = nn.Linear(32, 2)
        F.cross_entropy(last(out), torch.randint(2, (16,))).backward()
    """
    real = plain(program(text))
    assert real["faded"].weight.grad.norm() < 1e-6 * real["last"].weight.grad.norm()
    assert ("vanishing", "warning") in [(kind, severity) for kind, severity, _ in found(text)]


def test_slight_falls_in_nested_branches_are_no_finding():
    text = """
        torch.manual_seed(0)
        def chain():
            return nn.Sequential(*(layer for _ in range(3) for layer in (nn.Linear(32, 32), nn.Sigmoid())))
        stem, inner, outer, last = nn.Linear(32, 32), chain(), chain(), nn.Linear(32, 2)
        h = stem(torch.randn(16, 32))
        F.cross_entropy(last(h + outer(h + inner(h))), torch.randint(2, (16,))).backward()
    """
    real = plain(program(text))
    assert 1e-6 < real["inner"][0].weight.grad.norm() / real["last"].weight.grad.norm() < 1e-4
    assert found(text) == []


@pytest.mark.parametrize(("depth", "kinds"), [(0, []), (10, ["vanishing"])])
def test_only_the_fall_at_weights_that_began_at_zero_is_no_vanishing(depth, kinds):
    text = f"""
        torch.manual_seed(0)
        stem, zeroed = nn.Linear(8, 8), [nn.Linear(8, 8) for _ in range(3)]
        for layer in zeroed: nn.init.zeros_(layer.weight)
        deep = [layer for _ in range({depth}) for layer in (nn.Linear(8, 8), nn.Sigmoid())]
        net = nn.Sequential(stem, *deep, *zeroed); opt = torch.optim.Adam(net.parameters(), 1e-5)
        for _ in range(16):
            opt.zero_grad(); F.mse_loss(net(torch.randn(4, 8)), torch.rand(4, 8)).backward(); opt.step()
    """
    real = plain(program(text))
    assert 0 < real["stem"].weight.grad.norm() < 1e-6 * real["zeroed"][-1].weight.grad.norm()
    assert [kind for kind, _, _ in found(text)] == kinds


def test_a_penalty_on_a_deep_chains_input_is_no_skip_connection():
    text = """
        torch.manual_seed(0)
        encoder = nn.Linear(8, 8)
        deep = nn.Sequential(*(layer for _ in range(10) for layer in (nn.Linear(8, 8), nn.Sigmoid())))
        code = encoder(torch.randn(4, 8))
        (F.mse_loss(deep(code), torch.rand(4, 8)) + 0.001 * code.pow(2).mean()).backward()
    """
    [finding] = explorer.diagnose(trace_of(text))
    assert (finding.kind, finding.severity) == ("vanishing", "warning") and "deep.0." in finding.message


def test_a_misplaced_clear_is_not_blamed_on_the_optimizers_parameters():
    text = """
        model = nn.Sequential(nn.Linear(3, 4), nn.Tanh(), nn.Linear(4, 1))
        opt = torch.optim.SGD(model[2].parameters(), 0.1)
        for _ in range(4):
            model(torch.ones(2, 3)).sum().backward()
            opt.zero_grad()
            opt.step()
    """
    assert [kind for kind, severity, _ in found(text) if severity == "warning"] == ["cleared-before-step"]


def test_a_cut_is_followed_through_a_distribution():
    text = """
        encoder, prior, x = nn.Linear(4, 3), nn.Linear(4, 3), torch.randn(8, 4)
        opt = torch.optim.SGD([*encoder.parameters(), *prior.parameters()], 0.1)
        code = encoder(x).argmax(-1)
        torch.distributions.Categorical(logits=prior(x)).log_prob(code).mean().backward()
        opt.step()
    """
    assert plain(program(text))["encoder"].weight.grad is None
    assert found(text) == [("cut-graph", "warning", "code = encoder(x).argmax(-1)")]


def test_a_cut_does_not_spread_to_a_distributions_other_arguments():
    text = """
        mean, spread, x = nn.Linear(4, 2), nn.Linear(4, 2), torch.randn(8, 4)
        opt = torch.optim.SGD([*mean.parameters(), *spread.parameters()], 0.1)
        centre = mean(x){cut}
        torch.distributions.StudentT(torch.full((8, 2), 3.0), centre, spread(x).exp()).entropy().mean().backward()
        opt.step()
    """
    assert plain(program(text.format(cut="")))["mean"].weight.grad is None
    assert [kind for kind, _, _ in found(text.format(cut=".detach()"))] == ["unused-parameter"]


def test_a_log_probability_stops_no_gradient():
    text = """
        net, x, action = nn.Linear(4, 3), torch.randn(8, 4), torch.randint(3, (8,))
        (-torch.distributions.Categorical(logits=net(x)).log_prob(action).mean()).backward()
    """
    real = plain(program(text))
    whole = torch.nn.functional.cross_entropy(real["net"](real["x"]), real["action"])
    torch.testing.assert_close(real["net"].weight.grad, torch.autograd.grad(whole, real["net"].weight)[0])
    assert stops(Run(trace_of(text))) == []
