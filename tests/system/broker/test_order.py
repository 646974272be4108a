"""Patience, going ahead, fair queues, changes to a request, and forecasts."""

import os
import re
import signal

import pytest
from harness.broker import wait_until
from harness.clients import Rig
from harness.host import GIB

as_root = pytest.mark.skipif(os.geteuid() != 0, reason="being two users takes root")


@pytest.fixture
def start_rig(stack):
    return lambda *flags: stack.enter_context(Rig("--poll", "50ms", *flags))


def request_as(rig, uid, name, **fields):
    return rig.broker.connect(uid).send("acquire", engine=name, pinned=True, wait=-1, **fields)


def idle_server(rig, **fields):
    server = rig.broker.acquire("server", pinned=False, **fields).send("idle")
    rig.broker.wait_for_lease(server.lease, idle=True)
    return server


def test_an_idle_server_keeps_a_batch_job_out_for_its_patience_but_not_an_equal(start_rig):
    rig = start_rig("--patience", "1h")
    server = idle_server(rig)
    waiting = rig.broker.request("batch", priority="batch").expect("waiting", code="held")
    assert "once it has been idle for 1h" in waiting["reason"]
    assert 3500 < waiting["estimate_start_s"] <= 3600

    rig.broker.request("equal")
    assert "equal" in server.expect("drain", code="yield")["reason"]


def test_a_servers_own_patience_runs_out(start_rig):
    rig = start_rig("--patience", "1h")
    server = idle_server(rig, patience=0.1)
    rig.broker.request(priority="batch")
    server.expect("drain", code="yield")


def test_a_restarting_engine_gets_the_card_back_from_an_idle_server(start_rig):
    rig = start_rig("--patience", "0")
    engine = rig.holder("--restart", verb="run")
    server = rig.broker.acquire("server", pinned=False, requeues=True)
    rig.broker.wait_for(lambda status: [row["code"] for row in status["waiting"]] == ["held"])

    server.send("idle").expect("drain", code="yield")
    server.close()
    assert engine.ready() != engine.job_pid


def test_a_lease_that_yields_runs_while_a_waiter_lacks_ram(start_rig):
    rig = start_rig()
    rig.host.set_ram_available(10 * GIB)
    large = rig.broker.request("large", host_needs=50 * GIB)
    large.expect("waiting", code="host_ram")
    rig.broker.request("pinned").expect("waiting", code="queued")
    chat = rig.broker.acquire("chat", pinned=False, min_turn=3600)

    rig.host.set_ram_available(60 * GIB)
    assert "large" in chat.expect("drain", code="yield")["reason"]
    chat.close()
    large.expect("granted")


def test_a_waiter_keeps_its_time_of_arrival_in_a_new_priority(start_rig):
    rig = start_rig()
    rig.broker.acquire()
    job = rig.run("submit", "--as", "early", "--priority", "batch", "--", "true").stdout.strip()
    rig.broker.request("late").expect("waiting")
    assert rig.queue() == ["late", "early"]

    assert rig.run("change", "--priority", "interactive", job).stdout == "early-2 is interactive\n"
    rig.broker.restart(signal.SIGTERM)
    assert rig.queue() == ["early", "late"]


def test_a_ttl_is_extended_even_when_it_has_run_out(start_rig):
    rig = start_rig()
    pid = rig.host.start_outsider(gtt=GIB).pid
    lease = rig.broker.acquire("notebook", ttl=0.01, pid=pid).lease
    rig.broker.wait_for_lease(lease, overdue=True)

    assert rig.run("change", "--ttl", "2h", "notebook").returncode == 0
    row = rig.broker.lease(lease)
    assert not row["overdue"] and 7100 < row["expires_seconds"] <= 7200

    rig.broker.request("plain").expect("waiting")
    assert "has no ttl" in rig.run("change", "--ttl", "2h", "plain").stderr


