"""The broker ends a lease itself when its client will not, and only after the grace."""

import os
import signal

import pytest
from harness.broker import BERTHCTL, start_ticks, wait_until
from harness.clients import Rig, process_state, python

# Says which signals reach it, and outlives them.
STUBBORN = """
import os, signal, sys
for number in signal.SIGTERM, signal.SIGUSR1:
    signal.signal(number, lambda number, _: os.write(1, b"got %d\\n" % number))
print("ready", os.getpid())
sys.stdin.read()
"""

# Exits with 0 only if its helper still answers after the stop signal.
SAVER = """
import os, signal, subprocess, sys
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
unblock = lambda: signal.pthread_sigmask(signal.SIG_SETMASK, [])
helper = subprocess.Popen("cat", stdin=-1, stdout=-1, bufsize=0, preexec_fn=unblock)
print("ready", helper.pid)
signal.sigwait([signal.SIGTERM])
print("saving")
sys.stdin.readline()
helper.stdin.write(b"x")
sys.exit(helper.stdout.read(1) != b"x")
"""


@pytest.fixture
def rig():
    with Rig("--poll", "50ms") as rig:
        yield rig


def suspend(client):
    os.killpg(client.pid, signal.SIGSTOP)
    wait_until(lambda: process_state(client.pid) == "T")


@pytest.mark.parametrize("cause", ["stop", "max_time", "yield"])
def test_a_suspended_holder_loses_the_card(rig, cause):
    flags = ["--max-time", "2s"] if cause == "max_time" else ["--min-turn", "0"]
    holder = rig.holder("--as", "paused", *flags, verb="run")
    suspend(holder)

    waiter = rig.start(
        "lease", "--priority", "batch" if cause != "yield" else "foreground", "--", *rig.job()
    )
    if cause == "stop":
        rig.broker.ask("stop", engine="paused")
    waiter.ready()
    assert process_state(holder.job_pid) is None
    rig.assert_promise_kept()


def test_a_client_that_ignores_its_drain_is_overruled_at_its_deadline(rig):
    job = rig.spawn(*python(STUBBORN))
    holder = rig.broker.acquire(pid=job.ready(), grace=2, drain_max=0.1, stop_signal=10)

    rig.broker.ask("stop", engine=holder.lease)
    holder.expect("drain", code="stop")
    assert job.out.expect(r"got (\d+)")[1] == str(signal.SIGUSR1.value)
    assert job.wait() == -signal.SIGKILL
    holder.expect("drain", enforced=True)
    holder.expect("releasing")
    holder.expect("freed")


def test_a_restart_keeps_the_grace_and_the_pending_kill(rig):
    job = rig.spawn(*python(STUBBORN))
    holder = rig.broker.acquire(pid=job.ready(), grace=3)
    holder.close()
    rig.broker.ask("stop", engine=holder.lease)
    job.out.expect("got 15")

    rig.broker.restart()
    assert job.wait() == -signal.SIGKILL
    assert job.out.rest().count("got") == 1
    rig.wait_until_free()


@pytest.mark.parametrize("by", ["berthctl", "broker"])
def test_a_job_hears_of_a_stop_before_its_helpers(rig, by):
    client = rig.start("lease", "--as", "train", "--grace", "10m", "--", *python(SAVER))
    helper = client.ready()
    if by == "broker":
        os.kill(client.pid, signal.SIGSTOP)
        wait_until(lambda: process_state(client.pid) == "T")

    rig.broker.ask("stop", engine="train")
    client.out.expect("saving")
    rig.broker.wait_for_reading()
    assert process_state(helper) is not None

    client.send("")
    rig.wait_until_free()
    os.kill(client.pid, signal.SIGCONT)
    client.wait()
    assert process_state(helper) is None


def test_stop_on_a_scripts_lease_reaches_a_step_that_has_not_used_the_gpu(rig):
    script = rig.spawn("sh", "-c", "berthctl lease --as steps; sh -c 'echo ready $$; exec cat'; :")
    step = script.ready()

    assert rig.run("stop", "steps").returncode == 0
    rig.wait_until_free()
    assert process_state(step) is None


