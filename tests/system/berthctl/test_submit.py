"""`berthctl submit`, `jobs`, `wait` and `logs`."""

import contextlib
import json
import os
import pwd
import shutil
import signal
from pathlib import Path

import pytest
from harness.broker import BERTHCTL, wait_until
from harness.clients import Rig, process_state
from harness.host import REPOSITORY


@pytest.fixture
def rig():
    with Rig() as rig:
        rig.spool = Path(rig.env["XDG_STATE_HOME"]) / "berthctl/jobs"
        yield rig


def submit(rig, *words, **options):
    result = rig.run("submit", *words, **options)
    assert result.returncode == 0, result.stderr
    return result.stdout.removesuffix("\n")


def states(rig):
    return [job["state"] for job in rig.json("jobs")]


def submit_endless(rig, *flags):
    job = submit(rig, *flags, "--", "sleep", "infinity")
    wait_until(lambda: states(rig)[-1] == "running")
    return job


def note(rig, path, word, *flags):
    return submit(rig, *flags, "--", "sh", "-c", f"echo {word} >>{path}")


def test_a_job_keeps_its_folder_environment_umask_and_words(rig, tmp_path):
    script = 'echo "$PWD $SECRET $(umask)"; printf %s "$1" | od -An -tx1 >&2; exit 3'
    holder = rig.holder()
    job = submit(
        rig,
        "--",
        "sh",
        "-c",
        script,
        "-",
        "a\udce9",
        cwd=tmp_path,
        env={"SECRET": "s3"},
        umask=0o027,
    )
    entry = rig.spool / job / "entry"
    assert entry.stat().st_mode & 0o777 == 0o600 and b"SECRET=s3" in entry.read_bytes()
    assert states(rig) == ["queued"] and "is held by" in rig.run("why", job).stdout

    holder.finish()
    assert rig.run("wait", job).returncode == 3
    assert rig.run("logs", job).stdout == f"{tmp_path} s3 0027\n 61 e9\n"
    assert [(row["state"], row["exit_status"]) for row in rig.json("jobs")] == [("failed", 3)]
    assert b"SECRET=s3" not in entry.read_bytes()


def test_jobs_keep_their_order_through_a_hangup_and_a_restart(rig, tmp_path):
    holder = rig.holder()
    terminal = rig.terminal()
    for word in "abc":
        terminal.enter("berthctl", "submit", "--", "sh", "-c", f"echo {word} >>{tmp_path}/order")
        assert terminal.prompt() == 0
    terminal.hang_up()
    terminal.process.wait()
    rig.broker.restart()
    holder.finish()
    assert rig.run("wait", 1, 2, 3).returncode == 0
    assert (tmp_path / "order").read_text().split() == list("abc")


def test_dependents_run_in_order_and_not_after_a_failure(rig, tmp_path):
    order = tmp_path / "order"
    holder = rig.holder()
    good, bad = note(rig, order, "first"), submit(rig, "--", "false")
    followers = [note(rig, order, number, "--after", good) for number in range(6)]
    skipped = note(rig, order, "never", "--after", good, "--after", bad)
    last = note(rig, order, "never", "--after", skipped)
    assert states(rig) == ["queued"] * 2 + ["blocked"] * 8

    holder.finish()
    assert rig.run("wait", *followers).returncode == 0
    result = rig.run("wait", last)
    assert result.returncode == 75 and f"job {skipped} did not succeed" in result.stderr
    assert states(rig)[-2:] == ["dependency_failed"] * 2
    assert order.read_text().split() == ["first", *"012345"]


def test_a_dependent_waits_for_a_broker_that_is_away(rig, tmp_path):
    os.mkfifo(tmp_path / "gate")
    first = submit(rig, "--", "cat", tmp_path / "gate")
    second = submit(rig, "--after", first, "--", "true")
    with (tmp_path / "gate").open("w"):
        rig.broker.kill()
    assert rig.run("wait", first).returncode == 0
    rig.broker.start()
    assert rig.run("wait", second).returncode == 0


@pytest.mark.parametrize(
    ("words", "status", "said"),
    [
        (["--", "no-such-program"], 127, "no-such-program"),
        (["--after", "9", "--", "true"], 1, "no submitted job 9"),
        (["--gpu", "7", "--", "true"], 75, "gpu1"),
        (["--model", "/no/such.gguf", "--", "true"], 1, "such.gguf"),
        (["--socket", "/no/such/socket", "--", "true"], 2, "no broker"),
        ([], 2, "--resume"),
    ],
)
def test_a_mistake_fails_at_submission_and_leaves_nothing(rig, words, status, said):
    result = rig.run("submit", *words)
    assert (result.returncode, result.stdout) == (status, "")
    assert said in result.stderr
    assert states(rig) == []
    assert rig.run("wait", 1).returncode == rig.run("logs", 1).returncode == 1


