import json

import msgspec
import pytest

from explorer.draw.data.page_data import page_data
from explorer.trace import sampling
from explorer.trace.model import Pass
from scripts import viewer_types
from tests.support import trace_of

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


@pytest.mark.parametrize(
    ("options", "headline"),
    [
        ({}, "4 backward calls added up to w.grad with norm 128"),
        ({"start_at": 9}, "4 backward calls, only watched lightly"),
    ],
)
def test_the_headline_claims_only_what_was_recorded(options, headline):
    assert json.loads(page_data(trace_of(LOOP, **options)))["headline"] == headline


def test_the_headline_names_the_pass_that_its_value_is_from():
    trace = trace_of(
        LOOP.replace("range(4)", "range(95)").replace(".backward()", ".backward(); w.grad = None"), every=40
    )
    last = trace.passes[-1].number
    assert json.loads(page_data(trace))["headline"].startswith(f"95 backward calls; the first {last} gave")
