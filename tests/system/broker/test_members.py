"""Which processes belong to a lease, and so when it ends."""

import contextlib
import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from harness.broker import BERTHCTL, wait_until
from harness.host import GIB, Sysroot

# Prints the first answer to the request in its argument, and keeps the connection until its input
# ends.
ASK = """
import json, os, socket, sys
connection = socket.socket(socket.AF_UNIX)
connection.connect(os.environ["BERTH_SOCKET"])
connection.sendall(sys.argv[1].encode() + b"\\n")
for line in connection.makefile():
    print(line, end="", flush=True)
    if json.loads(line)["op"] != "waiting":
        sys.stdin.read()
        break
"""


@pytest.fixture
def host(stack):
    return stack.enter_context(Sysroot("strix-halo"))


@pytest.fixture
def shell(host, broker):
    """A shell whose start(COMMAND) runs that in the background and returns its PID."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    process = host.spawn("sh", env=broker.environment, start_new_session=True, **pipes)

    def start(command):
        print(f"{command} >/dev/null & echo $!", file=process.stdin, flush=True)
        return int(process.stdout.readline())

    process.start = start
    yield process
    with contextlib.suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGKILL)


def end(process):
    process.kill()
    process.wait()


def unique_name():
    """For a lease whose id is carried with no socket. Any broker would take that for its own."""
    return f"only{os.getpid()}"


def is_held(broker, lease):
    broker.wait_for_reading()
    return (broker.lease(lease) or {}).get("state") == "active"


def take_memory(host, pid, size=GIB):
    host.add_used(gtt=size)
    host.set_client(pid, pid, resident_gtt=size)


def ask_under(host, broker, lease, **request):
    """Sends a request from a process that carries the lease's id."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    env = broker.environment | {"BERTH_LEASE": lease}
    process = host.spawn(sys.executable, "-IS", "-c", ASK, json.dumps(request), env=env, **pipes)
    process.answer = lambda: json.loads(process.stdout.readline())
    return process


def test_a_lease_outlives_its_connection_while_its_process_lives(host, start_broker):
    broker, job = start_broker(host, "--poll", "1h"), host.process()
    holder, waiter = broker.acquire(), broker.request()
    holder.send("attach", pid=job.pid, ack=True).expect("attached")
    assert Path(f"/proc/{job.pid}/oom_score_adj").read_text() == "500\n"

    holder.close()
    assert broker.wait_for_event("lease.orphaned")["pid"] == job.pid
    job.kill()  # and is left a zombie, which holds nothing
    waiter.expect("granted")


def test_a_lease_outlives_its_process_while_its_connection_is_open(host, broker):
    job = host.process()
    holder = broker.acquire(pid=job.pid)
    end(job)

    assert is_held(broker, holder.lease)


def test_a_connection_that_has_outlived_its_process_counts_as_closed(host, broker):
    job = host.process()
    request = json.dumps({"op": "acquire", "engine": "job", "pid": job.pid})
    script = ASK.replace("sys.stdin.read()", "os.fork() or sys.stdin.read()")
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    peer = host.spawn(sys.executable, "-IS", "-c", script, request, env=broker.environment, **pipes)
    assert peer.wait() == 0 and is_held(broker, "job-1")

    end(job)
    broker.wait_for_event("lease.freed")


def test_a_descendant_stays_a_member_when_its_parent_dies(broker, shell):
    before = shell.start("sleep 600")
    holder = broker.acquire(pid=shell.pid)
    after = shell.start("sleep 600")
    holder.close()
    broker.wait_for_event("lease.orphaned")
    end(shell)

    for pid in before, after:
        assert is_held(broker, holder.lease)
        os.kill(pid, signal.SIGKILL)
    broker.wait_for_event("lease.freed")


def test_a_process_that_carries_the_id_is_a_member(host, broker):
    holder = broker.acquire()
    carrier = host.spawn("sleep", "600", env=broker.environment | {"BERTH_LEASE": holder.lease})
    holder.close()

    assert is_held(broker, holder.lease)
    end(carrier)
    broker.wait_for_event("lease.freed")


def test_the_same_id_from_another_broker_makes_no_member(host, broker):
    holder = broker.acquire()
    host.spawn("sleep", "600", env={"BERTH_LEASE": holder.lease, "BERTH_SOCKET": "/nonexistent"})
    holder.close()

    broker.wait_for_event("lease.freed")


@pytest.mark.skipif(os.geteuid() != 0, reason="a mount namespace takes root")
@pytest.mark.parametrize(("path", "member"), [("/dev/null", False), ("/only/inside.sock", True)])
def test_in_a_container_a_socket_that_is_seen_to_be_another_tells(host, broker, path, member):
    if subprocess.run(["unshare", "--mount", "true"]).returncode != 0:
        pytest.skip("no mount namespaces")
    holder = broker.acquire(unique_name())
    env = ["env", f"BERTH_LEASE={holder.lease}", f"BERTH_SOCKET={path}"]
    command = ["unshare", "--mount", *env, "sh", "-c", "echo; exec sleep 600"]
    host.spawn(*command, stdout=subprocess.PIPE).stdout.readline()

    holder.close()
    broker.wait_for_event("lease.orphaned" if member else "lease.freed")


