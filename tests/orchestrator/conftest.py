import shutil

import pytest

PATIENCE_MS = 60_000


@pytest.fixture
def page():
    playwright = pytest.importorskip("playwright.sync_api")
    chromium = shutil.which("chromium") or shutil.which("chromium-browser") or pytest.skip("needs chromium")
    with playwright.sync_playwright() as driver:
        only_loopback = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
        browser = driver.chromium.launch(executable_path=chromium, args=["--disable-gpu", only_loopback])
        page = browser.new_page(viewport={"width": 1900, "height": 1100})
        page.context.set_default_timeout(PATIENCE_MS)
        yield page
        browser.close()
