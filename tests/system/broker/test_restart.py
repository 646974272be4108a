"""What survives the broker's death, and what it does when its state cannot be trusted."""

import os
import shutil
import signal
import socket
import subprocess
import time
from pathlib import Path

import pytest
from harness.broker import Broker, Connection, start_ticks
from harness.host import GIB, MIB, REPOSITORY, Sysroot


@pytest.fixture
def host(stack):
    return stack.enter_context(Sysroot("strix-halo"))


def loaded_lease(host, broker, **fields):
    job = host.process()
    holder = broker.acquire("train", pid=job.pid, **fields)
    host.add_used(gtt=GIB)
    host.set_client(job.pid, 1, resident_gtt=GIB)
    broker.wait_for_lease(holder.lease, gtt_used=GIB)
    return holder, job


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGTERM])
def test_a_lease_keeps_its_id_and_blocks_before_anyone_reattaches(host, broker, how):
    baseline = host.used("gtt")
    holder, job = loaded_lease(host, broker)
    last_event = broker.status()["last_event"]

    broker.restart(how)
    waiter = broker.request("train")
    assert waiter.expect("waiting")["behind"] == holder.lease == "train-1"
    assert waiter.lease == "train-2"
    assert broker.lease(holder.lease)["gtt_baseline"] == baseline
    numbers = [event["seq"] for event in broker.events()]
    assert numbers == list(range(1, len(numbers) + 1)) and len(numbers) > last_event
    assert job.poll() is None


def test_memory_left_while_the_broker_was_down_is_still_awaited(host, broker):
    holder, job = loaded_lease(host, broker)
    broker.kill()
    job.kill()
    job.wait()

    broker.start()
    waiter = broker.request()
    waiter.expect("waiting", code="releasing", behind=holder.lease)
    host.add_used(gtt=-GIB)
    waiter.expect("granted")


def test_memory_on_its_way_back_at_a_restart_is_not_saved_as_baseline(host, start_broker):
    baseline, outsider = host.used("gtt"), host.process()
    host.add_used(gtt=GIB)
    host.set_client(outsider.pid, 1, resident_gtt=GIB)
    broker = start_broker(host)

    began = time.monotonic()
    outsider.kill()
    broker.wait_for(lambda status: status["gpus"][0]["gtt_baseline"] == baseline + GIB)
    broker.restart()
    broker.restart()  # from the file as the second broker rewrote it
    saved = broker.lease(broker.acquire().lease)["gtt_baseline"]
    if time.monotonic() - began > 5:
        pytest.skip("too slow to restart within a departure's five seconds")
    assert saved == baseline


def test_a_stuck_lease_stays_stuck(host, start_broker):
    broker = start_broker(host, "--release-grace", "50ms")
    holder = broker.acquire()
    host.add_used(gtt=GIB)
    holder.send("release").expect("stuck")

    broker.restart()
    assert broker.wait_for_lease(holder.lease, state="stuck")["gtt_residual"] == GIB
    assert len(broker.events("lease.stuck")) == 1


def test_a_go_client_reattaches_by_pid_and_start_time(host, broker):
    holder, job = loaded_lease(host, broker)
    broker.restart()

    fields = {"engine": "train", "pid": job.pid, "since_t": "0001-01-01T00:00:00Z"}
    assert broker.ask("reattach", **fields, pid_start=1)["op"] == "refused"
    assert "matches no saved lease" in broker.log
    again = broker.connect().send("reattach", **fields, pid_start=start_ticks(job.pid))
    assert again.receive().items() >= {"op": "granted", "lease": holder.lease}.items()


def test_waiters_keep_their_places_whoever_returns_first(broker):
    holder = broker.acquire("hold", priority="hold")
    first, second = (broker.request().expect("waiting")["lease"] for _ in range(2))
    broker.restart()

    held = broker.connect().send("reattach", engine="hold", lease=holder.lease)
    held.expect("granted")
    late = broker.connect().send("reattach", engine="job", lease=second)
    late.expect("waiting", behind=first)
    held.send("release").expect("freed")
    broker.connect().send("reattach", engine="job", lease=first).expect("granted")
    assert [row["id"] for row in broker.status()["waiting"]] == [second]


