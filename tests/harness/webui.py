"""A real Open WebUI in front of one server, and a browser that uses it. Needs playwright."""

import contextlib
import json
import os
import shutil
import subprocess
import time
import urllib.request

from playwright.sync_api import expect, sync_playwright

from harness.gateway import free_port

PROGRAM = shutil.which(os.environ.get("OPEN_WEBUI", "open-webui"))
BROWSER = shutil.which("chromium")
PATIENCE = 400  # it takes a minute to start on an idle machine

# It downloads nothing, and asks a model only for what the user typed.
SETTINGS = {
    "WEBUI_AUTH": "False",
    "WEBUI_SECRET_KEY": "a-secret-for-tests-of-thirty-two-bytes",
    "OFFLINE_MODE": "True",
    "HF_HUB_OFFLINE": "1",
    "ANONYMIZED_TELEMETRY": "False",
    "RAG_EMBEDDING_ENGINE": "openai",
    "ENABLE_VERSION_UPDATE_CHECK": "False",
    "ENABLE_EVALUATION_ARENA_MODELS": "False",
    "ENABLE_TITLE_GENERATION": "False",
    "ENABLE_TAGS_GENERATION": "False",
    "ENABLE_FOLLOW_UP_GENERATION": "False",
    "ENABLE_AUTOCOMPLETE_GENERATION": "False",
}


class WebUi(contextlib.ExitStack):
    """Both of its connections lead to `url`. A model is listed as NAME through the OpenAI one, and
    as NAME:latest through the Ollama one, which sends no key. `page` is the browser's."""

    def __init__(self, folder, url, key="none", env=None):
        super().__init__()
        port = free_port()
        self.url, self.token = f"http://127.0.0.1:{port}", None
        settings = SETTINGS | {"DATA_DIR": str(folder), "STATIC_DIR": str(folder / "static")}
        settings |= {"OPENAI_API_BASE_URL": f"{url}/v1", "OPENAI_API_KEY": key}
        settings |= {"OLLAMA_BASE_URL": url, "RAG_OPENAI_API_BASE_URL": f"{url}/v1"}
        (folder / "static").mkdir(parents=True)
        try:
            log = self.enter_context((folder / "log").open("w"))
            command = [PROGRAM, "serve", "--host", "127.0.0.1", "--port", str(port)]
            env = os.environ | settings | (env or {})
            server = subprocess.Popen(command, env=env, cwd=folder, stdout=log, stderr=log)
            self.enter_context(server)
            self.callback(server.kill)
            self._sign_in(server, folder / "log")
            self._open_browser()
        except BaseException:
            self.close()
            raise

    def _sign_in(self, server, log):
        deadline = time.monotonic() + PATIENCE
        while not self.token:
            assert server.poll() is None and time.monotonic() < deadline, log.read_text()[-3000:]
            try:
                self.token = self.call("/api/v1/auths/signin", {"email": "", "password": ""})[
                    "token"
                ]
            except OSError:
                time.sleep(1)

    def _open_browser(self):
        driver = self.enter_context(sync_playwright())
        browser = driver.chromium.launch(executable_path=BROWSER)
        self.callback(browser.close)
        self.page = browser.new_page()
        self.page.set_default_timeout(PATIENCE * 1000 / 4)
        expect.set_options(timeout=PATIENCE * 1000 / 4)
        self.page.route(lambda url: not url.startswith(self.url), lambda route: route.abort())

    def call(self, path, body=None):
        """Its own API, for what a test sets up: tools, or a model's settings."""
        headers = {"Content-Type": "application/json"}
        headers |= {"Authorization": f"Bearer {self.token}"} if self.token else {}
        data = None if body is None else json.dumps(body).encode()
        with urllib.request.urlopen(
            urllib.request.Request(self.url + path, data, headers)
        ) as reply:
            return json.load(reply)

    def set_parameters(self, **parameters):
        """For every chat, such as temperature=0."""
        settings = {"params": parameters, "showChangelog": False, "showUpdateToast": False}
        self.call("/api/v1/users/user/settings/update", {"ui": settings})

    def new_chat(self, model, query=""):
        """`query` is more of the page's URL, such as "&tools=weather"."""
        self.page.goto(f"{self.url}/?models={model}{query}")
        expect(self.page.locator("#chat-input")).to_be_visible()

    def type(self, text):
        self.page.locator("#chat-input").fill(text)
        self.page.locator("#send-message-button").click()

    def expect_reply(self, text):
        """Waits until the last reply has that text and is whole."""
        expect(self.page.locator(".chat-assistant").last).to_contain_text(text)
        expect(self.page.locator(".regenerate-response-button").last).to_be_attached()
