"""One tab, with real key presses and clicks, in Chromium or in Debian's Firefox, which Playwright cannot drive."""

import json
import shutil
import subprocess
import tempfile
from contextlib import contextmanager
from itertools import count

from tests.support.browser import chromium, visit
from tests.support.servers import free_port, is_listening, wait_until

_MIDDLE = """(() => {{ const part = document.querySelector({}); part.scrollIntoView({{block: "center"}});
  const box = part.getBoundingClientRect();
  const middle = [box.x + box.width / 2, box.y + box.height / 2].map(Math.round);
  return part.contains(document.elementFromPoint(...middle)) ? middle : null }})()"""


class Tab:
    def read(self, selector, name="value"):
        """None while the page is loading."""
        found = f"document.querySelector({json.dumps(selector)})?.{name}"
        return self.evaluate(f'(document.readyState === "complete" ? {found} : null) ?? null')

    def wait_for(self, selector, name="value", holding=""):
        try:
            return wait_until(lambda: holding in (found := self.read(selector, name) or "") and found, selector, 60)
        except AssertionError as error:
            raise AssertionError(f"{error} to hold {holding!r}, on: {self.read('body', 'innerText')}") from None

    def click(self, selector, times=1):
        """A button takes no click in the first moment that it is shown."""
        self.click_at(*wait_until(lambda: self.evaluate(_MIDDLE.format(json.dumps(selector))), selector, 60), times)


class ChromiumTab(Tab):
    def __init__(self, page):
        self.page, self.reload, self.type = page, page.reload, page.keyboard.type

    def evaluate(self, script):
        return self.page.wait_for_function(f"[{script}]").json_value()[0]  # which outlasts a page load

    def click_at(self, x, y, times):
        self.page.mouse.click(x, y, click_count=times, delay=30)


class FirefoxTab(Tab):
    """Over WebDriver BiDi."""

    def __init__(self, socket, url):
        self._socket, self._numbers, self._where = socket, count(1), {}
        self._send("session.new", capabilities={})
        self._where = {"context": self._send("browsingContext.getTree")["contexts"][0]["context"]}
        self._send("browsingContext.navigate", **self._where, url=url, wait="complete")

    def reload(self):
        self._send("browsingContext.reload", **self._where, wait="complete")

    def evaluate(self, script):
        asked = {"expression": f"JSON.stringify({script})", "target": self._where, "awaitPromise": False}
        return json.loads(self._send("script.evaluate", **asked)["result"]["value"])

    def type(self, text):
        keys = [{"type": kind, "value": key} for key in text.replace("\n", "\ue006") for kind in ("keyDown", "keyUp")]
        self._send("input.performActions", **self._where, actions=[{"type": "key", "id": "keys", "actions": keys}])

    def click_at(self, x, y, times):
        steps = [{"type": "pointerMove", "x": x, "y": y}]
        steps += [{"type": kind, "button": 0} for kind in ("pointerDown", "pointerUp") * times]
        self._send(
            "input.performActions", **self._where, actions=[{"type": "pointer", "id": "mouse", "actions": steps}]
        )

    def _send(self, method, **params):
        self._socket.send(json.dumps({"id": (number := next(self._numbers)), "method": method, "params": params}))
        while (reply := json.loads(self._socket.recv(120))).get("id") != number:
            pass
        assert reply["type"] == "success", reply
        return reply["result"]


@contextmanager
def chromium_tab(url, **options):
    with chromium() as browser, visit(browser, url, **options) as seen:
        yield ChromiumTab(seen.page)


@contextmanager
def firefox_tab(url):
    from websockets.sync.client import connect

    assert shutil.which("firefox-esr"), "These tests need firefox-esr on PATH."
    port = free_port()
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as profile:
        command = [
            "firefox-esr",
            "--headless",
            "--no-remote",
            "--profile",
            profile,
            "--remote-debugging-port",
            str(port),
        ]
        with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as browser:
            try:
                wait_until(lambda: is_listening(port), "Firefox")
                with connect(
                    f"ws://127.0.0.1:{port}/session", proxy=None, open_timeout=120, ping_interval=None
                ) as socket:
                    yield FirefoxTab(socket, url)
            finally:
                browser.terminate()