def test_cancel_and_stop_take_ids_and_names(rig):
    running = submit_endless(rig)
    queued = submit(rig, "--", "true")
    blocked = [submit(rig, "--as", name, "--after", running, "--", "true") for name in "abb"]
    assert rig.run("cancel", running).returncode == 1
    for word in queued, blocked[0], "b":
        assert rig.run("cancel", word).returncode == 0
    assert rig.run("stop", running).returncode == 0

    assert rig.run("wait", running, queued, *blocked).returncode == 128 + signal.SIGTERM
    assert states(rig) == ["stopped"] + ["cancelled"] * 4
    wait_until(lambda: not rig.leftovers())


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGTERM])
def test_after_a_reboot_the_running_job_is_interrupted_and_the_rest_resume(rig, tmp_path, number):
    order = tmp_path / "order"
    running = submit_endless(rig)
    first, second = note(rig, order, "a"), note(rig, order, "b")
    third, never = (
        note(rig, order, "c", "--after", first),
        note(rig, order, "x", "--after", running),
    )
    pids = rig.leftovers()
    for step in signal.SIGSTOP, number, signal.SIGCONT:
        for pid in sorted(pids, reverse=True):
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, step)
    # A dying process loses its environment before its locks.
    wait_until(lambda: not rig.leftovers() and not any(map(process_state, pids)))
    assert states(rig) == ["interrupted"] + ["unqueued"] * 4
    assert "--resume" in rig.run("wait", first).stderr

    assert submit(rig, "--resume").split() == [first, second, third]
    assert rig.run("wait", first, second, third).returncode == 0
    assert rig.run("wait", never).returncode == 75
    assert order.read_text().split() == list("abc")
    assert submit(rig, "--resume") == ""


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGTERM])
def test_a_job_resumes_if_a_shutdown_reaches_its_waiting_process_first(rig, tmp_path, number):
    order = tmp_path / "order"
    holder = rig.holder()
    first = note(rig, order, "a")
    second = note(rig, order, "b", "--after", first)

    (waiter,) = rig.broker.status()["waiting"]
    assert waiter["pid"] in rig.leftovers()
    os.kill(waiter["pid"], number)
    assert "--resume" in rig.run("wait", second).stderr
    assert states(rig) == ["unqueued"] * 2

    holder.finish()
    assert submit(rig, "--resume").split() == [first, second]
    assert rig.run("wait", first, second).returncode == 0
    assert order.read_text().split() == list("ab")


def test_a_log_keeps_its_end_within_the_limit_and_can_be_followed(rig, tmp_path):
    os.mkfifo(tmp_path / "gate")
    script = f"echo begun; cat {tmp_path}/gate; seq 100000"
    job = submit(rig, "--log-mib", "64K", "--", "sh", "-c", script)
    follower = rig.start("logs", "--follow", job)
    follower.out.expect("begun\n")
    (tmp_path / "gate").write_text("")
    assert follower.out.rest().endswith("\n99999\n100000\n") and follower.wait() == 0

    result = rig.run("logs", job)
    assert 32768 <= len(result.stdout) <= 65536 and "dropped" in result.stderr
    assert "".join(f"{n}\n" for n in range(1, 100001)).endswith(result.stdout)


def test_a_disk_with_no_room_for_the_log_costs_no_job(rig):
    limited = ["prlimit", "--fsize=65536", BERTHCTL, "submit", "--"]
    job = rig.execute(*limited, "sh", "-c", "seq 100000; exit 4").stdout.strip()
    assert rig.run("wait", job).returncode == 4
    assert "could not be written" in rig.run("logs", job).stderr

    result = rig.execute("sh", "-c", "trap '' XFSZ; ulimit -f 0; berthctl submit -- true")
    assert (result.returncode, result.stdout) == (1, "") and "not submitted" in result.stderr
    assert len(states(rig)) == 1


def test_format_1_opens_and_old_jobs_make_room(rig):
    for number in "1", "2":
        (rig.spool / number).mkdir(parents=True)
        shutil.copy(REPOSITORY / "fixtures/stored/job-entry-1", rig.spool / number / "entry")
    rig.spool.chmod(0o700)
    stored = rig.json("jobs")[0]
    assert (stored["command"], stored["state"], stored["exit_status"]) == (
        "sh -c 'exit 3'",
        "failed",
        3,
    )

    (rig.spool / "2/entry").write_text("{")
    assert submit(rig, "--", "true") == "3"
    listing = rig.run("jobs", "--json")
    assert [job["id"] for job in json.loads(listing.stdout)] == [3]
    assert "job 2 is damaged" in listing.stderr


@pytest.mark.parametrize(("excluded", "warned"), [("nobody-else", True), ("{me}", False)])
def test_it_says_when_logind_would_kill_the_job(rig, tmp_path, excluded, warned):
    excluded = excluded.format(me=pwd.getpwuid(os.geteuid()).pw_name)
    (tmp_path / "busctl").write_text(
        f"""#!/bin/sh\nprintf 'as 1 "{excluded}"\\nas 0\\nb true\\n'\n"""
    )
    (tmp_path / "busctl").chmod(0o755)
    env = {"PATH": f"{tmp_path}:{rig.env['PATH']}", "XDG_SESSION_ID": "4"}
    in_session = "/user@" not in Path("/proc/self/cgroup").read_text()
    said = rig.run("submit", "--", "true", env=env).stderr
    assert ("KillUserProcesses" in said) == (warned and in_session)


def test_it_says_when_the_users_own_broker_would_end_at_logout(rig):
    lingers = Path("/var/lib/systemd/linger", pwd.getpwuid(os.geteuid()).pw_name).exists()
    said = rig.run(
        "submit", "--", "true", env={"XDG_RUNTIME_DIR": str(rig.broker.directory)}
    ).stderr
    assert ("enable-linger" in said) != lingers
