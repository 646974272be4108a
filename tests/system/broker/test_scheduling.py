"""Who gets a card next, and who is asked to leave."""

import time

import pytest
from harness.host import GIB, MIB, Sysroot


@pytest.fixture
def host(stack):
    return stack.enter_context(Sysroot("strix-halo"))


@pytest.fixture
def discrete(stack):
    """Four 32 GiB cards. The first in the machine's list is gpu4."""
    return stack.enter_context(Sysroot("rdna4"))


def set_ram_available(host, size):
    host.write("proc/meminfo", f"MemTotal: {128 * GIB // 1024} kB\nMemAvailable: {size // 1024} kB")


def set_pressure(host, percent):
    host.write("proc/pressure/memory", f"some avg10={percent} avg60=0.00 avg300=0.00 total=0")


def queue(broker, engine="waiter", **fields):
    connection = broker.request(engine, **fields)
    connection.waiting = connection.expect("waiting")
    return connection


def leave_queue(broker, connection):
    """Hangs up and waits, since the broker may see a later hang-up on another connection first."""
    connection.close()
    broker.wait_for(lambda status: all(row["id"] != connection.lease for row in status["waiting"]))


def states(broker):
    """Each lease's state, once whatever a new reading leads to has been decided."""
    broker.wait_for_reading()
    return {row["engine"]: row["state"] for row in broker.status()["leases"]}


def test_waiters_are_served_by_priority_then_arrival(broker):
    holder = broker.acquire("holder")
    priorities = ["batch", "interactive", "hold", "", "foreground", "batch"]
    waiters = [queue(broker, f"w{i}", priority=p) for i, p in enumerate(priorities)]
    order = [2, 4, 1, 3, 0, 5]

    rows = broker.status()["waiting"]
    assert [(row["engine"], row["position"]) for row in rows] == [
        (f"w{i}", place + 1) for place, i in enumerate(order)
    ]
    assert all(holder.lease in row["reason"] for row in rows)
    for i in order:
        holder.close()
        holder = waiters[i]
        holder.expect("granted")


def test_a_waiter_is_not_woken_while_its_reason_stands(broker):
    holder, first, _, last = broker.acquire(), queue(broker), queue(broker), queue(broker)

    holder.close()
    first.expect("granted")
    assert last.send("status").receive()["op"] == "status"


def test_a_cancelled_waiter_is_never_granted(broker):
    holder, cancelled, gone, last = (
        broker.acquire(),
        queue(broker, "c"),
        queue(broker),
        queue(broker),
    )

    assert broker.ask("cancel", engine="c")["leases"] == [cancelled.lease]
    cancelled.expect("refused", code="cancelled")
    leave_queue(broker, gone)
    holder.close()
    last.expect("granted")
    assert [event["lease"] for event in broker.events("lease.granted")] == [
        holder.lease,
        last.lease,
    ]


def test_the_shortest_wait_gets_a_free_card_and_a_timeout_names_the_holder(broker):
    holder = broker.acquire(wait=0.000001)

    assert holder.lease in broker.request(wait=0.01).expect("refused", code="timeout")["reason"]
    assert broker.status()["counters"]["refusals"]["timeout"] == 1


def test_no_wait_means_the_default(host, start_broker):
    broker = start_broker(host, "--default-wait", "20ms")
    broker.acquire()
    assert "20 ms" in broker.request(wait=0).expect("refused", code="timeout")["reason"]


@pytest.mark.parametrize(
    ("fields", "code", "words"),
    [
        ({"needs": GIB}, "unsupported", "APU"),
        ({"host_needs": 4096 * GIB}, "too_large", "too small"),
        ({"card": "gpu7"}, "no_card", "gpu1"),
        ({"backend": "nvidia"}, "backend", "--gpu-backend"),
        ({"priority": "urgent"}, "bad_request", "batch"),
    ],
)
def test_what_can_never_be_granted_is_refused_at_once(broker, fields, code, words):
    broker.acquire()
    assert words in broker.request(**fields).expect("refused", code=code)["reason"]
    assert broker.status()["waiting"] == []


