import pytest

import explorer
from tests.support import plain, program, trace_of

JOINED = """
    model, x, y = nn.Linear(4, 3), torch.randn(8, 4), torch.randint(3, (8,))
    logits, probs = model(x), model(-x).softmax(1)
    both = {both}
    ({loss}).backward()
"""
LEFT, RIGHT = "F.cross_entropy(both[:, :3], y)", "F.cross_entropy(both[:, 3:], y)"


@pytest.mark.parametrize(
    ("both", "loss", "twice"),
    [
        ("torch.cat([probs, logits], 1)", RIGHT, False),
        ("torch.cat([logits, probs], 1)", LEFT, False),
        ("torch.cat([probs, logits], 1)", f"{RIGHT} + F.nll_loss(both[:, :3].log(), y)", False),
        ("torch.stack([probs, logits])", "F.cross_entropy(both[1], y)", False),
        ("torch.cat([probs, logits], 1)", LEFT, True),
        ("torch.cat([logits, probs], 1)", RIGHT, True),
        ("torch.cat([probs, logits.softmax(1)])", "F.cross_entropy(both, y.repeat(2))", True),
    ],
)
def test_a_loss_of_joined_tensors_is_judged_by_the_part_that_it_takes(both, loss, twice):
    findings = explorer.diagnose(trace_of(JOINED.format(both=both, loss=loss)))
    assert ("double-softmax" in {finding.kind for finding in findings}) == twice


STUDENT = """
    model, teacher, x = nn.Linear(4, 3), nn.Linear(4, 3), torch.randn(8, 4)
    logits, target = model(x), teacher(x).softmax(1)
    def divergence(given, target=target.detach()):
        return F.kl_div(given, target, reduction="batchmean")
    def alignment(given):
        return F.ctc_loss(given[:, None], torch.tensor([[1, 2]]), [8], [2])
    loss = {}
    loss.backward()
"""


@pytest.mark.parametrize(
    ("loss", "named"),
    [
        ("divergence(logits.softmax(1))", "kl_div"),
        ("divergence(logits.softmax(1), target)", "kl_div"),
        ("nn.KLDivLoss(reduction='sum')(logits.softmax(1), target.detach())", "kl_div"),
        ("F.kl_div(input=logits.softmax(1), target=target, reduction='sum')", "kl_div"),
        ("F.kl_div(logits.softmax(1), target.log(), reduction='sum', log_target=True)", "kl_div"),
        ("alignment(logits.softmax(1))", "ctc_loss"),
        ("divergence(logits.log_softmax(1))", None),
        ("divergence(logits.log_softmax(1), target)", None),
        ("divergence(logits.log_softmax(1).detach(), target)", None),
        ("divergence(logits.softmax(1).log(), target)", None),
        ("divergence(((logits.softmax(1) + target) / 2).log(), target)", None),
        ("alignment(logits.log_softmax(1))", None),
    ],
)
def test_probabilities_are_found_in_a_loss_of_their_logs(loss, named):
    body = STUDENT.format(loss)
    assert (plain(program(body))["loss"] < 0) == bool(named)  # Neither loss can be, for log-probabilities.
    findings = [finding for finding in explorer.diagnose(trace_of(body)) if finding.kind == "double-softmax"]
    assert [(finding.line, finding.severity) for finding in findings] == [(8, "warning")] * bool(named)
    assert all(f"but {named} at" in finding.message and "log_softmax" in finding.fix for finding in findings)
