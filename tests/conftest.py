import os

import pytest
from hypothesis import HealthCheck, settings

from explorer.draw.pictures.browser import SETTING, find_browser

os.environ["AUTOGRAD_EXPLORER_RAISE"] = "1"  # Here and in every child, an error in the recorder fails the test.

settings.register_profile(
    "quick", derandomize=True, deadline=None, database=None, max_examples=60, suppress_health_check=list(HealthCheck)
)
settings.load_profile("quick")

PATIENCE = 120_000  # Milliseconds that a browser test waits for one condition. Only a busy machine needs them.


def pytest_addoption(parser):
    parser.addoption("--firefox", metavar="PATH", help="run the browser tests in this Firefox")


@pytest.fixture(scope="session")
def chromium():
    if not (path := find_browser()):
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"no Chromium on PATH, and {SETTING} is not set")
    return path


@pytest.fixture(scope="module")
def browser(chromium, pytestconfig):
    from playwright.sync_api import expect, sync_playwright

    expect.set_options(timeout=PATIENCE)
    with sync_playwright() as playwright:
        if firefox := pytestconfig.getoption("firefox"):  # An ordinary build, driven over WebDriver BiDi.
            yield playwright.firefox.launch(channel="moz-firefox", executable_path=firefox)
        else:
            yield playwright.chromium.launch(executable_path=chromium)


@pytest.fixture
def visit(browser):
    """Opens pages. Any script error, dialog, or request to another host fails the test."""
    contexts, problems = [], []

    def open_page(url, width=1440, height=900, **options):
        contexts.append(browser.new_context(viewport={"width": width, "height": height}, **options))
        page = contexts[-1].new_page()
        page.set_default_timeout(PATIENCE)
        own = ("http://127.0.0.1:", "file:", "data:", "blob:", "about:")
        page.on("pageerror", lambda error: problems.append(error.stack or error.message))
        page.on("dialog", lambda dialog: (problems.append(dialog.message), dialog.dismiss()))
        page.on("request", lambda request: request.url.startswith(own) or problems.append(request.url))
        page.goto(url)
        return page

    yield open_page
    for context in contexts:
        context.close()
    assert problems == []