def test_an_older_process_that_takes_on_the_id_is_caught_on_the_gpu(host, broker, shell):
    holder = broker.acquire()
    print(f"BERTH_LEASE={holder.lease} exec cat", file=shell.stdin, flush=True)
    wait_until(lambda: Path(f"/proc/{shell.pid}/comm").read_text() == "cat\n")
    take_memory(host, shell.pid)

    broker.wait_for_lease(holder.lease, gtt_used=GIB)
    assert broker.status()["squatters"] == []


def test_a_name_makes_no_member(host, broker):
    holder = broker.acquire("trainer", pid=host.process("trainer").pid)
    namesake = host.process("trainer")
    take_memory(host, namesake.pid)

    assert broker.wait_for(lambda status: status["squatters"])[0]["pid"] == namesake.pid
    assert broker.lease(holder.lease)["gtt_used"] == 0


def test_a_lease_ends_with_its_owner_but_not_while_a_member_holds_memory(host, broker, shell):
    earlier = shell.start("sleep 600")
    holder = broker.acquire(owner=shell.pid)
    holder.close()
    job, _idler = shell.start("sleep 600"), shell.start("sleep 600")
    take_memory(host, job)
    take_memory(host, earlier, 2 * GIB)
    broker.wait_for_lease(holder.lease, gtt_used=GIB, owner=shell.pid)

    end(shell)
    broker.wait_for_lease(holder.lease, state="active", overdue=True)
    os.kill(job, signal.SIGKILL)
    host.add_used(gtt=-GIB)
    broker.wait_for_event("lease.freed")


def test_a_ttl_ends_a_lease_that_has_outlived_its_connection(broker):
    holder = broker.acquire(ttl=0.3)
    holder.close()

    assert broker.wait_for_event("lease.released")["detail"] == "its ttl ran out"


def test_a_detached_lease_can_be_joined_and_released_by_id(host, broker):
    holder, job = broker.acquire(ttl=3600), host.process()
    holder.close()
    broker.restart()

    assert broker.ask("join", lease=holder.lease, pid=job.pid)["env"] == holder.granted["env"]
    take_memory(host, job.pid)
    assert broker.wait_for_lease(holder.lease, gtt_used=GIB)["expires_seconds"] < 3600
    end(job)
    host.add_used(gtt=-GIB)
    assert broker.ask("release", lease=holder.lease)["op"] == "freed"
    assert broker.ask("join", lease=holder.lease, pid=os.getpid())["code"] == "unknown_lease"


def test_a_member_releases_its_lease_without_naming_it(host, broker):
    holder = broker.acquire(ttl=3600)

    assert broker.ask("release")["code"] == "unknown_lease"
    assert ask_under(host, broker, holder.lease, op="release").answer()["op"] == "freed"


def test_members_borrow_the_card_and_take_turns(host, broker):
    outer = broker.acquire("outer")
    outsider = broker.request("outsider", priority="foreground")
    first = ask_under(host, broker, outer.lease, op="acquire", engine="first", pinned=True)
    assert first.answer()["parent"] == outer.lease

    second = ask_under(host, broker, outer.lease, op="acquire", engine="second", pinned=True)
    assert second.answer()["behind"] == "first-3"
    end(first)
    while (answer := second.answer())["op"] == "waiting":
        pass
    assert answer["parent"] == outer.lease

    outer.send("release").expect("freed")
    assert is_held(broker, answer["lease"]) and broker.status()["waiting"]
    end(second)
    outsider.expect("granted")


@pytest.mark.parametrize(
    "script",
    [
        "{ $0 lease; $0 lease --wait 20 -- echo nested; $0 release; } | cat",
        "( id=$($0 lease); $0 lease --wait 20 -- echo nested ); true",
        "id=$($0 lease; true); ( $0 lease --wait 20 && echo nested; true ); true",
        "( id=$($0 lease; true); exec $0 lease --wait 20 -- echo nested ); true",
        "$0 lease; exec $0 lease --wait 20 -- echo nested",
    ],
)
def test_a_shells_lease_covers_the_subshell_that_asked_and_its_last_command(broker, script):
    run = subprocess.run(
        ["sh", "-c", script, BERTHCTL], env=broker.environment, capture_output=True, text=True
    )
    assert "nested" in run.stdout and "no lease" not in run.stderr, run.stderr


def test_a_program_that_owns_a_lease_queues_for_a_second(broker):
    first = broker.acquire(owner=os.getpid())
    assert broker.request(owner=os.getpid()).expect("waiting")["behind"] == first.lease


def test_a_waiter_that_died_while_the_broker_was_down_keeps_no_place(host, broker):
    broker.acquire(ttl=3600)
    waiter = ask_under(host, broker, "none", op="acquire", engine="waiter")
    assert waiter.answer()["op"] == "waiting"
    broker.kill()
    end(waiter)

    broker.start()
    assert broker.status()["waiting"] == []


def test_signal_reaches_members_only(host, broker):
    job, bystander = host.process(), host.process()
    holder = broker.acquire(unique_name(), pid=job.pid)
    carrier = host.spawn("sleep", "600", env={"BERTH_LEASE": holder.lease})

    holder.send("signal", signal=signal.SIGUSR1)
    assert job.wait() == carrier.wait() == -signal.SIGUSR1
    assert bystander.poll() is None
