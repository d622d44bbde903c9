"""Two runs in one viewer."""

import json

import pytest
from playwright.sync_api import expect

from explorer import targets
from explorer.analysis.comparing.compare import compare
from explorer.draw import page as documents
from explorer.draw.comparing.compared_page import compared_page_data
from explorer.presets.faults import FAULTS, GALLERY
from explorer.ui.pages import preset_page
from tests.analysis.test_divergence import NET, recorded
from tests.analysis.test_full_batch import source
from tests.support import plain, program

CHANGED = NET.replace("    g = two(h)", "    h = h * 2\n    g = two(h)")


def data_of(a, b, shown=""):
    return json.loads(compared_page_data(compare(a, b), shown))


def amounts(page, key):
    """Of the first pass, by each box's name."""
    lens = next(lens for lens in page["lenses"] if lens["key"] == key)
    first = min(lens["passes"], key=lambda one: one["stops"])
    graph = page["graphs"][str(page["stops"][first["stops"][0]]["graph"])]
    return {graph["facts"][graph["nodes"]["rows"][row[0]][0]]["name"]: row[1] for row in first["amounts"]["rows"]}


def test_boxes_carry_the_errors_of_plain_pytorch():
    a, b = (plain(program(body.replace("range(3)", "range(1)"))) for body in (NET, CHANGED))
    page = data_of(recorded(NET), recorded(CHANGED))
    values, gradients = amounts(page, "value-difference"), amounts(page, "gradient-difference")

    def error(own, other):
        return pytest.approx(float(((own - other).norm() / own.norm()).detach()), rel=1e-4)

    assert values["h = torch.tanh(h)"] == 0 and values["g = g + h"] == error(a["g"], b["g"])
    assert gradients["one.weight"] == error(a["one"].weight.grad, b["one"].weight.grad)


def test_micro_batches_colour_only_the_leaves_and_mark_no_node():
    page = data_of(recorded(source([12])), recorded(source([4, 4, 4])))
    assert page["headline"].startswith("match") and "parts here" not in json.dumps(page["lenses"])
    found = amounts(page, "gradient-difference")
    assert set(found.values()) == {0} and all(name.startswith("model.") for name in found)


@pytest.mark.parametrize("fault", GALLERY)
def test_every_classic_fault_parts_from_its_fix(fault):
    settings = FAULTS.settings({"fault": fault, "version": "both"})[0]
    fixed, broken = targets.reference_run(FAULTS, settings), targets.run_preset(FAULTS, settings)
    for shown in "AB":
        page = data_of(fixed, broken, shown)
        assert page["headline"].startswith("first difference") and page["lenses"][0]["passes"]


def test_only_both_compares():
    pages = [json.loads(preset_page(FAULTS, FAULTS.settings(given)[0]).data) for given in ({}, {"version": "both"})]
    assert [bool(page["otherRun"]) for page in pages] == [False, True]


def test_the_tag_where_the_runs_part_keeps_clear_of_a_cut_s_mark(tmp_path, visit):
    data = preset_page(FAULTS, FAULTS.settings({"fault": "cut", "version": "both"})[0]).data
    (tmp_path / "both.html").write_text(documents.document(data, "both"), encoding="utf-8")
    page = visit((tmp_path / "both.html").as_uri(), width=1280, height=800)
    tag, mark = page.locator(".tag", has_text="parts here").bounding_box(), page.locator(".severed").bounding_box()
    assert tag["x"] >= mark["x"] + mark["width"] - 2 or tag["x"] + tag["width"] <= mark["x"] + 2  # It has a halo.


def test_a_run_without_a_pass_leaves_the_other_on_show():
    page = data_of(recorded(NET), recorded("pass"))
    assert page["graphs"] and page["otherRun"]["name"] == "B" and page["headline"].startswith("mismatch")


def test_the_page_opens_where_the_runs_part_and_charts_both(tmp_path, visit):
    late = CHANGED.replace("h = h * 2", "h = h * 2 if step else h  # <img src=x onerror=alert(1)>")
    data = compared_page_data(compare(recorded(NET), recorded(late)))
    (tmp_path / "both.html").write_text(documents.document(data, "both"), encoding="utf-8")
    page = visit((tmp_path / "both.html").as_uri())
    expect(page.locator("h1")).to_contain_text("first difference, at pass 2, forward")
    expect(page.locator(".box.selected[data-outline=bold]")).to_contain_text("parts here")
    expect(page.locator(".source .current")).to_contain_text("h * 2")
    expect(page.locator(".sections:visible")).to_contain_text("onerror=alert(1)")
    page.get_by_role("button", name="Training", exact=True).click()
    expect(page.locator("[data-chart=loss] .series")).to_have_text(["A", "B"])
    page.get_by_role("button", name="Gradient", exact=True).click()
    expect(page.locator(".accumulation .course").get_by_text("A", exact=True)).to_be_visible()
