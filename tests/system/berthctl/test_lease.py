"""`berthctl lease`, `release` and `hold`, through the real binaries on the simulated host."""

import json
import os
import re
import shlex
import signal
import subprocess

import pytest
from harness.broker import BERTHCTL, wait_until
from harness.clients import Rig, process_state, python
from harness.host import GIB, MIB


@pytest.fixture
def rig():
    with Rig() as rig:
        yield rig


@pytest.mark.parametrize("pool", ["gtt", "vram"])
def test_one_lingering_pool_delays_the_next_job_whatever_the_other_does(rig, pool):
    other = {"gtt": "vram", "vram": "gtt"}[pool]
    rig.host.leak(other, 200 * MIB)
    rig.host.hold(pool)
    first = rig.holder("--as", "first", vram=100 * MIB, gtt=100 * MIB)
    second = rig.waiter("--as", "second")
    assert "first-" in second.err.text + second.err.expect(r".*\n")[0]

    # The other pool falls by more than this one keeps.
    rig.host.leak(other, -200 * MIB)
    first.process.stdin.close()
    residual = {"gtt": "gtt_residual", "vram": "residual"}[pool]
    wait_until(lambda: rig.leases()[0].get(residual) == 100 * MIB)
    assert rig.leases()[0]["state"] == "releasing"
    assert rig.queue() == ["second"]

    rig.host.release(pool)
    second.ready()
    assert first.wait() == 0
    assert "both pools came back" in first.err.rest()
    rig.assert_promise_kept()


def test_the_closing_report_gives_each_pools_peak():
    with Rig("--poll", "10ms") as rig:
        plain = rig.holder(vram=64 * MIB, gtt=2 * GIB)
        wait_until(lambda: rig.leases()[0]["gtt_used"] == 2 * GIB)
        assert plain.finish() == 0
        assert "peak VRAM 64 MiB, GTT 2 GiB" in plain.err.rest()

        assert json.loads(rig.run("lease", "--json", "--", "true").stderr)["op"] == "freed"
        assert rig.run("lease", "--quiet", "--", "true").stderr == ""


def test_memory_that_never_returns_is_reported_and_can_be_written_off():
    with Rig("--release-grace", "100ms") as rig:
        rig.host.hold("gtt")
        result = rig.run("lease", "--quiet", "--", *rig.host.job("--exit=3", gtt=GIB))
        assert result.returncode == 3
        assert re.search("stuck.*GTT", result.stderr) and "1 GiB" in result.stderr

        waiter = rig.waiter("--as", "next")
        assert "stuck" in rig.run("why", "next").stdout
        assert "--accept" in rig.run("reclaim").stdout
        assert "wrote off 0 B of VRAM and 1 GiB of GTT" in rig.run("reclaim", "--accept").stdout
        waiter.ready()


def test_reclaim_signals_a_leftover_only_when_told_to():
    with Rig("--release-grace", "50ms") as rig:
        holder = rig.holder("--as", "hog")
        stowaway = rig.host.start_outsider(gtt=64 * MIB)
        assert rig.run("release", rig.leases()[0]["id"]).returncode == 1

        listing = rig.run("reclaim").stdout
        assert f"PID {holder.job_pid}" in listing and f"PID {stowaway.pid}" not in listing
        assert process_state(holder.job_pid)
        assert rig.run("reclaim", "--yes").returncode == 0
        assert holder.wait() == 128 + signal.SIGTERM
        assert stowaway.poll() is None


@pytest.mark.parametrize(
    ("broker_flags", "flags", "reason"),
    [
        (["--headroom-mib", "1048576"], [], "RAM"),
        ([], ["--host-mib", "1T"], "RAM"),
        ([], ["--needs-mib", "1024"], "APU"),
        ([], ["--gpu", "7"], "gpu1"),
        ([], ["--gpu-backend", "nvidia"], "--gpu-backend"),
    ],
)
def test_a_request_that_can_never_be_met_exits_75_and_the_job_never_starts(
    broker_flags, flags, reason
):
    with Rig(*broker_flags) as rig:
        result = rig.run("lease", *flags, "--", "echo", "ran")
        assert (result.returncode, result.stdout) == (75, "")
        assert reason in result.stderr and result.stderr.count("\n") == 1
        wait_until(lambda: not rig.leftovers())


def test_wait_bounds_the_queueing(rig):
    assert rig.run("lease", "--wait", "0", "--", "echo", "ran").stdout == "ran\n"
    rig.holder("--as", "first")
    for wait in "0", "50ms":
        result = rig.run("lease", "--wait", wait, "--", "echo", "ran")
        assert (result.returncode, result.stdout) == (75, "")
        assert "first-" in result.stderr


