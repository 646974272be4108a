"""The release rule, through the raw socket, on a sysroot whose counters the test moves."""

import pytest
from harness.host import GIB, MIB, Desktop, Sysroot


@pytest.fixture
def host(stack):
    return stack.enter_context(Sysroot("strix-halo"))


def end(process):
    process.kill()
    process.wait()


def assert_still_blocked(broker, holder):
    broker.wait_for_reading()
    assert [row["id"] for row in broker.status()["leases"]] == [holder.lease]


def test_a_grant_names_the_card_and_the_environment(broker):
    granted = broker.acquire("train").granted

    assert (granted["lease"], granted["card"]) == ("train-1", "gpu1")
    assert granted["addr"] == "0000:c2:00.0"
    assert granted["env"]["BERTH_LEASE"] == "train-1"
    assert granted["env"]["ROCR_VISIBLE_DEVICES"] == "0"


def test_closing_the_connection_hands_over_without_a_poll(host, start_broker):
    broker = start_broker(host, "--poll", "1h")
    first, second = broker.acquire("first"), broker.request("second")
    assert second.expect("waiting")["behind"] == first.lease

    first.close()
    second.expect("granted")
    kinds = [event["kind"] for event in broker.events() if event["lease"] == first.lease]
    assert kinds == ["lease.requested", "lease.granted", "lease.released", "lease.freed"]


@pytest.mark.parametrize(("late", "other"), [("gtt", "vram"), ("vram", "gtt")])
def test_a_fall_in_one_pool_does_not_pay_for_the_other(host, start_broker, late, other):
    host.add_used(**{other: 200 * MIB})
    broker = start_broker(host, "--poll", "1h")
    first, second = broker.acquire("first"), broker.request("second")

    host.add_used(**{late: 200 * MIB, other: -200 * MIB})
    first.close()
    assert f"200 MiB of {late.upper()}" in second.expect("waiting", code="releasing")["reason"]
    assert_still_blocked(broker, first)

    host.add_used(**{late: -200 * MIB})
    second.expect("granted")


def test_release_reports_the_peaks_and_what_is_left(host, broker):
    job = host.process()
    holder = broker.acquire(pid=job.pid)
    host.add_used(vram=64 * MIB, gtt=GIB)
    host.set_client(job.pid, 1, resident_vram=64 * MIB, resident_gtt=GIB)
    broker.wait_for_lease(holder.lease, used=64 * MIB, gtt_used=GIB, gpu_pids=[job.pid])

    end(job)
    host.add_used(vram=-64 * MIB, gtt=-GIB + 16 * MIB)
    freed = holder.send("release").expect("freed")
    assert (freed["peak"], freed["gtt_peak"]) == (64 * MIB, GIB)
    assert (freed["residual"], freed["gtt_residual"]) == (0, 16 * MIB)


def test_small_residuals_show_as_drift(host, broker):
    for _ in range(3):
        holder = broker.acquire()
        host.add_used(gtt=10 * MIB)
        assert holder.send("release").expect("freed")["gtt_residual"] == 10 * MIB

    assert broker.status()["gpus"][0]["gtt_drift"] == 30 * MIB
    host.add_used(gtt=-30 * MIB)
    broker.wait_for(lambda status: status["gpus"][0]["gtt_drift"] == 0)


def test_a_stuck_lease_blocks_until_its_memory_returns(host, start_broker):
    broker = start_broker(host, "--release-grace", "100ms")
    holder, waiter = broker.acquire(), broker.request("next")
    host.add_used(gtt=GIB)

    stuck = holder.send("release").expect("stuck", residual=0, gtt_residual=GIB)
    assert "GTT" in stuck["reason"] and f"reclaim {holder.lease} --accept" in stuck["reason"]
    waiter.expect("waiting", code="stuck", behind=holder.lease)
    assert_still_blocked(broker, holder)

    host.add_used(gtt=-GIB)
    holder.expect("freed", outcome="freed")
    waiter.expect("granted")


def test_an_accepted_loss_is_on_the_record_and_not_charged_to_the_next(host, start_broker):
    broker = start_broker(host, "--release-grace", "50ms")
    holder, waiter = broker.acquire(), broker.request("next")
    host.add_used(gtt=GIB)
    holder.send("release").expect("stuck")

    answer = broker.ask("reclaim", lease=holder.lease, accept=True)
    assert answer["written_off"][0]["gtt_residual"] == GIB
    assert broker.events("lease.written_off")[0]["bytes"] == GIB
    waiter.expect("granted")
    waiter.send("release").expect("freed", gtt_residual=0)


@pytest.mark.parametrize(("lost", "op"), [(100 * MIB, "freed"), (101 * MIB, "stuck")])
def test_write_off_takes_only_a_small_loss(host, start_broker, lost, op):
    broker = start_broker(host, "--release-grace", "100ms", "--write-off-mib", "100")
    holder = broker.acquire()
    host.add_used(gtt=lost)

    holder.send("release")
    if op == "stuck":
        holder.expect("stuck")
        assert_still_blocked(broker, holder)
    else:
        assert broker.wait_for_event("lease.written_off")["bytes"] == lost


