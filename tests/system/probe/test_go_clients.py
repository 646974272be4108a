"""What the README claims for the Go broker's clients. The messages and types follow that project's
protocol file; its programs are not run."""

import datetime
import os
import subprocess

import pytest
from harness.broker import BERTHCTL
from harness.host import GIB, MockNvml, Sysroot
from harness.models import TINY_MODEL

# Go leaves no empty time out, so every message has this.
GO = {"since_t": "0001-01-01T00:00:00Z"}

# Go refuses a whole reply if one field has another type, or a size has a sign or a fraction. It
# takes null, or a field that is left out, for zero.
SIZE, NUMBER, TIME = "size", "number", "time"
PASSTHROUGH = {"state": str, "driver": str, "addr": str}
LEASE = dict.fromkeys(["card", "id", "engine", "group", "priority", "state"], str)
LEASE |= dict.fromkeys(["needs", "pid_start", "used", "gtt_used", "contested"], SIZE)
LEASE |= {"pid": int, "position": int, "pinned": bool, "gpu_pids": [int], "containers": [str]}
LEASE |= {"age_seconds": NUMBER, "estimate_start_s": NUMBER}
GPU = dict.fromkeys(["card", "addr", "name", "probe_error"], str)
GPU |= dict.fromkeys(["total", "used", "free", "baseline", "gtt_total", "gtt_baseline"], SIZE)
GPU |= dict.fromkeys(["age_seconds", "util_pct", "temp_c", "power_w", "clock_sm_mhz"], NUMBER)
GPU |= {"index": int, "scheduled": bool, "apu": bool, "passthrough": PASSTHROUGH}
ENGINE = dict.fromkeys(["name", "type", "url", "state"], str)
ENGINE |= {"up": bool, "at": TIME, "age_seconds": NUMBER, "models": [{"name": str, "state": str}]}
EVENT = dict.fromkeys(["card", "kind", "lease", "engine", "detail"], str)
EVENT |= {"seq": SIZE, "at": TIME, "pid": int, "bytes": SIZE}
STATUS = {
    "api": int,
    "version": str,
    "gpus": [GPU],
    "leases": [LEASE],
    "waiting": [LEASE],
    "squatters": [{"card": str, "pid": int, "name": str, "used": SIZE, "age_seconds": NUMBER}],
    "unprotected": [{}],
    "engines": [ENGINE],
    "host": {"supported": bool, "ram_total": SIZE, "ram_used": SIZE},
    "counters": {"drains": SIZE, "stuck_caught": SIZE, "refused": SIZE, "since": TIME},
    "last_event": SIZE,
    "probe_error": str,
    "passthrough": PASSTHROUGH,
}


def decodes(value, shape):
    if value is None:
        return True
    if isinstance(shape, dict):
        return all(decodes(value.get(key), inner) for key, inner in shape.items())
    if isinstance(shape, list):
        return isinstance(value, list) and all(decodes(item, shape[0]) for item in value)
    if shape == TIME:
        return datetime.datetime.fromisoformat(value).tzinfo is not None
    if shape == SIZE:
        return type(value) is int and value >= 0
    return type(value) in (int, float) if shape == NUMBER else type(value) is shape


def status_of(broker):
    status = broker.ask("status", **GO)["status"]
    assert [key for key, shape in STATUS.items() if not decodes(status.get(key), shape)] == []
    return status


def ask(broker, engine, **fields):
    return broker.connect().send("acquire", engine=engine, wait=-1, **GO, **fields)


def run(broker, engine, **fields):
    """As `berth run` does: wait for the grant, start the engine, and name it."""
    connection = ask(broker, engine, **fields)
    connection.granted = connection.expect("granted")
    connection.process = broker.host.process()
    return connection.send("attach", pid=connection.process.pid, **GO)


def finish(connection):
    connection.process.kill()
    connection.process.wait()
    connection.send("finished", **GO).close()


