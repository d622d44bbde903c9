"""The viewer shows any lens that Python describes."""

import json
from xml.etree import ElementTree

import msgspec
import pytest
from playwright.sync_api import expect

from explorer import exports
from explorer.analysis import words
from explorer.draw import page as documents
from explorer.draw.data.lens_data import Amount, Lens, LensPass, Note, OtherGradients, Scale
from explorer.draw.data.page_data import page_data
from explorer.draw.data.schema import rows
from explorer.draw.data.tab_data import Jump, Section
from explorer.trace.model import ABSENT
from tests.support import download_picture, trace_of

PROGRAM = """
x = torch.tensor(2.0, requires_grad=True)
y = torch.tensor(5.0, requires_grad=True)
for factor in (1, 10):
    a = x * x
    b = y * y
    loss = (a + b) * factor
    loss.backward()
"""


@pytest.fixture(scope="module")
def trace():
    return trace_of(PROGRAM)


@pytest.fixture(scope="module")
def node(trace):
    nodes = trace.graphs[trace.passes[0].graph].nodes
    return {n.name if n.leaf == ABSENT else trace.leaves[n.leaf].name: index for index, n in enumerate(nodes)}


@pytest.fixture(scope="module")
def lenses(trace, node):
    held = rows([Amount(node["a"], 3000, freed=3000), Amount(node["b"], 1000)])
    chart = {"data": [{"type": "bar", "y": [1, 2], "marker": {"color": "@accent"}}], "layout": {}}
    table = Section("Table", rows=[["name"], ["to b"]], jumps={1: Jump(node=node["b"])}, chart=chart)
    notes = rows([Note(node["a"], "<b>Here</b> it parts.", "bold", "first"), Note(node["b"], "Lacking.", "dashed")])
    # The first pass's tensors come first in the page, so its ids are the page's too.
    of_a = [firing for firing in trace.passes[0].firings if firing.node in (node["a"], node["x"])]
    return [
        Lens(
            "held",
            "Held",
            [LensPass([0, 1], "What is held.", held, sections=[table])],
            scale=Scale("bytes held", "sum", "bytes", total="now"),
            tab="Held",
        ),
        Lens(
            "parting",
            "Parting",
            [LensPass([0], "Where it parts.", rows([Amount(node["a"], 0.5)]), notes)],
            scale=Scale("difference", "max", log_range=(-6, 0)),
            outlines=[("bold", "first to part"), ("dashed", "only here")],
        ),
        Lens("part", "Part", [LensPass([1], "Only `a`.", gradients=OtherGradients(rows(of_a), (-1, 1)))]),
    ]


@pytest.fixture
def view(trace, tmp_path, visit):
    def open_page(lenses, query="", charts=False):
        data = json.loads(page_data(trace)) | {"lenses": msgspec.to_builtins(lenses)}
        (tmp_path / "page.html").write_text(documents.document(json.dumps(data), "", "", "" if charts else "data:,"))
        return visit(f"{(tmp_path / 'page.html').as_uri()}?{query}")

    return open_page


def test_amounts_come_with_the_forward_pass_and_go_as_their_nodes_fire(view, lenses, node):
    page = view(lenses, "at=1.f0", charts=True)
    expect(page.get_by_role("button", name="Held")).to_be_hidden()
    page.get_by_label("Lens").select_option("held")
    page.wait_for_url("**lens=held*")
    total, labels = page.locator(".lens-caption b"), page.locator(".amount")
    expect(total).to_have_text("0 B now")
    page.evaluate("document.querySelector('.viewer').store.go(1, 0)")
    expect(total).to_have_text("4 kB now")
    assert sorted(labels.all_text_contents()) == ["1 kB", "3 kB"]
    saved = "".join(ElementTree.parse(download_picture(page, "graph", "SVG")).getroot().itertext())
    assert all(words in saved for words in ("3 kB", "4 kB now", "What is held.", "bytes held"))
    page.keyboard.press("End")
    expect(labels).to_have_text(["1 kB"])
    expect(page.locator(".section-chart .bars .point")).to_have_count(2)
    page.get_by_role("button", name="to b").click()
    expect(page.locator(".box.selected")).to_have_attribute("data-part", f"{node['b']}")
    page.get_by_label("Lens").select_option("gradient")
    expect(labels).to_have_count(0)
    expect(page.locator(".charts")).to_have_attribute("data-tab", "gradient")


def test_a_lens_can_open_the_page_and_leads_to_a_pass_that_it_has(view, lenses, node):
    page = view([msgspec.structs.replace(lenses[1], opening=True)])
    page.get_by_role("button", name="Go to pass 1").click()
    expect(page.locator("[data-outline=bold] .tag")).to_have_text("first")
    expect(page.locator("[data-outline=dashed]")).to_have_attribute("data-part", f"{node['b']}")
    expect(page.locator(".graph .legend")).to_contain_text("differencefirst to partonly here")
    page.get_by_label("Lens").select_option("gradient")
    page.wait_for_url("**lens=gradient*")


def test_other_gradients_replace_the_pass_s_own(view, lenses, node):
    page = view(lenses, "lens=part")
    x, y = (page.locator(f'.box[data-part="{node[name]}"] .gradient') for name in "xy")
    expect(x).to_have_text("∇ 4")
    expect(y).to_have_count(0)
    page.get_by_role("button", name="Tree").click()
    expect(page.locator(f'.tree [data-node="{node["x"]}"] .tree-gradient').first).to_have_text("← [4]")
    page.get_by_role("button", name="Graph", exact=True).click()
    page.get_by_label("Lens").select_option("gradient")
    expect(x).to_have_text("∇ 40")
    expect(y).to_have_text("∇ 100")


def test_without_a_lens_there_is_no_picker_and_a_link_to_one_gets_a_notice(view):
    page = view([], "lens=held")
    expect(page.locator(".notice")).to_contain_text("“lens” is not valid")
    expect(page.get_by_label("Lens")).to_be_hidden()


def test_the_memory_lens_opens_at_the_peak_and_sums_over_groups(tmp_path, visit):
    trace = trace_of("""
        model = nn.Sequential(*(nn.Sequential(nn.Linear(50, 50), nn.Tanh()) for _ in range(30)))
        model(torch.rand(5, 50)).sum().backward()
    """)
    (tmp_path / "page.html").write_bytes(exports.export(trace, "html"))
    page = visit((tmp_path / "page.html").as_uri())
    page.get_by_label("Lens").select_option("memory")
    expect(page.locator(".lens-caption b")).to_have_text("31 kB held")
    amounts = [float(text.removesuffix(" kB")) for text in page.locator(".amount").all_text_contents()]
    assert sum(amounts) == 31 and max(amounts) > 1
    page.locator(".box:has(> .tint)").first.dispatch_event("click")
    expect(page.locator(".lens-line").first).to_contain_text("kB · saved for backward")
    page.get_by_label("Lens").select_option("gradient")
    expect(page.locator(".box.waiting")).to_have_count(0)
    page.goto((tmp_path / "page.html").as_uri() + "?lens=memory&at=0")
    expect(page.locator(".lens-caption b")).to_have_text("0 B held")

    sizes = [0, 999, 1000, 1005, 999_499, 999_500, 12_345_678, 5 * 10**9, 7 * 10**15]
    script = documents.viewer_script("lenses").replace("export ", "")
    texts = page.evaluate(f"sizes => {{{script}; return sizes.map(bytesText)}}", sizes)
    assert texts == list(map(words.byte_size, sizes))