def test_the_host_gate(host, broker):
    set_ram_available(host, 5 * GIB)
    waiter = broker.request(host_needs=3 * GIB)
    assert "5 GiB is available" in waiter.expect("waiting", code="host_ram")["reason"]

    set_pressure(host, 10)
    set_ram_available(host, 5 * GIB + MIB)
    waiter.expect("waiting", code="pressure")
    host.write("proc/meminfo", "")
    assert "unknown" in waiter.expect("waiting", code="host_ram")["reason"]

    (host.sysroot / "proc/pressure/memory").unlink()
    set_ram_available(host, 5 * GIB + MIB)
    waiter.expect("granted")


def test_low_headroom_raises_an_event_and_holds_up_no_release(host, broker):
    holder = broker.acquire()
    set_ram_available(host, GIB)

    assert broker.wait_for_event("alert.raised")["bytes"] == GIB
    holder.send("release").expect("freed")
    set_ram_available(host, 8 * GIB)
    broker.wait_for_event("alert.cleared")


def test_a_holder_yields_to_an_equal_but_not_to_a_lower_priority(broker):
    holder = broker.acquire("engine", pinned=False)
    queue(broker, priority="batch")
    assert states(broker) == {"engine": "active"}

    equal = broker.request("equal")
    assert "equal" in holder.expect("drain", code="yield")["reason"]
    holder.close()
    equal.expect("granted")


def test_a_waiter_that_will_not_wait_drains_nobody(broker):
    broker.acquire("engine", pinned=False)

    broker.request(wait=0.05).expect("refused", code="timeout")
    assert states(broker) == {"engine": "active"}


def test_a_pinned_holder_yields_to_nobody_but_stop(broker):
    holder = broker.acquire("engine").send("idle")
    queue(broker, priority="hold")
    assert states(broker) == {"engine": "active"}

    assert broker.ask("stop", engine="engine")["leases"] == [holder.lease]
    holder.expect("drain", code="stop")


def test_a_stop_during_a_drain_is_not_dropped(broker):
    holder = broker.acquire("engine", pinned=False)
    broker.request()
    holder.expect("drain", code="yield")

    broker.ask("stop", engine=holder.lease)
    holder.expect("drain", code="stop")


def test_a_minimum_turn_protects_until_it_is_over(broker):
    asked = time.monotonic()
    holder = broker.acquire(pinned=False, min_turn=0.2)
    broker.request(priority="foreground")

    holder.expect("drain")
    assert time.monotonic() - asked >= 0.2


def test_an_idle_engine_yields_to_any_priority_even_in_its_turn(broker):
    holder = broker.acquire(
        "engine", pinned=False, priority="foreground", min_turn=3600, patience=0
    )
    holder.send("idle").send("busy").send("status").expect("status")
    queue(broker, priority="batch")
    assert states(broker) == {"engine": "active"}

    holder.send("idle").expect("drain", code="yield")


def test_an_engine_that_queues_again_neither_overtakes_nor_drains_a_busy_lease(broker):
    engine = broker.acquire("engine", pinned=False, priority="foreground", patience=0).send("idle")
    rival = broker.request("rival", pinned=False, priority="batch")
    engine.expect("drain")
    again = queue(broker, "engine", pinned=False, priority="foreground", passive=True)

    engine.close()
    rival.expect("granted")
    again.expect("waiting", behind=rival.lease, code="held")
    assert states(broker) == {"rival": "active"}
    rival.close()
    again.expect("granted")


@pytest.mark.parametrize(("held", "state"), [(GIB, "active"), (30 * GIB, "draining")])
def test_a_holder_is_drained_only_if_that_would_let_the_waiter_in(host, broker, held, state):
    job = host.process()
    holder = broker.acquire("engine", pinned=False, pid=job.pid)
    host.add_used(gtt=held)
    host.set_client(job.pid, 1, resident_gtt=held)
    set_ram_available(host, GIB)
    broker.wait_for_lease(holder.lease, gtt_used=held)

    queue(broker, host_needs=20 * GIB)
    assert states(broker) == {"engine": state}


def test_max_time_warns_then_drains_and_the_cap_wins(host, start_broker):
    holder = start_broker(host, "--max-time", "200ms").acquire(max_time=3600)

    assert "max-time" in holder.expect("notice")["text"]
    assert "200 ms" in holder.expect("drain", code="max_time")["reason"]


