"""`berth-worker lease` on its channel, with the test as the broker; and `tokenize`."""

import json
import signal
import socket
import subprocess
from urllib.parse import urlsplit

import pytest
from harness.hip import APU_ADDRESS, BUILD, CARD_ADDRESS, hip_env, needs_hip, trouble_env
from harness.models import EXCHANGES, TINY_MODEL
from harness.worker import Worker, asking

PROGRAM = BUILD / "bin/berth-worker"
ON_APU = {"device": "hip", "vendor": "amd", "addr": APU_ADDRESS}


def operations(worker):
    return [message["op"] for message in worker.messages]


def test_a_worker_reports_progress_outlives_its_channel_and_stops_on_sigterm():
    with Worker(TINY_MODEL) as worker:
        hello, *progress, ready = worker.messages
        assert hello["pid"] == ready["pid"] == worker.process.pid
        assert progress[-1]["done"] == progress[-1]["total"] > 0
        worker.close_channel()
        with worker.api() as api:
            assert api.answer("hello") == EXCHANGES["hello"]["answer"]
            worker.process.terminate()
            assert worker.process.wait() == -signal.SIGTERM

    with Worker(TINY_MODEL, port=urlsplit(ready["url"]).port) as successor:
        assert successor.outcome["url"] == ready["url"]


def test_a_worker_whose_broker_leaves_before_it_is_ready_exits():
    ours, theirs = socket.socketpair()
    with ours, theirs, TINY_MODEL.open("rb") as model:
        process = subprocess.Popen([PROGRAM, "lease"], stdin=theirs, stderr=subprocess.PIPE)
        ours.recv(100)
        ours.shutdown(socket.SHUT_RD)
        start = {"op": "start", "lease": "a-1", "key": "k", "model": "m", "device": "cpu"}
        socket.send_fds(ours, [json.dumps(start).encode() + b"\n"], [model.fileno()])
        process.communicate()
        assert process.returncode == 1


def test_a_damaged_model_is_the_models_fault(tmp_path):
    path = tmp_path / "cut.gguf"
    path.write_bytes(TINY_MODEL.read_bytes()[:-1000])
    with Worker(path) as worker:
        assert (worker.outcome["code"], worker.process.wait()) == ("model", 1)
        assert worker.outcome["reason"].startswith(f"{path}: ")


@needs_hip
def test_a_worker_with_no_model_proves_its_card_and_describes_it():
    with Worker(env=hip_env(), **ON_APU) as worker, worker.api() as api:
        assert operations(worker) == ["hello", "managed", "ready"]
        listing = api.ask("/v1/models")
        assert (listing["data"], listing["device"]["arch"]) == ([], "gfx1151")
        assert "gfx1151" in worker.stderr()
        assert "--model" in api.error("/v1/chat/completions", asking("hello"), 404)["message"]


@needs_hip
@pytest.mark.parametrize("trouble", ["fault", "hang"])
def test_a_card_that_fails_its_proof_is_reported(trouble):
    with Worker(env=trouble_env(trouble, "kernel"), **ON_APU) as worker:
        assert (worker.outcome["op"], worker.outcome["code"]) == ("failed", trouble)
        assert worker.process.wait() == 1


@needs_hip
def test_a_fault_while_serving_is_told_to_the_client_and_the_broker():
    env = hip_env(fault="kernel", after=100)
    with Worker(TINY_MODEL, env=env, **ON_APU) as worker, worker.api() as api:
        error = api.error("/v1/chat/completions", asking("long"), 500)
        failure = worker.receive()
        assert (failure["code"], failure["reason"]) == ("fault", error["message"])
        assert worker.process.wait() == 1


@needs_hip
def test_the_cards_filters_are_applied_before_the_runtime_starts():
    start = ON_APU | {"addr": CARD_ADDRESS}
    env = hip_env() | {"ROCR_VISIBLE_DEVICES": "0"}
    with Worker(TINY_MODEL, env=env, **start) as worker:
        assert CARD_ADDRESS in worker.outcome["reason"]
    with Worker(TINY_MODEL, env=env, filters={"ROCR_VISIBLE_DEVICES": None}, **start) as worker:
        assert worker.outcome["device"] == "hip"


def test_tokenize_adds_and_parses_no_special_token():
    def tokenize(text):
        command = [PROGRAM, "tokenize", "--model", TINY_MODEL]
        return json.loads(subprocess.check_output(command, input=text))

    assert tokenize(b"") == []
    assert len(tokenize(b"<|im_start|>")) > 1
    assert tokenize(b"a ship")[: len(tokenize(b"a"))] == tokenize(b"a")


@pytest.mark.parametrize(
    ("words", "status", "hint"),
    [
        (["tokenise"], 2, "tokenize"),
        (["tokenize"], 2, "--model"),
        (["tokenize", "--model", "absent.gguf"], 1, "absent.gguf"),
        (["lease"], 1, "only berthd"),
    ],
)
def test_a_mistake_gets_one_line(words, status, hint):
    run = subprocess.run([PROGRAM, *words], input="", capture_output=True, text=True)
    assert (run.returncode, run.stdout, run.stderr.count("\n")) == (status, "", 1)
    assert hint in run.stderr
