"""A headless Chromium that resolves no host but the loopback address."""

import shutil
from contextlib import contextmanager

import pytest
from playwright.sync_api import expect, sync_playwright

INJECTION_TEXT = "=1+1 <b id=injected>$x^{$"  # a spreadsheet formula, an HTML tag and invalid mathtext
CHROMIUM_PATH = shutil.which("chromium")
CHROMIUM_ARGUMENTS = [
    "--disable-background-networking",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]
TIMEOUT_MILLISECONDS = 60_000

requires_browser = pytest.mark.skipif(not CHROMIUM_PATH, reason="requires Chromium")


@contextmanager
def open_browser_page():
    """Launch Chromium, and yield a Playwright page with a viewport of 1280 × 800 pixels."""
    with (
        sync_playwright() as playwright,
        playwright.chromium.launch(executable_path=CHROMIUM_PATH, args=CHROMIUM_ARGUMENTS) as browser,
    ):
        expect.set_options(timeout=TIMEOUT_MILLISECONDS)
        page = browser.new_page(viewport={"width": 1280, "height": 800})
        page.set_default_timeout(TIMEOUT_MILLISECONDS)
        yield page
