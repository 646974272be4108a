"""Real jobs' shapes: loops, steps that prepare data, helpers left behind, notebooks and forks."""

import os
import signal
import subprocess
from pathlib import Path

import pytest
from harness.broker import Broker, wait_until
from harness.clients import Rig, python
from harness.host import GIB, MIB, Sysroot


@pytest.fixture
def rig():
    with Rig("--poll", "50ms") as rig:
        yield rig


@pytest.fixture
def sysroot(stack):
    return stack.enter_context(Sysroot("strix-halo"))


def test_a_second_request_for_the_same_process_waits_its_turn(rig):
    first = rig.broker.acquire("first", pid=os.getpid())
    second = rig.broker.request("second", pid=os.getpid())

    assert first.lease in second.expect("waiting")["reason"]
    first.send("release").expect("freed")
    assert "parent" not in second.expect("granted")


def test_a_request_that_declines_to_borrow_waits(rig):
    inner = "berthctl lease --no-borrow --wait 200ms -- true"
    result = rig.run("lease", "--as", "outer", "--", "sh", "-c", f"{inner}; echo $?")
    assert result.stdout == "75\n" and "outer-1" in result.stderr


@pytest.mark.parametrize("ending", ["exit", "ttl"])
def test_a_step_that_prepares_its_data_keeps_the_lease(rig, ending):
    step = "sh -c 'echo ready $$; while :; do :; done'"
    script = {
        "exit": f"berthctl lease; {step} & read -r _",
        "ttl": f"berthctl lease --ttl 1s; {step}; read -r _",
    }
    shell = rig.spawn("sh", "-c", script[ending])
    pid = shell.ready()
    lease = shell.out.text.split()[0]
    # Once the shell is gone, nothing ties a step that no scan has found to its lease.
    wait_until(lambda: rig.broker.lease(lease)["host_used"])
    if ending == "exit":
        shell.finish()

    assert rig.broker.wait_for_event("lease.overdue", lease=lease)["pid"] == pid
    assert rig.broker.lease(lease)["state"] == "active"
    os.kill(pid, signal.SIGKILL)
    rig.wait_until_free()


# The helper has its name from birth. One that execs can be seen before it does.
LEAVES_A_HELPER = """
import os, pathlib, signal
pathlib.Path("/proc/self/comm").write_text("key-agent")
if os.fork() == 0:
    os.closerange(0, 3)
    signal.pause()
"""


@pytest.mark.parametrize("linger", ["forever", "200ms"])
def test_a_helper_that_is_left_behind_is_named_and_linger_ends_its_hold(linger):
    with Rig("--poll", "50ms", "--linger", linger) as rig:
        job = rig.run("lease", "--", *python(LEAVES_A_HELPER))
        assert "key-agent" in job.stderr and "berthctl release" in job.stderr

        waiter = rig.broker.request()
        reason = waiter.expect("waiting")["reason"]
        assert "key-agent" in reason and "berthctl release" in reason
        if linger == "forever":
            rig.broker.wait_for_reading()
            assert rig.queue() == ["job"]
            assert rig.run("release", rig.leases()[0]["id"]).returncode == 0
        waiter.expect("granted")


def hold(sysroot, pid, size, before=0):
    sysroot.set_client(pid, 1, resident_gtt=size)
    sysroot.add_used(gtt=size - before)


def test_a_notebook_keeps_an_idle_context_and_is_a_stowaway_if_it_grows(sysroot, start_broker):
    broker = start_broker(sysroot)
    kernel = sysroot.process("ipykernel")
    cell = broker.acquire(pid=kernel.pid)
    hold(sysroot, kernel.pid, 300 * MIB)
    broker.wait_for_lease(cell.lease, gtt_used=300 * MIB)

    cell.send("release", keeps_context=True).expect("freed")
    broker.restart()
    assert broker.wait_for_reading()["squatters"] == []

    hold(sysroot, kernel.pid, 2 * GIB, before=300 * MIB)
    assert broker.wait_for(lambda status: status["squatters"])[0]["pid"] == kernel.pid


@pytest.mark.parametrize("size, claims", [(300 * MIB, False), (2 * GIB, True)])
def test_more_than_a_context_or_one_that_is_not_declared_sticks(
    sysroot, start_broker, size, claims
):
    broker = start_broker(sysroot, "--release-grace", "100ms")
    kernel = sysroot.process("ipykernel")
    cell = broker.acquire(pid=kernel.pid)
    hold(sysroot, kernel.pid, size)
    broker.wait_for_lease(cell.lease, gtt_used=size)

    assert "ipykernel" in cell.send("release", keeps_context=claims).expect("stuck")["reason"]