def test_stop_spares_what_a_person_runs_in_their_shell(rig):
    terminal = rig.terminal()
    terminal.enter("berthctl", "lease", "--as", "session")
    assert terminal.prompt() == 0
    terminal.enter("sh", "-c", "echo editor $$; exec cat")
    editor = int(terminal.expect(r"editor (\d+)")[1])

    assert rig.run("stop", "session").returncode == 0
    rig.wait_until_free()
    assert process_state(editor) is not None


def test_a_word_that_is_an_id_and_a_name_means_the_id(rig):
    holder = rig.broker.acquire("job")
    namesake = rig.broker.request(holder.lease)
    namesake.expect("waiting")

    assert rig.broker.ask("stop", engine=holder.lease)["leases"] == [holder.lease]
    assert rig.queue() == [holder.lease]


@pytest.mark.skipif(os.geteuid() != 0, reason="being two users takes root")
def test_a_name_that_spans_users_needs_all(rig):
    rig.broker.acquire("holder")
    for uid in 60001, 60002:
        rig.broker.connect(uid).send("acquire", engine="train.py", wait=-1).expect("waiting")

    refused = rig.run("stop", "train.py")
    assert refused.returncode != 0 and "--all" in refused.stderr
    assert rig.queue() == ["train.py"] * 2
    assert rig.run("stop", "--all", "train.py").returncode == 0
    assert rig.queue() == []


def test_a_kill_that_reclaim_has_planned_outlives_a_restart():
    with Rig("--poll", "50ms", "--release-grace", "10ms") as rig:
        command = ["sh", "-c", 'trap "" TERM; exec "$@"', "sh", *rig.job()]
        holder = rig.broker.acquire()
        job = rig.spawn(*command, env={"BERTH_LEASE": holder.lease})
        pid = job.ready()
        rig.broker.wait_for_lease(holder.lease, gpu_pids=[pid])
        holder.send("release").expect("stuck")

        answer = rig.broker.ask("reclaim", confirm=True, grace=2)
        assert [(row["pid"], row["pid_start"]) for row in answer["holders"]] == [
            (pid, start_ticks(pid))
        ]
        rig.broker.restart()
        assert job.wait() == -signal.SIGKILL


# Runs a command whose standard error is a full pipe, so that it blocks at its first message.
WITH_FULL_STDERR = """
import fcntl, os, sys
os.write(2, b"." * fcntl.fcntl(2, fcntl.F_GETPIPE_SZ))
os.execv(sys.argv[1], sys.argv[1:])
"""


@pytest.mark.parametrize("wrapper", [[], python(WITH_FULL_STDERR)], ids=["waiting", "printing"])
def test_an_engine_that_was_suspended_through_its_turn_queues_again(rig, wrapper):
    holder = rig.holder()
    engine = rig.spawn(*wrapper, BERTHCTL, "run", "--restart", "--min-turn", "0", "--", *rig.job())
    wait_until(rig.queue)
    rig.broker.wait_for_reading()
    suspend(engine)
    holder.finish()
    rig.broker.wait_for(lambda status: not status["waiting"])

    assert rig.run("lease", "--", "true").returncode == 0
    os.killpg(engine.pid, signal.SIGCONT)
    engine.err.expect("waiting: ")
    assert process_state(engine.ready()) is not None


def test_an_engine_that_the_broker_drained_is_restarted(rig):
    engine = rig.holder("--restart", "--min-turn", "0", verb="run")
    suspend(engine)

    assert rig.run("lease", "--", "true").returncode == 0
    os.killpg(engine.pid, signal.SIGCONT)
    assert engine.ready() != engine.job_pid


def test_a_restarted_broker_finds_every_process_of_a_big_job(rig):
    script = "exec 3<&0; for _ in $(seq 300); do read -r _ <&3 & done; echo ready $!; wait"
    job = rig.spawn("sh", "-c", script)
    last = job.ready()
    holder = rig.broker.acquire(pid=job.pid)
    rig.broker.wait_for_reading()
    holder.close()
    rig.broker.restart()

    rig.broker.ask("stop", engine=holder.lease)
    rig.wait_until_free()
    assert process_state(last) is None