@pytest.fixture
def host(stack):
    """The discrete card, gpu1, has the lower address."""
    return stack.enter_context(Sysroot("780m-w7900"))


def test_stop_reaches_a_groups_engines_and_a_waiter(broker):
    engines = [run(broker, name, group="swap", pinned=True) for name in ("small", "large")]
    waiter = ask(broker, "third", group="swap")
    waiter.expect("waiting")
    other = ask(broker, "other")
    other.expect("waiting")

    assert broker.ask("stop", engine="other", **GO)["leases"] == [other.lease]
    assert "cancelled" in other.expect("refused")["reason"]

    reply = broker.ask("stop", engine="swap", **GO)
    assert (reply["op"], reply["engine"]) == ("stop", "swap")
    assert reply["leases"] == [connection.lease for connection in (*engines, waiter)]
    waiter.expect("refused")
    for engine in engines:
        assert engine.expect("drain")["reason"]

    events = broker.events()
    assert decodes(events, [EVENT])
    assert [event["seq"] for event in events] == list(range(1, len(events) + 1))


def test_the_status_decodes_and_has_what_dashboards_read(host, broker):
    run(broker, "llm", card="gpu0", pinned=True)
    ask(broker, "image", card="gpu0").expect("waiting")
    host.set_client(host.process().pid, 5, resident_vram=GIB)
    host.add_used(vram=GIB)
    broker.wait_for(lambda status: status["squatters"])

    status = status_of(broker)
    assert status["host"]["supported"]
    assert (status["host"]["ram_total"], status["host"]["ram_used"]) == (60 * GIB, 5 * GIB)
    assert status["counters"]["since"] <= broker.events()[0]["at"]
    assert status["counters"]["since"][:4] == broker.events()[0]["at"][:4]
    assert not status.keys() & {"probe_error", "passthrough"}

    host.write(host.device() / "mem_info_vram_used", "garbage")
    broker.wait_for(lambda status: "probe_error" in status)
    assert "mem_info_vram_used" in status_of(broker)["probe_error"]


def test_a_server_is_among_the_engines(host, broker):
    flags = ["--model", TINY_MODEL, "--device", "cpu", "--listen", "127.0.0.1:0"]
    server = host.spawn(BERTHCTL, "serve", *flags, env=broker.environment, stdout=subprocess.PIPE)
    broker.wait_for(lambda status: status["engines"] and status["engines"][0]["models"])

    (engine,) = status_of(broker)["engines"]
    assert (engine["up"], engine["state"], len(engine["models"])) == (True, "up", 1)
    assert engine["name"] and engine["url"].startswith("http://127.0.0.1:")
    server.terminate()
    server.wait()


def test_passthrough_is_at_the_top_only_while_no_card_serves(host, broker):
    ask(broker, "vfio:vm", group="vfio", priority="hold", card="gpu0").expect("granted")
    status = status_of(broker)
    assert status["gpus"][0]["passthrough"]["state"] == "detaching"
    assert "passthrough" not in status

    for card in range(2):
        host.bind("vfio-pci", card)
    expected = {"state": "passthrough", "driver": "vfio-pci", "addr": host.addresses[1]}
    broker.wait_for(lambda status: status.get("passthrough") == expected)
    assert "probe_error" not in status_of(broker)


