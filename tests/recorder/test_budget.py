"""One budget covers the whole file, and nothing is dropped in silence."""

import pytest

import explorer
from explorer.analysis.comparing.compare import compare
from explorer.analysis.run import Run
from explorer.draw.data.page_data import page_data
from explorer.draw.wording import text
from explorer.trace import file, timeline
from tests.support import gradient, plain, program, trace_of

SMALL_MODEL = """
    model = nn.Sequential(*[m for _ in range(20) for m in (nn.Linear(32, 32), nn.LayerNorm(32))])
    opt = torch.optim.SGD(model.parameters(), lr=0.01)
    for step in range({steps}):
        opt.zero_grad()
        (model(torch.randn(64, 32)) - 1).pow(2).mean().backward()
        opt.step()
"""


def test_values_are_thinned_before_any_pass_is_left_out():
    body = SMALL_MODEL.format(steps=60)
    trace, expected = trace_of(body), plain(program(body))["model"][0].weight.grad
    assert len(trace.passes) == 60 and len(file.encode(trace)) < 5e6
    last = gradient(trace, "model.0.weight").after
    assert last.sampled and last.norm == pytest.approx(expected.norm().item(), rel=1e-6)
    assert last.values().tolist() == expected[:: 32 // last.rows, :: 32 // last.columns].flatten().tolist()
    page_data(trace)


def test_a_thinned_trace_still_compares_with_a_whole_one():
    short, long = (trace_of(SMALL_MODEL.format(steps=steps)) for steps in (2, 40))
    result = compare(short, long, 1e-6)
    assert result.same_start and len(result.rows) == 160 and all(row.match for row in result.rows)


def test_a_run_beyond_the_budget_fits_it_and_says_what_was_left_out(monkeypatch):
    monkeypatch.setattr(timeline, "MOST_BYTES", 2**20)
    trace = file.decode(file.encode(trace_of(SMALL_MODEL.format(steps=40))), 2**20 + 2**17)
    numbers = [event.number for event in trace.passes]
    assert numbers[:2] == [1, 2] and numbers[-1] == 40 and len(numbers) < 40
    assert Run(trace).step_count == 40 and f"{40 - len(numbers)} of 40 passes" in text.notices(trace)[0]


def test_a_pass_too_large_for_any_trace_is_kept_as_norms(monkeypatch):
    monkeypatch.setattr(timeline, "MOST_BYTES", 2**16)
    trace = trace_of("w = x = torch.ones(1, requires_grad=True)\nfor _ in range(1000): x = x + 1\nx.backward()")
    assert (trace.passes, trace.history[0].norms) == ([], {0: 1}) and "too large" in trace.notices[0]


@pytest.mark.parametrize("where", ["p.register_post_accumulate_grad_hook(step)", "later.append(p)"])
def test_every_step_of_many_optimizers_is_kept(where):
    body = """
        model, later = nn.ModuleList(nn.Linear(2, 2) for _ in range(150)), []
        optimizers = {{p: torch.optim.SGD([p], lr=0.01) for p in model.parameters()}}
        def step(p): optimizers[p].step(); optimizers[p].zero_grad()
        for p in model.parameters(): {where}
        sum(layer(torch.ones(2)).sum() * ({scale} if i in (10, 140) else 1) for i, layer in enumerate(model)).backward()
        for p in later: step(p)
    """
    result = compare(*(trace_of(body.format(where=where, scale=scale)) for scale in (1, 100)), 1e-4)
    wrong = {row.name for row in result.rows if not row.match}
    assert len(result.rows) == 300 and wrong == {f"model.{i}.{name}" for i in (10, 140) for name in ("weight", "bias")}


@pytest.mark.parametrize("when", [50, 200])
def test_a_write_through_data_is_found_at_any_step(when):
    trace = trace_of(f"""
        model = nn.Linear(3, 1); opt = torch.optim.SGD(model.parameters(), 0.01)
        for i in range(300):
            hidden = model(torch.randn(4, 3)).tanh()
            if i == {when}: hidden.data.mul_(2)
            opt.zero_grad(); hidden.sum().backward(); opt.step()
    """)
    assert [(f.kind, f.line, f.event.number) for f in explorer.diagnose(trace)] == [("in-place", 5, when + 1)]


def test_a_leaf_for_each_item_grows_the_file_in_proportion():
    body = "data = [torch.randn(8) for _ in range({})]\nfor x in data: x.requires_grad_().sum().backward()"
    small, large = (trace_of(body.format(count)) for count in (500, 2000))
    assert sum(len(span.norms) for span in large.history) == len(large.leaves) == 2000
    assert len(file.pack(file.unfold(large))) < 4 * len(file.pack(file.unfold(small)))


def test_a_pass_that_is_too_large_is_thinned_before_it_is_given_up(monkeypatch):
    monkeypatch.setattr(timeline, "MOST_BYTES", 2**18)
    trace = trace_of(SMALL_MODEL.format(steps=1))
    assert len(trace.passes) == 1 and trace.notices == ()