def test_the_broker_stops_a_job_whose_wrapper_is_gone(host, broker):
    job = host.process()
    holder = broker.acquire("hung", pid=job.pid)
    holder.close()
    broker.wait_for_event("lease.orphaned")

    broker.ask("stop", engine="hung")
    assert job.wait() == -15
    broker.wait_for_event("lease.freed")


def test_max_time_ends_a_detached_lease(broker):
    broker.acquire(ttl=3600, max_time=0.1).close()

    assert broker.wait_for_event("lease.released")["detail"] == "it was stopped"


def stow_away(host, name, client_id):
    process = host.process(name)
    host.add_used(gtt=GIB)
    host.set_client(process.pid, client_id, resident_gtt=GIB)
    return process


def test_a_grant_over_a_stowaway_is_contested(host, start_broker):
    stow_away(host, "gnome-shell", 1)
    miner = stow_away(host, "miner", 2)
    broker = start_broker(host, "--allow", "gnome-*")

    assert [(s["pid"], s["gtt_used"]) for s in broker.status()["squatters"]] == [(miner.pid, GIB)]
    holder = broker.acquire()
    assert f"miner (pid {miner.pid})" in holder.granted["reason"]
    assert broker.lease(holder.lease)["gtt_contested"] == GIB and miner.poll() is None


def test_a_setting_waits_for_a_stowaway_and_a_reload_allows_it(host, start_broker):
    stow_away(host, "miner", 1)
    broker = start_broker(host, "--stowaways", "wait")
    waiter = queue(broker)
    assert waiter.waiting["code"] == "stowaway"

    broker.config.write_text("allow = miner\n")
    broker.process.send_signal(1)
    assert "reason" not in waiter.expect("granted")


def test_a_request_gets_the_first_free_card(discrete, start_broker):
    broker = start_broker(discrete)
    named = broker.acquire(card="gpu2")
    holders = [broker.acquire() for _ in range(3)]
    assert [holder.granted["card"] for holder in holders] == ["gpu1", "gpu3", "gpu4"]

    picky, easy = queue(broker, card="gpu1"), queue(broker)
    named.close()
    assert easy.expect("granted")["card"] == "gpu2"
    holders[0].close()
    assert picky.expect("granted")["card"] == "gpu1"


def test_one_waiter_drains_one_card(discrete, start_broker):
    broker = start_broker(discrete)
    for name in "abcd":
        broker.acquire(name, pinned=False)

    queue(broker)
    assert sorted(states(broker).values()) == ["active", "active", "active", "draining"]


def load(host, broker, engine, size, **fields):
    """A lease on gpu4 whose process holds `size` of VRAM."""
    job = host.process()
    holder = broker.acquire(engine, card="gpu4", pid=job.pid, **fields)
    holder.job = job
    host.add_used(vram=size)
    host.set_client(job.pid, job.pid, resident_vram=size)
    broker.wait_for_lease(holder.lease, used=size)
    return holder


def unload(host, holder, returned=0):
    holder.job.kill()
    holder.job.wait()
    host.add_used(vram=-returned)
    return holder.send("release")


def test_sized_leases_share_what_is_neither_promised_nor_used(discrete, start_broker):
    broker = start_broker(discrete)
    load(discrete, broker, "a", 12 * GIB, needs=16 * GIB)
    second = broker.acquire("b", card="gpu4", needs=15 * GIB)
    assert broker.request(card="gpu4", needs=33 * GIB).expect("refused")["code"] == "too_large"

    third = queue(broker, "c", card="gpu4", needs=4 * GIB)
    assert third.waiting["code"] == "no_room"
    discrete.add_used(vram=14 * GIB)
    outsider = discrete.process()
    discrete.set_client(outsider.pid, 1, resident_vram=14 * GIB)
    second.send("release").expect("freed")
    assert states(broker) == {"a": "active"}

    discrete.set_client(outsider.pid, 1)
    discrete.add_used(vram=-14 * GIB)
    third.expect("granted")


def test_a_release_is_confirmed_while_a_neighbour_allocates(discrete, start_broker):
    broker = start_broker(discrete)
    leaving, staying = (load(discrete, broker, name, GIB, needs=8 * GIB) for name in "ab")
    unload(discrete, leaving)
    broker.wait_for_lease(leaving.lease, state="releasing")

    discrete.add_used(vram=4 * GIB)
    discrete.set_client(staying.job.pid, staying.job.pid, resident_vram=5 * GIB)
    broker.wait_for_lease(staying.lease, used=5 * GIB)
    assert states(broker) == {"a": "releasing", "b": "active"}
    discrete.add_used(vram=-GIB)
    leaving.expect("freed", residual=0)