@as_root
@pytest.mark.parametrize(("queue", "place"), [("fifo", 5), ("fair", 0)])
def test_a_fair_queue_serves_the_lighter_user_first(start_rig, queue, place):
    rig = start_rig("--queue", queue)
    first = request_as(rig, 1001, "first")
    first.expect("granted")
    names = [f"many{i}" for i in range(5)]
    for name in names:
        request_as(rig, 1001, name).expect("waiting")
    request_as(rig, 1002, "one").expect("waiting")

    names.insert(place, "one")
    assert rig.queue() == names
    first.close()
    rig.broker.wait_for_event("lease.granted", engine=names[0])


@as_root
def test_a_reload_changes_the_order_of_those_who_wait(start_rig):
    rig = start_rig()
    request_as(rig, 1001, "first").expect("granted")
    for uid, name in (1001, "a"), (1001, "b"), (1002, "c"), (1002, "d"):
        request_as(rig, uid, name).expect("waiting")

    for queue, order in ("fair", "cabd"), ("fifo", "abcd"):
        rig.broker.config.write_text(f"[berthd]\nqueue = {queue}\n")
        rig.broker.process.send_signal(signal.SIGHUP)
        assert wait_until(lambda order=order: rig.queue() == list(order))


@as_root
@pytest.mark.parametrize(("users", "answer"), [("", "refused"), ("1002,1001", "granted")])
def test_foreground_is_for_the_users_in_the_setting(start_rig, users, answer):
    rig = start_rig("--foreground-users", users)
    request_as(rig, 1001, "a", priority="foreground").expect(answer)

    other = request_as(rig, 1003, "b")
    other.receive()
    change = rig.broker.connect(1003).send("change", lease=other.lease, priority="foreground")
    change.expect("refused", code="denied")


def test_the_brokers_max_time_only_makes_a_server_yield(start_rig):
    rig = start_rig("--max-time", "2s")
    engine = rig.holder("--restart", verb="run")
    assert engine.ready() != engine.job_pid
    engine.process.terminate()
    engine.wait()

    own_limit = rig.run("run", "--restart", "--max-time", "1s", "--", "sleep", "600")
    assert own_limit.returncode == 128 + signal.SIGTERM


def test_a_waiter_is_told_roughly_when_it_will_start(start_rig):
    rig = start_rig()
    rig.broker.kill(signal.SIGTERM)
    record = '{"engine":"%s","uid":%d,"card":"gpu1","held_seconds":%d}\n'
    history = record % ("long", os.geteuid(), 3600) + record % ("short", os.geteuid(), 600)
    (rig.broker.state_dir / "history.jsonl").write_text(history)
    rig.broker.start()

    rig.broker.acquire("long")
    first = rig.waiter("--as", "short")
    first.err.expect(r"should start in about (59m|1h)")
    for name in "unknown", "last":
        rig.broker.request(name).expect("waiting")

    seconds = [row.get("estimate_start_s") for row in rig.broker.status()["waiting"]]
    assert seconds == [pytest.approx(3600, abs=60), pytest.approx(4200, abs=60), None]
    assert re.search(r"starts in about 1h 1?\d+m", rig.run("why", "unknown").stdout)


def test_history_says_how_each_request_ended(start_rig):
    rig = start_rig()
    rig.broker.acquire("expires", ttl=0.05).close()
    holder = rig.holder("--as", "stopped")
    rig.broker.request("late", wait=0.01).expect("refused", code="timeout")
    rig.broker.request("withdrawn").expect("waiting")
    rig.run("cancel", "withdrawn")
    rig.run("stop", "stopped")
    holder.wait()

    records = wait_until(lambda: len(rows := rig.json("history")) == 4 and rows)
    assert {row["engine"]: row["ended_by"] for row in records} == {
        "expires": "ttl",
        "late": "timeout",
        "withdrawn": "cancel",
        "stopped": "stop",
    }
    assert [total["leases"] for total in rig.json("history", "--totals")] == [2]


def test_history_has_the_exit_status_when_berthctl_learns_of_the_exit_last(start_rig):
    rig = start_rig()
    job = rig.start("lease", "--", "sh", "-c", "echo ready $$; read go; exit 3")
    job.ready()
    job.process.send_signal(signal.SIGSTOP)
    job.send("go")
    rig.wait_until_free()
    job.process.send_signal(signal.SIGCONT)

    assert job.wait() == 3
    assert [row["exit_status"] for row in rig.json("history")] == [3]
