"""A real llama-server, on the CPU, under `berthctl run` on the simulated host."""

import http.client
import json
import math
import os
import shlex
import shutil
import socket

import pytest
from harness.broker import PATIENCE, wait_until
from harness.clients import Rig
from harness.host import GIB
from harness.models import TINY_MODEL

SERVER = shutil.which(os.environ.get("LLAMA_SERVER", "llama-server"))
pytestmark = pytest.mark.skipif(not SERVER, reason="no llama-server; set LLAMA_SERVER")

# Enough work that the drain arrives in the middle of it.
TEXTS = [f"{number}: the harbour was quiet that morning. " * 12 for number in range(400)]


def free_port():
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        return listener.getsockname()[1]


def send(port, path, body=None):
    connection = http.client.HTTPConnection("127.0.0.1", port, timeout=10 * PATIENCE)
    connection.request("POST" if body else "GET", path, body and json.dumps(body))
    return connection


def slots(port):
    try:
        reply = send(port, "/slots").getresponse()
    except OSError:
        return []
    return json.load(reply) if reply.status == 200 else []


def embeddings(connection):
    reply = connection.getresponse()
    assert reply.status == 200
    return [row["embedding"] for row in json.load(reply)["data"]]


def test_a_request_in_flight_is_answered_before_the_handover(tmp_path):
    port = free_port()
    server = [SERVER, "--model", str(TINY_MODEL), "--host", "127.0.0.1", "--port", str(port)]
    server += ["--embeddings", "--pooling", "mean", "--slots", "--threads", "1", "--offline"]

    with Rig(gtt_delay="100ms") as rig:
        # A child stands in for the GPU memory that the server would hold.
        memory = shlex.join(rig.host.job("--for=forever", gtt=4 * GIB))
        script = f"{memory} & exec {shlex.join(server)} 2>>{tmp_path}/log"
        flags = ["--restart", "--min-turn", "0", "--drain-slots", f"http://127.0.0.1:{port}"]
        engine = rig.start("run", *flags, "--", "sh", "-c", script)
        wait_until(lambda: slots(port))

        request = send(port, "/v1/embeddings", {"input": TEXTS})
        wait_until(
            lambda: any(slot["is_processing"] or slot.get("id_task", 0) > 0 for slot in slots(port))
        )
        job = rig.waiter()
        engine.err.expect("waiting for the engine to finish")

        vectors = embeddings(request)
        assert len(vectors) == len(TEXTS)
        assert all(math.isclose(math.hypot(*vector), 1, abs_tol=1e-3) for vector in vectors)

        job.ready()
        assert slots(port) == []
        assert job.finish() == 0

        wait_until(lambda: slots(port))
        assert len(embeddings(send(port, "/v1/embeddings", {"input": "back again"}))) == 1
        rig.assert_promise_kept()
