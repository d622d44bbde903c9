"""Makes every picture in the docs from the real product."""

import io
import subprocess
import sys

from PIL import Image
from playwright.sync_api import sync_playwright

from explorer.draw.pictures.browser import find_browser
from scripts.serving import APP, ROOT, serving

FOLDER = ROOT / "docs" / "images"
EXPORTS = {"accumulation.gif": "preset:linear", "graph.png": "preset:faults"}
PAGES = {
    "finding.png": ("preset=transformer&mask=off-by-one", "dark"),
    "full-batch.png": ("preset=full-batch&uneven=on", "light"),
}


def shrink(png: bytes, name: str, width: int) -> None:
    image = Image.open(io.BytesIO(png)).convert("RGB")
    image.thumbnail((width, 10 * width), Image.Resampling.LANCZOS)
    image.quantize(255, Image.Quantize.MAXCOVERAGE, kmeans=3, dither=Image.Dither.NONE).save(
        FOLDER / name, optimize=True
    )


def main() -> None:
    FOLDER.mkdir(exist_ok=True)
    for name, target in EXPORTS.items():
        subprocess.run([sys.executable, "-m", "explorer", "export", target, "-o", FOLDER / name], check=True)
    shrink((FOLDER / "graph.png").read_bytes(), "graph.png", 900)
    with serving(APP) as server, sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=find_browser())
        for name, (query, theme) in PAGES.items():
            page = browser.new_page(viewport={"width": 1440, "height": 900})
            page.emulate_media(color_scheme="dark" if theme == "dark" else "light")
            page.goto(f"{server.url}/?{query}")
            page.wait_for_selector(".viewer .box")
            page.wait_for_timeout(2000)
            shrink(page.screenshot(), name, 1440)


if __name__ == "__main__":
    main()