def test_a_hung_broker_holds_up_neither_a_bounded_wait_nor_a_finished_job(rig):
    holder = rig.holder()
    rig.broker.process.send_signal(signal.SIGSTOP)
    try:
        waiter = rig.start("lease", "--wait", "0", "--", "echo", "ran")
        assert holder.finish() == 0
        assert (waiter.wait(), waiter.out.rest()) == (75, "")
    finally:
        rig.broker.process.send_signal(signal.SIGCONT)
    assert "does not answer" in holder.err.rest()


def test_a_job_waits_for_host_ram():
    with Rig("--poll", "10ms") as rig:
        rig.host.set_ram_available(10 * GIB)
        wait_until(lambda: rig.broker.status()["host"]["ram_available"] == 10 * GIB)
        waiter = rig.waiter("--host-mib", "9G")
        waiter.err.expect("RAM")
        rig.host.set_ram_available(12 * GIB)
        waiter.ready()


def test_with_no_broker_the_job_does_not_start(rig, tmp_path):
    result = rig.run("--socket", tmp_path / "none", "lease", "--", "echo", "ran")
    assert (result.returncode, result.stdout) == (2, "")
    assert "berthd" in result.stderr


def test_the_job_gets_its_lease_its_card_and_a_raised_oom_score(rig):
    script = "env; cat /proc/self/oom_score_adj"
    result = rig.run(
        "lease", "--as", "a", "--", "sh", "-c", script, env={"HIP_VISIBLE_DEVICES": "5"}
    )
    lines = result.stdout.splitlines()
    assert {"BERTH_LEASE=a-1", "ROCR_VISIBLE_DEVICES=0", "BERTH_PCI_ADDRESS=0000:c2:00.0"} <= set(
        lines
    )
    assert "HIP_VISIBLE_DEVICES=0" in result.stdout.split()
    assert int(lines[-1]) >= 500


@pytest.mark.parametrize(("given", "seen"), [("", "unset"), ("11.0.0", "11.0.0")])
def test_an_empty_gfx_override_is_not_handed_to_the_job(rig, given, seen):
    script = "echo ${HSA_OVERRIDE_GFX_VERSION-unset}"
    result = rig.run("lease", "--", "sh", "-c", script, env={"HSA_OVERRIDE_GFX_VERSION": given})
    assert result.stdout == f"{seen}\n"


def test_the_broker_knows_the_jobs_pid_before_it_starts(rig):
    result = rig.run("lease", "--", "sh", "-c", "echo $$; exec berthctl status --json")
    pid, status = result.stdout.splitlines()
    assert json.loads(status)["leases"][0]["pid"] == int(pid)


def test_a_cancelled_waiter_is_never_granted(rig):
    holder = rig.holder("--as", "same")
    waiter = rig.waiter("--as", "same")
    assert rig.run("cancel", "same").stdout == "cancelled same-2\n"
    assert waiter.wait() == 75
    assert process_state(holder.job_pid)
    assert rig.run("cancel", "nobody").returncode == 1
    assert holder.finish() == 0
    assert waiter.out.rest() == ""


@pytest.mark.parametrize(
    "take",
    [
        "berthctl lease",
        'echo "$(berthctl lease; true)"',
        "berthctl lease | cat",
        "(berthctl lease; true)",
        'echo "$(timeout 1h env A=1 nice berthctl lease)"',
        "echo --quiet | xargs berthctl lease",
        "timeout 1h sh -c 'exec berthctl lease'",
        """sh -c '"$@"; true' wrapper berthctl lease""",
    ],
)
def test_a_lease_with_no_job_ends_with_the_calling_shell(rig, take):
    shell = rig.spawn("sh", "-c", f"{take}; echo taken; read _")
    lease = shell.out.expect(r"(\S+)\ntaken")[1]
    waiter = rig.waiter()
    assert [(row["id"], row["owner"]) for row in rig.leases()] == [(lease, shell.pid)]
    shell.finish()
    waiter.ready()


def test_release_finds_the_shells_lease_and_waits_for_its_memory(rig):
    rig.host.hold("gtt")
    job = shlex.join(rig.host.job(gtt=GIB))
    script = f"""eval "$(berthctl lease --export)"; {job}
        berthctl release; echo "$? $BERTH_LEASE"; read _"""
    shell = rig.spawn("bash", "-c", script)
    wait_until(lambda: [row["state"] for row in rig.leases()] == ["releasing"])
    rig.host.release("gtt")
    shell.out.expect("both pools came back.*\n0 lease-1\n")
    assert rig.leases() == []
    assert rig.run("release").returncode == 1


