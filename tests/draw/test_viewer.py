import re
import sys
from xml.etree import ElementTree

import msgspec
import nbclient
import nbformat
import pytest
from playwright.sync_api import expect

from explorer import exports
from explorer.draw import page as documents
from explorer.draw.data.page_data import page_data
from scripts import site
from scripts.serving import serving
from tests.support import ROOT, plain, preset_trace, program, trace_of

MARKUP = """<img src=x onerror=alert(1)></script><a href="http://x.invalid">&amp;\\N]]>"""


@pytest.fixture
def view(tmp_path, visit):
    def open_trace(trace):
        (tmp_path / "page.html").write_bytes(exports.export(trace, "html"))
        return visit((tmp_path / "page.html").as_uri())

    return open_trace


def box(page, name):
    return page.locator(f'.box[aria-label^="{name}"]').first


def hostile_trace():
    trace = trace_of(
        f"""
        layers = {{'''{MARKUP}''': nn.Linear(2, 2)}}
        layers['''{MARKUP}'''](torch.ones(2)).log().log().sum().backward()
        raise ValueError(r'''{MARKUP}''')
    """.replace("\\N", "N"),
        raises="ValueError",
    )
    leaves = tuple(
        msgspec.structs.replace(leaf, name=name) for leaf, name in zip(trace.leaves, (MARKUP, "<b>\\N]&</b>"))
    )
    return msgspec.structs.replace(trace, title=MARKUP, leaves=leaves, notices=(MARKUP,))


def test_markup_stays_text_in_the_page(view):
    page = view(hostile_trace())
    for part in ("h1", ".notice", "button.finding"):
        expect(page.locator(part).first).to_contain_text(MARKUP)
    page.get_by_role("button", name="Tree").click()
    page.locator(".row.leaf").first.click()
    page.get_by_role("button", name="All leaves").click()
    expect(page.locator(".overview .ytick").last).to_have_text("<b>\\N]&</b>")
    assert page.locator(".viewer img, .viewer a").count() == 0


def test_markup_stays_text_in_an_exported_graph():
    picture = ElementTree.fromstring(exports.export(hostile_trace(), "svg"))
    assert "<b>\\N]&</b>" in [element.text for element in picture.iter()]
    assert not [element for element in picture.iter() if element.tag.endswith(("}a", "}image", "}script"))]


def test_groups_open_in_place_without_overlaps_and_close_again(view):
    page = view(preset_trace("transformer", steps=1))
    before = page.locator(".box").count()
    for name in ("Block 0–2", "model.blocks.1,", "model.blocks.1.attention", "model.blocks.2,"):
        box(page, name).locator(".toggle").dispatch_event("click")
        expect(box(page, name)).to_have_attribute("aria-expanded", "true")
    rectangles = page.evaluate(
        "[...document.querySelectorAll('.box:not(.open) .body')].map(e => e.getBoundingClientRect())"
    )
    apart = [
        a["right"] <= b["left"] or b["right"] <= a["left"] or a["bottom"] <= b["top"] or b["bottom"] <= a["top"]
        for a in rectangles
        for b in rectangles
        if a is not b
    ]
    assert len(rectangles) > 20 and all(apart)
    box(page, "Block 0–2").locator(".toggle").dispatch_event("click")
    expect(page.locator(".box")).to_have_count(before)


@pytest.mark.parametrize(
    ("query", "found"),
    [("softmax", "Softmax"), ("blocks.2.norm1.weight", "blocks.2.norm1.weight"), ("line 13", "scores")],
)
def test_search_reaches_into_closed_groups(view, query, found):
    page = view(preset_trace("transformer", steps=1))
    page.get_by_label("Search the graph").fill(query)
    expect(box(page, "Block 0–2")).to_have_class(re.compile("hit"))
    page.keyboard.press("Enter")
    expect(page.locator(".box.selected")).to_have_attribute("aria-label", re.compile(found))
    expect(page.locator(".box.selected")).to_be_in_viewport()


