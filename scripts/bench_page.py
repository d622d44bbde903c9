"""Measures the page in Chromium, on a warm server. docs/performance.md has the method."""

import statistics
import tempfile
from pathlib import Path

import msgspec
from playwright.sync_api import Locator, Page, sync_playwright

import explorer
from explorer.draw.pictures.browser import find_browser
from explorer.presets import PRESETS
from explorer.presets.examples import EXAMPLES
from scripts import workloads
from scripts.bench_recorder import recorded
from scripts.serving import APP, serving

TARGETS = "Targets: a change or opening a group 500 ms; 50 steps 1,000 ms; an upload 1,500 ms; a click 50 ms; 20 frames"
LARGE_PROGRAMS = {
    "a chain of 1,950 nodes": """w, h = torch.tensor(0.9, requires_grad=True), torch.tensor(1.0)
for _ in range(650):
    h = torch.tanh(h * w + 0.1)
h.backward()""",
    "300 leaves": """ws = [torch.randn(3, requires_grad=True) for _ in range(300)]
sum((w * w).sum() for w in ws).backward()""",
    "a seventh derivative": """w = torch.tensor(0.5, requires_grad=True)
y = torch.tanh(w)
for _ in range(7):
    y, = torch.autograd.grad(y, w, create_graph=True)""",
    "100 steps of Adam": """m = nn.Sequential(nn.Linear(2, 8), nn.Tanh(), nn.Linear(8, 8), nn.Tanh(), nn.Linear(8, 1))
x, y = torch.randn(16, 2), torch.randn(16, 1)
optimizer = torch.optim.Adam(m.parameters())
for _ in range(100):
    optimizer.zero_grad()
    F.mse_loss(m(x), y).backward()
    optimizer.step()""",
}
# From the user's action to the frame after the viewer for a new page is in place, with every chart that can be seen.
_WATCH = """() => {
  const old = document.querySelector(".viewer");
  const frame = () => new Promise(requestAnimationFrame);
  const isOnShow = (plot) =>
    plot.clientHeight && plot.getBoundingClientRect().top < plot.closest(".panel").getBoundingClientRect().bottom;
  const actions = ["pointerup", "keydown", "change"];
  const acted = new Promise((resolve) => actions.forEach((name) => addEventListener(name, resolve, true)));
  window.drawn = acted.then(async ({ timeStamp }) => {
    while ([old, null].includes(document.querySelector(".viewer"))) await frame();
    while ([...document.querySelectorAll(".plot:empty")].some(isOnShow)) await frame();
    await frame();
    return performance.now() - timeStamp;
  });
}"""
_CLICK = """async (element) => {
  const start = performance.now();
  element.dispatchEvent(new MouseEvent("click", { bubbles: true }));
  await new Promise((resolve) => requestAnimationFrame(() => setTimeout(resolve)));
  return performance.now() - start;
}"""
_FRAMES = """async () => {
  document.querySelector(".play").click();
  let frames = 0;
  const start = performance.now();
  for (; performance.now() - start < 4000; frames++) await new Promise(requestAnimationFrame);
  return frames / 4;
}"""


def say(what: str, milliseconds: list[float]) -> None:
    print(f"{what}: median {statistics.median(milliseconds):.0f} ms, slowest {max(milliseconds):.0f} ms", flush=True)


def redraw(page: Page, control: Locator, key: str = "") -> float:
    page.wait_for_timeout(700)
    page.evaluate(_WATCH)
    control.press(key) if key else control.click()
    return float(page.evaluate("window.drawn"))


