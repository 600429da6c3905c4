"""Real Chromium, with the network off."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import pytest
from playwright.sync_api import Browser, Locator, Page, expect, sync_playwright

from ortwatch.db.database import Database
from ortwatch.overview.page import overview_html
from ortwatch.overview.queries import read_overview
from ortwatch.records.request import EVERYTHING, Selection

DESKTOP, PHONE = {"width": 1280, "height": 900}, {"width": 360, "height": 740}
_SETTINGS = {"offline": True, "viewport": DESKTOP, "timezone_id": "UTC"}
expect.set_options(timeout=60_000)


def write_page(database: Database, file: Path, selection: Selection = EVERYTHING, opens_on: int | None = None) -> Path:
    file.write_text(overview_html(read_overview(database, selection), opens_on), encoding="utf-8")
    return file


@contextmanager
def chromium() -> Iterator[Browser]:
    """Playwright keeps an event loop running in this thread meanwhile, so close it before Prefect is used."""
    if not (program := shutil.which("chromium")):
        pytest.skip("chromium isn't on PATH")
    flags = ["--disable-background-networking", "--no-proxy-server", "--host-resolver-rules=MAP * ~NOTFOUND"]
    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=program, args=flags) as browser:
        browser.new_context(**_SETTINGS)  # A window costs over a second, so pages share this one where they can.
        yield browser


@contextmanager
def opened(browser: Browser, file: Path, fragment: str = "", **settings: object) -> Iterator[Page]:
    """The page once its first view is drawn. Any complaint in its console, dialog or request fails the block."""
    trouble = []
    with browser.new_page(**_SETTINGS | settings) if settings else browser.contexts[0].new_page() as page:
        page.set_default_timeout(60_000)
        page.on("console", lambda message: message.type in ("error", "warning") and trouble.append(message.text))
        page.on("pageerror", lambda error: trouble.append(error.stack))
        page.on("dialog", lambda dialog: (trouble.append(dialog.message), dialog.dismiss()))
        page.on("request", lambda request: request.url.startswith(file.as_uri()) or trouble.append(request.url))
        try:
            page.goto(file.as_uri() + fragment)
            page.wait_for_selector("body[data-ready]")
            yield page
        finally:
            assert not trouble, trouble


def visit(page: Page, fragment: str) -> None:
    """Go to another view of the open page, and wait until it is shown."""
    page.evaluate(
        """fragment => location.hash === fragment || new Promise(shown => {
            addEventListener("hashchange", () => shown(), {once: true});
            location.hash = fragment;
        })""",
        fragment,
    )


def drawn(page: Page) -> Locator:
    """The page's first chart, once it is drawn."""
    chart = page.locator("div.chart").first
    chart.scroll_into_view_if_needed()
    expect(chart).to_have_attribute("data-drawn", "")
    return chart
