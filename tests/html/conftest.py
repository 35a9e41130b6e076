import pytest
from support import require_program
lazy from playwright.sync_api import sync_playwright

BROWSER_ARGUMENTS = ["--disable-gpu", "--disable-quic", "--disable-background-networking"]


@pytest.fixture(scope="module")
def browser():
    program = require_program("chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=BROWSER_ARGUMENTS)
