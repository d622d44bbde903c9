import json
import math
import re

import msgspec
import pytest
from playwright.sync_api import expect

from explorer import exports
from explorer.draw.data.page_data import page_data
from explorer.trace.model import Change
from tests.support import plain, preset_trace, program, trace_of

LOOP = """
    body, head = nn.Linear(4, 4), nn.Linear(4, 1)
    parameters = [*body.parameters(), *head.parameters()]
    optimizer = torch.optim.Adam(parameters, lr=0.001)
    scheduler = torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.9)
    x, y = torch.randn(8, 4), torch.randn(8, 1)
    for step in range(9):
        loss = F.mse_loss(head(body(x)), y)
        optimizer.zero_grad()
        loss.backward()
        norm = nn.utils.clip_grad_norm_(parameters, 0.1)
        # before
        optimizer.step()
        # after
        scheduler.step()
"""
BEFORE = "old = [p.detach().clone() for p in parameters]"
AFTER = "log.append((loss.item(), norm.item(), scheduler.get_last_lr()[0], old, [p.data.clone() for p in parameters]))"


def plain_log():
    """For each step: the loss, the norm before clipping, the learning rate, and the weights before and after."""
    return plain("log = []\n" + program(LOOP).replace("# before", BEFORE).replace("# after", AFTER))["log"]


def ratio(old, new):
    update = math.hypot(*((before - after).norm() for before, after in zip(old, new)))
    return update / math.hypot(*(before.norm() for before in old))


def data_of(trace):
    return json.loads(page_data(trace))


def charts_of(trace):
    return {chart["key"]: chart for chart in data_of(trace)["training"]["charts"]}


@pytest.fixture
def view(tmp_path, visit):
    def open_trace(trace):
        (tmp_path / "page.html").write_bytes(exports.export(trace, "html"))
        return visit((tmp_path / "page.html").as_uri(), 1280, 800)

    return open_trace


def open_training(page):
    page.get_by_role("button", name="Training", exact=True).click()
    page.wait_for_selector("[data-chart=update] .nsewdrag")


def drawn(page, key):
    return page.locator(f"[data-chart={key}] .plot").evaluate("plot => plot.data.map(line => line.y)")


def click_middle(page, key):
    area = page.locator(f"[data-chart={key}] .nsewdrag").bounding_box()
    page.mouse.click(area["x"] + area["width"] / 2, area["y"] + area["height"] / 2)


def test_the_charts_and_the_table_hold_pytorch_s_values(view):
    losses, norms, rates, olds, news = zip(*plain_log())
    page = view(trace_of(LOOP))
    open_training(page)
    assert drawn(page, "loss")[0] == pytest.approx(losses)
    assert drawn(page, "lr")[0] == pytest.approx(rates)
    assert drawn(page, "gradient")[0] == pytest.approx(norms, rel=1e-4)
    assert drawn(page, "gradient")[1] == pytest.approx([0.1] * 9, rel=1e-4)
    body = [ratio(old[:2], new[:2]) for old, new in zip(olds, news)]
    head = [ratio(old[2:], new[2:]) for old, new in zip(olds, news)]
    assert drawn(page, "update")[:2] == [pytest.approx(body, rel=1e-4), pytest.approx(head, rel=1e-4)]
    cells = page.locator(".modules tbody tr").first.locator("td").all_inner_texts()
    assert list(map(float, cells[1:])) == pytest.approx([body[0], sorted(body)[4], body[-1]], rel=0.05)

    rising = ["body", "head"] if body[-1] < head[-1] else ["head", "body"]
    for order in (rising[::-1], rising):
        page.get_by_role("button", name=re.compile("^last")).click()
        expect(page.locator(".modules td:first-child")).to_have_text(order)


@pytest.mark.parametrize("chart", ["loss", "lr"])
def test_a_click_plays_that_step_as_weight_minus_update(view, chart):
    *_, (old, *_), (new, *_) = plain_log()[4]
    page = view(trace_of(LOOP))
    open_training(page)
    click_middle(page, chart)
    expect(page.locator(".caption")).to_have_text("Adam step 5 · line 13")
    expect(page.locator(".headings span")).to_have_text(["weight", "−", "update", "=", "new weight"])
    panels = page.locator(".equation .plot").evaluate("plot => plot.data")
    for panel, expected in zip(panels, (old, old - new, new)):
        assert [value for row in panel["z"] for value in row] == pytest.approx(expected.flatten().tolist())
    zoom = panels[0]["zmax"] / panels[1]["zmax"]
    expect(page.locator(".magnified")).to_have_text(f"magnified ×{zoom:.0f}")
    assert 0.4 <= (old - new).abs().max() / panels[1]["zmax"] <= 1
    page.get_by_role("button", name="used .grad").click()
    expect(page.locator(".blank")).to_have_text("used by the step")


