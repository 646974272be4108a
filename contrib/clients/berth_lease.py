"""Holds a Berth lease around a block of Python, with the standard library alone.

    with lease("train"):
        train()

The lease ends with the block. Leave it only once this process has let go of the GPU, or run the
GPU work in a child: the broker waits for the memory. berth-protocol(7) has every message.
"""

import contextlib
import json
import os
import socket
import subprocess
import sys
from collections.abc import Iterator
from typing import Any, TextIO

SYSTEM_SOCKET = "/run/berth/berth.sock"


def socket_path() -> str:
    runtime = os.environ.get("XDG_RUNTIME_DIR") or f"/run/user/{os.getuid()}"
    usual = SYSTEM_SOCKET if os.path.exists(SYSTEM_SOCKET) else f"{runtime}/berth.sock"
    return os.environ.get("BERTH_SOCKET") or usual


def ask(stream: TextIO, request: dict[str, Any], answer: str) -> dict[str, Any]:
    print(json.dumps(request), file=stream, flush=True)
    for line in stream:
        message: dict[str, Any] = json.loads(line)
        if message["op"] == answer:
            return message
        if message["op"] in ("refused", "stuck"):
            raise RuntimeError(message["reason"])
    raise ConnectionError("the broker closed the connection")


@contextlib.contextmanager
def lease(name: str) -> Iterator[dict[str, str]]:
    """Waits for a card, and yields the environment for a process that is to use it."""
    with socket.socket(socket.AF_UNIX) as connection:
        connection.connect(socket_path())
        with connection.makefile("rw") as stream:
            request = {"op": "acquire", "engine": name, "pinned": True, "wait": -1}
            granted = ask(stream, request, "granted")
            ask(stream, {"op": "attach", "pid": os.getpid(), "ack": True}, "attached")
            try:
                merged = {**os.environ, **granted["env"]}
                yield {key: value for key, value in merged.items() if value is not None}
            finally:
                ask(stream, {"op": "release", "lease": granted["lease"]}, "freed")


if __name__ == "__main__":
    with lease("example") as environment:
        sys.exit(subprocess.call(sys.argv[1:], env=environment))