@pytest.mark.parametrize("shell", ["sh", "bash"])
@pytest.mark.parametrize("around", ["%s", "{ %s; } | cat"])
@pytest.mark.parametrize("take", ["berthctl lease", "berthctl lease; true"])
def test_parallel_subshells_take_turns(rig, shell, around, take):
    turn = f"id=$({take}); berthctl lease -- {shlex.join(rig.job())} <&3; berthctl release $id"
    loop = f"for i in 1 2; do read _ <&4; ( {turn} ) & done; wait"
    gate, opener = os.pipe()
    script = f"exec 3<&0 4</dev/fd/{gate}; {around % loop}"
    client = rig.spawn(shell, "-c", script, pass_fds=[gate])
    os.close(gate)

    os.write(opener, b"\n")
    first = client.ready()
    rig.broker.restart()
    os.close(opener)
    waiter = rig.broker.wait_for(lambda status: status["waiting"] or status["leases"][2:])[0]
    assert waiter.get("behind") == "lease-1"

    os.kill(first, signal.SIGKILL)
    client.ready()
    assert client.finish() == 0
    rig.assert_promise_kept()


def test_a_lease_that_a_subshell_leaves_behind_is_lent_to_the_shells_waiter(rig):
    script = "exec 3<&0; ( berthctl lease; read _ <&3 ) & read _ <&$0; berthctl lease -- echo ran"
    gate, opener = os.pipe()
    shell = rig.spawn("bash", "-c", script, gate, pass_fds=[gate])
    os.close(gate)
    shell.out.expect("lease-1\n")
    os.close(opener)

    shell.err.expect("waiting: ")
    assert shell.finish() == 0
    shell.out.expect("ran\n")


def test_ci_steps_join_a_detached_lease(rig):
    lease = rig.execute("sh", "-c", "berthctl lease --detach --ttl 1h; true").stdout.strip()
    waiter = rig.waiter()
    step = rig.run("lease", "--join", lease, "--", "sh", "-c", 'echo "$BERTH_LEASE"; exit 4')
    assert (step.returncode, step.stdout) == (4, lease + "\n")
    assert [row["id"] for row in rig.leases()] == [lease]

    assert rig.run("release", lease).returncode == 0
    waiter.ready()
    late = rig.run("lease", "--join", lease, "--", "echo", "ran")
    assert (late.returncode, late.stdout) == (75, "")


def test_a_forgotten_lease_ends_with_its_ttl_or_its_owner(rig):
    assert rig.json("lease", "--detach", "--ttl", "50ms")["card"] == "gpu1"
    owner = rig.spawn("cat")
    assert rig.run("lease", "--owner", owner.pid).returncode == 0
    owner.finish()
    rig.wait_until_free()


def test_nested_leases_borrow_the_card_and_take_turns(rig):
    inner = shlex.join(["berthctl", "lease", "--as", "inner", "--", *rig.job()])
    outer = rig.start("lease", "--as", "outer", "--", "bash", "-c", f"{inner} <&0 & {inner}; wait")
    first = outer.ready()
    outsider = rig.waiter("--as", "outsider")
    wait_until(lambda: sorted(rig.queue()) == ["inner", "outsider"])

    os.kill(first, signal.SIGKILL)
    outer.ready()
    assert rig.queue() == ["outsider"]
    assert outer.finish() == 0
    outsider.ready()
    rig.assert_promise_kept()


DAEMON = """
import os, sys
if os.fork() == 0:
    os.setsid()
    if os.fork() == 0:
        del os.environ["BERTH_LEASE"]
        os.execv(sys.argv[1], sys.argv[1:])
"""


def test_a_daemon_keeps_the_lease_but_not_the_caller_waiting(rig):
    wrapper = rig.start("lease", "--", *python(DAEMON, *rig.job()))
    wrapper.ready()
    assert wrapper.wait() == 0
    wrapper.err.expect(r"goes on .*PID [1-9].*berthctl release")

    waiter = rig.waiter()
    assert [(row["state"], row["tracking"]) for row in rig.leases()] == [("active", "subreaper")]
    wrapper.process.stdin.close()
    waiter.ready()


def test_a_process_substitution_is_no_part_of_the_job(rig):
    result = rig.execute("bash", "-c", "berthctl lease -- echo out 2> >(cat >&2)")
    assert "came back" in result.stderr


def test_after_kill_9_of_berthctl_the_lease_lasts_while_the_job_does(rig):
    holder = rig.holder()
    holder.process.kill()
    holder.wait()
    wait_until(lambda: rig.leftovers() == [holder.job_pid])

    waiter = rig.waiter()
    assert rig.leases()[0]["state"] == "active"
    holder.process.stdin.close()
    waiter.ready()
    rig.assert_promise_kept()


