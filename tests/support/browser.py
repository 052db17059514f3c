"""The Chromium on PATH, driven by Playwright. Tests that use it are marked `services`."""

import shutil
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

DESKTOP = {"width": 1280, "height": 900}
PHONE = {"width": 375, "height": 740}
AXE = Path(__file__).parents[2] / ".venv-axe/node_modules/axe-core/axe.min.js"


@dataclass
class Visit:
    page: object
    requests: list = field(default_factory=list)
    """The URL of everything that the page asked for, itself included."""
    errors: list = field(default_factory=list)
    """Console errors, which is where a blocked request shows, uncaught exceptions and dialogs."""

    def scrolls_sideways(self):
        return self.page.evaluate("document.documentElement.scrollWidth > document.documentElement.clientWidth")

    def accessibility_faults(self):
        """Those that axe-core calls serious or critical, each with the elements that have it."""
        assert AXE.exists(), "axe-core is not installed. .ci/run has the command."
        self.page.evaluate(AXE.read_text(encoding="utf-8"))
        found = self.page.evaluate("axe.run({resultTypes: ['violations'], preload: false})")["violations"]
        serious = (fault for fault in found if fault["impact"] in ("serious", "critical"))
        return {fault["id"]: [node["html"][:120] for node in fault["nodes"][:5]] for fault in serious}


@contextmanager
def chromium():
    from playwright.sync_api import sync_playwright

    executable = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
    assert executable, "These tests need chromium on PATH."
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=executable)
        try:
            yield browser
        finally:
            browser.close()


@contextmanager
def visit(browser, url, viewport=DESKTOP, scheme="light", **options):
    """Opens `url` in a fresh profile. `scheme` is "light" or "dark"."""
    context = browser.new_context(viewport=viewport, color_scheme=scheme, **options)
    try:
        page = context.new_page()
        seen = Visit(page)

        def on_console(message):
            if message.type == "error":
                seen.errors.append(message.text)

        def on_dialog(dialog):
            seen.errors.append(f"dialog: {dialog.message}")
            dialog.dismiss()

        page.on("request", lambda request: seen.requests.append(request.url))
        page.on("pageerror", lambda error: seen.errors.append(str(error)))
        page.on("console", on_console)
        page.on("dialog", on_dialog)
        page.goto(url)
        yield seen
    finally:
        context.close()


def expect(locator):
    """Playwright's, with patience for a busy machine. Collecting the default tests must not need Playwright."""
    from playwright import sync_api

    sync_api.expect.set_options(timeout=30_000)
    return sync_api.expect(locator)
