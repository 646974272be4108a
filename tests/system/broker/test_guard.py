"""The guard, on a simulated host."""

import signal

import pytest
from harness.broker import BERTHCTL, wait_until
from harness.clients import Client, Rig, python
from harness.host import GIB, MIB, Sysroot

# Takes as many bytes of GTT as each line of its input says.
GROWER = """
import os, socket, sys
with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as host:
    host.connect(os.environ["BERTH_SIMHOST"])
    print("ready", os.getpid())
    for line in sys.stdin:
        host.send(f"allocate 0 1 {int(line)}".encode())
        assert host.recv(100).startswith(b"0")
        print("ready", os.getpid())
"""


@pytest.fixture
def start_rig(stack):
    def start(*flags):
        rig = stack.enter_context(Rig(*flags))
        rig.host.set_ram_available(10 * GIB)
        return rig

    return start


def grower(rig, *words, verb="lease"):
    job = rig.start(verb, *words, "--", *python(GROWER))
    job.ready()
    return job


def headroom(rig):
    return rig.broker.wait_for_reading()["host"]["ram_available"]


def take_all_but(rig, job, size):
    job.send(rig.broker.status()["host"]["ram_available"] - size)


def assert_spared(rig, job):
    rig.broker.wait_for(lambda status: status["host"]["ram_available"] < 512 * MIB)
    rig.broker.wait_for_reading()
    assert rig.broker.status()["counters"]["guard_kills"] == 0
    assert job.finish() == 0


@pytest.mark.parametrize("budget", [[], ["--share", "--host-mib", "2G"]])
def test_a_runaway_is_killed_at_the_floor_and_told_why(start_rig, budget):
    rig = start_rig("--poll", "1h")
    job = grower(rig, "--as", "hog", "--restart", *budget, verb="run")
    take_all_but(rig, job, GIB)
    job.ready()
    rig.broker.wait_for_event("alert.raised")
    assert rig.broker.events("guard.killed") == []

    job.send(800 * MIB)
    assert job.wait() == 128 + signal.SIGKILL
    figures = r"killed by the guard: the host had 2\d\d MiB .* hog-1 took 9\.\d GiB"
    job.err.expect(figures)
    (record,) = wait_until(lambda: rig.json("history"))
    assert (record["ended_by"], record["exit_status"]) == ("guard", 137)
    assert record["reason"] == rig.broker.wait_for_event("guard.killed")["detail"]


def test_a_lease_within_its_budget_is_spared(start_rig):
    rig = start_rig("--poll", "50ms")
    job = grower(rig, "--host-mib", "7G")
    rig.host.set_ram_available(6 * GIB)
    job.send(headroom(rig) - 100 * MIB)
    assert_spared(rig, job)


def test_a_lease_is_spared_when_an_outsider_took_more(start_rig):
    rig = start_rig("--poll", "50ms")
    job = grower(rig)
    job.send(500 * MIB)
    job.ready()
    rig.host.start_outsider(gtt=headroom(rig) - 100 * MIB)
    assert_spared(rig, job)


def test_the_borrower_dies_and_its_lender_goes_on(start_rig):
    rig = start_rig()
    script = 'berthctl lease --as inner -- "$@"; echo "inner: $?"'
    job = rig.start("lease", "--as", "outer", "--", "sh", "-c", script, "-", *python(GROWER))
    job.ready()
    take_all_but(rig, job, 100 * MIB)

    job.out.expect("inner: 137")
    assert job.wait() == 0
    assert [event["engine"] for event in rig.broker.events("guard.killed")] == ["inner"]


def test_with_warn_it_only_reports(start_rig):
    rig = start_rig("--poll", "50ms", "--guard", "warn")
    job = grower(rig)
    take_all_but(rig, job, 100 * MIB)
    assert "would have been killed" in rig.broker.wait_for_event("guard.warned")["detail"]
    assert_spared(rig, job)


def test_the_host_is_read_while_the_cards_driver_hangs(start_rig):
    rig = start_rig("--poll", "50ms")
    rig.host.set_ram_available(3 * GIB)
    rig.broker.acquire()
    rig.host.make_hang(rig.host.device() / "mem_info_vram_used")
    rig.broker.wait_for(lambda status: status["gpus"][0]["age_seconds"] > 0.3)

    rig.host.write("proc/meminfo", "MemTotal: 99999999 kB\nMemAvailable: 1024 kB")
    rig.broker.wait_for_event("alert.raised", bytes=MIB)


def test_under_the_floor_only_idle_leases_that_queue_again_are_drained(start_rig):
    rig = start_rig("--poll", "50ms")
    terms = {"share": True, "host_needs": GIB, "pinned": False}
    rig.broker.acquire("busy", requeues=True, **terms)
    rig.broker.acquire("once", **terms).send("idle")
    server = rig.broker.acquire("server", requeues=True, **terms).send("idle")

    rig.host.set_ram_available(GIB)
    assert "under the floor" in server.expect("drain", code="evict")["reason"]
    assert [row["state"] for row in rig.leases()] == ["active", "active", "draining"]


@pytest.mark.parametrize(("swap_mib", "status"), [(0, 128 + signal.SIGKILL), (4096, 0)])
def test_ordinary_memory_is_left_to_free_swap(stack, start_broker, swap_mib, status):
    def set_available(mib):
        lines = {"MemTotal": 8192, "MemAvailable": mib, "SwapFree": swap_mib}
        host.write("proc/meminfo", "".join(f"{k}: {v * 1024} kB\n" for k, v in lines.items()))

    host = stack.enter_context(Sysroot())
    set_available(150)
    broker = start_broker(host, "--headroom-mib", "100", "--guard-mib", "100")
    source = "taken = bytes(range(256)) * (256 << 10); print('ready 0'); open(0).read()"
    job = Client([BERTHCTL, "lease", "--", *python(source)], broker.environment)
    stack.enter_context(job.process)
    job.ready()
    broker.wait_for(lambda status: status["leases"][0]["host_used"] > 64 * MIB)

    set_available(86)
    broker.wait_for_event("alert.raised")
    assert (job.finish() if swap_mib else job.wait()) == status


def test_whoever_releases_a_killed_lease_is_told_why(start_rig):
    rig = start_rig()
    rig.host.hold("gtt")
    job = rig.spawn(*python(GROWER))
    with rig.broker.acquire(pid=job.ready(), ttl=3600) as holder:
        take_all_but(rig, job, 100 * MIB)
    assert job.wait() == -signal.SIGKILL

    release = rig.broker.connect().send("release", lease=holder.lease)
    rig.broker.wait_for_lease(holder.lease, state="releasing")
    rig.host.release("gtt")
    assert "killed by the guard: the host had" in release.expect("freed")["killed"]