def test_a_stuck_residual_is_charged_to_its_lease_alone(discrete, start_broker):
    broker = start_broker(discrete, "--release-grace", "50ms")
    leaky, tidy, last = (load(discrete, broker, name, GIB, needs=8 * GIB) for name in "abc")
    unload(discrete, leaky).expect("stuck", residual=GIB)

    unload(discrete, tidy, GIB).expect("freed", residual=0)
    broker.ask("reclaim", lease=leaky.lease, accept=True)
    unload(discrete, last, GIB).expect("freed", residual=0)


def test_only_as_many_neighbours_are_drained_as_it_takes(discrete, start_broker):
    broker = start_broker(discrete)
    for name, priority in ("a", "interactive"), ("b", "batch"), ("c", "interactive"):
        broker.acquire(name, card="gpu4", needs=10 * GIB, pinned=False, priority=priority)

    queue(broker, card="gpu4", needs=8 * GIB)
    assert states(broker) == {"a": "active", "b": "draining", "c": "active"}


def drained_engine(host, broker, **fields):
    engine = load(host, broker, "engine", 20 * GIB, pinned=False, **fields)
    waiter = broker.request("waiter", card="gpu4")
    engine.expect("drain")
    return engine, waiter


def park(host, engine):
    engine.send("park").expect("park_ok")
    host.set_client(engine.job.pid, engine.job.pid, resident_vram=GIB)
    host.add_used(vram=-19 * GIB)
    engine.send("parked").expect("parked")


def test_parking_hands_over_and_survives_a_restart(discrete, start_broker):
    broker = start_broker(discrete)
    engine, waiter = drained_engine(discrete, broker)
    park(discrete, engine)
    waiter.expect("granted")
    engine.send("resume", passive=True).expect("waiting", behind=waiter.lease)

    broker.restart()
    again = broker.connect().send("reattach", engine="engine", lease=engine.lease)
    again.expect("parked")
    broker.ask("release", lease=waiter.lease)
    again.expect("granted", resume=True, lease=engine.lease)


def test_a_parked_engine_can_be_resumed_by_name(discrete, start_broker):
    broker = start_broker(discrete)
    engine, waiter = drained_engine(discrete, broker)
    park(discrete, engine)
    asker = broker.connect().send("resume", engine="engine")

    engine.expect("waiting")
    waiter.close()
    assert asker.expect("granted")["lease"] == engine.expect("granted", resume=True)["lease"]


def test_a_parked_engine_whose_wrapper_is_gone_leaves_the_queue(discrete, start_broker):
    broker = start_broker(discrete)
    engine, waiter = drained_engine(discrete, broker)
    park(discrete, engine)
    engine.send("resume").expect("waiting")

    leave_queue(broker, engine)
    waiter.close()
    broker.acquire(card="gpu4", priority="batch")
    assert broker.lease(engine.lease)["state"] == "parked"


def test_a_park_that_the_driver_does_not_confirm_becomes_a_drain(discrete, start_broker):
    broker = start_broker(discrete, "--release-grace", "50ms")
    engine, _ = drained_engine(discrete, broker)

    engine.send("park").expect("park_ok")
    assert "20 GiB" in engine.send("parked").expect("drain", code="evict")["reason"]
    assert states(broker) == {"engine": "draining"}


def test_parking_is_gated_on_host_ram(discrete, start_broker):
    broker = start_broker(discrete)
    set_ram_available(discrete, 21 * GIB)
    engine, _ = drained_engine(discrete, broker)
    assert "host RAM" in engine.send("park").expect("refused")["reason"]

    set_ram_available(discrete, 23 * GIB)
    broker.wait_for_reading()
    park(discrete, engine)
    set_pressure(discrete, 50)
    engine.expect("drain", code="evict")


def test_parking_is_refused_on_an_apu_and_the_drain_goes_on(broker):
    engine = broker.acquire("engine", pinned=False)
    waiter = broker.request()
    engine.expect("drain")

    assert "APU" in engine.send("park").expect("refused")["reason"]
    engine.send("release").expect("freed")
    waiter.expect("granted")
