"""The dashboard in headless Chromium. BERTH_SCREENSHOTS names a folder to keep pictures in."""

import base64
import json
import os
import re
import subprocess
from pathlib import Path

import pytest
from harness.broker import wait_until
from harness.host import GIB
from harness.web import Web

HOSTILE = "<script>document.title='ran'</script><img src=x onerror=\"document.title='ran'\">\"\n"


class Browser:
    """One tab, driven over the DevTools pipe: JSON messages that end in a NUL."""

    def __init__(self, profile):
        flags = ["--headless", "--no-sandbox", "--remote-debugging-pipe", "--hide-scrollbars"]
        flags += ["--disable-background-networking", "--disable-component-update"]
        flags += ["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
        self.process = subprocess.Popen(
            ["sh", "-c", 'exec chromium "$@" 3<&0 4>&1 >/dev/null 2>&1', "sh", *flags]
            + [f"--user-data-dir={profile}"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        )
        self.unread = b""
        self.session = {}
        self.errors = []
        target = self.call("Target.createTarget", url="about:blank")
        self.session = self.call("Target.attachToTarget", flatten=True, **target)
        self.call("Runtime.enable")

    def receive(self):
        while b"\0" not in self.unread:
            chunk = self.process.stdout.read1()
            assert chunk, "Chromium exited"
            self.unread += chunk
        message, _, self.unread = self.unread.partition(b"\0")
        return json.loads(message)

    def call(self, method, **params):
        message = {"id": 1, "method": method, "params": params} | self.session
        self.process.stdin.write(json.dumps(message).encode() + b"\0")
        self.process.stdin.flush()
        while "id" not in (reply := self.receive()):
            if reply["method"] == "Runtime.exceptionThrown":
                self.errors.append(reply["params"])
        return reply["result"]

    def evaluate(self, expression):
        result = self.call("Runtime.evaluate", expression=expression, returnByValue=True)
        return result["result"].get("value")

    def open(self, url, width=1100, scheme="light"):
        metrics = {"width": width, "height": 760, "deviceScaleFactor": 1, "mobile": width < 600}
        self.call("Emulation.setDeviceMetricsOverride", **metrics)
        features = [{"name": "prefers-color-scheme", "value": scheme}]
        self.call("Emulation.setEmulatedMedia", features=features)
        self.call("Page.navigate", url=url)

    def wait_for_text(self, text):
        assert wait_until(lambda: text in (self.evaluate("document.body.innerText") or ""), text)

    def keep_picture(self, name):
        if folder := os.environ.get("BERTH_SCREENSHOTS"):
            picture = self.call("Page.captureScreenshot", captureBeyondViewport=True)
            Path(folder, f"{name}.png").write_bytes(base64.b64decode(picture["data"]))


@pytest.fixture
def browser(tmp_path):
    browser = Browser(tmp_path / "profile")
    with browser.process:
        yield browser
        browser.process.terminate()
    assert browser.errors == []


@pytest.mark.parametrize(("width", "scheme"), [(1100, "light"), (375, "dark")])
def test_it_shows_pools_bands_and_queue_and_names_stay_text(
    host, start_broker, browser, width, scheme
):
    broker = start_broker(host, "--http", "0")
    holder = broker.acquire(HOSTILE, command=HOSTILE)
    holder.send("attach", pid=host.start_outsider(gtt=24 * GIB).pid, ack=True).expect("attached")
    broker.request("second")

    browser.open(Web(broker).url, width, scheme)
    for text in ("24 GiB of 110 GiB", "is held by", "lease.granted", HOSTILE.split("=")[0]):
        browser.wait_for_text(text)
    wait_until(lambda: browser.evaluate("document.querySelectorAll('.line').length") == 3)
    browser.keep_picture(f"{width}-{scheme}")

    assert browser.evaluate("document.querySelectorAll('.reference').length") == 3
    assert browser.evaluate("document.querySelectorAll('.lane .band').length") == 1
    assert browser.evaluate("[document.title, document.images.length]") == ["Berth", 0]
    assert browser.evaluate("document.documentElement.scrollWidth") <= width
    red = browser.evaluate("getComputedStyle(document.body).backgroundColor.match(/\\d+/)[0]")
    assert (int(red) < 128) == (scheme == "dark")


def test_it_asks_for_the_token_and_says_when_the_broker_is_gone(
    host, start_broker, browser, tmp_path
):
    (tmp_path / "token").write_text("secret")
    broker = start_broker(host, "--http", "0", "--http-token-file", tmp_path / "token")

    browser.open(Web(broker).url)
    browser.wait_for_text("needs its token")
    browser.evaluate("token.value = 'secret'; document.forms[0].requestSubmit()")
    browser.wait_for_text("Strix Halo")
    broker.kill()
    browser.wait_for_text("offline")


def test_it_shows_budgets_servers_and_a_week(host, start_broker, browser):
    broker = start_broker(host, "--http", "0")
    pid = host.start_outsider(gtt=3 * GIB).pid
    broker.acquire("chat", share=True, host_needs=2 * GIB, pid=pid)
    gateway = broker.connect().send("register", engine="serve", url="http://127.0.0.1:9/v1")
    gateway.send("engines", models=[{"name": HOSTILE, "state": "loaded", "loads": 2}])

    browser.open(Web(broker).url)
    for text in ("over budget", "host 3 GiB of 2 GiB stated", "loaded · loads 2", HOSTILE.strip()):
        browser.wait_for_text(text)
    browser.evaluate("span.value = 604800; span.dispatchEvent(new Event('change'))")
    labels = "[...document.querySelectorAll('svg text')].map((text) => text.textContent).join()"
    wait_until(lambda: re.search(r"[A-Z]\w\w \d\d:\d\d", browser.evaluate(labels)))
    wait_until(lambda: "chat-1" in browser.evaluate(labels))
    browser.keep_picture("week")
    assert browser.evaluate("[document.title, document.images.length]") == ["Berth", 0]
