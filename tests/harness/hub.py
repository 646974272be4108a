"""A stand-in for the Hugging Face hub, on two ports: the hub itself, and the host of its files.

It follows the routes and headers that the huggingface_hub package reads.
"""

import hashlib
import http.server
import json
import re
import threading
from urllib.parse import unquote

COMMIT = "c0" * 20
PAGE_SIZE = 2


class Handler(http.server.BaseHTTPRequestHandler):
    def reply(self, status, body=b"", size=None, **headers):
        self.send_response(status)
        for name, value in ({"Content_Length": size or len(body)} | headers).items():
            self.send_header(name.replace("_", "-"), value)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)

    def list_files(self, hub, start):
        entries = [hub.describe(path) for path in hub.files]
        following = f"{hub.url}{self.path.partition('&')[0]}&cursor={start + PAGE_SIZE}"
        link = {"Link": f'<{following}>; rel="next"'} if start + PAGE_SIZE < len(entries) else {}
        self.reply(200, json.dumps(entries[start : start + PAGE_SIZE]).encode(), **link)

    def send_file(self, hub, path):
        wanted = re.fullmatch(r"bytes=(\d+)-", self.headers["Range"] or "")
        start = int(wanted[1]) if wanted and hub.takes_ranges else 0
        data = hub.corrupt(hub.files[path])[start:]
        hub.downloads.append((path, start, self.headers["Authorization"]))
        self.reply(206 if start else 200, data[: hub.cut_after], len(data))

    def do_GET(self):
        hub, path = self.server.hub, unquote(self.path)
        listing = re.fullmatch(
            r"/api/models/org/repo/tree/main\?recursive=true(&cursor=(\d+))?", path
        )
        file = re.fullmatch(rf"/org/repo/resolve/(main|{COMMIT})/(.+)", path)
        if self.server is hub.storage:
            self.send_file(hub, path[1:])
        elif listing:
            self.list_files(hub, int(listing[2] or 0))
        elif not file:
            self.reply(401, X_Error_Code="RepoNotFound")
        elif hub.token and self.headers["Authorization"] != f"Bearer {hub.token}":
            self.reply(401, X_Error_Code="GatedRepo")
        else:
            location = f"http://127.0.0.1:{hub.storage.server_port}/{self.path.split('/', 5)[5]}"
            self.reply(302, Location=location, X_Repo_Commit=COMMIT)

    do_HEAD = do_GET

    def log_message(self, *_):
        pass


class Hub:
    """Has one repository, org/repo. A context manager. `env` points a client at it."""

    def __init__(self, home):
        self.files = {}
        self.claimed_size = self.token = self.cut_after = None
        self.takes_ranges, self.corrupt = True, bytes
        self.downloads = []  # the path, the first byte and the Authorization of each
        self.front, self.storage = self._start(), self._start()
        self.url = f"http://127.0.0.1:{self.front.server_port}"
        self.folder = home / "hub/models--org--repo"
        self.env = {"HF_ENDPOINT": self.url, "HF_HOME": str(home), "no_proxy": "127.0.0.1"}
        self.env |= {"HF_HUB_CACHE": "", "HF_TOKEN": "", "HF_HUB_OFFLINE": "0"}

    def _start(self):
        server = http.server.HTTPServer(("127.0.0.1", 0), Handler)
        server.hub = self
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        return server

    def describe(self, path):
        data = self.files[path]
        large = {"oid": hashlib.sha256(data).hexdigest(), "size": self.claimed_size or len(data)}
        return {"type": "file", "path": path, "oid": "ab" * 20, "size": large["size"], "lfs": large}

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for server in self.front, self.storage:
            server.shutdown()
            server.server_close()
