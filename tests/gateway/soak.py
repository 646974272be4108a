"""Mixed requests to five models that do not all fit, while clients hang up, engines are killed,
jobs take the card and the config file is saved.

A request is lost if it gets anything but its own whole reply. The one exception is a stream that
had begun when its engine was killed, and that must end in an error. Afterwards no process,
descriptor or lease may be left.
"""

import argparse
import collections
import contextlib
import json
import os
import random
import signal
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from harness.broker import wait_until
from harness.clients import Rig
from harness.gateway import CHAT, Gateway, chat, section
from harness.host import GIB, children, descriptor_count, memory_kib
from harness.models import EXCHANGES, TINY_MODEL

SIZES = {"small": "20G", "medium": "40G", "large": "65G", "huge": "80G"}
CONFIG = f"[tiny]\nmodel = {TINY_MODEL}\ndevice = cpu\nmin-turn = 20ms\n" + "".join(
    section(name, "--pause", "1ms", size=size, min_turn="20ms") for name, size in SIZES.items()
)
FORM = '--b\r\nContent-Disposition: form-data; name="{}"\r\n\r\n{}\r\n'


class Soak:
    def __init__(self, rig, gateway, seed):
        self.rig, self.gateway, self.seed = rig, gateway, seed
        self.kills = collections.defaultdict(list)  # when each model's engine was killed
        self.disturbances = collections.Counter()
        self.over = threading.Event()

    def send(self, kind, model, tag):
        """Returns the request, and the text that its reply must hold."""
        if model == "tiny":
            body = chat(model, temperature=0, stream=kind != "plain", options={"temperature": 0})
            path = "/api/chat" if kind == "ollama" else CHAT
            return self.gateway.send(path, body), EXCHANGES["hello"]["answer"]

        text = f"{model}:{tag};"
        if kind == "upload":
            form = FORM.format("file", tag + "." * 100_000) + FORM.format("model", model) + "--b--"
            headers = {"Content-Type": "multipart/form-data; boundary=b"}
            return self.gateway.send("/v1/audio/transcriptions", form.encode(), headers), text
        if kind == "plain":
            return self.gateway.send(CHAT, chat(model, tag)), text

        path = {"ollama": "/api/chat", "anthropic": "/v1/messages", "responses": "/v1/responses"}
        body = chat(model, tag, stream=True, max_tokens=4, options={"num_predict": 4})
        return self.gateway.send(path.get(kind, CHAT), body), text * 4

    def request(self, number):
        """Returns what became of it."""
        chance = random.Random(f"{self.seed} {number}")
        kind = chance.choice(["plain", "stream", "ollama", "anthropic", "responses", "upload"])
        model, sent = chance.choice(["tiny", *SIZES]), time.monotonic()
        request, wanted = self.send(kind, model, f"tag-{number}")
        with request:
            if chance.random() < 0.1:
                if chance.random() < 0.5:
                    request.response.readline()
                return "hung up"
            status, reply = request.response.status, request.response.read().decode()

        objects = [line.removeprefix("data: ") for line in reply.splitlines()]
        objects = [json.loads(line) for line in objects if line.startswith("{")]
        if status == 200 and "".join(map(text_of, objects)) == wanted:
            return "answered"
        # The gateway may notice a kill a moment after the request was sent.
        was_killed = any(when > sent - 1 for when in self.kills[model])
        if was_killed and status == 200 and "error" in objects[-1]:
            return "cut off by a kill, with an error"
        return f"LOST: {kind} {model} {status} {reply[-300:]}"

    def kill_engine(self, chance):
        rows = self.gateway.models()
        model = chance.choice(
            [name for name in rows if "load" in rows[name]["state"] and "lease" in rows[name]]
            or [None]
        )
        lease = model and self.rig.broker.lease(rows[model]["lease"])
        engines = self.rig.host.ledger()["processes"]
        pids = [
            row["pid"] for row in engines if lease and row["lease"] == lease["id"] and row["alive"]
        ]
        for pid in filter(None, [*pids, lease and lease.get("worker_pid")]):
            self.kills[model].append(time.monotonic())
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
                self.disturbances["engines killed"] += 1

    def disturb(self):
        chance = random.Random(self.seed)
        while not self.over.wait(0.15):
            what = chance.random()
            if what < 0.6:
                self.kill_engine(chance)
            elif what < 0.8:
                job = self.rig.host.job("--for=10ms", gtt=100 * GIB)
                result = self.rig.run("lease", "--priority", "foreground", "--", *job)
                assert result.returncode == 0, result.stderr
                self.disturbances["jobs"] += 1
            else:
                self.gateway.reload(CONFIG.replace("1ms", f"{chance.choice([1, 2])}ms", 1))
                self.disturbances["reloads"] += 1

    def unload_all(self):
        for name in self.gateway.models():
            self.gateway.ask("/models/unload", {"model": name})
        self.gateway.wait_for_requests(0)
        self.rig.wait_until_free()


def text_of(event):
    choice = (event.get("choices") or [event])[0]
    return (choice.get("delta") or choice.get("message") or {}).get("content") or ""


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--requests", type=int, default=10_000)
    parser.add_argument("--clients", type=int, default=32)
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()

    with Rig() as rig, tempfile.TemporaryDirectory() as folder:
        gateway = Gateway(rig, Path(folder), CONFIG)
        soak = Soak(rig, gateway, options.seed)
        rig.broker.wait_for(lambda status: status["engines"])
        # From its first load on, the worker's model keeps a file open for its saved cache.
        gateway.ask("/models/load", {"model": "tiny"})
        soak.unload_all()
        n_descriptors, gtt_bytes = descriptor_count(gateway.pid), rig.host.used("gtt")

        with ThreadPoolExecutor(options.clients + 1) as pool:
            disturber = pool.submit(soak.disturb)
            try:
                outcomes = collections.Counter(pool.map(soak.request, range(options.requests)))
            finally:
                soak.over.set()
            disturber.result()

        loads = sum(row["loads"] for row in gateway.models().values())
        for what, count in (
            outcomes + soak.disturbances + collections.Counter(loads=loads)
        ).items():
            print(f"{count:7} {what}")
        soak.unload_all()
        wait_until(lambda: descriptor_count(gateway.pid) <= n_descriptors, "descriptors to close")
        assert rig.leftovers() == [gateway.pid] and rig.host.used("gtt") == gtt_bytes
        wait_until(lambda: not children(gateway.pid), "the engines to be reaped")
        print(f"no process, descriptor or lease is left; {memory_kib(gateway.pid)} KiB resident")
        gateway.stop()
        assert not any(outcome.startswith("LOST") for outcome in outcomes)


if __name__ == "__main__":
    main()
