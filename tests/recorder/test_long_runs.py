import pytest

import explorer
from explorer import storage
from explorer.analysis.run import Run
from explorer.analysis.verdicts import verdicts
from tests.support import trace_of

LOOP = """
    model = nn.Linear(3, 1); opt = torch.optim.SGD(model.parameters(), 0.01)
    for i in range({passes}):
        x = torch.randn(4, 3)
        loss = F.mse_loss(model(x), torch.randn(4, 1)) / {window}
        {fault}
        loss.backward()
        if i % {window} == {window} - 1:
            opt.step()
            if {clears}: opt.zero_grad()
"""


def run(passes, window=1, fault="pass", clears="True"):
    return trace_of(LOOP.format(passes=passes, window=window, fault=fault, clears=clears))


def test_the_file_does_not_grow_with_the_run():
    short, long = run(300), run(1500)
    assert long.pass_count == 1500 and len(long.history) <= 256
    assert [long.passes[0].number, long.passes[-1].number] == [1, 1500]
    assert len(storage.encode(long)) < 1.3 * len(storage.encode(short))
    assert explorer.diagnose(long) == []


def test_a_nan_in_the_middle_is_kept():
    [finding] = explorer.diagnose(run(600, fault="if i == 400: loss = loss + (0 * loss).sqrt()"))
    assert (finding.kind, finding.line, finding.event.number) == ("non-finite", 6, 401)


def test_one_missed_clearing_in_the_middle_is_kept():
    [finding] = explorer.diagnose(run(600, clears="i != 300"))
    assert (finding.kind, finding.event.number) == ("stale-gradient", 302)


@pytest.mark.parametrize("window", [7, 50, 350])
def test_verdicts_stay_right_across_gaps(window):
    trace = run(350, window)
    assert {verdict.answer for verdict in verdicts(Run(trace))} == {"equal"}
    assert {verdict.window.size for verdict in verdicts(Run(trace))} == {window}
    unscaled = verdicts(Run(run(350, window, fault=f"loss = loss * {window}")))
    assert [verdict.figures.scale for verdict in unscaled] == pytest.approx([window] * len(unscaled), rel=1e-4)
