import contextlib
import re
import subprocess
import sys
import time

import msgspec
import pytest
from playwright.sync_api import expect

from explorer.trace import file as trace_file
from scripts.serving import APP, serving
from tests.support import LAG, ROOT, preset_trace, program, trace_of

EXPLORER = [sys.executable, "-m", "explorer"]
# It runs as many passes as the test allows, in a file beside it. From pass 100 on, it forgets to clear.
GATED = """
    import pathlib, time
    gate = pathlib.Path(__file__).with_name("gate")
    model = nn.Sequential(*(nn.Sequential(nn.Linear(4, 4), nn.Tanh()) for _ in range(8)))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    for step in range(1, 1000):
        while step > int(gate.read_text() or 0):
            time.sleep(0.05)
        if step < 100:
            optimizer.zero_grad()
        loss = model(torch.randn(3, 4)).square().mean()
        loss.backward()
        optimizer.step()
"""
ONE_PASS = "import os, time\nw = torch.ones(1, requires_grad=True)\n(w * 3).backward()\n"
# It dies as soon as its pass is in the file.
KILLED = f"""{ONE_PASS}
import pathlib, sys
from explorer.trace import file
output = pathlib.Path(sys.orig_argv[sys.orig_argv.index("-o") + 1])
while not file.load(output).passes:
    time.sleep(0.1)
os.kill(os.getpid(), 9)
"""


def write_script(folder, body):
    allow(folder, 3)
    (folder / "train.py").write_text(program(body))
    return folder / "train.py"


def allow(folder, passes):
    (folder / "gate").write_text(str(passes))


def viewing(target, *flags):
    return serving([*EXPLORER, "view", "--no-browser", "--port", "PORT", *flags, target])


def press(page, name):
    page.get_by_test_id("stSidebar").get_by_role("button", name=name).click()


def picture(page):
    """The camera, the open groups, the selection and the scroll position."""
    return page.evaluate(
        """[
            document.querySelector(".scene").style.transform,
            [...document.querySelectorAll(".box.open")].map((box) => box.dataset.part),
            document.querySelector(".box.selected").dataset.part,
            document.querySelector(".source .lines").scrollTop,
        ]"""
    )


@contextlib.contextmanager
def recording(script, output):
    process = subprocess.Popen([*EXPLORER, "record", script, "-o", output], cwd=ROOT)
    try:
        while not output.exists():
            assert process.poll() is None
            time.sleep(0.1)
        yield process
    finally:
        process.kill()
        process.wait()


def test_new_passes_and_findings_leave_the_selection_and_the_camera(tmp_path, visit):
    with viewing(write_script(tmp_path, GATED)) as server:
        page = visit(server.url)
        caption = page.locator(".caption")
        expect(caption).to_contain_text("Pass 3:")
        expect(page.locator(".state")).to_have_text("recording")
        page.get_by_label("Hide reshapes").check()
        page.get_by_label("Leaf", exact=True).select_option(label="model.3.0.bias")
        page.get_by_role("button", name="All leaves").click()
        page.get_by_label("Zoom in").click()
        page.locator(".source .lines").evaluate("lines => lines.scrollTop = 31")
        before = picture(page)

        allow(tmp_path, 80)
        expect(caption).to_contain_text("Pass 80:")
        expect(page.locator(".finding")).to_have_count(0)
        assert picture(page) == before

        allow(tmp_path, 110)
        expect(caption).to_contain_text("Pass 110:")
        expect(page.locator(".finding")).to_have_attribute("aria-pressed", "false")
        expect(page.locator(".overview")).to_be_visible()
        expect(page.get_by_label("Hide reshapes")).to_be_checked()
        expect(page.locator(".inspector h2")).to_have_text("model.3.0.bias")
        assert picture(page) == before

        page.get_by_label("Previous node").click()
        moment = caption.text_content()
        allow(tmp_path, 120)
        expect(page.locator("h1")).to_contain_text("120 backward calls")
        expect(caption).to_have_text(moment)

        allow(tmp_path, 300)
        expect(page.locator(".state")).to_contain_text("held")
        expect(caption).to_have_text(moment)
        page.wait_for_function("document.querySelector('.viewer').store.withheld.headline.startsWith('300 ')")
        press(page, "Stop")
        expect(page.locator(".state")).to_have_text("stopped")
        expect(page.locator("h1")).to_contain_text("300 backward calls")
        expect(caption).to_contain_text(re.compile(r"Pass 1[01]\d:"))  # The nearest that was kept.
        expect(page.locator(".inspector h2")).to_have_text("model.3.0.bias")


