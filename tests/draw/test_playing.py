"""The forward pass in the player, and the panels' places."""

import math
import random
import re

import pytest
from playwright.sync_api import expect

from explorer import exports
from explorer.analysis import words
from explorer.draw import page as documents
from tests.support import preset_trace, trace_of

STORE = "document.querySelector('.viewer').store"
TWO_PASSES = """
    w = torch.tensor(3.0, requires_grad=True)
    for _ in range(2):
        a = w * 2
        b = a + 1
        b.backward()
"""


@pytest.fixture
def view(tmp_path, visit):
    def open_trace(trace, query="", width=1280):
        (tmp_path / "page.html").write_bytes(exports.export(trace, "html"))
        return visit(f"{(tmp_path / 'page.html').as_uri()}?{query}", width, 800)

    return open_trace


def test_stepping_goes_up_the_forward_pass_and_down_the_backward(view):
    page = view(trace_of(TWO_PASSES))
    page.get_by_role("button", name="Tree").click()
    values, gradients = page.locator(".tree-value:visible"), page.locator(".tree-gradient:visible")
    page.keyboard.press("Home")
    expect(values).to_have_count(0)
    for caption, line, shown_values, shown_gradients in [
        ("Pass 1: forward · node 1 of 2", "a = w * 2", ["[6]"], []),
        ("Pass 1: forward · node 2 of 2", "b = a + 1", ["[7]", "[6]"], []),
        ("node 0 of 3", "b.backward()", ["[7]", "[6]"], []),
        ("node 1 of 3", "b = a + 1", ["[7]", "[6]"], ["1"]),
        ("node 2 of 3", "a = w * 2", ["[7]", "[6]"], ["1", "1"]),
        ("Pass 1: backward()", "b.backward()", ["[7]", "[6]"], ["1", "1", "[2]"]),
        ("Pass 2: forward · node 1 of 2", "a = w * 2", ["[6]"], []),
    ]:
        page.keyboard.press("Shift+ArrowRight")
        expect(page.locator(".caption")).to_contain_text(caption)
        expect(page.locator(".line.current")).to_contain_text(line)
        assert [text.split()[-1] for text in values.all_inner_texts()] == shown_values
        assert [text.split()[-1] for text in gradients.all_inner_texts()] == shown_gradients
    page.wait_for_url(re.compile(r"at=1\.f1"))
    page.reload()
    expect(page.locator(".caption")).to_have_text("Pass 2: forward · node 1 of 2")
    page.goto(page.url.replace("1.f1", "1.1"))
    expect(page.locator(".caption")).to_contain_text(re.compile(r"Pass 2: backward\(\).*node 1 of 3"))


def test_play_runs_forward_only_what_was_computed_for_that_pass(view):
    page = view(
        trace_of("""
            w = torch.tensor(3.0, requires_grad=True)
            a = w * 2
            a.backward(retain_graph=True)
            a.exp().backward()
        """)
    )
    page.evaluate(f"""() => {{
        const store = {STORE};
        window.computed = new Set();
        store.listeners.push(() => {{
            if (store.computing !== undefined) computed.add(store.stop + store.fact(store.computing).op);
        }});
    }}""")
    page.locator(".play").click()
    page.wait_for_function(f"() => !{STORE}.playing")
    assert page.evaluate("[...computed]") == ["0MulBackward0", "1ExpBackward0"]


def test_the_chart_gives_way_to_an_operation_s_cards_until_it_is_wanted(view):
    page = view(preset_trace("linear"), width=976)
    page.locator('.box[aria-label^="model(x)"]').click()
    for part in (page.locator(".inspector .cards"), page.locator(".line.current")):
        expect(part).to_be_in_viewport(ratio=0.99)
    expect(page.locator(".equation")).not_to_be_in_viewport()
    page.locator('.box[aria-label^="model.weight"]').click()
    expect(page.locator(".equation")).to_be_in_viewport(ratio=0.9)
    page.get_by_role("button", name="Gradient", exact=True).click()
    expect(page.locator(".captions")).to_contain_text("each element of .grad, by pass")


def test_a_node_s_numbers_and_its_line_are_in_view_and_a_panel_can_fill_the_window(view):
    page = view(preset_trace("sigmoid-chain"), width=952)  # What the app's sidebar leaves of 1280.
    page.locator('.box[aria-label^="loss = model"]').click()
    for part in (".inspector .details", ".inspector .numbers", ".line.current", ".equation", ".graph", ".play"):
        expect(page.locator(part).first).to_be_in_viewport(ratio=0.9)
    for name in ("graph", "charts", "inspector", "source"):
        panel = page.locator(f".panel.{name}")
        before = panel.bounding_box()
        panel.get_by_label("Fill the window").click()
        assert panel.bounding_box()["width"] > 920 and panel.bounding_box()["height"] > 700
        expect(page.locator(".panel:visible")).to_have_count(2)
        if name == "charts":
            page.wait_for_function("() => document.querySelector('.equation .plot').layout.width > 900")
        page.keyboard.press("Escape")
        assert panel.bounding_box() == before
    expect(page.locator(".box.selected")).to_have_count(1)


def test_on_a_phone_play_brings_the_chart_into_view(view):
    page = view(preset_trace("linear"), width=390)
    page.locator(".play").click()
    expect(page.locator(".charts")).to_be_in_viewport(ratio=1)
    chart, timeline = (page.locator(part).bounding_box() for part in (".charts", ".timeline"))
    assert chart["y"] + chart["height"] <= timeline["y"]


def test_a_small_matrix_of_nans_is_drawn(view):
    page = view(preset_trace("faults", fault="nan"))
    expect(page.locator(".equation .textpoint")).to_have_text(["NaN"] * 32)
    expect(page.locator(".equation .textpoint").last).to_be_in_viewport()


def test_the_browser_formats_and_aligns_numbers_as_python_words_them(visit):
    chance = random.Random(0)
    values = [0.0, -0.0, math.inf, -math.inf, math.nan, 9999.5, 9999.4, 99.995, 0.00099996, 5e-324, 1.79e308, 12500]
    values += [chance.uniform(-1, 1) * 10 ** chance.uniform(-9, 9) for _ in range(500)]
    values += [chance.randrange(-9999, 9999) / 2 ** chance.randrange(8) for _ in range(500)]  # Exact halves.
    page = visit("about:blank")
    page.add_script_tag(content=f"{documents.viewer_script()}\nwindow.viewer = {{number, aligned}}", type="module")
    page.wait_for_function("() => window.viewer")
    for digits in (2, 3, 4):
        shown = page.evaluate(f"values => values.map((value) => viewer.number(value, {digits}))", values)
        assert shown == [words.number(value, digits) for value in values]
    assert page.evaluate("viewer.aligned(['-12.5', '3', '0.125'])") == ["-12.5  ", "  3    ", "  0.125"]


def test_the_joined_modules_share_no_name():
    names = re.findall(r"^(?:export )?(?:async )?(?:function|class|const|let) (\w+)", documents.viewer_script(), re.M)
    assert [name for name in set(names) if names.count(name) > 1] == []


def test_on_a_phone_a_tapped_node_brings_its_numbers_into_view(view):
    page = view(preset_trace("linear"), width=390)
    page.set_viewport_size({"width": 390, "height": 700})
    page.locator('.box[aria-label^="model.bias"]').click()
    expect(page.locator(".inspector")).to_be_in_viewport(ratio=1)