def test_reclaim_signals_only_the_recorded_holder(host, start_broker):
    broker = start_broker(host, "--release-grace", "50ms", "--write-off-mib", "4096")
    job, bystander = host.process("trainer"), host.process("bystander")
    holder = broker.acquire(pid=job.pid)
    host.add_used(gtt=2 * GIB)
    host.set_client(job.pid, 1, resident_gtt=GIB)
    host.set_client(bystander.pid, 2, resident_gtt=GIB)

    assert f"trainer (pid {job.pid})" in holder.send("release").expect("stuck")["reason"]
    assert broker.ask("reclaim", lease=holder.lease, accept=True)["op"] == "refused"
    (listed,) = broker.ask("reclaim", lease=holder.lease)["holders"]
    assert (listed["pid"], listed["stopped"], job.poll()) == (job.pid, False, None)

    assert broker.ask("reclaim", lease=holder.lease, confirm=True)["holders"][0]["stopped"]
    assert job.wait() < 0
    host.add_used(gtt=-GIB)
    holder.expect("freed")
    assert bystander.poll() is None


def test_an_open_kfd_context_alone_holds_the_lease(host, broker):
    job = host.process()
    holder = broker.acquire(pid=job.pid)
    host.set_kfd_context(job.pid)

    holder.send("release")
    broker.wait_for_lease(holder.lease, state="releasing")
    assert_still_blocked(broker, holder)
    end(job)
    holder.expect("freed")


def test_a_holder_that_turns_unreadable_still_holds(host, start_broker):
    broker = start_broker(host, "--release-grace", "100ms")
    job = host.process()
    holder = broker.acquire(pid=job.pid)
    host.add_used(gtt=GIB)
    host.set_client(job.pid, 1, resident_gtt=GIB)
    broker.wait_for_lease(holder.lease, gtt_used=GIB)

    host.make_unreadable(job.pid)
    host.add_used(gtt=-GIB)
    assert "unreadable" in holder.send("release").expect("stuck")["reason"]
    end(job)
    holder.expect("freed")


def test_an_outsider_that_arrives_is_not_blamed_on_the_lease(host, broker):
    holder = broker.acquire()
    host.add_used(gtt=GIB)
    host.set_client(host.process().pid, 1, resident_gtt=GIB)

    assert holder.send("release").expect("freed")["gtt_residual"] == 0


def test_an_outsider_that_leaves_does_not_hide_a_leak(host, start_broker):
    outsider = host.process()
    host.add_used(gtt=GIB)
    host.set_client(outsider.pid, 1, resident_gtt=GIB)
    broker = start_broker(host, "--release-grace", "50ms")
    holder = broker.acquire()

    end(outsider)  # its gibibyte comes back, and the lease loses one
    assert holder.send("release").expect("stuck")["gtt_residual"] == GIB


def test_memory_on_its_way_back_is_not_saved_as_baseline(host, start_broker):
    baseline, outsider = host.used("gtt"), host.process()
    host.add_used(gtt=GIB)
    host.set_client(outsider.pid, 1, resident_gtt=GIB)
    broker = start_broker(host, "--poll", "1h")

    end(outsider)
    assert broker.lease(broker.acquire().lease)["gtt_baseline"] == baseline


def test_the_saved_baseline_follows_a_fall(host, start_broker):
    host.add_used(gtt=GIB)
    broker = start_broker(host, "--release-grace", "50ms")
    holder = broker.acquire()
    host.add_used(gtt=-GIB)
    broker.wait_for_lease(holder.lease, gtt_baseline=host.used("gtt"))

    host.add_used(gtt=GIB)
    assert holder.send("release").expect("stuck")["gtt_residual"] == GIB


def test_a_compositor_whose_shared_buffers_grow_does_not_block_the_release(stack, start_broker):
    desktop = stack.enter_context(Desktop())
    holder = start_broker(desktop).acquire()

    desktop.grow_shared_buffers(512 * MIB)
    assert holder.send("release").expect("freed")["gtt_residual"] == 0


def test_clients_that_add_up_to_more_than_the_card_block_nothing(host, start_broker):
    host.set_client(host.process().pid, 1, resident_vram=400 * MIB, resident_gtt=8 * GIB)
    broker = start_broker(host)

    assert broker.acquire().send("release").expect("freed")["outcome"] == "freed"
    broker.acquire()


def test_a_failed_reading_frees_nothing(host, broker):
    holder, counter = broker.acquire(), host.device() / "mem_info_gtt_used"
    used = host.used("gtt")
    host.write(counter, "garbage")

    holder.send("release")
    broker.wait_for_event("probe.failed")
    broker.wait_for_lease(holder.lease, state="releasing")
    assert_still_blocked(broker, holder)

    host.write(counter, used)
    holder.expect("freed")
    assert broker.events("probe.recovered")