def test_choosing_a_finding_goes_to_its_pass_node_and_line(view):
    page = view(preset_trace("transformer", mask="off-by-one"))
    page.keyboard.press("End")
    page.locator(".finding").click()
    expect(page.locator(".caption")).to_contain_text("Pass 1")
    expect(page.locator(".box.selected.tainted")).to_have_attribute("aria-label", re.compile("Softmax"))
    expect(page.locator(".line.current")).to_contain_text("softmax(-1)")


@pytest.mark.parametrize(("factor", "tag"), [("(w - 2).sqrt()", "born here"), ("torch.zeros(2) / 0", "enters here")])
def test_a_nan_is_born_only_at_a_node_that_made_it(view, factor, tag):
    page = view(trace_of(f"w = torch.ones(2, requires_grad=True)\n(w * ({factor})).sum().backward()"))
    expect(page.locator(".box.selected")).to_contain_text(tag)


def test_an_error_of_the_programs_own_check_is_shown_beside_the_nan(view):
    body = """
        w = torch.ones(2, requires_grad=True); w.sum().backward()
        scale = (w - 2).sqrt()
        torch.distributions.Normal(w, scale, validate_args=True)
    """
    page = view(trace_of(body, raises="ValueError"))
    expect(page.locator(".finding")).to_contain_text(["Expected parameter scale", "After pass 1, a forward"])
    expect(page.locator("button.finding")).to_be_in_viewport(ratio=1)
    expect(page.locator(".inspector .details")).to_be_hidden()


def test_a_clearing_leaves_negative_elements_their_colour(view):
    page = view(trace_of("w = torch.ones(2, requires_grad=True)\n(-w).sum().backward()\nw.grad = None"))
    page.keyboard.press("End")
    page.wait_for_function(
        """() => {
            const lines = document.querySelector(".accumulation .course .plot").data ?? [];
            return lines.find(({ name }) => name === "negative")?.y.join() === "0,-1,0,,0,-1,0,";
        }"""
    )


def test_every_cell_of_a_large_gradient_of_nans_is_marked(view):
    page = view(trace_of("w = torch.ones(16, 16, requires_grad=True)\n(w[:12] - 2).sqrt().sum().backward()"))
    marked = """() => {
        const regions = document.querySelector(".equation .plot").data?.slice(-2);
        return regions?.map(({ z }) => z.flat().filter(Boolean).length);
    }"""
    assert page.wait_for_function(marked).json_value() == [12 * 16, 12 * 16]


def test_a_matrix_has_numbers_only_while_its_rows_have_room(view):
    page = view(trace_of("w = torch.ones(8, 2, requires_grad=True)\nw.sum().backward()"))
    numbers = page.locator(".equation .heatmap-label text")
    expect(numbers).to_have_count(2 * 16)
    page.get_by_role("button", name="Open the inspector").click()
    page.set_viewport_size({"width": 1280, "height": 720})
    expect(numbers).to_have_count(0)


def test_a_fix_has_its_code_in_code_type(view):
    page = view(trace_of("w = torch.ones(1, requires_grad=True)\nw.softmax(0).sum().backward()"))
    expect(page.locator(".fix code")).to_have_text("dim")


def test_a_cut_is_drawn_and_a_leaf_with_no_gradient_says_why(view):
    page = view(preset_trace("faults", fault="cut"))
    expect(page.locator(".edge[data-state=cut]")).to_have_count(1)
    page.get_by_label("Leaf", exact=True).select_option(label="body.bias")
    page.get_by_role("button", name="Open the inspector").click()
    expect(page.locator(".inspector .why")).to_contain_text("detach()")


def test_what_a_pass_did_not_run_is_dimmed(view):
    page = view(preset_trace("matmul-deepcopy"))
    expect(box(page, "d,")).to_have_class(re.compile("idle"))
    expect(box(page, "b,")).not_to_have_class(re.compile("idle"))
    expect(page.locator(".box.second").first).to_contain_text("second-order")


def test_a_click_on_the_overview_goes_to_that_leaf_and_pass(view):
    page = view(preset_trace("linear"))
    page.get_by_role("button", name="All leaves").click()
    area = page.locator(".overview .nsewdrag").bounding_box()
    page.mouse.click(area["x"] + 0.3 * area["width"], area["y"] + 0.8 * area["height"])
    expect(page.locator(".caption")).to_contain_text("Pass 2")
    expect(page.locator(".box.selected")).to_contain_text("model.bias")