def test_memory_that_forks_share_counts_once(rig):
    forks = """
import os, sys
data = b"x" * (128 << 20)
for _ in range(7):
    if os.fork() == 0:
        os._exit(len(sys.stdin.read()))
print("ready", os.getpid())
sys.stdin.read()
"""
    client = rig.start("lease", "--", *python(forks))
    client.ready()
    rig.broker.wait_for(lambda status: 128 * MIB <= status["leases"][0]["host_used"] < 200 * MIB)
    for _ in range(3):
        assert rig.broker.wait_for_reading()["leases"][0]["host_used"] < 200 * MIB


def test_a_departing_bystander_is_not_in_a_jobs_peak():
    with Rig("--poll", "50ms", "--allow", "*") as rig:
        bystander = rig.host.start_outsider(gtt=20 * GIB)
        rig.broker.wait_for_reading()
        holder = rig.holder(gtt=GIB)
        rig.broker.wait_for(lambda status: status["leases"][0]["gtt_used"] == GIB)

        rig.host.hold("gtt")
        bystander.communicate()
        rig.broker.wait_for_reading()
        rig.host.release("gtt")
        rig.host.delay("gtt", "0")
        assert rig.broker.wait_for_reading()["leases"][0]["gtt_peak"] == GIB
        holder.finish()


def test_a_long_name_in_allow_matches_what_the_kernel_keeps_of_it(sysroot, start_broker):
    broker = start_broker(sysroot, "--allow", "Xorg, xdg-desktop-portal-gnome")
    for client_id, name in enumerate(["xdg-desktop-portal-gnome", "xdg-desktop-pad"], 1):
        sysroot.set_client(sysroot.process(name).pid, client_id, resident_gtt=GIB)
        sysroot.add_used(gtt=GIB)

    broker.wait_for(lambda status: status["squatters"])
    assert [row["name"] for row in broker.wait_for_reading()["squatters"]] == ["xdg-desktop-pad"]


def test_a_process_that_outlives_its_lease_gets_its_oom_score_back(sysroot, start_broker):
    broker = start_broker(sysroot)
    process = sysroot.process()
    score = Path(f"/proc/{process.pid}/oom_score_adj")
    score.write_text("123")

    holder = broker.acquire(pid=process.pid)
    assert int(score.read_text()) == 500
    broker.restart()
    assert broker.ask("release", lease=holder.lease)["op"] == "freed"
    assert int(score.read_text()) == 123


def test_no_lease_may_name_the_broker(sysroot, start_broker):
    broker = start_broker(sysroot)
    for field in "pid", "owner":
        refusal = broker.request(**{field: broker.process.pid}).expect("refused")
        assert "the broker itself" in refusal["reason"]


ASK_FOR_PID_1 = """
import json, socket, subprocess, sys
broker = subprocess.Popen(sys.argv[2:], stderr=subprocess.PIPE)
while b"listening" not in broker.stderr.readline():
    assert broker.poll() is None
for field in "pid", "owner":
    connection = socket.socket(socket.AF_UNIX)
    connection.connect(sys.argv[1])
    connection.sendall(json.dumps({"op": "acquire", "engine": "init", field: 1}).encode() + b"\\n")
    print(json.loads(connection.makefile().readline())["reason"])
"""


def test_no_lease_may_name_pid_1(sysroot):
    """The script is PID 1 of a namespace of its own, and so is all that the broker can see."""
    namespace = ["unshare", "--pid", "--fork", "--kill-child", "--mount-proc"]
    if subprocess.run([*namespace, "true"], capture_output=True).returncode != 0:
        pytest.skip("no mount namespaces")

    with Broker(sysroot, start=False) as broker:
        command = [*namespace, *python(ASK_FOR_PID_1, broker.socket, *broker.command)]
        answers = subprocess.check_output(command, env=broker.environment, text=True)
    assert answers.count("PID 1, which no lease may name") == 2


def test_children_are_found_where_loadavg_is_the_hosts(sysroot, start_broker, tmp_path):
    """lxcfs shows the host's newest PID, which says nothing about the container's."""
    if subprocess.run(["unshare", "--mount", "true"], capture_output=True).returncode != 0:
        pytest.skip("no mount namespaces")
    (tmp_path / "loadavg").write_text("0.10 0.20 0.30 1/200 7\n")
    mount = f'mount --bind {tmp_path}/loadavg /proc/loadavg && exec "$@"'
    broker = start_broker(sysroot, prefix=["unshare", "--mount", "sh", "-c", mount, "sh"])

    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
    job = sysroot.spawn("sh", "-c", "read -r _; sh -c 'echo $$; exec cat'; :", **pipes)
    holder = broker.acquire(pid=job.pid)
    broker.wait_for_reading()
    job.stdin.write(b"\n")
    child = int(job.stdout.readline())

    holder.send("signal", signal=signal.SIGKILL)
    assert wait_until(lambda: job.poll() is not None and job.stdout.read() == b""), child
