"""The HTML report of a module's `history`, open in Chromium."""

import pytest

from tests.support.browser import DESKTOP, chromium, opened, write_page


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture(scope="module")
def file(history, tmp_path_factory):
    return write_page(history, tmp_path_factory.mktemp("page") / "report.html")


@pytest.fixture(scope="module")
def shared_page(browser, file):
    with opened(browser, file) as page:
        yield page


@pytest.fixture
def page(shared_page):
    """One page serves most of a module's tests, since each new one has to load Plotly."""
    shared_page.set_viewport_size(DESKTOP)
    return shared_page
