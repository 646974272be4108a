"""Lease ids, releases and the history when the state is damaged, deleted or cannot be written."""

import os
import shutil
import signal
import subprocess
from pathlib import Path

import pytest
from harness.broker import wait_until
from harness.clients import Rig


@pytest.fixture
def rig():
    with Rig("--poll", "50ms") as rig:
        yield rig


def lose_state(broker, how):
    if how == "damaged":
        (broker.state_dir / "state.jsonl").write_text("rubbish\n")
    else:
        shutil.rmtree(broker.state_dir)
    if how == "deleted with the socket's folder":
        for path in broker.directory.glob("berth.sock*"):
            path.unlink()


@pytest.mark.parametrize("how", ["damaged", "deleted", "deleted with the socket's folder"])
def test_a_job_outlives_the_state_and_its_id_is_not_used_again(rig, how):
    holder = rig.holder("--as", "train")
    lost_id = rig.leases()[0]["id"]
    rig.broker.kill()
    lose_state(rig.broker, how)
    rig.broker.start()

    waiter = rig.broker.request("train")
    assert "reclaim" in waiter.expect("waiting", code="stuck")["reason"]
    assert waiter.lease != lost_id

    assert holder.finish() == 0
    assert rig.run("reclaim", "--accept").returncode == 0
    waiter.expect("granted")


def test_a_deleted_state_with_nothing_running_blocks_nothing_and_reuses_no_id(rig):
    before = rig.broker.acquire()
    before.send("release").expect("freed")
    rig.broker.kill()
    lose_state(rig.broker, "deleted")
    rig.broker.start()

    assert rig.broker.acquire().lease != before.lease


def test_a_state_that_is_deleted_under_an_idle_holder_is_written_again(rig):
    holder = rig.holder()
    lease = rig.leases()[0]["id"]
    shutil.rmtree(rig.broker.state_dir)
    wait_until((rig.broker.state_dir / "state.jsonl").exists)

    rig.broker.wait_for_reading()
    rig.broker.restart()
    assert rig.broker.lease(lease)["state"] == "active"
    assert holder.finish() == 0


@pytest.fixture
def small_disk(rig):
    """Moves the broker's state to a disk of 256 KiB. Returns a file that fills it."""
    if subprocess.run(["unshare", "--mount", "true"], capture_output=True).returncode != 0:
        pytest.skip("no mount namespaces")

    mount = f"mount -t tmpfs -o size=256k none {rig.broker.state_dir} && echo ready $$ && cat"
    keeper = rig.spawn("unshare", "--mount", "sh", "-c", mount).ready()
    rig.broker.command[:0] = ["nsenter", f"--mount=/proc/{keeper}/ns/mnt"]
    rig.broker.restart()
    return Path(f"/proc/{keeper}/root{rig.broker.state_dir}/filler")


def fill(rig, filler):
    """Also uses up the last page of the state file, with requests that it has to record."""
    with pytest.raises(OSError):
        filler.write_bytes(bytes(1 << 20))
    while "state_error" not in rig.broker.status():
        with rig.broker.request("x" * 250) as request:
            request.expect("waiting")


@pytest.mark.parametrize("restarts", [False, True])
def test_a_release_on_a_full_disk_stands_and_is_in_the_history_once(rig, small_disk, restarts):
    lease = rig.run("lease", "--detach", "--ttl", "1h").stdout.strip()
    fill(rig, small_disk)
    assert rig.run("release", lease).returncode == 0

    if restarts:
        rig.broker.restart()
    assert rig.leases() == []
    small_disk.unlink()
    rig.broker.wait_for(lambda status: "state_error" not in status)
    rig.broker.restart()

    assert rig.leases() == []
    assert rig.run("history", "--json").stdout.count(f'"{lease}"') == 1


def test_a_history_that_cannot_be_read_is_an_error(rig):
    (rig.broker.state_dir / "history.jsonl").mkdir()
    result = rig.run("history")
    assert result.returncode != 0 and "cannot read the history" in result.stderr


def test_a_grant_that_is_lost_before_its_job_starts_is_asked_for_again(rig):
    holder, waiter = rig.holder(), rig.waiter()
    os.kill(waiter.pid, signal.SIGSTOP)
    holder.finish()
    rig.broker.wait_for(lambda status: not status["waiting"])
    rig.broker.kill()
    lose_state(rig.broker, "damaged")
    rig.broker.start()

    os.kill(waiter.pid, signal.SIGCONT)
    assert rig.broker.wait_for(lambda status: status["waiting"])[0]["code"] == "stuck"
    assert rig.run("reclaim", "--accept").returncode == 0
    waiter.ready()


@pytest.mark.parametrize(
    ("offset", "damage"), [(6, b"\xff" * 8), (13, b"x"), (23, b"\xff" * 8), (31, b"0"), (24, b"-")]
)
def test_damage_to_the_boot_id_is_not_taken_for_a_reboot(broker, offset, damage):
    broker.kill()
    with (broker.state_dir / "state.jsonl").open("r+b") as state:
        state.seek(offset)
        state.write(damage)
    broker.start()
    assert [lease["engine"] for lease in broker.status()["leases"]] == ["damaged-state"]