GROWING = """
    import pathlib, time
    gate = pathlib.Path(__file__).with_name("gate")
    cell, head = nn.RNNCell(4, 4), nn.Linear(4, 1)
    for step in range(1, 1000):
        while step > int(gate.read_text() or 0):
            time.sleep(0.05)
        state = None
        for item in torch.randn(step, 2, 4):
            state = cell(item, state)
        score = head(state)
        score.sum().backward()
"""


@pytest.mark.parametrize("opened", [False, True])
def test_a_graph_that_changes_leaves_the_selection_and_the_camera(tmp_path, visit, opened):
    with viewing(write_script(tmp_path, GROWING)) as server:
        page = visit(server.url)
        expect(page.locator(".caption")).to_contain_text("Pass 3:")
        selected = page.locator(".box.selected")
        page.locator(".box", has_text="head").first.click(position={"x": 20, "y": 12})
        if opened:
            page.keyboard.press("Enter")
        page.get_by_label("Zoom in").click()
        title, place = page.locator(".inspector h2").text_content(), selected.bounding_box()
        for passes in (5, 12):
            allow(tmp_path, passes)
            expect(page.locator(".caption")).to_contain_text(f"Pass {passes}:")
            expect(page.locator(".inspector h2")).to_have_text(title)
            assert ("open" in selected.get_attribute("class")) == opened
            assert selected.bounding_box() == pytest.approx(place, abs=12)


def test_end_follows_again_after_a_finding_was_chosen(tmp_path, visit):
    script = write_script(tmp_path, GATED)
    allow(tmp_path, 110)
    with viewing(script) as server:
        page = visit(server.url)
        expect(page.locator("h1")).to_contain_text("110 backward calls")
        finding = page.locator(".finding")
        finding.click()
        if finding.get_attribute("aria-pressed") == "false":  # The page may have opened on it.
            finding.click()
        page.keyboard.press("End")
        allow(tmp_path, 120)
        expect(page.locator(".caption")).to_contain_text("step 120")


def test_the_page_is_held_at_a_pass_that_the_trace_drops(tmp_path, visit):
    script = write_script(tmp_path, GATED.replace("step < 100", "True"))
    allow(tmp_path, 200)
    with viewing(script) as server:
        page = visit(server.url)
        expect(page.locator("h1")).to_contain_text("200 backward calls fed 200")
        page.locator(".viewer").evaluate("({ store }) => store.go(store.passStop - 9)")
        chosen = page.locator(".caption").text_content()
        allow(tmp_path, 300)
        expect(page.locator(".state")).to_contain_text("held")
        expect(page.locator(".caption")).to_have_text(chosen)
        page.locator("h1").click()
        page.keyboard.press("End")
        expect(page.locator("h1")).to_contain_text("300 backward calls")
        expect(page.locator(".state")).to_have_text("recording")


def test_steps_are_still_followed_after_a_moment_between_a_pass_and_its_step(tmp_path, visit):
    held = "while step == 4 == int(gate.read_text() or 4): time.sleep(0.05)\n        optimizer.step()"
    script = write_script(tmp_path, GATED.replace("optimizer.step()", held))
    with viewing(script) as server:
        page = visit(server.url)
        expect(page.locator("h1")).to_contain_text("3 backward calls")
        expect(page.locator(".track .mark.step")).to_have_count(3)
        page.locator("h1").click()
        page.keyboard.press("End")
        expect(page.locator(".caption")).to_contain_text("step 3")
        allow(tmp_path, 4)
        expect(page.locator(".caption")).to_contain_text("Pass 4")
        allow(tmp_path, 6)
        expect(page.locator(".caption")).to_contain_text("step 6")


def test_the_run_is_followed_once_the_finding_that_it_opened_on_has_gone(tmp_path, visit):
    script = write_script(tmp_path, GATED.replace("model(torch", "(model if step > 3 else model[:4])(torch"))
    with viewing(script) as server:
        page = visit(server.url)
        expect(page.locator("h1")).to_contain_text("3 backward calls")
        page.reload()
        expect(page.locator(".finding[aria-pressed=true]")).to_contain_text("unused-parameter")
        allow(tmp_path, 9)
        expect(page.locator(".caption")).to_contain_text("Pass 9")


def test_the_run_is_followed_under_a_lens_that_rests_before_backward(tmp_path, visit):
    with viewing(write_script(tmp_path, GATED)) as server:
        page = visit(server.url)
        expect(page.locator(".caption")).to_contain_text("Pass 3:")
        page.get_by_label("Lens").select_option(label="Memory")
        expect(page.locator(".caption")).to_contain_text("node 0 of")
        allow(tmp_path, 9)
        expect(page.locator(".caption")).to_contain_text(re.compile("Pass 9:.* node 0 of"))
        expect(page.get_by_label("Lens")).to_have_value("memory")