def test_a_list_of_cards_is_granted_once_all_are_free_and_holds_them_all(host, broker):
    holder = broker.acquire(card="gpu0")
    engine = ask(broker, "big", card="gpu0, 03:00.0", pinned=True)
    broker.wait_for(lambda s: len(s["leases"]) == 2 and s["waiting"][0].get("code") == "held")
    assert broker.ask("join", lease="big-2", pid=os.getpid())["op"] == "refused"

    holder.close()
    granted = engine.expect("granted")
    assert (granted["card"], granted["env"]["ROCR_VISIBLE_DEVICES"]) == ("gpu0,gpu1", "1,0")
    engine.process = host.process()
    engine.send("attach", pid=engine.process.pid)
    for card in range(2):
        host.set_client(engine.process.pid, 5 + card, 4 + card, card, resident_vram=GIB)
        host.add_used(card, vram=GIB)
    broker.wait_for(lambda s: [r["used"] for r in s["leases"]] == [GIB] * 2 and not s["squatters"])

    broker.restart()
    process = engine.process
    engine = broker.connect().send("reattach", engine="big", card="gpu0,gpu1", pid=process.pid)
    assert engine.expect("granted")["card"] == "gpu0,gpu1"
    engine.process = process
    waiter = broker.request()
    assert waiter.expect("waiting")["code"] == "held"

    # Each card is freed by its own memory.
    finish(engine)
    host.add_used(1, vram=-GIB)
    assert waiter.expect("granted")["card"] == "gpu0"
    assert [row["state"] for row in broker.status()["leases"]] == ["releasing", "active"]


@pytest.mark.parametrize("wanted", ["gpu0", "gpu1"])
def test_a_waiter_for_any_of_its_cards_drains_an_engine(broker, wanted):
    engine = run(broker, "big", card="gpu0,gpu1")
    waiter = broker.request(card=wanted)

    assert f"is waiting for {wanted}" in engine.expect("drain")["reason"]
    assert engine.send("park").expect("refused")
    finish(engine)
    waiter.expect("granted")
    broker.wait_for(lambda status: len(status["leases"]) == 1)


def test_lists_in_opposite_orders_do_not_wait_for_each_other(broker):
    holders = [broker.acquire(card=card) for card in ("gpu0", "gpu1")]
    first = ask(broker, "first", card="gpu0,gpu1", pinned=True)
    holders.pop().close()
    broker.wait_for_event("lease.granted", engine="first")
    second = ask(broker, "second", card="gpu1,gpu0", pinned=True, priority="foreground")
    second.expect("waiting")

    holders.pop().close()
    assert first.expect("granted")["card"] == "gpu0,gpu1"
    first.close()
    assert second.expect("granted")["card"] == "gpu1,gpu0"


def test_a_list_that_cannot_be_had_gives_back_the_cards_it_had(broker):
    broker.acquire(card="gpu0")
    broker.request(card="gpu0,gpu1", wait=0.2).expect("refused")
    broker.wait_for(lambda status: len(status["leases"]) == 1 and not status["waiting"])

    for fields, reason in [
        ({"card": "gpu1,1"}, "listed twice"),
        ({"card": "gpu1,gpu7"}, "there is no GPU 'gpu7'"),
        ({"card": "gpu0,gpu1", "worker": {}}, "cannot be asked for with a model"),
    ]:
        assert reason in broker.request(**fields).expect("refused")["reason"]


def test_a_list_of_nvidia_cards_has_their_uuids_and_a_size_for_each(stack, start_broker):
    host = stack.enter_context(Sysroot("two-nvidia"))
    nvml = MockNvml(host, "00000000:01:00.0 GPU-11111111 0", "00000000:02:00.0 GPU-22222222 0")
    broker = start_broker(host, "--gpu-backend", "nvidia", env=nvml.env)

    engine = ask(broker, "big", card="gpu1,gpu0", needs=2 * GIB, needs_each=[2 * GIB, GIB])
    assert engine.expect("granted")["card_uuid"] == "GPU-22222222,GPU-11111111"
    sizes = {row["card"]: row["needs"] for row in status_of(broker)["leases"]}
    assert sizes == {"gpu1": 2 * GIB, "gpu0": GIB}


def test_a_job_on_two_cards_can_borrow_either(broker):
    inner = f"{BERTHCTL} lease --wait 30s --gpu $card -- printenv ROCR_VISIBLE_DEVICES"
    job = ["sh", "-c", f"echo $HIP_VISIBLE_DEVICES; for card in 0 1; do {inner}; done"]
    command = [BERTHCTL, "lease", "--gpu", "0,1", "--", *job]
    assert subprocess.check_output(command, env=broker.environment).split() == [b"0,1", b"1", b"0"]
