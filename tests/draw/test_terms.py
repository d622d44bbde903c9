"""A summed loss in the report, in its JSON and in the page, on the preset that has one."""

import json

import pytest
import torch
from playwright.sync_api import expect

from explorer import exports
from explorer.analysis import words
from explorer.draw import page as documents
from explorer.draw.data.page_data import page_data
from explorer.draw.report.reports import Reports
from explorer.presets import PRESETS
from tests.support import plain, preset_trace, trace_of

SETTINGS = {"weight": "0.1", "steps": 3}
THREE_TERMS = """
w = torch.ones(3, requires_grad=True)
d = {"<b>": w.sum(), "none": w[:0].sum(), "bad": (w - 1).sqrt().sum()}
sum(d.values()).backward()
"""


@pytest.fixture(scope="module")
def trace():
    return preset_trace("two-terms", **SETTINGS)


@pytest.fixture(scope="module")
def oracle():
    """At the second pass, for each term: its weighted value, and its gradients."""
    preset = PRESETS["two-terms"]
    ran = plain(preset.program(preset.settings()[0] | SETTINGS | {"steps": 1}))
    ran["features"] = ran["body"](ran["x"]).tanh()
    price = 0.1 * eval("F.mse_loss(price_head(features), prices)", ran)
    category = eval("F.cross_entropy(class_head(features), labels)", ran)
    return [
        (term.item(), torch.autograd.grad(term, ran["parameters"], retain_graph=True, materialize_grads=True))
        for term in (price, category)
    ]


def flat(gradients):
    return torch.cat([gradient.flatten() for gradient in gradients])


def test_the_json(trace, oracle):
    report = Reports([trace]).as_json()
    assert ["terms" in event for event in report["passes"]] == [True, True, False]
    near = [(pytest.approx(value), pytest.approx(flat(gradients).norm().item())) for value, gradients in oracle]
    assert report["passes"][1]["terms"] == [
        {"name": name, "line": line, "value": value, "grad_norm": norm}
        for name, line, (value, norm) in zip(("price", "category"), (15, 16), near)
    ]
    [loss] = report["summed_losses"]
    assert loss["passes"] == [1, 2, 3] and loss["terms"][0]["weights"] == pytest.approx([0.1] * 3)
    body = loss["measured"][1]["modules"][0]
    price, category = (flat(gradients[:2]) for _, gradients in oracle)
    assert body["shares"][0] == pytest.approx((price.norm() / (price.norm() + category.norm())).item())
    assert body["cosines"][0][1] == pytest.approx(torch.cosine_similarity(price, category, 0).item(), abs=1e-5)
    assert f"body · price {body['shares'][0]:.0%}, category {body['shares'][1]:.0%}" in Reports([trace]).as_text()


def test_the_presets_weight_decides_who_is_heard():
    def share_of_category(weight):
        [loss] = Reports([preset_trace("two-terms", weight=weight, steps=1)]).as_json()["summed_losses"]
        return loss["measured"][0]["modules"][0]["shares"][1]

    assert share_of_category("1") < 0.05 and share_of_category("0.001") > 0.9


def test_without_the_flag_there_is_a_tab_but_no_lens():
    trace = trace_of(THREE_TERMS)
    page = json.loads(page_data(trace))
    assert [tab["key"] for tab in page["tabs"]] == ["loss-terms"] and page["openingTab"] == "gradient"
    assert not any(lens["key"].startswith("term") for lens in page["lenses"])
    assert "--terms" in Reports([trace]).as_text()


def test_one_term_has_no_tab():
    trace = trace_of("torch.ones(3, requires_grad=True).sum().backward()", terms=True)
    assert json.loads(page_data(trace))["tabs"] == []
    assert "no terms to measure" in Reports([trace]).as_text()


def test_zero_and_non_finite_gradients_have_no_share():
    trace = trace_of(THREE_TERMS, terms=True)
    assert "all · <b> finite, none 0, bad ∞" in Reports([trace]).as_text()
    report = json.loads(json.dumps(Reports([trace]).as_json(), allow_nan=False))
    assert [term["grad_norm"] for term in report["passes"][0]["terms"]] == [pytest.approx(3**0.5), 0, "inf"]
    [tab] = json.loads(page_data(trace))["tabs"]
    assert tab["sections"][1]["chart"]["data"][0]["name"] == "&lt;b&gt;"


def test_picking_a_term_redraws_the_graph(trace, oracle, tmp_path, visit):
    (tmp_path / "page.html").write_text(documents.document(page_data(trace), ""))
    page = visit((tmp_path / "page.html").as_uri())
    expect(page.locator(".section-chart:visible .bars .point")).to_have_count(6)
    for name, (_, gradients) in zip(("price", "category"), oracle):
        page.locator(".sections").get_by_role("button", name=name, exact=True).click()
        page.wait_for_url(f"**lens=term-{name}*")
        expect(page.locator(".graph")).to_contain_text(f"‖{words.number(gradients[0].norm().item(), 3)}‖")


def test_a_lens_says_in_its_tab_that_a_pass_was_not_measured(tmp_path, visit):
    trace = preset_trace("two-terms", steps=7)
    [*_, unmeasured] = [event.number for event in trace.passes if not event.term_gradients]
    (tmp_path / "page.html").write_bytes(exports.export(trace, "html", pass_number=unmeasured))
    page = visit((tmp_path / "page.html").as_uri())
    page.get_by_label("Lens").select_option("term-price")
    page.locator(".sections:visible").get_by_role("button", name="Go to pass").click()
    expect(page.locator(".sections:visible table").first).to_be_visible()
