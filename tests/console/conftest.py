import os

import pytest
from console.visiting import Console
from services import require_service

CHROMIUM = "/usr/bin/chromium"


@pytest.fixture
def console(site):
    """`wal-gateway console`, for olga. Start it once the log exists."""
    require_service()
    console = Console(site)
    yield console
    assert "Traceback" not in console.output, console.output


@pytest.fixture(scope="module")
def browser():
    """Not for the session: while Playwright is open, no other event loop can run on this thread."""
    playwright = pytest.importorskip("playwright.sync_api", reason="install playwright")
    if not os.path.exists(CHROMIUM):
        pytest.skip(f"there is no {CHROMIUM}: install Debian's chromium")
    playwright.expect.set_options(timeout=30_000)
    with playwright.sync_playwright() as driver:
        # No name resolves, so that the browser can reach nothing but the test's own servers.
        rules = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
        yield driver.chromium.launch(executable_path=CHROMIUM, args=[rules])


@pytest.fixture
def page(browser):
    """No page may raise, break its own content policy or ask another host for anything."""
    faults = []
    with browser.new_context() as context:
        page = context.new_page()
        page.on("pageerror", lambda error: faults.append(error))
        page.on("console", lambda said: "Security Policy" in said.text and faults.append(said.text))
        page.on("request", lambda sent: "//127.0.0.1:" in sent.url or faults.append(sent.url))
        yield page
    assert faults == []
