import pytest
from playwright.sync_api import sync_playwright

from tests.support.programs import require_program


@pytest.fixture(scope="module")
def browser():
    chromium = require_program("chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


@pytest.fixture
def open_report(browser):
    """Yield a function that opens a project's HTML report. Fail on any console message, error or extra request."""
    page, errors = browser.new_page(), []
    page.on("console", lambda message: errors.append(message.text))
    page.on("pageerror", errors.append)
    page.on("request", lambda request: request.url.endswith("/report.html") or errors.append(request.url))

    def load_report(project, *arguments):
        page.goto(
            project.write("report.html", project.run_gate("check", "--format", "html", *arguments).stdout).as_uri()
        )
        return page

    yield load_report
    page.close()
    assert not errors