def test_a_file_is_followed_while_another_process_writes_it(tmp_path, visit):
    output = tmp_path / "run.gradtrace"
    with recording(write_script(tmp_path, GATED), output) as writer, viewing(output) as server:
        page = visit(server.url)
        expect(page.locator(".caption")).to_contain_text("Pass 3:")
        expect(page.locator(".state")).to_have_text("recording")
        expect(page.locator(".cut-short")).to_have_count(0)
        allow(tmp_path, 7)
        expect(page.locator(".caption")).to_contain_text("Pass 7:")
        writer.kill()
        expect(page.locator(".state")).to_have_text("cut short")


def test_stop_ends_a_loop_with_a_bare_except_and_is_no_crash(tmp_path, visit):
    loop = "while True:\n    try:\n        (w * 3).backward()\n        time.sleep(0.2)\n    except:\n        pass"
    with viewing(write_script(tmp_path, ONE_PASS + loop)) as server:
        page = visit(server.url)
        expect(page.locator("h1")).to_contain_text("backward calls")
        press(page, "Stop")
        expect(page.locator(".state")).to_have_text("stopped")
        expect(page.get_by_role("button", name="Record again")).to_be_visible()
        expect(page.locator(".finding.error, .raised, .cut-short")).to_have_count(0)


def test_a_killed_script_shows_its_trace_and_the_likely_cause(tmp_path, visit):
    with viewing(write_script(tmp_path, KILLED)) as server:
        page = visit(server.url)
        expect(page.locator(".cut-short")).to_contain_text("ran out of memory")
        expect(page.locator(".state")).to_have_text("cut short")
        expect(page.locator("h1")).to_contain_text("w.grad = 3")


def test_a_killed_run_s_file_opens_by_upload(tmp_path, visit):
    output = tmp_path / "run.gradtrace"
    with recording(write_script(tmp_path, KILLED), output) as writer:
        writer.wait()
    assert trace_file.load(output).ending == "open"
    with serving(APP) as server:
        page = visit(f"{server.url}/?preset=upload")
        page.set_input_files("input[type=file]", output)
        expect(page.locator(".state")).to_have_text("cut short")
        expect(page.locator("h1")).to_contain_text("w.grad = 3")


def test_the_graph_appears_with_the_first_full_pass(tmp_path, visit):
    with viewing(write_script(tmp_path, GATED), "--start-at", "6", "--every", "5") as server:
        page = visit(server.url)
        expect(page.locator("h1")).to_contain_text("3 backward calls fed 3 optimizer steps")
        expect(page.locator(".graph")).to_have_count(0)
        allow(tmp_path, 14)
        expect(page.locator("h1")).to_contain_text("14 backward calls fed 14 optimizer steps")
        expect(page.locator(".mark.gap").first).to_have_text("5 watched lightly")


def test_a_browser_that_lags_is_still_led_to_the_worker_with_a_pass(tmp_path, visit):
    path = tmp_path / "run.gradtrace"
    busy = preset_trace("sigmoid-chain")
    idle = trace_of("pass")
    trace_file.save(msgspec.structs.replace(idle, workers=1), path)
    trace_file.save(idle, trace_file.rank_path(path, 0))
    with viewing(path) as server:
        page = visit("about:blank")
        page.add_init_script(LAG)
        page.goto(server.url)
        expect(page.locator("h1")).to_contain_text("spawned 1 worker")
        trace_file.save(busy, trace_file.rank_path(path, 0))
        expect(page.locator("h1")).to_contain_text("0.1193")


def test_each_worker_can_be_chosen(tmp_path, visit):
    body = """
        def work(rank):
            w = torch.ones(1, requires_grad=True)
            (w * (rank + 5)).backward()
        if __name__ == "__main__":
            torch.multiprocessing.spawn(work, nprocs=2)
    """
    with viewing(write_script(tmp_path, body)) as server:
        page = visit(server.url)
        expect(page.get_by_role("button", name="Record again")).to_be_visible()
        expect(page.locator("h1")).to_contain_text("w.grad = 5")
        for name, headline in [("Rank 1", "w.grad = 6"), ("Main process", "spawned 2 workers")]:
            page.get_by_test_id("stSelectbox").get_by_role("combobox").click()
            page.get_by_role("option", name=name).click()
            expect(page.locator("h1")).to_contain_text(headline)
