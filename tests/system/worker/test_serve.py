"""`berthctl serve`, sharing a simulated card with jobs."""

import json
import os
import shutil
import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlsplit

import pytest
from harness.broker import BERTHCTL, wait_until
from harness.hip import hip_env, needs_hip
from harness.host import GIB
from harness.models import EXCHANGES, TINY_MODEL
from harness.worker import ENDLESS, HUGE_CONTEXT, Server, asking, joined

CHAT = "/v1/chat/completions"
HELLO = EXCHANGES["hello"]["answer"]


@pytest.fixture
def serve(broker, stack):
    """serve(*flags): a server on the CPU, and a connection to it."""

    def start(*flags, **options):
        server = stack.enter_context(Server(broker, "--device", "cpu", *flags, **options))
        return server, stack.enter_context(server.api())

    return start


def lease_of_server(broker, **fields):
    def find(status):
        rows = (row for row in status["leases"] if row["engine"] == "serve")
        return next((row for row in rows if fields.items() <= row.items()), None)

    return broker.wait_for(find)


def server_requests(server):
    with server.api() as api:
        return api.ask("/slots")[0]["n_requests"]


def content_of(reply):
    return reply["choices"][0]["message"]["content"]


@needs_hip
def test_the_whole_story(host, start_broker, stack):
    broker = start_broker(host, "--tolerance-mib", "1", env=hip_env())
    at_rest = host.used("vram"), host.used("gtt")
    api = stack.enter_context(stack.enter_context(Server(broker, "--device", "hip")).api())

    # A reply is streaming. The worker is paused, so that it still is when the job asks.
    chunks = api.stream(asking("lease"))
    begun = [next(chunks), next(chunks)]
    lease = lease_of_server(broker)
    os.kill(lease["worker_pid"], signal.SIGSTOP)
    assert host.used("gtt") > at_rest[1]
    host.hold("gtt")

    command = [BERTHCTL, "lease", "--as", "train", "--", *host.job("--until-eof", gtt=GIB)]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    job = host.spawn(*command, env=broker.environment, **pipes)
    broker.wait_for_lease(lease["id"], state="draining")
    os.kill(lease["worker_pid"], signal.SIGCONT)
    assert joined([*begun, *chunks]) == EXCHANGES["lease"]["answer"]

    # The worker has gone, but the job starts only once both pools are back.
    wait_until(lambda: not os.path.exists(f"/proc/{lease['worker_pid']}"), "the worker's exit")
    status = broker.wait_for_reading()
    assert [row["state"] for row in status["leases"]] == ["releasing"]
    assert [row["engine"] for row in status["waiting"]] == ["train"]
    host.delay("gtt", "0")
    host.release("gtt")
    assert job.stdout.readline().startswith(b"ready")
    assert (host.used("vram"), host.used("gtt") - GIB) == at_rest

    # The same connection is still served, and its next request waits for the job.
    assert api.ask("/health") == {"status": "ok"}
    assert api.ask("/v1/models")["device"]["arch"] == "gfx1151"
    api.send(CHAT, asking("hello"))
    broker.wait_for(lambda status: status["waiting"])
    job.stdin.close()
    assert (job.wait(), content_of(api.receive())) == (0, HELLO)

    ledger = host.ledger()
    assert (ledger["starts"], ledger["overlaps"], ledger["early_grants"]) == (3, 0, 0)


def test_an_idle_server_yields_to_any_priority_and_a_busy_one_does_not(host, start_broker, stack):
    broker = start_broker(host, "--patience", "0")
    server = stack.enter_context(Server(broker, "--device", "cpu", "--context", HUGE_CONTEXT))
    api = stack.enter_context(server.api())
    with server.api() as talker:
        chunks = talker.stream(ENDLESS)
        next(chunks)
        lease_of_server(broker, idle=False)
        job = broker.request("nightly", priority="batch")
        assert job.expect("waiting")["code"] == "held"
        assert api.ask("/slots")[0]["is_processing"]
        chunks.close()
    job.expect("granted")
    job.close()
    assert api.answer("hello") == HELLO


def test_past_its_wait_a_request_gets_a_503_that_names_the_holder(broker, serve):
    job = broker.acquire("train")
    _, api = serve("--wait", "200ms")
    assert api.ask("/health") == {"status": "ok"}
    assert [model["id"] for model in api.ask("/v1/models")["data"]] == ["tiny"]

    error = api.error(CHAT, asking("hello", stream=True), 503)
    assert error["code"] == "no_lease"
    assert error["message"].startswith(f"no lease on the GPU: gpu1 is held by {job.lease}")
    job.send("release").expect("freed")

    def reply_within_the_wait():
        api.send(CHAT, asking("hello"))
        response = api.connection.getresponse()
        reply = json.load(response)
        return response.status != 503 and reply

    assert content_of(wait_until(reply_within_the_wait)) == HELLO


def test_it_leaves_the_queue_when_its_last_client_hangs_up(broker, serve):
    server, api = serve()
    assert api.answer("hello") == HELLO
    job = broker.acquire("train")
    with server.api() as leaver:
        leaver.send(CHAT, asking("hello"))
        broker.wait_for(lambda status: status["waiting"])
    broker.wait_for(lambda status: not status["waiting"])

    # One that stays keeps the place for both.
    with server.api() as leaver:
        leaver.send(CHAT, asking("hello"))
        broker.wait_for(lambda status: status["waiting"])
        api.send(CHAT, asking("hello"))
        wait_until(lambda: server_requests(server) == 2)
    wait_until(lambda: server_requests(server) == 1)
    n_requested = len(broker.events("lease.requested"))
    job.send("release").expect("freed")
    assert content_of(api.receive()) == HELLO
    assert len(broker.events("lease.requested")) == n_requested == 4


