"""What the gateway adds to two trivial engines: for a swap, for each streamed chunk, and at rest.

A swap is the time to the reply of the engine that was not running. The bare figure is a SIGTERM, a
start, and the same request. The contenders take turns, so that noise falls on all alike.
"""

import argparse
import contextlib
import json
import shlex
import subprocess
import tempfile
import time
from pathlib import Path
from statistics import median

from harness.broker import wait_until
from harness.clients import Rig
from harness.gateway import (
    CHAT,
    Gateway,
    Request,
    chat,
    engine_command,
    free_port,
    section,
)
from harness.host import memory_kib

FLAGS = ["--pause", "1ms"]
REST_SECONDS = 3


def command(name):
    return engine_command(name, "--gtt", "1G", *FLAGS)


class Bare:
    name, pid = "bare engine", None

    def __init__(self, rig):
        self.env, self.engine, self.model, self.port = rig.env, None, None, None

    def send(self, body):
        if body["model"] != self.model:
            self.stop()
            self.model, self.port = body["model"], free_port()
            words = shlex.split(command(self.model).replace("${PORT}", str(self.port)))
            self.engine = subprocess.Popen(words, env=self.env)
        while True:
            with contextlib.suppress(ConnectionRefusedError):
                return Request(self.port, CHAT, body)
            time.sleep(0.0001)

    def stop(self):
        if self.engine:
            self.engine.terminate()
            self.engine.wait()


class Berth:
    name = "berth-gateway"

    def __init__(self, rig, folder):
        config = "".join(section(name, *FLAGS, host_mib="70G", min_turn="0") for name in "ab")
        self.gateway = Gateway(rig, folder, config)
        self.pid = self.gateway.pid

    def send(self, body):
        return self.gateway.send(CHAT, body)


class LlamaSwap:
    name = "llama-swap"

    def __init__(self, rig, folder, program):
        self.port = free_port()
        models = {
            name: {"cmd": command(name), "proxy": "http://127.0.0.1:${PORT}"} for name in "ab"
        }
        config = {"models": models, "startPort": free_port(), "logLevel": "error"}
        (folder / "swap.yaml").write_text(json.dumps(config))
        flags = ["--config", folder / "swap.yaml", "--listen", f"127.0.0.1:{self.port}"]
        self.pid = rig.spawn("sh", "-c", 'exec "$@" >/dev/null 2>&1', "sh", program, *flags).pid
        wait_until(self.is_up)

    def is_up(self):
        with contextlib.suppress(OSError):
            return Request(self.port, "/health").read()

    def send(self, body):
        return Request(self.port, CHAT, body, {"Content-Type": "application/json"})


def swap_msec(contender, model):
    start = time.perf_counter()
    assert contender.send(chat(model)).text() == f"{model}:;"
    return (time.perf_counter() - start) * 1000


def chunk_delays_msec(contender, model):
    """From the engine's write to the client's read."""
    with contender.send(chat(model, stream=True, max_tokens=200)) as request:
        for line in iter(request.response.readline, b"data: [DONE]\n"):
            now_usec = time.monotonic_ns() / 1000
            if line.startswith(b"data: "):
                yield (now_usec - json.loads(line[6:])["sent_usec"]) / 1000


def wake_ups(pid):
    texts = (task.read_text() for task in Path(f"/proc/{pid}/task").glob("*/status"))
    return sum(int(text.partition("\nvoluntary_ctxt_switches:")[2].split()[0]) for text in texts)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--llama-swap", help="the program")
    parser.add_argument("--swaps", type=int, default=60)
    options = parser.parse_args()

    with contextlib.ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        # Each has a simulated host of its own, so that no broker sees another's engine.
        contenders = [Bare(stack.enter_context(Rig())), Berth(stack.enter_context(Rig()), folder)]
        stack.callback(contenders[0].stop)
        if options.llama_swap:
            contenders.append(LlamaSwap(stack.enter_context(Rig()), folder, options.llama_swap))

        swaps, chunks = ({contender: [] for contender in contenders} for _ in range(2))
        for model in "ab" * (options.swaps // 2):
            for contender in contenders:
                swaps[contender].append(swap_msec(contender, model))
        for contender in contenders * 5:
            chunks[contender] += chunk_delays_msec(contender, "b")
        contenders[1].gateway.rig.assert_promise_kept()

        time.sleep(0.5)
        before = {contender: wake_ups(contender.pid) for contender in contenders[1:]}
        time.sleep(REST_SECONDS)

        print(f"{'':14}  swap ms (p90)   chunk ms   resident MiB   wake-ups in {REST_SECONDS} s")
        for contender in contenders:
            ordered = sorted(swaps[contender][1:])
            p90 = ordered[len(ordered) * 9 // 10]
            row = f"{contender.name:14} {median(ordered):6.1f} ({p90:5.1f})"
            row += f" {median(chunks[contender]):10.3f}"
            if contender.pid:
                row += f" {memory_kib(contender.pid) / 1024:14.1f}"
                row += f" {wake_ups(contender.pid) - before[contender]:17}"
            print(row)


if __name__ == "__main__":
    main()
