"""Stills and animations of the viewer, taken in a headless Chromium."""

import contextlib
import io
import math
import os
import shutil
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from explorer.draw import page as documents
from explorer.draw.pictures import story
from explorer.draw.theme import PALETTES

if TYPE_CHECKING:
    from PIL.Image import Image
    from playwright.sync_api import Browser, Page

SETTING = "AUTOGRAD_EXPLORER_BROWSER"
_NAMES = ("chromium", "chromium-browser", "google-chrome", "google-chrome-stable", "chrome", "msedge")
_PARTS = {"graph": ".graph", "chart": ".charts", "viewer": ".viewer"}
_WINDOW: Any = {"width": 1200, "height": 860}
_STILL_SHARPNESS = 2.5
_PATIENCE = 300_000  # Milliseconds. A large page is slow on a busy machine.
_NO_CONTROLS = """
.ax :is(.search, .check, .zoom, .transport, .download, .panel-tools, .lens-picker) { display: none !important; }
.ax .tabs [aria-pressed=false] { display: none; }
.ax .charts select { appearance: none; }
"""


class BrowserError(RuntimeError):
    pass


def find_browser() -> str | None:
    return os.environ.get(SETTING) or next(filter(None, map(shutil.which, _NAMES)), None)


def check() -> None:
    """Raises BrowserError unless a browser starts."""
    with _launched():
        pass


def still(document: str, part: str) -> bytes:
    """A PNG of one part of the viewer, as it opens."""
    with _launched() as browser:
        page = _posed(browser, document, part, _STILL_SHARPNESS)
        page.evaluate("film.end()")
        return _photograph(page, part)


def animation(document: str, part: str, only_stop: int | None) -> bytes:
    """A GIF of the run's story, or of the pass at `only_stop`."""
    with _launched() as browser:
        page = _posed(browser, document, part, 1)
        frames = [(_photograph(page, part), milliseconds) for milliseconds in _poses(page, only_stop)]
    return _gif(frames)


def _poses(page: "Page", only_stop: int | None) -> Iterator[int]:
    """Takes the page through the story, and yields how long each pose is held."""
    outline = story.Outline(**page.evaluate("stop => film.outline(stop)", only_stop))
    for shot in story.shots(outline):
        page.evaluate("([stop, tick]) => film.show(stop, tick)", [shot.stop, shot.tick])
        yield shot.milliseconds
    page.evaluate("film.end()")
    yield story.ENDING


@contextlib.contextmanager
def _launched() -> Iterator["Browser"]:
    try:
        import PIL  # noqa: F401
        from playwright.sync_api import Error, sync_playwright
    except ImportError:
        raise BrowserError('This picture needs the "pictures" extra: pip install playwright pillow') from None
    with sync_playwright() as playwright:
        try:
            browser = playwright.chromium.launch(executable_path=find_browser())
        except Error:
            raise BrowserError(
                f"This picture needs Chromium or Chrome. Put one on PATH, or name it in {SETTING}."
            ) from None
        yield browser


def _posed(browser: "Browser", document: str, part: str, sharpness: float) -> "Page":
    """The viewer without its controls, and with a `film` from viewer/film.js."""
    page = browser.new_page(viewport=_WINDOW, device_scale_factor=sharpness, reduced_motion="reduce")
    page.set_default_timeout(_PATIENCE)
    page.set_content(document.replace("</style>", f"{_NO_CONTROLS}</style>", 1))
    page.wait_for_selector(".viewer")
    start = f"window.film = new Film(document.querySelector('.viewer'), '{part}');"
    page.add_script_tag(content=documents.viewer_script("film") + start, type="module")
    page.wait_for_function("() => window.film")
    page.wait_for_timeout(200)  # For Plotly's first drawing.
    return page


def _photograph(page: "Page", part: str) -> bytes:
    area = page.locator(_PARTS[part]).bounding_box()
    assert area
    margin = 10 if part == "viewer" else 0
    clip: Any = {"x": area["x"] - margin, "y": area["y"] - margin}
    clip |= {"width": area["width"] + 2 * margin, "height": area["height"] + 2 * margin}
    return page.screenshot(clip=clip, full_page=True)


def _gif(frames: list[tuple[bytes, int]]) -> bytes:
    from PIL import Image

    images = [Image.open(io.BytesIO(png)).convert("RGB") for png, _ in frames]
    palette = _palette(images)
    first, *rest = (image.quantize(palette=palette, dither=Image.Dither.NONE) for image in images)
    output = io.BytesIO()
    first.save(
        output, "GIF", save_all=True, append_images=rest, duration=[ms for _, ms in frames], loop=0, optimize=True
    )
    return output.getvalue()


def _palette(frames: list["Image"]) -> "Image":
    """One for all frames, so that only changes are stored. The themes' own colours stay exact."""
    from PIL import Image

    samples = [*frames[:: max(1, len(frames) // 4)], frames[-1]]
    sheet = Image.new("RGB", (frames[0].width, frames[0].height * len(samples)))
    for row, frame in enumerate(samples):
        sheet.paste(frame, (0, row * frame.height))
    exact = [bytes.fromhex(colour[1:]) for theme in PALETTES.values() for colour in theme.values()]
    room = 255 - len(exact)
    palette = sheet.quantize(room, Image.Quantize.MAXCOVERAGE, kmeans=3)
    found = bytes(palette.getpalette() or [])[: 3 * room]  # Older versions of Pillow pad it.
    colours = [found[start : start + 3] for start in range(0, len(found), 3)]
    # Pillow matches colours coarsely, so a near neighbour would win over the exact one.
    distinct = [colour for colour in colours if all(math.dist(colour, other) > 7 for other in exact)]
    palette.putpalette(b"".join(exact + distinct))
    return palette
