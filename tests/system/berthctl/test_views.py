"""`berthctl status`, `top`, `why`, `events` and `probe` against a live broker."""

import json
import re
import signal

import pytest
from harness.broker import wait_until
from harness.clients import Rig
from harness.host import GIB

HOSTILE = "\x1b]0;x\x07\n" + "n" * 100


@pytest.fixture
def rig():
    with Rig("--poll", "20ms") as rig:
        yield rig


def test_status_shows_the_holder_the_queue_and_stowaways_in_80_plain_columns(rig):
    holder = rig.holder("--as", "train", gtt=20 * GIB)
    rig.waiter("--as", "eval")
    stowaway = rig.host.start_outsider(gtt=GIB)
    wait_until(lambda: any(row["gtt_used"] for row in rig.broker.status()["squatters"]))

    text = rig.run("status").stdout
    for pattern in (
        r"VRAM +\[#+\.+\] 148 MiB of 512 MiB",
        r"GTT +\[#+\.+\] 21(\.0)? GiB of 110 GiB",
        r"RAM +\[.*\|.*\] .* free of 124 GiB, floor 2 GiB",
        rf"train-1 +active, held .*\n.*\n +GTT 20 GiB.*PID {holder.job_pid}",
        r"1\. eval-2 .*\n.*train-1",
        rf"berth-simjob +PID {stowaway.pid} on gpu1, GTT 1 GiB",
    ):
        assert re.search(pattern, text), text
    assert text.isascii() and "\x1b" not in text
    assert max(map(len, text.splitlines())) <= 80
    assert rig.json("status")["leases"][0]["gtt_used"] == 20 * GIB


def test_a_name_stays_text_everywhere(rig):
    holder = rig.holder("--as", HOSTILE)
    waiter = rig.waiter()
    outputs = [rig.run(verb).stdout for verb in ("status", "why", "events")]
    outputs.append(rig.run("stop", HOSTILE).stdout)
    waiter.finish()
    for text in *outputs, holder.err.rest(), waiter.err.rest():
        assert "nnnnn" in text and "\x1b" not in text and "\x07" not in text


def test_colour_is_for_terminals_and_heeds_no_color(rig):
    for env, coloured in ({}, True), ({"NO_COLOR": "1"}, False):
        terminal = rig.terminal(env)
        terminal.enter("berthctl", "status")
        assert terminal.prompt() == 0
        assert ("\x1b[32m" in terminal.text) == coloured


def test_why_follows_the_queue_back_to_the_holder(rig):
    assert rig.run("why").stdout == "Nothing is waiting.\n"
    rig.holder("--as", "train")
    rig.waiter("--as", "a")
    rig.waiter("--as", "b")
    answer = rig.json("why", "b")
    assert [row["id"] for row in answer["waiting"] + answer["leases"]] == ["b-3", "train-1"]
    assert rig.run("why", "nobody").returncode == 1


def test_events_are_watched_across_a_restart_with_no_gap_or_repeat(rig):
    watcher = rig.start("events", "--watch", "--json")
    for name in "before", "after":
        rig.run("lease", "--as", name, "--", "true")
        watcher.out.expect(rf'.*"lease.freed".*"{name}-.*\n')
        rig.broker.restart()

    numbers = [json.loads(line)["seq"] for line in watcher.out.text.splitlines()]
    assert numbers == list(range(1, len(numbers) + 1))
    assert rig.run("events", "--since", 10**6).stdout == ""


def test_top_is_live_and_gives_the_terminal_back(rig):
    terminal = rig.terminal()
    terminal.enter("berthctl", "top", "--interval", "50ms")
    terminal.expect("Host headroom")
    rig.holder("--as", "train")
    terminal.expect(r"lease\.granted +gpu1 train-1")

    terminal.type("\x1a")
    terminal.expect(r"\x1b\[\?1049l")
    assert terminal.prompt() == 128 + signal.SIGTSTP
    rig.broker.kill()
    terminal.enter("fg")
    terminal.expect("does not answer")
    terminal.type("q")
    assert terminal.prompt() == 0
    terminal.enter("echo", "echoed")
    terminal.expect("echo echoed")


def test_into_a_pipe_top_prints_once(rig):
    assert rig.run("top").stdout.count("Host headroom") == 1


def test_probe_needs_no_broker(rig):
    rig.broker.kill()
    assert rig.json("probe", *rig.host.flags)["gpus"][0]["arch"] == "gfx1151"
    assert "gfx1151, APU" in rig.run("probe", *rig.host.flags).stdout
    assert rig.run("status").returncode == 2


def test_top_scrolls_through_a_long_queue(rig):
    for number in range(30):
        rig.broker.request(f"job{number}").receive()
    terminal = rig.terminal()
    terminal.enter("berthctl", "top", "--interval", "1h")
    terminal.expect(r"1-23 of \d+")
    assert "job29" not in terminal.text
    terminal.type("\x1b[B\x1b[6~")
    terminal.expect("25-47 of")
    terminal.type("G")
    terminal.expect("job29")


def test_why_knows_what_has_finished_and_names_in_any_script_are_shown(rig):
    holder = rig.holder("--as", "学習")
    assert "学習" in rig.run("status").stdout
    assert rig.run("lease", "--as", "late", "--wait", "0", "--", "true").returncode == 75
    holder.finish()
    wait_until(lambda: "学習" in rig.run("history").stdout)

    assert rig.json("why", "学習")["finished"]["outcome"] == "freed"
    assert "refused" in rig.run("why", "late").stdout
