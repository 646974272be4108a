"""The socket: clients written for the Go broker, bad input, limits, and several users."""

import contextlib
import grp
import os
import resource
import socket
import stat
import subprocess

import pytest
from harness.broker import Broker, wait_until
from harness.host import Sysroot

ALICE, BOB = 60001, 60002
as_root = pytest.mark.skipif(os.geteuid() != 0, reason="being two users takes root")


@pytest.fixture
def host(stack):
    return stack.enter_context(Sysroot("strix-halo"))


@pytest.fixture
def many_descriptors():
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    if limits[1] < 4400:
        pytest.skip("the limit on descriptors is too low")
    resource.setrlimit(resource.RLIMIT_NOFILE, (4400, limits[1]))
    yield
    resource.setrlimit(resource.RLIMIT_NOFILE, limits)


def say(broker, data):
    connection = broker.connect()
    with contextlib.suppress(ConnectionError):
        connection.socket.sendall(data)
    return connection


def test_a_go_clients_message_is_understood(broker):
    line = rb'{"op":"acquire","engine":"a\u003cb","priority":"","lend":true,"whole_machine":false,'
    holder = say(
        broker, line + b'"containers":["comfy"],"card":"1","since_t":"0001-01-01T00:00:00Z"}\n'
    )
    assert holder.receive()["op"] == "granted"

    holder.send("attach", pid=2**22 + 1).send("finished").close()
    assert broker.wait_for_event("lease.released")["detail"] == "its job has finished"
    assert broker.events()[0]["engine"] == "a<b"


def test_the_status_has_the_contracts_fields(broker):
    broker.acquire()
    broker.request().expect("waiting")
    status = broker.status()

    assert status["api"] == 1 and status["last_event"] == broker.events()[-1]["seq"]
    expected = [
        (status, "version sysroot squatters counters"),
        (status["host"], "ram_total ram_available pressure"),
        (status["gpus"][0], "card index addr vendor name arch apu scheduled total used free"),
        (status["gpus"][0], "baseline gtt_total gtt_used gtt_baseline hip_pool hip_limit"),
        (status["gpus"][0], "age_seconds unobserved_pids"),
        (status["leases"][0], "id card engine priority state pid used gtt_used host_used"),
        (status["leases"][0], "residual gtt_residual"),
        (status["waiting"][0], "id engine position reason"),
    ]
    assert [key for row, keys in expected for key in keys.split() if row.get(key) is None] == []


def test_a_client_that_shuts_down_its_side_is_still_answered(broker):
    def pipe(op, **fields):
        connection = broker.connect().send(op, **fields)
        connection.socket.shutdown(socket.SHUT_WR)
        return connection

    watcher = pipe("events", watch=True)
    lease = pipe("acquire", engine="job", ttl=3600).expect("granted")["lease"]
    assert watcher.expect("event")["event"]["lease"] == lease
    assert pipe("release", lease=lease).expect("freed")["lease"] == lease


@pytest.mark.parametrize(
    ("data", "code", "words"),
    [
        (b"hello\n", "bad_request", "JSON"),
        (b'{"op":"lend"}\n', "bad_request", "lend"),
        (b'{"op":"attach","pid":1}\n', "bad_request", "needs a lease"),
        (b'{"op":"acquire"}\n', "bad_request", "engine"),
        (b'{"op":"acquire","engine":"a","needs":-1}\n', "bad_request", "needs"),
        (b'{"op":"acquire","engine":"a","pid":4194305}\n', "bad_request", "no process"),
        (b'{"op":"release","lease":"nope-1"}\n', "unknown_lease", "nope-1"),
        (b'{"op":"acquire","engine":"' + b"a" * 256 + b'"}\n', "limit", "255"),
        (b'{"a":' * 65 + b"1" + b"}" * 65 + b"\n", "limit", "64"),
        (b"x" * 100_000, "limit", "64 KiB"),
    ],
    ids=lambda value: repr(value)[:30],
)
def test_bad_input_gets_one_clear_refusal(broker, data, code, words):
    connection = say(broker, data)

    assert words in connection.expect("refused", code=code)["reason"]
    assert connection.receive() is None
    assert broker.status()["leases"] == broker.status()["waiting"] == []


def test_an_unknown_op_does_not_cost_a_client_its_lease(broker):
    holder = broker.acquire()

    holder.send("lend").expect("refused")
    assert holder.send("status").receive()["status"]["leases"][0]["state"] == "active"


def test_names_stay_plain_text(broker):
    name = '-\x1b[2J"\nberthd: forged $(x) <b>'
    holder = broker.acquire(name, command=name)
    assert holder.lease == "___2J__berthd:_forged___x___b_-1"

    broker.restart(15)
    assert broker.lease(holder.lease)["engine"] == name
    assert broker.ask("stop", engine=name + "\x1b")["op"] == "refused"
    assert "\x1b" not in broker.log and "\nberthd: forged" not in broker.log


def test_a_full_queue_is_refused_and_a_thousand_waiters_are_served_in_order(
    broker, many_descriptors
):
    holder, silent = broker.acquire(), broker.connect()
    waiters = [broker.request() for _ in range(2047)]
    waiters.sort(key=lambda waiter: int(waiter.expect("waiting")["lease"].split("-")[1]))
    assert "2048" in broker.request().expect("refused", code="limit")["reason"]

    for waiter in waiters[:1000]:
        holder.close()
        waiter.expect("granted")
        holder = waiter
    assert "5 s" in silent.expect("refused", code="limit")["reason"].replace(".0", "")


