import sys

import pytest
from playwright.sync_api import expect

from benchmarks.harness import chromium, serving

PATIENCE = 60_000
expect.set_options(timeout=PATIENCE)


@pytest.fixture(scope="session")
def browser():
    with chromium() as program:
        yield program


@pytest.fixture
def new_page(browser):
    """Each page is another visitor. None may see a crash, or reach beyond this machine."""
    pages, requests = [], []

    def open_page():
        pages.append(browser.new_page(viewport={"width": 1440, "height": 1000}))
        pages[-1].set_default_timeout(PATIENCE)
        pages[-1].on("request", lambda request: requests.append(request.url))
        return pages[-1]

    yield open_page
    for page in pages:
        assert page.is_closed() or page.get_by_test_id("stException").count() == 0
        page.close()
    assert [url for url in requests if not url.startswith(("http://localhost", "data:", "blob:"))] == []


@pytest.fixture
def page(new_page):
    return new_page()


@pytest.fixture(scope="module")
def app(tmp_path_factory):
    """A fresh server for each file, as a new user has it: with nothing downloaded."""
    folder = tmp_path_factory.mktemp("app")
    with serving(
        [sys.executable, "-m", "fwcore", "app", "--port"], folder, {"FWCORE_DATA": str(folder / "data")}
    ) as address:
        yield address
