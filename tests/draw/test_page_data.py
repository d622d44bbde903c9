import itertools
import json

import msgspec
import pytest

from explorer.draw.data import source_data
from explorer.draw.data.page_data import page_data
from explorer.trace import sampling
from explorer.trace.model import Pass, Source
from scripts import viewer_types
from tests.support import plain, program, trace_of

LOOP = "w = torch.ones(16, 16, requires_grad=True)\nfor _ in range(4):\n    (w * 2).sum().backward()"


def test_the_viewer_s_types_are_up_to_date():
    assert viewer_types.FILE.read_text("utf-8") == viewer_types.generate(), "Run: python -m scripts.viewer_types"


def shard(summary):
    return msgspec.structs.replace(sampling.thinned(summary, 128), shape=(16, 8))


@pytest.mark.parametrize(("change", "count"), [(lambda summary: sampling.thinned(summary, 16), 16), (shard, 256)])
def test_a_leaf_s_chart_has_one_grid(change, count):
    def changed(event):
        if not isinstance(event, Pass) or event.number != 2:
            return event
        leaves = tuple(msgspec.structs.replace(g, after=change(g.after)) for g in event.leaves)
        return msgspec.structs.replace(event, leaves=leaves)

    trace = trace_of(LOOP)
    page = json.loads(page_data(msgspec.structs.replace(trace, events=tuple(map(changed, trace.events)))))
    leaf = page["leaves"]["0"]
    tensors = [leaf["form"], *(tensor for frame in leaf["frames"] for tensor in frame["tensors"] if tensor >= 0)]
    forms = [page["forms"][page["tensors"]["rows"][tensor][0]] for tensor in tensors]
    assert {form["rows"] * form["columns"] for form in forms} - {0} == {count}


RETURNS = "(g,) = torch.autograd.grad((w**3).sum(), w)"
WRITES = "(w**2).sum().backward(); held.append(w.grad.norm().item())"
ASSIGNS = "w.grad = g / 2; held.append(w.grad.norm().item())"


@pytest.mark.parametrize(
    ("lines", "subject"),
    [
        ([RETURNS, WRITES], ".grad"),
        ([WRITES, RETURNS], ".grad"),
        ([RETURNS, ASSIGNS], ".grad"),
        ([RETURNS, "held.append(g.norm().item())"], "the result"),
    ],
)
def test_a_leaf_s_course_draws_only_what_its_caption_names(lines, subject):
    body = "w = torch.randn(3, requires_grad=True); held = []\nfor _ in range(3):\n    " + "\n    ".join(lines)
    page = json.loads(page_data(trace_of(body)))
    course = page["leaves"]["0"]["course"]
    norms = [page["tensors"]["rows"][tensor][1] for _, _, tensor, *_ in course["points"]["rows"]]
    assert course["normOf"] == subject
    assert norms == pytest.approx(plain(program(body))["held"])


@pytest.mark.parametrize(
    ("options", "headline"),
    [
        ({}, "4 backward calls added up to w.grad with norm 128"),
        ({"start_at": 9}, "4 backward calls, only watched lightly"),
    ],
)
def test_the_headline_claims_only_what_was_recorded(options, headline):
    assert json.loads(page_data(trace_of(LOOP, **options)))["headline"] == headline


def test_the_headline_counts_no_call_of_autograd_grad_as_one_of_backward():
    trace = trace_of(f"{LOOP}\n    torch.autograd.grad(w.sum(), w)")
    assert json.loads(page_data(trace))["headline"] == "8 backward and autograd.grad calls left w.grad with norm 128"


@pytest.mark.parametrize(("second_loss", "tab"), [("", "full-batch"), ("\n    w.norm().backward()", "gradient")])
def test_the_page_opens_on_the_full_batch_only_if_it_has_an_answer(second_loss, tab):
    loop = "for x in torch.randn(2, 4, 3):\n    (F.mse_loss(x @ w, x[:, 0]) / 2).backward()"
    trace = trace_of(f"w = torch.ones(3, requires_grad=True)\n{loop}{second_loss}\ntorch.optim.SGD([w]).step()")
    page = json.loads(page_data(trace))
    assert "full-batch" in [shown["key"] for shown in page["tabs"]]
    assert page["openingTab"] == tab


def test_the_overview_tells_a_gradient_that_was_not_measured_from_none():
    trace = trace_of("""
        w = torch.ones(3, device="meta", requires_grad=True)
        other = torch.ones(3, requires_grad=True)
        w.sum().backward()
        other.sum().backward()
    """)
    heatmap, none, *_ = json.loads(page_data(trace))["charts"]["overview"]["data"]
    assert heatmap["text"][0] == ["w, pass 1: not measured", "w, pass 2: None"]
    assert list(zip(none["x"], none["y"]))[1:] == [(1, 0), (0, 1)]


@pytest.mark.parametrize("ending", ["", "\n", '\ns = """one\nif 2"""\n', "\ns = 'one \\\nif 2'\n"])
def test_a_listing_is_highlighted_as_if_it_were_lexed_whole(ending, monkeypatch):
    source = Source("test.py", f"for i in range(3):  # Thrice.\n\n    print(f'{{i}}', 1.5,\n        None){ending}")
    by_line = source_data.listing(source)
    monkeypatch.setattr(source_data, "LONGEST_REMEMBERED", 0)
    assert by_line == source_data.listing(source)


def test_the_headline_names_the_pass_that_its_value_is_from():
    trace = trace_of(
        LOOP.replace("range(4)", "range(95)").replace(".backward()", ".backward(); w.grad = None"), every=40
    )
    last = trace.passes[-1].number
    assert json.loads(page_data(trace))["headline"].startswith(f"95 backward calls; the first {last} gave")


def test_a_chart_with_a_gap_labels_both_of_its_sides():
    trace = trace_of("w = torch.ones(2, requires_grad=True)\nfor _ in range(300): w.sum().backward()")
    kept = [event.number for event in trace.passes]
    [gap] = [(one, other) for one, other in itertools.pairwise(kept) if other > one + 1]
    ticks = json.loads(page_data(trace))["leaves"]["0"]["course"]["ticks"]
    assert [int(text) for _, text in ticks] == [1, *gap]