def test_a_drain_is_sent_again_and_a_turn_is_not_reset(host, broker):
    holder, _ = loaded_lease(host, broker, pinned=False)
    broker.request()
    holder.expect("drain")
    age = broker.lease(holder.lease)["age_seconds"]

    broker.restart()
    again = broker.connect().send("reattach", engine="train", lease=holder.lease)
    again.expect("granted")
    again.expect("drain", code="yield")
    assert broker.lease(holder.lease)["age_seconds"] > age


def test_after_a_reboot_old_leases_are_closed_as_interrupted(host, broker):
    holder, job = loaded_lease(host, broker)
    broker.kill()
    state, boot_id = broker.state_dir / "state.jsonl", Path("/proc/sys/kernel/random/boot_id")
    state.write_text(state.read_text().replace(boot_id.read_text().strip(), "0" * 36))

    broker.start()
    assert broker.acquire("train").lease == "train-2"
    assert [event["lease"] for event in broker.events("lease.interrupted")] == [holder.lease]
    assert job.poll() is None


def test_state_of_format_1_opens_whole(stack):
    """Never regenerate the file: it stands for what users have on disk."""
    stored = (REPOSITORY / "fixtures/stored/state-1.jsonl").read_text()
    boot_id = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
    host = stack.enter_context(Sysroot("rdna4"))
    host.add_used(vram=GIB)
    broker = stack.enter_context(Broker(host, start=False))
    broker.state_dir.mkdir()
    (broker.state_dir / "state.jsonl").write_text(stored.replace("0" * 36, boot_id, 1))
    broker.start()

    detached = {"state": "active", "card": "gpu1", "priority": "batch", "needs": 8 * GIB}
    detached |= {"command": "make check", "pinned": True, "containers": ["0123456789ab"]}
    assert broker.lease("ci-1").items() >= detached.items()
    broker.wait_for_lease("leaky-2", state="stuck", card="gpu4", residual=GIB, baseline=56 * MIB)
    assert [event["seq"] for event in broker.events()[:9]] == list(range(1, 10))
    assert broker.acquire().lease == "job-4" and "damaged" not in broker.log