def presets(page: Page, url: str) -> None:
    sidebar = page.get_by_test_id("stSidebar")
    for key in sorted(PRESETS, key="faults".__eq__):  # Warms the server, which then makes the default pages.
        page.goto(f"{url}/?preset={key}&seed=1")
        page.wait_for_selector(".viewer")
    say(
        "preset change, to a default page that the server made ahead",
        [
            redraw(page, sidebar.get_by_text(preset.title, exact=True))
            for preset in reversed(PRESETS.values())
            if preset.key != "faults"
        ],
    )
    say(
        "control change",
        [
            redraw(page, sidebar.get_by_text(label, exact=True))
            for label in ("External buffer", "Summed loss", "Sum loss", "autograd.grad", "In place")
        ],
    )
    say("experiment", [redraw(page, sidebar.get_by_text(asked.question)) for asked in PRESETS["linear"].experiments])
    for key in PRESETS:
        page.goto(f"{url}/?preset={key}&seed=2")
        page.wait_for_selector(".viewer .box")
        say(f"{key}, new seed", [redraw(page, sidebar.get_by_test_id("stNumberInputStepUp")) for _ in range(3)])
    for query in (
        "preset=linear",
        "preset=cosine-similarity",
        "preset=matmul-deepcopy",
        "preset=sigmoid-chain&depth=12",
    ):
        page.goto(f"{url}/?{query}")
        page.wait_for_selector(".viewer .main-svg")
        say(f"{query}, change to 50 steps", [redraw(page, sidebar.get_by_role("slider", name="Steps"), "End")])
    for query in ("preset=linear&steps=50", "preset=cosine-similarity&steps=50", "preset=transformer"):
        page.goto(f"{url}/?{query}")
        page.wait_for_selector(".viewer .main-svg")
        page.wait_for_timeout(700)
        say(f"{query}, click to inspector", [box.evaluate(_CLICK) for box in page.locator(".box").all()])
        print(f"{query}, playback: {page.evaluate(_FRAMES):.0f} frames a second")


def largest_transformer(page: Page, url: str) -> None:
    sidebar = page.get_by_test_id("stSidebar")
    times: dict[str, list[float]] = {"Blocks": [], "Steps": []}
    for seed in range(10, 15):  # Another each time, or the server's cache would answer.
        page.goto(f"{url}/?preset=transformer&seed={seed}")
        page.wait_for_selector(".viewer .main-svg")
        for name, taken in times.items():
            taken.append(redraw(page, sidebar.get_by_role("slider", name=name), "End"))
    for name, taken in times.items():
        say(f"transformer, {name} to 6", taken)


def playground(page: Page, url: str) -> None:
    page.goto(f"{url}/?preset=playground")
    page.wait_for_selector(".viewer .main-svg")
    sidebar, editor = page.get_by_test_id("stSidebar"), page.get_by_label("Program")
    say("Playground, nudge", [redraw(page, sidebar.get_by_role("button", name="Nudge")) for _ in range(5)])
    titles = [example.title for example in EXAMPLES.values()][1:]
    say("Playground, starting point", [redraw(page, sidebar.get_by_text(title, exact=True)) for title in titles])
    programs = [example.code for example in EXAMPLES.values()]
    programs += [preset.source(preset.settings()[0]) for preset in PRESETS.values() if preset.editable]
    edits = []
    for program in programs:
        editor.fill(f"{program}# edited")
        edits.append(redraw(page, page.get_by_role("button", name="Run", exact=True)))
    say("Playground, edit", edits)
    for name, program in LARGE_PROGRAMS.items():
        edits = []
        for seed in range(3):  # Another each time, or the server's cache would answer.
            editor.fill(f"torch.manual_seed({seed})\n{program}")
            edits.append(redraw(page, page.get_by_role("button", name="Run", exact=True)))
        say(f"Playground near its limits, {name}", edits)


def uploads(page: Page, url: str, folder: Path) -> None:
    for name in ("gpt2", "rnn"):
        trace, first_view = recorded(getattr(workloads, name)()), []
        for attempt in range(3):  # Another title each time, or the server's cache would answer.
            explorer.save(msgspec.structs.replace(trace, title=f"{name} {attempt}"), folder / "run.gradtrace")
            page.goto(f"{url}/?preset=upload")
            page.wait_for_selector("input[type=file]", state="attached")
            page.wait_for_timeout(1000)
            page.evaluate(_WATCH)
            page.set_input_files("input[type=file]", folder / "run.gradtrace")
            first_view.append(page.evaluate("window.drawn"))
        say(f"{name}, upload to first view", first_view)
        closed = page.locator(
            ".group:not(.open):has(.shadow) .toggle, .group:not(.open)[aria-label*='step'] .toggle, "
            ".group:not(.open)[aria-label*='Block'] .toggle"
        )
        say(f"{name}, opening a group", [closed.first.evaluate(_CLICK) for _ in range(4)])


def main() -> None:
    print(TARGETS)
    with serving(APP) as server, sync_playwright() as playwright, tempfile.TemporaryDirectory() as folder:
        page = playwright.chromium.launch(executable_path=find_browser()).new_page(
            viewport={"width": 1440, "height": 900}
        )
        presets(page, server.url)
        largest_transformer(page, server.url)
        playground(page, server.url)
        uploads(page, server.url, Path(folder))


if __name__ == "__main__":
    main()