def test_a_long_run_says_what_a_point_and_a_click_stand_for(view):
    page = view(trace_of(LOOP.replace("range(9)", "range(1100)").replace("0.9)", "1)"), every=400))
    expect(page.locator(".clean summary")).to_have_text("No faults in what was seen")
    expect(page.locator(".clean")).to_contain_text("Not seen: the inside of")
    open_training(page)
    expect(page.locator(".run-note")).to_contain_text(re.compile("stands for up to 2 steps.*Lightly watched"))
    click_middle(page, "lr")
    expect(page.locator(".caption")).to_contain_text(re.compile(r"Adam step 40\d .* nearest to step 5\d\d that"))


def test_the_badge_of_a_crashed_run_speaks_only_of_what_came_before(view):
    page = view(trace_of(LOOP + "    raise KeyError(step)", raises="KeyError"))
    expect(page.locator(".finding.error")).to_contain_text("KeyError")
    expect(page.locator(".clean summary")).to_have_text("No faults seen before the error")


def test_the_tab_keeps_its_state_as_a_live_run_grows(view):
    page = view(trace_of(LOOP.replace("range(9)", "range(1)")))
    expect(page.get_by_role("button", name="Training", exact=True)).to_be_hidden()
    update = "newer => document.querySelector('.viewer').update(JSON.parse(newer))"
    page.evaluate(update, page_data(trace_of(LOOP.replace("range(9)", "range(4)")), live=True))
    open_training(page)
    page.get_by_role("button", name="median").click()
    page.evaluate(update, page_data(trace_of(LOOP), live=True))
    expect(page.locator("[data-chart=lr] .point")).to_have_count(9)
    expect(page.locator("th[aria-sort=descending]")).to_have_text("median")


def test_a_stop_is_a_quiet_fact_that_leads_to_its_line(view):
    page = view(trace_of(LOOP.replace("head(body(x))", "head(body(x) + body(x).detach())")))
    expect(page.locator(".clean summary")).to_have_text("✓ No faults found")
    expect(page.locator(".stopped button")).to_be_hidden()
    page.get_by_text("Gradient stops in 1 place").click()
    page.get_by_role("button", name="detach · line 8").click()
    expect(page.locator(".line.current")).to_contain_text("detach()")


def test_names_and_library_lines_stay_text(view):
    markup = '<a href="http://x.invalid">%{x}</a>'
    trace = trace_of(LOOP.replace("optimizer.zero_grad()", "").replace("norm = ", "# "))
    leaves = tuple(msgspec.structs.replace(leaf, name=f"{markup}.w") for leaf in trace.leaves)
    places = tuple(msgspec.structs.replace(place, library=markup) for place in trace.places)
    page = view(msgspec.structs.replace(trace, leaves=leaves, places=places))
    expect(page.locator(".finding .library").first).to_contain_text(markup)
    open_training(page)
    expect(page.locator(".modules tr[data-finding] td").first).to_have_text(markup)
    expect(page.locator("[data-chart=loss] .annotation").first).to_have_text("stale-gradient")
    page.locator("[data-chart=update] .point").nth(4).hover(force=True)
    expect(page.locator("[data-chart=update] .hovertext")).to_contain_text(markup)
    assert page.locator(".viewer a").count() == 0


def test_nan_is_marked_in_every_chart():
    charts = charts_of(trace_of(LOOP.replace("(x)), y)", "(x)), y * (torch.nan if step == 6 else 1))")))
    for key in ("loss", "gradient", "update"):
        crosses = charts[key]["figure"]["data"][-2]
        assert (crosses["x"], crosses["text"][0]) == ([7, 8, 9], "NaN")


def test_the_loss_is_shown_without_the_scaler_s_factor():
    source = """
        w = torch.ones(2, requires_grad=True)
        optimizer = torch.optim.SGD([w], lr=0.1)
        scaler = torch.amp.GradScaler("cpu", init_scale=8, growth_interval=2)
        for _ in range(4):
            scaler.scale(w.sum()).backward()
            scaler.step(optimizer); scaler.update(); optimizer.zero_grad()
    """
    charts = charts_of(trace_of(source))
    assert charts["loss"]["figure"]["data"][0]["y"] == pytest.approx([2, 1.8, 1.6, 1.4])
    assert charts["scale"]["figure"]["data"][0]["y"] == [8, 8, 16, 16]


