"""A headless Chromium that talks to loopback only."""

import pytest
from playwright.sync_api import sync_playwright

from flow_defs_tests.servers.processes import program

_FLAGS = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]


@pytest.fixture(scope="module")
def browser():
    """Not for the whole session: while Playwright runs, asyncio.run cannot be called in this thread."""
    with sync_playwright() as playwright:
        chromium = playwright.chromium.launch(executable_path=program("chromium", "chromium"), args=_FLAGS)
        yield chromium
        chromium.close()


@pytest.fixture
def new_page(browser):
    """Makes pages that share nothing with each other."""
    contexts = []

    def make(**options):
        contexts.append(browser.new_context(viewport={"width": 1500, "height": 950}, **options))
        contexts[-1].set_default_timeout(60_000)
        return contexts[-1].new_page()

    yield make
    for context in contexts:
        context.close()


@pytest.fixture
def page(new_page):
    return new_page()
