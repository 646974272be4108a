"""Real clients talk to the worker and to a real llama-server through one gateway, while a job
takes the card and gives it back. Both engines run the tiny model on the CPU."""

import os
import shlex
import shutil
import time
from concurrent.futures import ThreadPoolExecutor

import anthropic
import ollama
import openai
import pytest
from harness import webui
from harness.clients import Rig
from harness.gateway import KEY, Gateway
from harness.host import GIB
from harness.models import EXCHANGES, TINY_MODEL

SERVER = shutil.which(os.environ.get("LLAMA_SERVER", "llama-server"))
pytestmark = pytest.mark.skipif(not SERVER, reason="no llama-server; set LLAMA_SERVER")

FIRST, SECOND = EXCHANGES["berth"], EXCHANGES["follow_up"]
# Their stated sizes make the two take turns.
CONFIG = f"""
[worker]
model = {TINY_MODEL}
device = cpu
host-mib = 70G

[llama]
command = {shlex.quote(SERVER or "")} -m {TINY_MODEL} --port ${{PORT}} --jinja -t 1 --offline
host-mib = 70G
"""


@pytest.fixture
def rig():
    with Rig() as rig:
        yield rig


@pytest.fixture
def gateway(rig, tmp_path):
    gateway = Gateway(rig, tmp_path, CONFIG, "--no-key")
    yield gateway
    gateway.stop()
    assert rig.leases() == []


def train_meanwhile(gateway, ask):
    """Calls ask() while a job has the card. The job ends once a request has waited for long enough
    to be sent a heartbeat."""
    job = gateway.rig.holder("--as", "train", gtt=90 * GIB)
    assert gateway.loaded() == set()

    def end_job():
        gateway.wait_for_requests(1)
        time.sleep(6)
        return job.finish()

    with ThreadPoolExecutor() as pool:
        ended = pool.submit(end_job)
        result = ask()
    assert ended.result() == 0
    return result


def converse(gateway, say, models):
    """say(model, messages) gives the reply's text. Each turn goes to the next model."""
    messages = [{"role": "user", "content": FIRST["question"]}]
    assert say(models[0], messages) == FIRST["answer"]
    messages.append({"role": "assistant", "content": FIRST["answer"]})
    messages.append({"role": "user", "content": SECOND["question"]})
    assert say(models[1], messages) == SECOND["answer"]
    assert train_meanwhile(gateway, lambda: say(models[0], messages)) == SECOND["answer"]


def test_openai(gateway):
    client = openai.OpenAI(base_url=f"{gateway.url}/v1", api_key=KEY, max_retries=0)

    def say(model, messages):
        chunks = client.chat.completions.create(
            model=model, messages=messages, temperature=0, stream=True
        )
        return "".join(choice.delta.content or "" for chunk in chunks for choice in chunk.choices)

    assert [model.id for model in client.models.list()] == ["worker", "llama"]
    converse(gateway, say, ["worker", "llama"])
    assert [row["loads"] for row in gateway.models().values()] == [2, 1]


@pytest.mark.parametrize("models", [["worker", "llama"], ["llama", "worker"]], ids="-".join)
def test_openai_responses(gateway, models):
    client = openai.OpenAI(base_url=f"{gateway.url}/v1", api_key=KEY, max_retries=0)

    def say(model, messages):
        items = [{"type": "message"} | message for message in messages]
        options = {"model": model, "input": items, "temperature": 0}
        if model == "llama":  # its events lack the indexes that the package's helper needs
            *_, last = client.responses.create(**options, stream=True)
            return last.response.output_text
        with client.responses.stream(**options) as stream:
            return stream.get_final_response().output_text

    converse(gateway, say, models)


def test_ollama(gateway):
    client = ollama.Client(gateway.url)

    def say(model, messages):
        lines = client.chat(model, messages, options={"temperature": 0}, stream=True)
        return "".join(line.message.content for line in lines)

    assert [model.model for model in client.list().models] == ["worker:latest", "llama:latest"]
    converse(gateway, say, ["llama", "worker"])
    assert [model.model for model in client.ps().models] == ["llama:latest"]
    assert "completion" in client.show("worker").capabilities
    reply = client.generate("llama", FIRST["question"], options={"temperature": 0})
    assert (reply.response, reply.eval_count > 0) == (FIRST["answer"], True)
    assert len(client.embed("worker", ["a", "b"]).embeddings) == 2
    with pytest.raises(ollama.ResponseError, match="not found"):
        client.chat("none", [{"role": "user", "content": "Hello!"}])


def test_anthropic(gateway):
    client = anthropic.Anthropic(base_url=gateway.url, api_key=KEY, max_retries=0)

    def say(model, messages):
        options = {"max_tokens": 200, "extra_body": {"temperature": 0}}
        with client.messages.stream(model=model, messages=messages, **options) as stream:
            return stream.get_final_text()

    converse(gateway, say, ["llama", "worker"])


def test_llama_server_as_the_fallback(rig, tmp_path):
    """It is given a file that the worker refuses, though this one it must refuse too."""
    (tmp_path / "odd.gguf").write_bytes(TINY_MODEL.read_bytes().replace(b"llama", b"oddly"))
    path = f"{rig.env['PATH']}:{os.path.dirname(SERVER)}"
    gateway = Gateway(rig, tmp_path, None, "--model", tmp_path, env={"PATH": path})
    error = gateway.ask("/v1/completions", {"model": "odd"}, 503)["error"]["message"]
    assert "unknown model architecture: 'oddly'" in error


@pytest.mark.skipif(not (webui.PROGRAM and webui.BROWSER), reason="no Open WebUI or no chromium")
def test_open_webui(gateway, tmp_path):
    with webui.WebUi(tmp_path / "webui", gateway.url) as ui:
        ui.set_parameters(temperature=0, function_calling="legacy")
        for model in "worker", "llama", "worker:latest", "llama:latest":
            ui.new_chat(model)
            ui.type(FIRST["question"])
            ui.expect_reply(FIRST["answer"])
            assert gateway.loaded() == {model.partition(":")[0]}

            def follow_up():
                ui.type(SECOND["question"])
                ui.expect_reply(SECOND["answer"])

            train_meanwhile(gateway, follow_up)
    assert [row["loads"] for row in gateway.models().values()] == [4, 4]