DAMAGE = {
    "emptied": lambda text: "",
    "cut short": lambda text: "".join(text.splitlines(keepends=True)[:2]),
    "altered": lambda text: text.replace("train", "traim"),
    "from the future": lambda text: text.replace('"format":1', '"format":9'),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_damaged_state_blocks_until_someone_accepts(broker, damage):
    broker.acquire("train").send("release").expect("freed")
    broker.kill()
    state = broker.state_dir / "state.jsonl"
    damaged = DAMAGE[damage](state.read_text())
    state.write_text(damaged)

    broker.start()
    broker.restart()
    waiter = broker.request()
    waiting = waiter.expect("waiting", code="stuck")
    assert "damaged" in waiting["reason"] and "damaged" in broker.log
    assert state.with_suffix(".jsonl.damaged").read_text() == damaged

    broker.ask("reclaim", lease=waiting["behind"], accept=True)
    waiter.expect("granted")


def test_what_a_power_cut_leaves_blocks_nothing(broker):
    broker.kill()
    state = broker.state_dir / "state.jsonl"
    state.write_bytes(bytes(512))
    os.utime(state, (1, 1))

    broker.start()
    assert broker.acquire().granted["card"] == "gpu1"


def test_a_write_that_was_never_committed_is_no_damage(broker):
    broker.kill()
    with open(broker.state_dir / "state.jsonl", "a") as state:
        state.write('{"lease":{"number":')

    broker.start()
    assert broker.acquire().lease == "job-1"


def test_nothing_is_granted_that_cannot_be_saved(start_broker, stack):
    broker = start_broker(stack.enter_context(Sysroot("rdna4")))
    state, blocker = broker.state_dir / "state.jsonl", broker.state_dir / "state.jsonl.new"
    blocker.mkdir()
    state.unlink()

    waiter = broker.request()
    waiter.expect("waiting", code="state")
    assert str(broker.state_dir) in broker.status()["state_error"]
    blocker.rmdir()
    waiter.expect("granted")
    assert "state_error" not in broker.status() and waiter.lease in state.read_text()


def test_a_deleted_state_directory_is_made_again(broker):
    shutil.rmtree(broker.state_dir)
    holder = broker.acquire(ttl=3600)

    broker.restart()
    assert broker.lease(holder.lease)["state"] == "active"


@pytest.mark.skipif(os.geteuid() != 0, reason="mounting a small disk takes root")
def test_a_full_disk_is_reported_and_grants_nothing(host, stack):
    broker = stack.enter_context(Broker(host, "--poll", "50ms", start=False))
    broker.state_dir.mkdir()
    mount = f'mount -t tmpfs -o size=64k none {broker.state_dir} && exec "$@"'
    broker.command[:0] = ["unshare", "--mount", "sh", "-c", mount, "sh"]
    if subprocess.run(["unshare", "--mount", "true"]).returncode != 0:
        pytest.skip("no mount namespaces")
    broker.start()

    filler = Path(f"/proc/{broker.process.pid}/root{broker.state_dir}/filler")
    with pytest.raises(OSError):
        filler.write_bytes(bytes(1 << 20))
    waiter = broker.request()
    waiter.expect("waiting", code="state")
    assert "No space left" in broker.wait_for_event("alert.raised")["detail"]
    filler.unlink()
    waiter.expect("granted")


def test_the_state_file_stays_small(host, start_broker):
    broker = start_broker(host)
    for _ in range(400):
        with broker.acquire("x" * 250, command="y" * 500) as holder:
            holder.send("release").expect("freed")

    assert (broker.state_dir / "state.jsonl").stat().st_size < 2 * MIB
    last_event = broker.status()["last_event"]
    broker.restart()
    assert [event["seq"] for event in broker.events()][::999] == [last_event - 999, last_event]


@pytest.mark.parametrize("shared", ["card", "socket", "state directory"])
def test_a_second_broker_refuses_to_start(host, broker, stack, shared):
    holder = broker.acquire()
    other = Broker(host if shared == "card" else stack.enter_context(Sysroot()), start=False)
    stack.enter_context(other)
    flags = {"socket": ["--socket", broker.socket], "card": []}
    flags = flags.get(shared, ["--state-dir", broker.state_dir])

    run = subprocess.run([*other.command, *flags], capture_output=True, text=True)
    assert run.returncode == 1 and "another berthd" in run.stderr
    assert broker.lease(holder.lease)["state"] == "active"


def test_a_file_in_the_sockets_place_is_left_alone(host, stack):
    broker = stack.enter_context(Broker(host, start=False))
    broker.socket.write_text("precious")

    assert subprocess.run(broker.command, capture_output=True).returncode == 1
    assert broker.socket.read_text() == "precious"


def test_socket_activation_notification_watchdog_and_reload(host, stack):
    broker = stack.enter_context(Broker(host, start=False))
    listening = stack.enter_context(socket.socket(socket.AF_UNIX))
    listening.bind(str(broker.socket))
    listening.listen()
    manager = stack.enter_context(socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM))
    manager.bind(str(broker.directory / "notify"))
    early = stack.enter_context(Connection(broker.socket)).send("status")

    broker.env |= {"NOTIFY_SOCKET": manager.getsockname(), "WATCHDOG_USEC": "200000"}
    activate = f'LISTEN_PID=$$ LISTEN_FDS=1 exec "$@" 3<&{listening.fileno()}'
    command = [shutil.which("bash"), "-c", activate, "bash", *broker.command]
    broker.process = subprocess.Popen(
        command, env=broker.environment, pass_fds=[listening.fileno()]
    )

    def notified(word):
        return any(word in message for message in iter(lambda: manager.recv(256), None))

    assert notified(b"READY=1") and notified(b"WATCHDOG=1")
    assert early.receive()["status"]["host"]["ram_floor"] == 2 * GIB
    broker.config.write_text("headroom-mib = 3G\n")
    broker.process.send_signal(signal.SIGHUP)
    assert notified(b"RELOADING=1") and notified(b"READY=1")
    assert broker.status()["host"]["ram_floor"] == 3 * GIB

    assert broker.kill(signal.SIGTERM) == 0 and notified(b"STOPPING=1")
    assert broker.socket.is_socket()
