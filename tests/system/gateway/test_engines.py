"""Outside engines: starting, failing, dying, and never outliving the gateway."""

import os
import signal

import pytest
from harness.broker import wait_until
from harness.clients import process_state
from harness.gateway import CHAT, SIMENGINE, chat, engine_command, section
from harness.models import TINY_MODEL


def test_a_request_waits_until_the_engine_is_ready(serve, tmp_path):
    gateway = serve(section("a", "--ready-file", tmp_path / "ready"))
    request = gateway.send(CHAT, chat("a"))
    gateway.wait_for_state("a", "loading")
    assert gateway.ask("/v1/models/a")["status"] == {"value": "loading"}
    (tmp_path / "ready").touch()
    assert request.text() == "a:;"


def test_ready_names_another_route(serve, script):
    gateway = serve(section("a", *script.flags, ready="/up"))
    request = gateway.send(CHAT, chat("a"))
    for status in 404, 503, 200:
        call = script.take()
        assert call.target == "/up"
        call.reply({}, status)
    script.take().say("at last")
    assert request.text() == "at last"


def test_a_failed_start_gives_its_last_lines_and_is_tried_again(serve, tmp_path):
    start = f"test -e fixed && exec {engine_command('a')}; seq 100; echo no such file >&2; exit 3"
    gateway = serve(f"[a]\ncommand = sh -c '{start}'\n[b]\ncommand = no-such-engine\n")
    request = gateway.send(CHAT, chat("a"))
    error = request.json(503)["error"]
    assert error["code"] == "engine_failed" and request.response.getheader("Retry-After")
    assert "status 3" in error["message"] and error["message"].endswith("100\nno such file\n")
    gateway.wait_for_state("a", "failed")
    assert gateway.send("/logs/a").read().startswith(b"1\n2\n")
    assert "no-such-engine" in gateway.ask("/api/chat", chat("b"), 503)["error"]

    def works():
        with gateway.send(CHAT, chat("a")) as again:
            return again.response.status == 200

    (tmp_path / "fixed").touch()
    wait_until(works)


def test_an_engine_that_is_killed_as_it_starts_costs_no_request(serve):
    start = f"mkdir tried && kill -9 $$; exec {engine_command('a')}"
    assert serve(f"[a]\ncommand = sh -c '{start}'\n").answer("a") == "a:;"


def test_an_engine_that_never_listens_is_given_up(serve):
    gateway = serve("[a]\ncommand = sleep 600\nstart-timeout = 100ms\n")
    assert "was silent for" in gateway.ask(CHAT, chat("a"), 503)["error"]["message"]
    gateway.rig.wait_until_free()


def test_a_killed_engine_costs_only_a_reply_that_had_begun(serve, script):
    gateway = serve(section("a", *script.flags))
    begun = gateway.send(CHAT, chat("a", stream=True))
    call = script.take().begin()
    call.write('data: {"n":1}\n\ndata: {"half')
    assert begun.event() == 'data: {"n":1}'
    unanswered = gateway.send(CHAT, chat("a"))
    script.take()

    os.kill(call.pid, signal.SIGKILL)
    assert begun.event().startswith('data: {"error"')
    begun.close()
    again = script.take()
    again.say("again")
    assert (unanswered.text(), again.pid != call.pid) == ("again", True)


def test_a_request_that_kills_every_engine_is_not_sent_for_ever(serve, script):
    request = serve(section("a", *script.flags)).send(CHAT, chat("a"))
    for _ in range(3):
        os.kill(script.take().pid, signal.SIGKILL)
    assert request.json(502)["error"]["code"] == "worker_failed"


@pytest.mark.parametrize("ending", [signal.SIGKILL, signal.SIGTERM])
def test_nothing_outlives_the_gateway(rig, serve, ending):
    daemon = 'setsid sh -c "trap : TERM; while :; do sleep 600; done" &' * (ending == 9)
    config = f"[a]\ncommand = sh -c '{daemon} sleep 600 & {engine_command('a')}'\nhost-mib = 1G\n"
    gateway = serve(config + f"[w]\nmodel = {TINY_MODEL}\ndevice = cpu\n")
    assert gateway.answer("a") and gateway.answer("w")
    worker = max(lease.get("worker_pid") or 0 for lease in rig.leases())
    assert len(rig.leftovers()) >= 5

    gateway.client.process.send_signal(ending)
    gateway.client.wait()
    wait_until(lambda: not rig.leftovers() and not process_state(worker))
    rig.wait_until_free()


def test_an_engine_has_its_lease_and_not_the_key(rig, serve, tmp_path):
    gateway = serve(f"[a]\ncommand = sh -c 'env >seen; exec {SIMENGINE}'\n")
    assert gateway.answer("a") == "engine:;"
    seen = (tmp_path / "seen").read_text()
    assert f"BERTH_LEASE={rig.leases()[0]['id']}\n" in seen and "BERTH_API_KEY" not in seen


def test_llama_server_gets_what_the_worker_cannot_run(rig, serve, tmp_path):
    (tmp_path / "odd.gguf").write_bytes(TINY_MODEL.read_bytes().replace(b"llama", b"oddly"))
    (tmp_path / "junk.gguf").write_text("not a model")
    stand_in = tmp_path / "llama-server"
    stand_in.write_text(f'#!/bin/sh\necho "$@" >{tmp_path}/words; exec {SIMENGINE} --name llama')
    stand_in.chmod(0o755)
    path = f"{tmp_path}:{rig.env['PATH']}"
    gateway = serve(None, "--model", tmp_path, "--context", "2k", env={"PATH": path})

    assert gateway.answer("odd") == "llama:;"
    assert "using llama-server" in gateway.log
    words = (tmp_path / "words").read_text()
    assert words.startswith("--host 127.0.0.1 ") and "--ctx-size 2048" in words
    error = gateway.ask(CHAT, chat("junk"), 503)["error"]
    assert error["code"] == "engine_failed" and "GGUF" in error["message"]
