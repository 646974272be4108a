"""llama-server's router and Ollama, on the CPU, under `berthctl run`."""

import contextlib
import os
import shutil

import pytest
from harness.broker import wait_until
from harness.clients import Rig
from harness.gateway import Request, free_port
from harness.models import TINY_MODEL

SERVER = shutil.which(os.environ.get("LLAMA_SERVER", "llama-server"))
OLLAMA = shutil.which(os.environ.get("OLLAMA", "ollama"))
QUIETLY = ["sh", "-c", 'exec "$@" >/dev/null 2>&1', "sh"]


def is_up(port, path):
    with contextlib.suppress(OSError):
        return Request(port, path).read()


def drain_during(rig, engine, request):
    """Returns the rest of a stream that had begun when a job asked for the card."""
    assert request.response.readline()
    job = rig.waiter()
    engine.err.expect("waiting for the engine to finish")
    rest = request.read()
    job.ready()
    return rest


@pytest.mark.skipif(not SERVER, reason="no llama-server; set LLAMA_SERVER")
def test_a_router_finishes_its_reply(tmp_path):
    shutil.copy(TINY_MODEL, tmp_path)
    port = free_port()
    server = [SERVER, "--models-dir", tmp_path, "--port", port, "-t", 1, "--context-shift"]
    with Rig() as rig:
        flags = ["--min-turn", "0", "--drain-slots", f"http://127.0.0.1:{port}"]
        engine = rig.start("run", *flags, "--", *QUIETLY, *server, env={"HOME": str(tmp_path)})
        wait_until(lambda: is_up(port, "/models"))
        Request(port, "/slots").read(400)

        body = {"model": "tiny", "prompt": "Once", "max_tokens": 2000, "ignore_eos": True}
        request = Request(port, "/v1/completions", body | {"stream": True})
        assert drain_during(rig, engine, request).endswith(b"data: [DONE]\n\n")


@pytest.mark.skipif(not OLLAMA, reason="no ollama; set OLLAMA")
def test_ollama_finishes_its_reply(tmp_path):
    port = free_port()
    env = {"HOME": str(tmp_path), "OLLAMA_HOST": f"127.0.0.1:{port}", "OLLAMA_NO_CLOUD": "1"}
    (tmp_path / "Modelfile").write_text(f"FROM {TINY_MODEL}\n")
    with Rig() as rig:
        flags = ["--min-turn", "0", "--drain-ollama", f"http://127.0.0.1:{port}"]
        engine = rig.start("run", *flags, "--", *QUIETLY, OLLAMA, "serve", env=env)
        wait_until(lambda: is_up(port, "/api/ps"))
        assert rig.execute(OLLAMA, "create", "tiny", env=env, cwd=tmp_path).returncode == 0

        # So hot that it seldom draws the token that ends a reply.
        options = {"num_predict": 1000, "temperature": 100, "top_k": 0, "top_p": 1, "seed": 1}
        body = {"model": "tiny", "prompt": "Once", "raw": True, "keep_alive": -1}
        request = Request(port, "/api/generate", body | {"options": options | {"num_thread": 1}})
        assert b'"done":true' in drain_during(rig, engine, request)
