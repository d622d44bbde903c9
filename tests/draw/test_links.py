import re

import pytest
from playwright.sync_api import expect

from explorer import exports
from explorer.ui.address import MOMENT
from tests.support import preset_trace


@pytest.fixture(scope="module")
def transformer(tmp_path_factory):
    path = tmp_path_factory.mktemp("links") / "page.html"
    path.write_bytes(exports.export(preset_trace("transformer", mask="off-by-one", blocks=3, steps=1), "html"))
    return path.as_uri()


def open_groups(page):
    return page.locator(".box.open").evaluate_all("boxes => boxes.map((box) => box.dataset.part)")


def test_a_link_holds_all_that_was_chosen(transformer, visit):
    page = visit(transformer)
    page.get_by_label("Hide reshapes").check()
    page.locator(".box.group:not(.open)").first.dispatch_event("click", {"detail": 2})
    page.get_by_label("Leaf", exact=True).select_option(index=3)
    page.locator(".finding").first.click()
    page.get_by_label("Previous node").click()
    page.get_by_role("button", name="Tree", exact=True).click()
    page.get_by_role("button", name="All leaves").click()
    expect(page).to_have_url(re.compile("tab=overview"))
    assert set(re.findall(r"[?&](\w+)=", page.url)) == set(MOMENT) - {"lens"}

    other = visit(page.url)
    for part in (".caption", ".inspector .bar", ".row.selected", "[aria-pressed=true]"):
        expect(other.locator(part)).to_have_text(page.locator(part).all_text_contents())
    expect(other.get_by_label("Hide reshapes")).to_be_checked()
    assert open_groups(other) == open_groups(page)
    expect(other.locator(".row.lit b").first).to_be_in_viewport()


def test_each_bad_word_gets_a_notice_and_the_default(transformer, visit):
    page = visit(f"{transformer}?at=soon&node=x&leaf=999&open=0.999&form=cloud&reshapes=1&finding=-1")
    expect(page.locator(".notice", has_text="is not valid")).to_have_count(7)
    expect(page).to_have_url(transformer)
    expect(page.locator(".caption")).to_have_text(visit(transformer).locator(".caption").text_content())


def test_a_moment_past_the_end_is_the_last(transformer, visit):
    page = visit(f"{transformer}?at=99")
    expect(page.locator(".notice")).to_contain_text("the nearest moment is shown")
    last = page.evaluate("document.querySelector('.viewer').store.page.stops.length - 1")
    expect(page).to_have_url(f"{transformer}?at={last}")
    expect(page.locator(".caption")).to_contain_text("step 1")


def test_a_group_is_linked_but_not_by_the_first_releases_number(transformer, visit):
    page = visit(f"{transformer}?at=0&node=-3")
    expect(page.locator(".notice")).to_contain_text("groups the nodes differently")
    expect(page.locator(".box.selected")).to_have_count(0)
    page.locator('.box[aria-label^="model.head,"]').dispatch_event("click")
    expect(page).to_have_url(re.compile(r"node=g\d"))
    page.reload()
    expect(page.locator(".inspector h2")).to_have_text("model.head")


def test_the_first_play_plays_the_faulty_pass(transformer, visit):
    page = visit(transformer)
    faulty = re.search(r"Pass \d+", page.locator(".caption").text_content())[0]
    page.locator(".play").evaluate("play => (play.click(), play.click())")
    expect(page.locator(".caption")).to_contain_text(f"{faulty}: forward")


def test_search_finds_what_boxes_and_findings_say(transformer, visit):
    page = visit(transformer)
    for query, shown in [
        ("layer_norm", page.locator(".inspector", has_text="NativeLayerNormBackward0")),
        ("Block ×", page.locator(".box.selected", has_text="Block ×")),
        ("nan", page.locator(".finding[aria-pressed=true]")),
    ]:
        page.get_by_label("Search the graph").fill(query)
        expect(page.locator(".box.hit").first).to_be_attached()
        page.keyboard.press("Enter")
        expect(shown).to_have_count(1)
