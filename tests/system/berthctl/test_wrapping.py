"""What berthctl checks before it starts a job, and what it hands to the job."""

import os
import shutil
import signal
import socket
import tempfile
from pathlib import Path

import pytest
from harness.broker import BERTHCTL, PATIENCE, wait_until
from harness.clients import Rig, process_state, python
from harness.models import TINY_MODEL

MODEL = ["--model", TINY_MODEL, "--device", "cpu"]
OTHER_USER = 60001


@pytest.fixture
def rig():
    with Rig() as rig:
        yield rig


@pytest.mark.parametrize("job", [[], ["--", "echo", "ran"]])
@pytest.mark.parametrize("restart", [False, True])
def test_a_waiter_that_was_released_while_suspended_does_not_run(rig, job, restart):
    holder = rig.holder()
    owner = [] if job else ["--owner", rig.spawn("cat").pid]
    waiter = rig.start("lease", "--as", "late", *owner, *job)
    waiter.err.expect("waiting: ")
    os.killpg(waiter.pid, signal.SIGSTOP)
    wait_until(lambda: process_state(waiter.pid) == "T")
    holder.finish()
    late = wait_until(lambda: [row for row in rig.leases() if row["engine"] == "late"])[0]["id"]
    if restart:
        rig.broker.restart()
    assert rig.run("release", late).returncode == 0
    rig.holder()

    os.killpg(waiter.pid, signal.SIGCONT)
    assert (waiter.wait(), waiter.out.rest()) == (75, "")
    assert "before it could be used" in waiter.err.rest()


@pytest.fixture
def impostor():
    """A socket in a folder that anyone can write to, with another user listening."""
    if os.geteuid() != 0:
        pytest.skip("needs root")
    with tempfile.TemporaryDirectory() as folder, socket.socket(socket.AF_UNIX) as listener:
        Path(folder).chmod(0o1777)
        os.seteuid(OTHER_USER)
        try:
            listener.bind(f"{folder}/berth.sock")
            listener.listen()
        finally:
            os.seteuid(0)
        listener.settimeout(PATIENCE)
        yield listener


@pytest.mark.parametrize("flags", [[], ["--join", "a-1"]])
def test_nothing_is_asked_of_another_users_socket(rig, impostor, flags):
    words = ["lease", "--socket", impostor.getsockname(), *flags, "--", "echo", "ran"]
    result = rig.run(*words)
    assert (result.returncode, result.stdout) == (2, "")
    assert f"BERTH_BROKER_USER={OTHER_USER}" in result.stderr
    with impostor.accept()[0] as connection:
        assert connection.recv(100) == b""

    rig.start(*words, env={"BERTH_BROKER_USER": str(OTHER_USER)})
    with impostor.accept()[0] as connection:
        assert b'"op"' in connection.recv(4096)


def test_systemds_variables_name_the_job_only_if_they_named_berthctl(rig):
    job = "sh -c 'echo $$ $LISTEN_PID $WATCHDOG_PID'"
    line = f"LISTEN_PID=$$ WATCHDOG_PID=1 exec berthctl run -- {job}"
    pid, listen, watchdog = rig.execute("sh", "-c", line).stdout.split()
    assert (listen, watchdog) == (pid, "1")


@pytest.mark.parametrize(
    ("given", "seen"),
    [
        ({}, "127.0.0.1 127.0.0.1"),
        ({"NO_PROXY": "lab"}, "lab,127.0.0.1 lab,127.0.0.1"),
        ({"no_proxy": "*", "NO_PROXY": "127.0.0.1,lab"}, "* 127.0.0.1,lab"),
    ],
)
def test_the_worker_is_exempt_from_the_proxy(rig, given, seen):
    env = {"no_proxy": "", "NO_PROXY": ""} | given
    result = rig.run("lease", *MODEL, "--", "sh", "-c", 'echo "$no_proxy $NO_PROXY"', env=env)
    assert result.stdout == seen + "\n"


SURVIVOR = """
import os, signal as s
heard = [s.SIGHUP, s.SIGINT, s.SIGQUIT, s.SIGWINCH]
s.pthread_sigmask(s.SIG_BLOCK, heard)
print("ready", os.getpid())
while True:
    print("got", int(s.sigwait(heard)))
"""