@pytest.mark.parametrize("shape", [(1, 1), (1, 16), (2, 4), (100, 128), (4, 3, 3, 3)])
def test_the_chart_keeps_one_scale_for_any_shape(view, shape):
    page = view(trace_of(f"w = torch.ones({shape}, requires_grad=True)\nfor _ in range(4): w.sum().backward()"))
    scale = (
        "(p => [p.data[2].zmax ?? p.layout.yaxis3.range[1], (p.data[2].z ?? "
        "p.data[2].y).flat()[0]])(document.querySelector('.equation .plot'))"
    )
    page.wait_for_selector(".equation .main-svg")
    top, last = page.evaluate(scale)
    page.keyboard.press("ArrowLeft")
    assert (last, page.evaluate(scale)) == (4, [top, 3]) and top >= 4


def test_show_in_a_real_kernel(tmp_path, visit):
    cells = [
        "import torch, explorer",
        "with explorer.record() as recording:\n    w = torch.ones(1, requires_grad=True)\n    (w * 7).backward()",
        "explorer.show(recording.trace)",
        "explorer.graph(w.exp())",
    ]
    notebook = nbformat.v4.new_notebook(cells=list(map(nbformat.v4.new_code_cell, cells)))
    nbclient.execute(notebook, cwd=ROOT)
    assert "ExpBackward0" in notebook.cells[3].outputs[0].data["image/svg+xml"]
    output = notebook.cells[2].outputs[0].data["text/html"]
    (tmp_path / "cell.html").write_text(f'<meta charset="utf-8"><body data-jp-theme-light="false">{output}')
    page = visit((tmp_path / "cell.html").as_uri(), color_scheme="null")
    frame = page.frame_locator("iframe")
    expect(frame.locator("h1")).to_contain_text("w.grad = 7")
    box(frame, "w * 7").click()
    expect(frame.locator(".inspector")).to_contain_text("cell 2, line 3")
    expect(frame.locator(".equation .main-svg").first).to_be_visible()
    expect(frame.locator(".source .bar")).to_have_text("cell 2")
    expect(frame.locator(".viewer")).to_have_attribute("data-theme", "dark")
    page.evaluate("document.body.dataset.jpThemeLight = true")
    expect(frame.locator(".viewer")).to_have_attribute("data-theme", "light")
    expect(page.locator("img")).to_be_hidden()
    page.evaluate("document.querySelector('iframe').remove()")  # As in an untrusted notebook.
    expect(page.locator("img")).to_be_visible()
    assert page.locator("img").evaluate("image => image.naturalWidth") > 100


def test_the_static_site_under_a_sub_path(tmp_path, visit):
    folder = tmp_path / "some" / "where"
    site.build(folder)
    links = {link for file in folder.glob("*.html") for link in re.findall(r'<a href="([^"]+)"', file.read_text())}
    assert links == {file.name for file in folder.glob("*.html")}
    with serving([sys.executable, "-m", "http.server", "--bind", "127.0.0.1", "PORT"], cwd=tmp_path) as server:
        page = visit(f"{server.url}/some/where/")
        expect(page.locator(".welcome")).to_contain_text("pip install")
        page.get_by_role("link", name="Sigmoid chain").click()
        page.get_by_role("link", name="3", exact=True).click()
        expect(box(page, "model.4")).to_be_attached()
        page.get_by_role("link", name="1", exact=True).click()
        page.get_by_role("link", name="autograd.grad").click()
        expect(page.locator("h1")).to_contain_text("0.1193; .grad stays None")
        expect(page.locator(".equation .main-svg").first).to_be_visible()
        box(page, "transpose,").click()
        page.wait_for_url(re.compile("node="))
        expect(visit(page.url).locator(".box.selected")).to_contain_text("TBackward0")


def test_a_late_plotly_draws_only_the_latest_figure(tmp_path, visit):
    (tmp_path / "page.html").write_text(documents.document(page_data(preset_trace("linear")), "", plotly_file="data:,"))
    page = visit((tmp_path / "page.html").as_uri())
    page.keyboard.press("ArrowLeft")
    last_norm = "data.find((trace) => trace.name === 'grad')?.y.at(-1)"
    page.evaluate(f"void (window.drawn = [], window.Plotly = {{ react: (_, data) => drawn.push({last_norm}) }})")
    page.wait_for_timeout(300)
    drawn = page.evaluate("drawn")  # Each of the two charts waits on a timer of its own.
    assert len(drawn) == 2 and pytest.approx(44.15, abs=0.01) in drawn