def test_idle_gives_the_card_back_unasked(broker, serve):
    _, api = serve("--idle", "50ms")
    broker.wait_for_event("lease.freed")
    api.ask("/v1/models")
    assert broker.status()["leases"] == []
    assert api.answer("hello") == HELLO


def test_no_request_is_dropped_while_jobs_come_and_go(broker, serve):
    server, _ = serve()

    def talk(name):
        with server.api() as api:
            return [joined(api.stream(asking(name))) for _ in range(10)]

    names = ["berth", "lease", "pools", "long"]
    with ThreadPoolExecutor() as pool:
        talks = [pool.submit(talk, name) for name in names]
        while not all(future.done() for future in talks):
            with broker.acquire("job", priority="foreground") as job:
                job.send("release").expect("freed")
    assert [future.result() for future in talks] == [[EXCHANGES[n]["answer"]] * 10 for n in names]
    assert len(broker.events("worker.ready")) > 1


def test_the_key_comes_from_the_environment_and_is_not_shown(broker, serve):
    server, api = serve(env={"BERTH_API_KEY": "my-secret"})
    assert "key" not in server.announced
    assert api.error(CHAT, asking("hello", n=0))["param"] == "n"
    with api.another(key="other") as outsider:
        assert outsider.error(CHAT, asking("hello"), 401)["code"] == "invalid_api_key"
    assert "my-secret" not in str([broker.status(), broker.events(), broker.log])


def test_a_dead_worker_costs_only_a_reply_that_had_begun(broker, serve):
    _, api = serve("--context", HUGE_CONTEXT)
    api.send(CHAT, ENDLESS | {"stream": True})
    response = api.connection.getresponse()
    os.kill(lease_of_server(broker)["worker_pid"], signal.SIGKILL)
    assert b'"worker_failed"' in response.read().splitlines()[-2]

    assert api.answer("hello") == HELLO
    pid = lease_of_server(broker, state="active")["worker_pid"]
    os.kill(pid, signal.SIGSTOP)
    api.send(CHAT, asking("hello"))
    lease_of_server(broker, idle=False)
    os.kill(pid, signal.SIGKILL)
    assert content_of(api.receive()) == HELLO


def test_a_restart_of_the_broker_during_a_reply_keeps_the_worker(broker, serve):
    server, api = serve("--context", HUGE_CONTEXT)
    with server.api() as talker:
        chunks = talker.stream(ENDLESS)
        next(chunks)
        lease = lease_of_server(broker)
        broker.restart()
        broker.wait_for_event("lease.reattached")
        chunks.close()
    assert api.answer("hello") == HELLO
    assert lease_of_server(broker)["worker_pid"] == lease["worker_pid"]


@pytest.mark.parametrize("how", ["signal", "stop"])
def test_stopping_it_answers_the_queue_and_frees_the_lease(broker, serve, how):
    server, api = serve("--context", HUGE_CONTEXT, "--parallel", 1)
    with server.api() as talker, server.api() as waiter:
        chunks = talker.stream(ENDLESS)
        next(chunks)
        waiter.send(CHAT, asking("hello"))
        wait_until(lambda: api.ask("/slots")[0]["n_requests"] == 2)
        if how == "signal":
            server.process.send_signal(signal.SIGINT)
        else:
            broker.ask("stop", engine="serve")
        assert waiter.receive(503)["error"]["code"] == "stopping"
        if how == "stop":  # which lets a running reply finish
            chunks.close()
            talker.close()
    assert server.process.wait() == 0
    assert broker.status()["leases"] == []


def test_a_frozen_worker_does_not_hold_up_a_stop(broker, serve):
    server, api = serve("--context", HUGE_CONTEXT)
    next(api.stream(ENDLESS))
    os.kill(broker.status()["leases"][0]["worker_pid"], signal.SIGSTOP)
    broker.ask("stop", engine="serve")
    assert server.process.wait() == 0
    assert broker.status()["leases"] == []


def test_it_does_not_stay_up_for_nothing(broker, serve):
    def run(*flags):
        command = [BERTHCTL, "serve", "--model", TINY_MODEL, "--device", "cpu", *flags]
        return subprocess.run(command, env=broker.environment, capture_output=True, text=True)

    taken = run("--listen", urlsplit(serve()[0].url).netloc)
    assert taken.returncode == 1 and "--listen" in taken.stderr
    assert run("--listen", "0", "--gpu", "gpu9").returncode == 75
    assert run("--listen", "0", "--socket", broker.directory / "none").returncode == 2


def test_berthctl_becomes_the_gateway_and_keeps_its_name(serve):
    server, _ = serve()
    assert os.readlink(f"/proc/{server.process.pid}/exe").endswith("/berth-gateway")

    refused = subprocess.run([BERTHCTL, "serve"], capture_output=True, text=True)
    assert refused.returncode == 2
    assert refused.stderr == "berthctl: --model is required; see berthctl serve --help\n"


def test_a_missing_gateway_is_named(tmp_path):
    alone = shutil.copy(BERTHCTL, tmp_path)
    result = subprocess.run([alone, "serve", "--help"], capture_output=True, text=True)
    assert result.returncode == 127
    assert f"serve needs {tmp_path}/berth-gateway" in result.stderr
