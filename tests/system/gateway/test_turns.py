"""Which models are loaded when: fitting, swapping, yielding to jobs, and serving a job."""

import json
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from harness.broker import wait_until
from harness.gateway import CHAT, KEY, chat, section
from harness.host import GIB

# A job that asks the gateway for each model that it reads, as any client would.
CALLER = """
import json, sys, urllib.error, urllib.request as web
print("ready 0", flush=True)
for line in sys.stdin:
    body = json.dumps({"model": line.strip()}).encode()
    request = web.Request(sys.argv[1], body, {"Authorization": "Bearer " + sys.argv[2]})
    try:
        reply = web.build_opener(web.ProxyHandler({})).open(request)
    except urllib.error.HTTPError as error:
        reply = error
    print(reply.status, reply.read().decode(), flush=True)
"""


def test_models_stay_while_they_fit_and_the_least_recently_used_leaves(serve):
    gateway = serve("".join(section(name, size="45G") for name in "abc"))
    for name in "aba":
        gateway.answer(name)
    assert gateway.loaded() == {"a", "b"}
    assert gateway.answer("c") == "c:;"
    assert gateway.loaded() == {"a", "c"}


def test_a_size_is_learned_from_the_first_run(rig, serve):
    gateway = serve(section("a", size="20G", host_mib=None) + section("b", size="30G"))
    gateway.answer("a")
    wait_until(lambda: "20 GiB" in rig.run("models", env=gateway.env).stdout)
    gateway.answer("b")
    assert gateway.loaded() == {"b"}
    assert gateway.models()["a"]["bytes"] == 20 * GIB
    gateway.answer("a")
    assert gateway.loaded() == {"a", "b"}


def test_a_swap_waits_for_the_reply_and_then_for_the_memory(rig, serve, script):
    gateway = serve(
        section("a", *script.flags, size="70G", min_turn="0") + section("b", size="70G")
    )
    first = gateway.send(CHAT, chat("a"))
    call = script.take()
    rig.host.hold("gtt")
    second = gateway.send(CHAT, chat("b"))
    wait_until(lambda: "making room" in gateway.log)
    call.say("whole")
    assert first.text() == "whole"

    rig.broker.wait_for(lambda status: status["leases"][0]["state"] == "releasing")
    rig.broker.wait_for_reading()
    assert gateway.models()["b"]["state"] == "waiting"
    rig.host.delay("gtt", "0")
    rig.host.release("gtt")
    assert second.text() == "b:;"
    rig.assert_promise_kept()


def test_a_model_that_is_never_idle_does_not_starve_another(serve, script):
    busy = section("busy", *script.flags, size="70G", min_turn="50ms")
    gateway = serve(busy + section("other", size="70G"))
    first = gateway.send(CHAT, chat("busy"))
    call = script.take()
    other = gateway.send(CHAT, chat("other"))
    wait_until(lambda: "making room" in gateway.log)

    later = gateway.send(CHAT, chat("busy"))
    gateway.wait_for_requests(3)
    call.say("first")
    assert other.text() == "other:;"
    script.take().say("later")
    assert [first.text(), later.text()] == ["first", "later"]
    assert [row["loads"] for row in gateway.models().values()] == [2, 1]


def test_requests_that_alternate_are_served_in_groups(rig, serve):
    gateway = serve(section("a", size="70G") + section("b", size="70G"))
    job = rig.holder()
    requests = [gateway.send(CHAT, chat(name)) for name in "ab" * 10]
    gateway.wait_for_requests(20)
    job.finish()
    assert [request.text() for request in requests] == ["a:;", "b:;"] * 10
    assert [row["loads"] for row in gateway.models().values()] == [1, 1]


def test_requests_run_at_once_up_to_parallel(serve, script):
    gateway = serve(section("a", *script.flags, parallel=8))
    requests = [gateway.send(CHAT, chat("a", str(n))) for n in range(9)]
    calls = [script.take() for _ in range(8)]
    for call in calls:
        call.say(call.json["messages"][0]["content"])
    last = script.take()
    last.say(last.json["messages"][0]["content"])
    assert [request.text() for request in requests] == list(map(str, range(9)))