def test_a_parameter_that_the_graph_lacks_can_be_searched_for(view):
    page = view(preset_trace("faults", fault="cut"))
    page.get_by_label("Search the graph").fill("body.bias")
    page.keyboard.press("Enter")
    expect(page.locator(".inspector h2")).to_have_text("body.bias")
    expect(page.locator(".line.current")).to_contain_text("detach()")


def test_a_gradient_that_was_not_measured_is_shown_neither_as_nan_nor_as_none(view):
    trace = trace_of("""
        w = torch.ones(3, device="meta", requires_grad=True)
        (w * 2).sum().backward()
    """)
    page = view(trace)
    expect(page.locator(".accumulation .course .main-svg").first).to_be_visible()
    expect(page.locator(".accumulation")).not_to_contain_text("NaN")
    page.get_by_role("button", name="Tree").click()
    expect(page.locator(".tree")).to_contain_text("grad not measured")
    expect(page.locator(".tree")).not_to_contain_text("NaN")
    heatmap, *markers = page.locator(".viewer").evaluate("viewer => viewer.store.page.charts.overview.data")
    assert heatmap["text"] == [["w, pass 1: not measured"]]
    assert all(marker["x"] == [None] for marker in markers)


@pytest.mark.parametrize(
    ("peak", "label"),
    [(0.0987, "0.09"), (1, "1"), (470, "400"), (3.3e-7, "3e−7"), (0.0078, "7e−3"), (2.5e12, "2e+12")],
)
def test_a_heatmap_s_scale_has_a_number_on_each_side_of_zero(view, peak, label):
    page = view(trace_of(f"w = torch.ones(9, 9, requires_grad=True)\n(w * {peak}).sum().backward()"))
    expect(page.locator(".equation .colorbar text")).to_have_text([f"−{label}", "0", label])
    scale, panel = (page.locator(f".equation {part}").first.bounding_box() for part in (".cbaxis", ".blank"))
    assert round(scale["x"] + scale["width"]) <= panel["x"]


@pytest.mark.parametrize(("columns", "scale"), [(2, 0.03), (3, 0.03), (4, 1e-4), (4, 0.1), (4, 3000)])
def test_the_numbers_of_a_small_heatmap_stand_apart(view, columns, scale):
    body = f"""
        w = torch.ones(8, {columns}, requires_grad=True)
        (w * torch.randn_like(w) * {scale}).sum().backward()
    """
    page = view(trace_of(body))
    page.set_viewport_size({"width": 1040, "height": 800})  # What the app's sidebar leaves of 1280.
    labels = page.locator(".equation .heatmap-label text")
    expect(labels).to_have_count(2 * 8 * columns)
    gradient = plain(program(body))["w"].grad.flatten().tolist()
    assert [float(text) for text in labels.all_text_contents()] == pytest.approx(2 * gradient, rel=0.34)
    page.wait_for_function("""() => {
        const boxes = [...document.querySelectorAll(".equation .heatmap-label text")].map((text) => text.getBBox());
        const apart = (left, right) => left.y !== right.y || left.x + left.width + 1 < right.x;
        return boxes.slice(1).every((box, at) => apart(boxes[at], box));
    }""")


@pytest.mark.parametrize(("loss", "last"), [("x.sum()", "1 in the last"), ("x", "2 in repeat 59")])
def test_a_repeat_s_card_says_which_rounds_its_gradients_enter(view, loss, last):
    trace = trace_of(f"""
        x = torch.ones(1, requires_grad=True)
        for _ in range(60):
            x = (x * 2).relu()
        {loss}.backward()
    """)
    page = view(trace)
    page.locator(".viewer").evaluate("({store}) => store.select(~store.view.groups.findIndex((g) => g.repeats.length))")
    expect(page.locator(".card:has(.wide-spark)")).to_contain_text(f"from 5.76e17 in the first to {last}")
