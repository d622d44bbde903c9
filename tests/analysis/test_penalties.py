"""Terms of a loss that are made from constants, or from another model's weights."""

import pytest

import explorer
from tests.support import plain, program, trace_of

pytestmark = pytest.mark.filterwarnings("ignore")


def verdicts(text, **options):
    return [(found.kind, found.severity, found.line) for found in explorer.diagnose(trace_of(text, **options))]


@pytest.mark.parametrize("cut", [".data", ".detach()", ""])
@pytest.mark.parametrize("first", [0, 2], ids=["from the start", "after a task"])
@pytest.mark.parametrize("count", [1, 2], ids=["weights", "all"])
def test_a_penalty_on_the_distance_from_a_copy_does_not_blame_the_copy(cut, first, count):
    text = f"""
        net, x = nn.Linear(3, 1), torch.randn(4, 3)
        opt, anchors = torch.optim.SGD(net.parameters(), 0.1), []
        for step in range(6):
            drift = sum((p{cut} - anchor).square().sum() for p, anchor in zip(net.parameters(), anchors[:{count}]))
            opt.zero_grad(); (net(x).square().mean() + drift).backward(); opt.step()
            if step == {first}: anchors = [p.detach().clone() for p in net.parameters()]
    """
    assert plain(program(text))["drift"].requires_grad == (not cut)
    assert verdicts(text) == [("cut-graph", "warning", 5)] * bool(cut)


def test_two_dead_terms_that_are_summed_first_are_both_named():
    text = """
        net, x = nn.Linear(3, 1), torch.randn(4, 3)
        opt = torch.optim.SGD(net.parameters(), 0.1)
        for _ in range(4):
            sparse = net.weight.data.abs().sum()
            small = net.weight.detach().square().sum()
            opt.zero_grad(); (sparse + small + net(x).square().mean()).backward(); opt.step()
    """
    assert verdicts(text) == [("cut-graph", "warning", 5), ("cut-graph", "warning", 6)]


@pytest.mark.parametrize("options", [{}, {"every": 20}], ids=str)
@pytest.mark.parametrize(("output", "severity"), [("local(x)", "note"), ("shared(local(x) + x)", "warning")])
def test_a_model_that_is_only_compared_with_is_not_a_forgotten_one(output, severity, options):
    text = f"""
        shared, local, x = nn.Linear(3, 1), nn.Linear(3, 1), torch.randn(4, 3)
        for _ in range(4):
            opt = torch.optim.SGD(local.parameters(), 0.01)
            for _ in range(3):
                pull = sum((a - b).square().sum() for a, b in zip(local.parameters(), shared.parameters()))
                opt.zero_grad(); (F.mse_loss({output}, x[:, :1]) + pull).backward(); opt.step()
            shared.load_state_dict(local.state_dict())
    """
    assert verdicts(text, **options) == [("not-in-optimizer", severity, 2)]


def test_a_forgotten_head_that_each_fold_resets_is_still_a_warning():
    text = """
        net, x = nn.Sequential(nn.Linear(3, 3), nn.Linear(3, 1)), torch.randn(4, 3)
        for fold in range(3):
            for layer in net: layer.reset_parameters()
            opt = torch.optim.SGD(net[0].parameters(), 0.1)
            for _ in range(3):
                net.zero_grad(); net(x).square().mean().backward(); opt.step()
    """
    assert verdicts(text) == [("not-in-optimizer", "warning", 2)]


def test_a_forgotten_model_that_shares_weights_softly_is_still_a_warning():
    text = """
        one, two, x = nn.Linear(3, 1), nn.Linear(3, 1), torch.randn(4, 3)
        opt = torch.optim.SGD(one.parameters(), 0.01)
        for net in [one, two] * 3:
            pull = sum((a - b).square().sum() for a, b in zip(one.parameters(), two.parameters()))
            opt.zero_grad(); (net(x).square().mean() + pull).backward(); opt.step()
    """
    assert verdicts(text) == [("not-in-optimizer", "warning", 2)]


def test_another_models_step_makes_no_anchor():
    text = """
        maker, judge, x = nn.Linear(3, 3), nn.Linear(3, 1), torch.randn(4, 3)
        own, other = torch.optim.SGD(maker.parameters(), 0.01), torch.optim.SGD(judge.parameters(), 0.01)
        for _ in range(4):
            fake = maker(x).detach()
            other.zero_grad(); judge(fake).mean().backward(); other.step()
            small = maker.weight.data.square().sum()
            own.zero_grad(); (F.l1_loss(fake, x) + small - judge(maker(x)).mean()).backward(); own.step()
    """
    assert sorted(verdicts(text)) == [("cut-graph", "warning", 5), ("cut-graph", "warning", 7)]


@pytest.mark.parametrize("update", ["total += loss.item()", "total += (loss.item() - total) / 2"])
def test_a_running_mean_is_no_dead_term(update):
    text = f"""
        net, x, total = nn.Linear(3, 1), torch.randn(4, 3), torch.zeros(())
        opt = torch.optim.SGD(net.parameters(), 0.1)
        for step in range(1, 5):
            loss = net(x).square().mean()
            {update}
            opt.zero_grad(); (loss - total / step).backward(); opt.step()
    """
    assert verdicts(text) == []
