import pytest
from msgspec.structs import replace

from explorer.analysis.comparing.compare import compare
from explorer.draw.comparing.comparison import comparison_json, comparison_report
from explorer.trace.model import Change, Summary
from tests.analysis.test_full_batch import source
from tests.support import preset_trace, trace_of

STEPS = """
    model = nn.Linear(3, 2); opt = torch.optim.SGD(model.parameters(), 0.01)
    for _ in range({}):
        opt.zero_grad(); model(torch.randn(4, 3)).pow(2).mean().backward(); opt.step()
"""
NO_STEPS = "w = torch.ones(2, requires_grad=True)\nfor _ in range(30): w.sum().backward()"


def told(first, second):
    result = compare(first, second, 1e-4)
    return comparison_report(result), comparison_json(result)


def with_step_gradients(trace, alter):
    def altered(event):
        if not isinstance(event, Change) or event.kind != "step":
            return event
        return replace(event, grads=tuple((leaf, alter(grad)) for leaf, grad in event.grads))

    return replace(trace, events=tuple(map(altered, trace.events)))


def test_compare():
    whole = trace_of(source([12]))
    assert compare(whole, trace_of(source([4, 4, 4]).replace("model", "net")), 1e-4).match
    uneven = compare(whole, trace_of(source([10, 2])), 1e-4)
    assert not uneven.match and uneven.same_start
    reseeded = compare(whole, trace_of("    torch.manual_seed(1)" + source([12])), 1e-4)
    assert not reseeded.same_start and "starting weights differ" in reseeded.remarks[0]
    assert compare(preset_trace("linear"), preset_trace("linear", strategy="autograd-grad"), 1e-4).match
    assert not compare(preset_trace("linear"), preset_trace("linear", steps=4), 1e-4).match


@pytest.mark.parametrize("sparse", [False, True])
def test_compare_sees_rows_that_the_sample_misses(sparse):
    body = "table = nn.Embedding(20000, 64, sparse={})\n({} * table(torch.tensor([7, 9])).sum()).backward()"
    assert compare(trace_of(body.format(False, 1)), trace_of(body.format(sparse, 1)), 1e-4).match
    [row] = compare(trace_of(body.format(False, 1)), trace_of(body.format(sparse, -1)), 1e-4).rows
    assert not row.match and row.figures.cosine == pytest.approx(-1)


def test_optimizers_that_step_together_make_one_step():
    split = source([12]).replace("opt.step()", "[torch.optim.SGD([p], 0.1).step() for p in model.parameters()]")
    assert compare(trace_of(source([12])), trace_of(split), 1e-4).match


def test_a_match_is_of_the_whole_run():
    trace = trace_of(STEPS.format(3))
    text, data = told(trace, trace)
    assert text.endswith("Match: 6 of 6 gradients agree within 0.0001.") and data["complete"]
    assert compare(trace, trace) and not compare(trace, trace_of(STEPS.format(2)))


@pytest.mark.parametrize(
    ("record", "missed"),
    [
        (lambda: trace_of(STEPS.format(200)), "of 200 steps"),
        (lambda: trace_of(STEPS.format(40), every=20), "33 of 40 steps"),
        (lambda: replace(trace_of(STEPS.format(2)), ending="stopped"), "the rest of the first run"),
        (lambda: trace_of(NO_STEPS, every=20), "passes of the first run"),
    ],
)
def test_agreement_in_part_is_not_called_a_match(record, missed):
    trace = record()
    text, data = told(trace, trace)
    assert "Match" not in text and missed in text and "No difference in the gradients that were compared" in text
    assert data["match"] and not data["complete"] and missed in data["not_compared"][0]


def test_a_gradient_that_was_not_measured_gets_no_figures():
    trace = trace_of(STEPS.format(1))
    blind = with_step_gradients(trace, lambda grad: Summary(grad.shape, grad.dtype))
    text, data = told(blind, blind)
    assert "not measured" in text and "Cannot tell" in text and "NaN" not in text
    assert not data["match"] and not data["complete"]
    assert {(row["norm_a"], row["cosine"], row["compared"]) for row in data["gradients"]} == {(None, None, False)}


def test_an_estimated_norm_is_marked():
    trace = trace_of(STEPS.format(1))
    text, data = told(trace, with_step_gradients(trace, lambda grad: replace(grad, norm=7.0, estimated=True)))
    assert "≈7" in text and data["match"] and not data["complete"] and data["gradients"][0]["norm_b_estimated"]


def test_a_sample_of_zeros_gives_no_figures():
    trace = trace_of(
        "table = nn.Embedding(20000, 64); table(torch.tensor([7])).sum().backward()\n"
        "torch.optim.SGD(table.parameters(), 0.1).step()"
    )
    bare = with_step_gradients(trace, lambda grad: replace(grad, sketch=()))
    assert compare(trace, trace).complete
    assert compare(bare, bare).rows[0].figures is None and not compare(bare, bare).complete


def test_names_cannot_reach_the_terminal_as_escape_codes():
    trace = trace_of("""
        model = nn.ModuleDict({"\\x1b[31mred\\n\\x07": nn.Linear(2, 1)})
        next(iter(model.values()))(torch.ones(2)).sum().backward()
    """)
    text, _ = told(trace, replace(trace, title="\x1b[2J", ending="open"))
    assert "31mred��" in text and all(line.isprintable() for line in text.split("\n"))


@pytest.mark.parametrize("every", [1, 100])
def test_steps_that_were_not_kept_are_still_compared_by_their_norms(every):
    body = """
        w = torch.ones(2, requires_grad=True); opt = torch.optim.SGD([w], 0.0)
        for i in range(290):
            opt.zero_grad(); (w.sum() * ({} if 150 <= i < 190 else 1)).backward(); opt.step()
    """
    result = compare(trace_of(body.format(1), every=every), trace_of(body.format(2), every=every))
    assert not result.match and "At step 151" in result.problems[0]


def test_norms_that_differ_little_are_given_with_enough_digits():
    body = """
        w = torch.ones(1, requires_grad=True); opt = torch.optim.SGD([w], 0.0)
        for i in range(9):
            opt.zero_grad(); (w.sum() * ({} if i == 7 else 1)).backward(); opt.step()
    """
    result = compare(trace_of(body.format(1), every=100), trace_of(body.format(1.0003), every=100))
    assert "norm 1 in the first run, and 1.0003 in the second" in result.problems[0]


@pytest.mark.parametrize(
    "body",
    [
        "w.sum().backward(); opt.step(); opt.zero_grad(); ({} * w).sum().backward()",
        "({} * w).sum().backward(); opt.zero_grad(); w.sum().backward()",
        "(w + {} * v).sum().backward(); opt.step()",
        "torch.autograd.grad(({} * w).sum(), w); w.sum().backward(); opt.step()",
    ],
)
def test_gradients_that_were_dropped_are_not_compared(body):
    start = "w = torch.ones(2, requires_grad=True); v = torch.ones(2, requires_grad=True)\n"
    start += "opt = torch.optim.SGD([w], 0.1)\n"
    result = compare(trace_of(start + body.format(1)), trace_of(start + body.format(5)))
    assert result.match and not result.complete


def test_accumulation_without_a_step_is_compared_completely():
    result = compare(*(trace_of(source(sizes).replace("opt.step()", "")) for sizes in ([12], [4, 4, 4])))
    assert result.match and result.complete
