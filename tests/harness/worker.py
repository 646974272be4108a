"""A client of the OpenAI API on the standard library, and a worker with the test as its broker."""

import contextlib
import http.client
import json
import os
import signal
import socket
import struct
import subprocess
import tempfile
from pathlib import Path
from urllib.parse import urlsplit

from harness.broker import BERTHCTL
from harness.models import EXCHANGES, TINY_MODEL

KEY = "a-key-for-tests"

WEATHER_TOOL = {
    "type": "function",
    "function": {
        "name": "get_weather",
        "description": "The weather in a city.",
        "parameters": {"type": "object", "properties": {"city": {"type": "string"}}},
    },
}


# With this context, the tiny model would spend many minutes on an ENDLESS request.
HUGE_CONTEXT = 200_000
ENDLESS = {"messages": [{"role": "user", "content": "Hello!"}], "ignore_eos": True}


def tiny_model_with_template(path, source):
    """Write the tiny model with another chat template, padded so that the tensors stay aligned."""
    head, key, rest = TINY_MODEL.read_bytes().partition(b"tokenizer.chat_template")
    kind, size = struct.unpack_from("<IQ", rest)
    text = b"+#}" + source.encode()
    text = b"{#" + b" " * ((size - len(text) - 2) % 32) + text
    path.write_bytes(head + key + struct.pack("<IQ", kind, len(text)) + text + rest[12 + size :])
    return path


def user(content):
    return {"role": "user", "content": content}


def asking(exchange, **options):
    """The body of a greedy chat request for one of the tiny model's exchanges."""
    return {"messages": [user(EXCHANGES[exchange]["question"])], "temperature": 0, **options}


def events(response):
    """Yield the chunks of a streamed reply, which must end as OpenAI's do."""
    assert response.status == 200, response.read()
    assert response.getheader("Content-Type") == "text/event-stream"
    while (line := response.readline()) != b"data: [DONE]\n":
        assert line.startswith((b"data: ", b": ")) and response.readline() == b"\n", line
        if line.startswith(b"data: "):
            yield json.loads(line[len("data: ") :].decode("utf-8"))
    assert response.read() == b"\n"


def named_events(response):
    """Yield the events of Anthropic's or the Responses API's stream, each named by its type."""
    assert response.status == 200, response.read()
    while line := response.readline():
        event = json.loads(response.readline().removeprefix(b"data: "))
        assert (line.decode(), response.readline()) == (f"event: {event['type']}\n", b"\n")
        if event["type"] != "ping":
            yield event


def joined(chunks, key="content"):
    return "".join(c["delta"].get(key, "") for chunk in chunks for c in chunk["choices"])


class Api:
    """One connection, which is kept open between requests and never silently replaced."""

    def __init__(self, url, key):
        self.url, self.key = url, key
        self.connection = http.client.HTTPConnection(urlsplit(url).netloc)
        self.connection.connect()
        self.connection.auto_open = False

    def another(self, **changes):
        return Api(**{"url": self.url, "key": self.key, **changes})

    def close(self):
        self.connection.close()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()

    def send(self, path, body=None):
        """Send a request without waiting for the reply. A body makes it a POST."""
        headers = {"Authorization": f"Bearer {self.key}"} if self.key else {}
        data = json.dumps(body).encode() if isinstance(body, dict) else body
        self.connection.request("GET" if body is None else "POST", path, data, headers)

    def receive(self, status=200):
        response = self.connection.getresponse()
        reply = json.loads(response.read().decode("utf-8"))
        assert response.status == status, reply
        assert response.getheader("Content-Type") == "application/json"
        return reply

    def ask(self, path, body=None, status=200):
        self.send(path, body)
        return self.receive(status)

    def chat(self, body):
        return self.ask("/v1/chat/completions", body)

    def answer(self, exchange):
        return self.chat(asking(exchange))["choices"][0]["message"]["content"]

    def stream(self, body, path="/v1/chat/completions"):
        self.send(path, {**body, "stream": True})
        return events(self.connection.getresponse())

    def stream_named(self, path, body):
        self.send(path, {**body, "stream": True})
        return list(named_events(self.connection.getresponse()))

    def error(self, path, body=None, status=400):
        error = self.ask(path, body, status)["error"]
        assert set(error) == {"message", "type", "param", "code"}
        return error


class Worker:
    """`berth-worker lease`. `outcome` is its `ready` or `failed`, the last of `messages`."""

    def __init__(self, model=None, env=None, filters=None, **start):
        program = Path(os.environ["BERTH_BUILD"], "bin/berth-worker")
        self.channel, theirs = socket.socketpair()
        self.log = tempfile.TemporaryFile("w+")  # noqa: SIM115
        with theirs:
            self.process = subprocess.Popen(
                [program, "lease"], stdin=theirs, stderr=self.log, env=os.environ | (env or {})
            )
        self.lines = self.channel.makefile(encoding="utf-8")

        start = {
            "op": "start",
            "lease": "test-1",
            "key": KEY,
            "device": "cpu",
            "env": filters,
            **start,
        }
        with contextlib.ExitStack() as stack:
            fds = [stack.enter_context(open(model, "rb")).fileno()] if model else []
            line = json.dumps(start | ({"model": str(model)} if model else {})) + "\n"
            socket.send_fds(self.channel, [line.encode()], fds)

        self.messages = [self.receive()]
        while self.messages[-1]["op"] not in ("ready", "failed"):
            self.messages.append(self.receive())
        self.outcome = self.messages[-1]

    def receive(self):
        line = self.lines.readline()
        assert line, self.stderr()
        return json.loads(line)

    def stderr(self):
        self.log.seek(0)
        return self.log.read()

    def api(self):
        assert self.outcome["op"] == "ready", self.outcome
        return Api(self.outcome["url"], KEY)

    def is_sanitized(self):
        return "libasan" in Path(f"/proc/{self.process.pid}/maps").read_text()

    def close_channel(self):
        self.lines.close()
        self.channel.close()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.terminate()
        self.process.wait()
        self.close_channel()
        with self.log:
            assert "Sanitizer" not in self.stderr(), self.stderr()


class Server:
    """`berthctl serve` on a free port. A context manager."""

    def __init__(self, broker, *flags, model=TINY_MODEL, env=None):
        command = [BERTHCTL, "serve", "--model", model, "--listen", "0", "--json", *map(str, flags)]
        env = broker.environment | {"BERTH_API_KEY": ""} | (env or {})
        self.process = subprocess.Popen(command, env=env, stdout=subprocess.PIPE, text=True)
        self.announced = json.loads(self.process.stdout.readline())
        self.url, self.key = self.announced["url"], env["BERTH_API_KEY"] or self.announced["key"]

    def api(self):
        return Api(self.url, self.key)

    def __enter__(self):
        return self

    def __exit__(self, failure, *_):
        with self.process:
            self.process.send_signal(signal.SIGKILL if failure else signal.SIGTERM)
        assert failure or self.process.returncode == 0
