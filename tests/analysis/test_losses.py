import pytest

import explorer
from tests.support import trace_of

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