def test_an_engine_is_restarted_whatever_signals_it_has_survived(rig):
    engine = rig.start("run", "--restart", "--min-turn", "0", "--", *python(SURVIVOR))
    engine.ready()
    for number in signal.SIGHUP, signal.SIGINT, signal.SIGQUIT:
        engine.process.send_signal(number)
        engine.out.expect(f"got {int(number)}\n")
        assert rig.run("lease", "--", "true").returncode == 0
        engine.ready()


def test_a_group_signal_during_the_wait_does_not_swallow_a_later_one(rig):
    holder = rig.holder()
    waiter = rig.start("lease", "--", *python(SURVIVOR))
    waiter.err.expect("waiting: ")
    os.killpg(waiter.pid, signal.SIGWINCH)
    holder.finish()
    waiter.ready()
    waiter.process.send_signal(signal.SIGWINCH)
    waiter.out.expect(f"got {int(signal.SIGWINCH)}\n")


def test_the_stop_signal_can_be_chosen(rig):
    holder = rig.holder("--as", "job", "--stop-signal", "sigusr2")
    rig.run("stop", "job")
    assert holder.wait() == 128 + signal.SIGUSR2
    assert rig.run("lease", "--stop-signal", "STOP", "--", "true").returncode == 2


def test_a_lease_says_that_it_borrows(rig):
    result = rig.run("lease", "--as", "outer", "--", BERTHCTL, "lease", "--", "true")
    assert "true-2 borrows gpu1 from outer-1" in result.stderr


def generate(rig, *words, **options):
    return rig.run("generate", *MODEL, "--json", "--quiet", "--max-tokens", "1", *words, **options)


def prompt_tokens(result):
    assert (result.returncode, result.stderr) == (0, "")
    return result.stdout.partition('"prompt_tokens":')[2].partition(",")[0]


def test_a_prompt_is_the_same_however_it_was_saved_or_piped(rig):
    clean = prompt_tokens(generate(rig, "Read: the tide\nturns now"))
    saved = generate(rig, "--context", "1k", "Read:", "-", "now", input="\ufeffthe tide\r\nturns")
    assert clean and prompt_tokens(saved) == clean


@pytest.mark.parametrize(("encoding", "said"), [("latin-1", "byte 4"), ("utf-16", "UTF-16")])
def test_a_prompt_in_another_encoding_is_refused(rig, tmp_path, encoding, said):
    (tmp_path / "prompt").write_text("café noir", encoding)
    with (tmp_path / "prompt").open() as file:
        result = generate(rig, input=None, stdin=file)
    assert result.returncode == 2 and said in result.stderr


def test_generate_leaves_a_loops_input_alone_and_says_so(rig):
    line = f"berthctl generate --quiet --model {TINY_MODEL} --device cpu --max-tokens 1 Hi"
    result = rig.execute("sh", "-c", f"{line} >/dev/null; cat", input="second\n")
    assert result.stdout == "second\n"
    assert result.stderr.count("was not used") == 1


def test_a_second_model_is_refused(rig, tmp_path):
    other = shutil.copy(TINY_MODEL, tmp_path)
    for verb in "generate", "serve", "lease":
        result = rig.run(verb, *MODEL, "--model", other)
        assert result.returncode == 2 and "only one" in result.stderr


@pytest.mark.parametrize(
    ("line", "status"),
    [
        ("tmux new -d train", 2),
        ("nice tmux -L own new-session -s run -dP train", 2),
        ("tmux send-keys train Enter", 2),
        ("tmux new -s dev train -d", 0),
        ("screen -dmS run train", 2),
        ("screen -S run -d -m train", 2),
        ("screen -Dm train", 0),
        ("docker run --device /dev/kfd -itd image", 2),
        ("docker compose -f a.yml up --detach", 2),
        ("docker start box", 2),
        ("docker start -a box", 0),
        ("docker run --rm image train -d", 0),
        ("systemd-run --user -p Nice=5 train --scope", 2),
        ("systemd-run --user --scope train", 0),
    ],
)
def test_a_command_that_hands_its_job_to_a_server_is_refused(rig, tmp_path, line, status):
    for name in "tmux", "screen", "docker", "systemd-run":
        (tmp_path / name).symlink_to(shutil.which("true"))
    result = rig.run("lease", "--", *line.split(), env={"PATH": f"{tmp_path}:{rig.env['PATH']}"})
    assert result.returncode == status
    assert status == 0 or "use: " in result.stderr