def test_after_kill_9_of_a_waiter_its_job_never_runs(rig):
    holder = rig.holder()
    waiter = rig.waiter()
    waiter.process.kill()
    assert waiter.out.rest() == ""
    holder.finish()
    rig.wait_until_free()


def test_holders_and_waiters_outlive_a_restart_of_the_broker(rig):
    holder = rig.holder("--as", "holder")
    waiters = [rig.waiter("--as", name) for name in "abc"]
    before = rig.broker.status()

    # The first in the queue is the last to dial again.
    waiters[0].process.send_signal(signal.SIGSTOP)
    rig.broker.restart()
    for row in before["leases"] + before["waiting"][1:]:
        rig.broker.wait_for_event("lease.reattached", lease=row["id"])
    waiters[0].process.send_signal(signal.SIGCONT)

    after = rig.broker.status()
    for rows in "leases", "waiting":
        assert [row["id"] for row in after[rows]] == [row["id"] for row in before[rows]]
    for client, successor in zip([holder, *waiters], waiters, strict=False):
        assert client.finish() == 0
        assert "came back" in client.err.rest()
        successor.ready()
    rig.assert_promise_kept()


def test_a_job_that_ends_while_the_broker_is_away_keeps_its_status(rig):
    holder = rig.start("lease", "--", "sh", "-c", "echo ready $$; read _; exit 5")
    pid = holder.ready()
    rig.broker.kill()
    holder.send("")
    wait_until(lambda: not process_state(pid))
    rig.broker.start()
    assert holder.wait() == 5
    rig.wait_until_free()


def test_a_job_that_damaged_state_has_lost_is_warned_and_keeps_its_status(rig):
    holder = rig.start("lease", "--", "sh", "-c", "echo ready $$; read _; exit 5")
    holder.ready()
    rig.broker.kill()
    (rig.broker.state_dir / "state.jsonl").write_text("")
    rig.broker.start()

    holder.err.expect("unprotected")
    rig.waiter().err.expect("damaged")
    assert holder.finish() == 5


def test_a_hold_goes_first_and_outlives_a_restart(rig):
    holder = rig.holder()
    waiter = rig.waiter("--priority", "foreground")
    hold = rig.start("hold")
    hold.err.expect("waiting: ")
    holder.finish()
    hold.err.expect("holding gpu1")

    rig.broker.restart()
    hold.process.send_signal(signal.SIGINT)
    assert hold.wait() == 0
    assert "came back" in hold.err.rest()
    waiter.ready()


def test_a_vfio_hold_drains_the_card_and_ends_when_it_is_back():
    with Rig("--poll", "10ms") as rig:
        engine = rig.holder(verb="run")
        script = 'echo "got $BERTH_PCI_ADDRESS"; read _'
        hold = rig.start("hold", "--vfio", "--", "sh", "-c", script)
        hold.out.expect("got 0000:c2:00.0")
        assert engine.wait() == 128 + signal.SIGTERM

        rig.host.bind("vfio-pci")
        wait_until(lambda: "passthrough" in rig.run("status").stdout)
        waiter = rig.waiter()
        hold.send("")
        wait_until(lambda: rig.leases()[0]["state"] == "releasing")
        rig.host.bind("amdgpu")
        assert hold.wait() == 0
        waiter.ready()


def test_sized_leases_share_a_discrete_card():
    with Rig(machine="rdna4") as rig:
        card = rig.broker.status()["gpus"][0]["card"]
        holders = [rig.holder("--gpu", card, "--needs-mib", "2G", vram=GIB) for _ in range(2)]
        assert [row["card"] for row in rig.leases()] == [card, card]
        assert holders[0].finish() == 0
        assert "the memory came back" in holders[0].err.rest()


@pytest.mark.parametrize(
    "words",
    [
        ["lease", "--detach"],
        ["lease", "--ttl", "1h", "--", "true"],
        ["lease", "--join", "a-1"],
        ["lease", "--priority", "urgent", "--", "true"],
        ["lease", "--wait", "soon", "--", "true"],
        ["run"],
        ["run", "--drain-slots", "localhost:8080", "--", "true"],
        ["run", "--resume-post", "http://127.0.0.1/", "--", "true"],
        ["stop"],
        ["release", "a", "b"],
        ["staus"],
        ["lease", "--"],
        ["lease", "--join", "", "--", "true"],
        ["lease", "--ttl", "0"],
        ["reclaim", "--accept", ""],
    ],
)
def test_bad_usage_gets_one_line_and_status_2(words, tmp_path):
    env = {"BERTH_SOCKET": str(tmp_path / "none")}
    result = subprocess.run([BERTHCTL, *words], env=env, capture_output=True, text=True)
    assert result.returncode == 2
    assert result.stderr.count("\n") == 1 and "no broker" not in result.stderr