def test_every_model_yields_to_a_job_and_a_kept_one_comes_back(rig, serve, script):
    gateway = serve(section("kept", keep="yes") + section("a", *script.flags))
    gateway.wait_for_state("kept", "loaded")
    request = gateway.send(CHAT, chat("a"))
    call = script.take()
    job = rig.waiter("--priority", "foreground")
    gateway.wait_for_state("kept", "yielded")
    call.say("whole")
    job.ready()
    assert request.text() == "whole"
    gateway.wait_for_state("a", "yielded")

    job.finish()
    gateway.wait_for_state("kept", "loaded")
    assert gateway.models()["a"]["state"] == "yielded"


def test_a_model_that_can_never_fit_unloads_nothing(serve):
    gateway = serve(section("a") + section("huge", size="500G"))
    gateway.answer("a")
    assert gateway.ask(CHAT, chat("huge"), 503)["error"]["code"] == "no_lease"
    assert gateway.loaded() == {"a"}


def start_caller(rig, gateway):
    caller = [sys.executable, "-c", CALLER, gateway.url + CHAT, KEY]
    memory = " ".join(rig.host.job("--for=forever", gtt=40 * GIB))
    script = f'{memory} & "$@"; kill $!'
    job = rig.start("lease", "--as", "train", "--", "sh", "-c", script, "sh", *caller)
    job.ready(), job.ready()
    return job


def test_a_job_that_holds_the_card_is_served_under_its_own_lease(rig, serve):
    sizes = {"a": "30G", "b": "30G", "c": "30G", "big": "100G"}
    gateway = serve("".join(section(name, size=size) for name, size in sizes.items()))
    job = start_caller(rig, gateway)
    outsider = gateway.send(CHAT, chat("a"))
    rig.broker.wait_for(lambda status: status["waiting"])

    for name in "abc":
        job.send(name)
        job.out.expect(f'200 .*"{name}:;".*\n')
    assert (outsider.text(), gateway.loaded()) == ("a:;", {"b", "c"})
    job.send("big")
    job.out.expect("503 .*cannot run beside the job")

    assert job.finish() == 0
    rig.wait_until_free()
    assert gateway.answer("big") == "big:;"


def test_a_caller_that_cannot_be_traced_names_its_lease(rig, serve):
    gateway = serve(section("a"))
    rig.holder()
    lease = rig.leases()[0]["id"]
    assert gateway.send(CHAT, chat("a"), {"X-Berth-Lease": lease}).text() == "a:;"


@pytest.mark.parametrize("state", ["unloaded", "waiting", "loaded"])
def test_stop_ends_it_whatever_it_holds(rig, serve, state):
    gateway = serve(section("a"))
    if state == "waiting":
        rig.holder()
    if state != "unloaded":
        request = gateway.send(CHAT, chat("a"))
    gateway.wait_for_state("a", state)
    assert rig.run("stop", "serve").returncode == 0
    assert gateway.client.wait() == 0
    if state == "waiting":
        assert request.json(503)["error"]["code"] == "stopping"
    elif state == "loaded":
        request.close()


def test_models_lists_loads_and_unloads(rig, serve):
    gateway = serve(section("a", size="2G", aliases="first") + section("b"), "--idle", "1h")

    def run(*words):
        return rig.run("models", *words, env=gateway.env | {"BERTH_API_KEY": ""})

    assert run("load", "first").returncode == 0
    gateway.answer("a")
    wait_until(lambda: "tokens_per_second" in json.loads(run("--json").stdout)["models"][0])
    assert [line.split() for line in run().stdout.splitlines()[1:]] == [
        ["a", "loaded", "2", "GiB", "1", "1", "42.5"],
        ["b", "unloaded", "1", "GiB", "0", "0", "-"],
    ]

    assert run("unload", "a").returncode == 0
    assert rig.leases() == []
    unknown = run("load", "c")
    assert unknown.returncode == 1 and "not found" in unknown.stderr


def test_a_restart_of_the_broker_loses_no_request_and_no_model(rig, serve):
    gateway = serve(section("a") + section("b"))
    gateway.answer("a")
    with ThreadPoolExecutor() as pool:
        rig.broker.kill()
        waiting = pool.submit(gateway.answer, "b")
        assert gateway.answer("a") == "a:;"
        rig.broker.start()
    assert waiting.result() == "b:;"
    status = rig.broker.wait_for(lambda status: status["engines"] and status)
    assert len(status["leases"]) == 2 and gateway.models()["a"]["loads"] == 1