def test_optimizers_that_take_turns_have_a_line_each():
    trace = trace_of("""
        a, b = torch.ones(2, requires_grad=True), torch.ones(2, requires_grad=True)
        first = torch.optim.SGD([a], lr=0.1)
        second = torch.optim.SGD([b], lr=0.2)
        for _ in range(3):
            a.sum().backward(); first.step(); first.zero_grad()
            b.sum().backward(); second.step(); second.zero_grad()
    """)
    lines = charts_of(trace)["loss"]["figure"]["data"]
    assert (lines[0]["x"], lines[0]["y"]) == ([1, 3, 5], pytest.approx([2, 1.8, 1.6]))
    assert (lines[1]["x"], lines[1]["y"]) == ([2, 4, 6], pytest.approx([2, 1.6, 1.2]))


def test_an_update_from_a_sample_is_marked():
    trace = trace_of("""
        w = torch.randn(300, 300, requires_grad=True)
        optimizer = torch.optim.SGD([w], lr=0.001)
        for _ in range(2):
            (w * w).sum().backward(); optimizer.step(); optimizer.zero_grad()
    """)
    data = data_of(trace)
    assert data["training"]["modules"][0]["cells"][0]["text"] == "≈2.0e-3"
    weight, update, new = next(frame["move"] for frame in data["leaves"]["0"]["frames"] if frame["move"])["sizes"]
    assert "≈" in update
    assert float(new.removeprefix("norm ≈")) == pytest.approx(float(weight.removeprefix("norm ")) * 0.998, abs=0.15)


def test_a_trace_without_steps_or_moves_has_neither_on_the_page():
    assert data_of(preset_trace("linear"))["training"] is None
    trace = trace_of(LOOP)
    events = tuple(msgspec.structs.replace(e, moves=()) if isinstance(e, Change) else e for e in trace.events)
    data = data_of(msgspec.structs.replace(trace, steps=(), events=events))
    assert data["training"] is None
    assert not any(frame["move"] for leaf in data["leaves"].values() for frame in leaf["frames"])


@pytest.mark.parametrize("value", [0.0, -1.0, 5e-324, 1.7e308, math.inf, math.nan])
def test_odd_figures_do_not_break_the_page(value):
    trace = trace_of(LOOP)
    norms = dict.fromkeys(trace.steps[0].weight_norms, value)
    figures = dict.fromkeys(("loss", "lr", "grad_norm", "clip_factor", "loss_scale"), value)
    for changes in (figures, {"weight_norms": norms}, {"update_norms": norms}):
        steps = (msgspec.structs.replace(trace.steps[0], **changes), *trace.steps[1:])
        assert data_of(msgspec.structs.replace(trace, steps=steps))["training"]


def test_a_chart_says_when_it_leaves_passes_or_clips_out():
    source = """
        w = torch.ones(2, requires_grad=True)
        optimizer, scaler = torch.optim.SGD([w], lr=0.1), torch.amp.GradScaler("cpu", init_scale=8)
        for step in range(15):
            for _ in range(2):
                scaler.scale(w.sum() * (100 if step == 12 else 1)).backward()
            scaler.unscale_(optimizer)
            nn.utils.clip_grad_norm_([w], 10)
            scaler.step(optimizer); scaler.update(); optimizer.zero_grad()
    """
    assert charts_of(trace_of(source))["loss"]["about"] == "by pass, unscaled, each step's last pass"
    assert charts_of(trace_of(source, every=10))["gradient"]["about"].endswith("nothing where it was seen")


def test_a_loss_that_was_not_scaled_is_not_divided_by_the_scale():
    source = """
        w, losses = torch.ones(2, requires_grad=True), []
        optimizer, scaler = torch.optim.SGD([w], lr=0.1), torch.amp.GradScaler("cpu", init_scale=8)
        for step in range(4):
            losses += scaler.scale(w.square().sum()), w.sum()
            losses[-2].backward(); losses[-1].backward()
            scaler.step(optimizer); scaler.update(); optimizer.zero_grad()
    """
    line = charts_of(trace_of(source))["loss"]["figure"]["data"][0]
    assert line["y"] == pytest.approx([loss.item() for loss in plain(program(source))["losses"]], rel=1e-3)
