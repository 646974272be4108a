"""`berthctl serve` with a config file, and outside engines whose replies a test writes."""

import contextlib
import http.client
import json
import shlex
import signal
import socket
from urllib.parse import urlsplit

from harness.broker import PATIENCE, wait_until
from harness.host import FIXTURES

SIMENGINE = FIXTURES / "berth-simengine"
CHAT = "/v1/chat/completions"
KEY = "a-key-for-tests"


def engine_command(name, *flags):
    return shlex.join([str(SIMENGINE), "--name", name, *map(str, flags), "--listen"]) + " ${PORT}"


def section(name, *flags, size="1G", **settings):
    """A simulated engine that takes `size` of GTT. On Strix Halo, two of 70G do not fit."""
    settings = {"host_mib": size} | settings
    lines = [f"[{name}]", "command = " + engine_command(name, "--gtt", size, *flags)]
    lines += [f"{key.replace('_', '-')} = {value}" for key, value in settings.items() if value]
    return "\n".join(lines) + "\n"


def chat(model, text="Hello!", **options):
    return {"model": model, "messages": [{"role": "user", "content": text}], **options}


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


class Request:
    """A request that has been sent, on a connection of its own. A context manager."""

    def __init__(self, port, path, body=None, headers=None, method=None):
        self.connection = http.client.HTTPConnection("127.0.0.1", port, timeout=PATIENCE)
        data = json.dumps(body).encode() if isinstance(body, dict) else body
        method = method or ("GET" if body is None else "POST")
        self.connection.request(method, path, data, headers or {})
        self._response = None

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()

    def close(self):
        if self._response:
            self._response.close()
        self.connection.close()

    @property
    def response(self):
        self._response = self._response or self.connection.getresponse()
        return self._response

    def read(self, status=200):
        with self:
            data = self.response.read()
        assert self.response.status == status, data
        return data

    def json(self, status=200):
        return json.loads(self.read(status))

    def text(self):
        return self.json()["choices"][0]["message"]["content"]

    def event(self):
        """The next server-sent event, without its blank line."""
        lines = []
        while (line := self.response.readline()).strip():
            lines.append(line.decode().strip())
        return "\n".join(lines)

    def lines(self):
        return [json.loads(line) for line in self.read().splitlines()]


class Gateway:
    """A running `berthctl serve` of a harness.clients.Rig. Its files are in `folder`."""

    def __init__(self, rig, folder, config=None, *flags, env=None, descriptors=None):
        self.rig, self.config = rig, folder / "models.conf"
        self.env = {"BERTH_API_KEY": KEY, "HF_HOME": str(folder / "hub")}
        self.env |= {"HF_HUB_CACHE": "", "XDG_CONFIG_HOME": str(folder)} | (env or {})
        self.log_path = folder / "gateway.log"
        if config is not None:
            self.config.write_text(config)
            flags = ("--config", self.config, *flags)
        # The log goes to a file, since nobody may be reading a pipe.
        limit = f"ulimit -n {descriptors}; " if descriptors else ""
        redirect = ["sh", "-c", limit + 'exec "$@" 2>>"$0"', self.log_path]
        command = ["berthctl", "serve", "--listen", "0", "--json", *flags]
        self.client = rig.spawn(*redirect, *command, env=self.env)
        self.pid = self.client.pid
        line = self.client.process.stdout.readline()
        assert line, self.log
        self.announced = json.loads(line)
        self.port = urlsplit(self.announced["url"]).port
        self.url = f"http://127.0.0.1:{self.port}"

    @property
    def log(self):
        return self.log_path.read_text(errors="replace")

    def stop(self):
        self.client.process.send_signal(signal.SIGTERM)
        assert self.client.wait() == 0, self.log

    def send(self, path, body=None, headers=None, **options):
        headers = {"Authorization": f"Bearer {KEY}"} | (headers or {})
        return Request(self.port, path, body, {k: v for k, v in headers.items() if v}, **options)

    def ask(self, path, body=None, status=200, **options):
        return self.send(path, body, **options).json(status)

    def answer(self, model, text="Hello!"):
        return self.send(CHAT, chat(model, text, temperature=0)).text()

    def models(self):
        """Each model's row, by its name."""
        return {model["id"]: model["berth"] for model in self.ask("/v1/models")["data"]}

    def loaded(self):
        return {name for name, row in self.models().items() if row["state"] == "loaded"}

    def wait_for_state(self, model, state):
        wait_until(lambda: self.models()[model]["state"] == state, lambda: self.log)

    def wait_for_requests(self, count):
        wait_until(lambda: self.ask("/slots")[0]["n_requests"] == count, lambda: self.log)

    def reload(self, config):
        """Saves the file as an editor does, and returns once the gateway has read it."""

        def count():
            return self.log.count(f"read {self.config} again") + self.log.count("old settings stay")

        before = count()
        self.config.with_suffix(".new").write_text(config)
        self.config.with_suffix(".new").replace(self.config)
        wait_until(lambda: count() > before)


class Call:
    """A request that an engine has received, for the test to answer."""

    def __init__(self, peer):
        self.peer = peer
        peer.settimeout(PATIENCE)
        with peer.makefile("rb") as lines:
            self.engine, pid = lines.readline().decode().split()
            self.pid = int(pid)
            self.method, self.target, _ = lines.readline().decode().split()
            self.headers = http.client.parse_headers(lines)
            self.body = lines.read(int(self.headers.get("Content-Length", 0)))

    @property
    def json(self):
        return json.loads(self.body)

    def reply(self, body, status=200, content_type="application/json"):
        data = body if isinstance(body, bytes) else json.dumps(body).encode()
        head = f"HTTP/1.1 {status} X\r\nContent-Type: {content_type}\r\n"
        self.peer.sendall(f"{head}Content-Length: {len(data)}\r\n\r\n".encode() + data)
        self.peer.close()

    def say(self, text):
        self.reply({"choices": [{"message": {"content": text}, "finish_reason": "stop"}]})

    def begin(self):
        head = b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\n"
        self.peer.sendall(head + b"Transfer-Encoding: chunked\r\n\r\n")
        return self

    def write(self, text):
        self.peer.sendall(b"%x\r\n%s\r\n" % (len(text.encode()), text.encode()))

    def stream(self, *chunks):
        """Sends a whole stream of OpenAI's chunks."""
        self.begin()
        for chunk in chunks:
            self.write(f"data: {json.dumps(chunk)}\n\n")
        self.write("data: [DONE]\n\n")
        self.write("")

    def was_dropped(self):
        """Waits for the gateway to hang up."""
        return self.peer.recv(1) == b""


class Script(contextlib.ExitStack):
    """Takes the requests of the engines that were started with `flags`."""

    def __init__(self):
        super().__init__()
        self._listener = self.enter_context(socket.create_server(("127.0.0.1", 0)))
        self._listener.settimeout(PATIENCE)
        self.flags = ["--script", self._listener.getsockname()[1]]

    def take(self):
        return Call(self.enter_context(self._listener.accept()[0]))