def test_too_many_connections_are_refused(broker, many_descriptors):
    watchers = [broker.connect().send("events", watch=True) for _ in range(4096)]

    assert "4096" in broker.connect().expect("refused", code="limit")["reason"]
    for watcher in watchers:
        watcher.close()
    wait_until(lambda: broker.ask("status")["op"] == "status")


def test_connections_cannot_use_up_the_brokers_descriptors(broker):
    resource.prlimit(broker.process.pid, resource.RLIMIT_NOFILE, (128, 128))
    holder, waiter = broker.acquire(), broker.request()
    waiter.expect("waiting")

    for _ in range(128):
        say(broker, b'{"op":"events","watch":true}\n')
    assert "open files" in broker.connect().expect("refused", code="limit")["reason"]
    holder.send("release").expect("freed", outcome="freed")
    waiter.expect("granted")


def test_a_broker_with_no_descriptors_left_does_not_take_its_card_for_gone(broker):
    holder, watcher = broker.acquire(), broker.connect().send("events", watch=True)
    watcher.expect("event")
    limits = resource.prlimit(broker.process.pid, resource.RLIMIT_NOFILE)

    resource.prlimit(broker.process.pid, resource.RLIMIT_NOFILE, (3, limits[1]))
    while (kind := watcher.receive()["event"]["kind"]).startswith("lease."):
        continue
    assert kind == "probe.failed"
    resource.prlimit(broker.process.pid, resource.RLIMIT_NOFILE, limits)
    holder.send("release").expect("freed", outcome="freed")
    assert broker.events("card.removed") == []


def test_a_watcher_that_stops_reading_is_dropped_and_delays_nobody(broker):
    stalled = broker.connect().send("events", watch=True)

    while broker.status()["counters"]["dropped_consumers"] == 0:
        # Few at a time, because a watcher that is dropped has 5 s to read what is left.
        for _ in range(5):
            with broker.acquire("x" * 255) as holder:
                holder.send("release").expect("freed")

    *events, last = iter(stalled.receive, None)
    assert [message["event"]["seq"] for message in events] == list(range(1, len(events) + 1))
    assert last["code"] == "limit"


def test_a_holder_that_asks_and_never_reads_is_dropped(broker):
    holder = broker.acquire()
    with contextlib.suppress(ConnectionError):
        holder.socket.sendall(b'{"op":"status"}\n' * 2000)

    broker.wait_for_event("lease.freed")
    assert broker.status()["counters"]["dropped_consumers"] == 1


def test_a_log_that_nobody_reads_delays_nobody(host, stack):
    broker = stack.enter_context(Broker(host, start=False))
    broker.process = host.spawn(*broker.command, stderr=subprocess.PIPE, pipesize=4096)
    assert any(b"listening" in line for line in broker.process.stderr)

    for _ in range(100):
        with broker.acquire("x" * 40) as holder:
            holder.send("release").expect("freed")
    assert len(broker.events("lease.freed")) == 100


def test_the_socket_is_private_unless_a_group_is_named(host, broker, start_broker, stack):
    group = grp.getgrgid(os.getgid()).gr_name
    shared = start_broker(stack.enter_context(Sysroot()), "--socket-group", group)

    assert stat.S_IMODE(broker.socket.stat().st_mode) == 0o600
    assert stat.S_IMODE(shared.socket.stat().st_mode) == 0o660
    assert stat.S_IMODE((broker.state_dir / "state.jsonl").stat().st_mode) == 0o600


@as_root
def test_a_user_cannot_touch_anothers_lease(host, start_broker):
    broker = start_broker(host, "--release-grace", "10ms")
    job = host.spawn("sleep", "600", user=ALICE)
    alice = broker.connect(uid=ALICE).send("acquire", engine="hers", pinned=True, pid=job.pid)
    lease = alice.expect("granted")["lease"]
    broker.connect(uid=ALICE).send("acquire", engine="queued").expect("waiting")

    for op, fields in [
        ("release", {"lease": lease}),
        ("stop", {"engine": "hers"}),
        ("cancel", {"engine": "queued"}),
        ("reclaim", {"lease": lease, "confirm": True}),
        ("join", {"lease": lease}),
        ("reattach", {"engine": "hers", "lease": lease}),
        ("acquire", {"engine": "his", "pid": job.pid}),
        ("acquire", {"engine": "his", "owner": job.pid}),
        ("acquire", {"engine": "his", "priority": "hold"}),
    ]:
        broker.connect(uid=BOB).send(op, **fields).expect("refused", code="denied")

    assert broker.lease(lease).items() >= {"state": "active", "uid": ALICE}.items()
    assert broker.connect(uid=BOB).send("status").expect("status")["status"]["waiting"]
    assert broker.ask("release", lease=lease)["op"] == "freed"


@as_root
def test_another_users_process_cannot_hold_a_lease_by_its_id(host, broker):
    alice = broker.connect(uid=ALICE).send("acquire", engine="hers")
    host.spawn("sleep", "600", user=BOB, env={"BERTH_LEASE": alice.expect("granted")["lease"]})

    alice.close()
    broker.wait_for_event("lease.freed")


@as_root
def test_a_user_gets_no_file_opened_for_them(broker, tmp_path):
    secret = tmp_path / "secret.gguf"
    secret.touch(0o600)
    request = {"engine": "job", "worker": {"model": str(secret)}}
    broker.connect(uid=BOB).send("acquire", **request).expect("refused", code="denied")

    for flags in os.O_PATH, os.O_WRONLY:
        fd = os.open(secret, flags)
        broker.connect(uid=BOB).send("acquire", [fd], **request).expect("refused", code="denied")
        os.close(fd)
