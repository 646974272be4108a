"""The release rule on a simulated desktop, under each kernel's fdinfo."""

import json
import subprocess

import pytest
from harness.broker import BERTHCTL, wait_until
from harness.host import GIB, KERNELS, MIB, SimDesktop

TOLERANCE = 16 * MIB
CAP = GIB
# Only for leases that ought to stick: on a slow machine a short grace makes others stick too.
IMPATIENT = ("--release-grace", "200ms")


@pytest.fixture(params=KERNELS)
def kernel(request):
    return request.param


@pytest.fixture
def desktop(stack, kernel):
    return stack.enter_context(SimDesktop(kernel=kernel))


@pytest.fixture
def hidden(stack):
    """A desktop whose compositor cannot be read, so that the doubt is always the cap."""
    return stack.enter_context(SimDesktop(readable=False))


def settle(broker):
    """Waits for a reading of the last change, and for a later one that confirms it."""
    broker.wait_for_reading()
    return broker.wait_for_reading()


def run_lease(broker, *changes):
    """Returns the verdict, `freed` or `stuck`, on a lease during which the changes were made."""
    holder = broker.acquire()
    for change in changes:
        change()
        settle(broker)
    holder.send("release")
    while (verdict := holder.receive())["op"] not in ("freed", "stuck"):
        continue
    return verdict


def pick(row, *keys):
    return tuple(row[key] for key in keys)


def residual(verdict):
    return max(verdict["residual"], verdict["gtt_residual"])


def berthctl(broker, *words, **options):
    """What it printed, as one line."""
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    done = subprocess.run([BERTHCTL, *words], env=broker.environment, **pipes, **options)
    assert done.returncode == 0, done.stdout
    return " ".join(done.stdout.split())


def open_window(desktop, size=128 * MIB):
    """The carve-out is full, so the window lies in GTT though it prefers VRAM."""
    return desktop.create(size, "compositor", "browser")


def test_a_still_desktop_keeps_the_strict_rule(desktop, start_broker):
    open_window(desktop, 400 * MIB)
    desktop.video()
    broker = start_broker(desktop, *IMPATIENT)
    row = settle(broker)["gpus"][0]
    assert min(row["baseline"], row["gtt_baseline"]) >= 0

    verdict = run_lease(broker, lambda: desktop.leak("gtt", 64 * MIB))
    assert pick(verdict, "op", "gtt_residual", "residual", "doubt") == ("stuck", 64 * MIB, 0, 0)


def test_what_a_desktop_does_makes_no_lease_stuck(desktop, start_broker):
    window = desktop.create(8 * MIB, "compositor", "browser")
    large_window = open_window(desktop)
    broker = start_broker(desktop)
    for change in (
        desktop.video,
        lambda: desktop.move(window, "gtt"),
        lambda: desktop.destroy(large_window),
        lambda: desktop.video(False),
    ):
        verdict = run_lease(broker, change)
        assert verdict["op"] == "freed"
        assert residual(verdict) <= TOLERANCE + verdict["doubt"]


@pytest.mark.parametrize("kernel", KERNELS[1:])
@pytest.mark.parametrize("discardable", [False, True])
def test_a_neighbours_private_memory_hides_no_leak(desktop, start_broker, discardable):
    verdict = run_lease(
        start_broker(desktop, *IMPATIENT),
        lambda: desktop.create(512 * MIB, "browser", prefers=["gtt"], discardable=discardable),
        lambda: desktop.leak("gtt", 64 * MIB),
    )
    assert pick(verdict, "op", "gtt_residual", "doubt") == ("stuck", 64 * MIB, 0)


@pytest.mark.parametrize("kernel", ["6.1"])
def test_without_a_shared_figure_any_change_is_doubt(desktop, start_broker):
    verdict = run_lease(
        start_broker(desktop),
        lambda: desktop.create(512 * MIB, "browser", prefers=["gtt"]),
        lambda: desktop.leak("gtt", 64 * MIB),
    )
    assert pick(verdict, "op", "gtt_residual", "doubt") == ("freed", 64 * MIB, 512 * MIB)


def test_a_leak_beyond_the_doubt_is_caught(desktop, start_broker):
    broker = start_broker(desktop, *IMPATIENT)
    verdict = run_lease(broker, desktop.video, lambda: desktop.leak("gtt", 900 * MIB))
    assert verdict["op"] == "stuck"
    assert 0 < verdict["doubt"] < 800 * MIB


def test_a_busy_desktop_frees_leases_and_catches_a_large_leak(desktop, start_broker):
    broker = start_broker(desktop)
    desktop.busy(seed=7)
    for seed in range(3):
        assert run_lease(broker, lambda seed=seed: desktop.steps(30, seed))["op"] == "freed"

    broker.kill()
    verdict = run_lease(start_broker(desktop, *IMPATIENT), lambda: desktop.leak("gtt", 2 * GIB))
    assert verdict["op"] == "stuck"


def test_with_no_doubt_allowed_the_rule_is_strict(hidden, start_broker):
    broker = start_broker(hidden, "--doubt-max-mib", "0", *IMPATIENT)
    verdict = run_lease(broker, lambda: hidden.create(64 * MIB, "compositor"))
    assert pick(verdict, "op", "gtt_residual", "doubt") == ("stuck", 64 * MIB, 0)


def test_an_unreadable_compositor_puts_the_cap_in_doubt(stack, kernel, start_broker):
    desktop = stack.enter_context(SimDesktop(kernel=kernel, readable=False))
    broker = start_broker(desktop, *IMPATIENT)
    verdict = run_lease(broker, lambda: desktop.create(200 * MIB, "compositor"))
    assert pick(verdict, "op", "gtt_residual", "doubt") == ("freed", 200 * MIB, CAP)
    assert verdict["release_seconds"] >= 1

    assert run_lease(broker, lambda: desktop.leak("gtt", 2 * GIB))["op"] == "stuck"


def test_an_unreadable_key_agent_causes_no_doubt(desktop, start_broker):
    desktop.make_unreadable(desktop.process("ssh-agent").pid)
    verdict = run_lease(start_broker(desktop, *IMPATIENT), lambda: desktop.leak("gtt", 64 * MIB))
    assert pick(verdict, "op", "doubt") == ("stuck", 0)


def test_a_fall_beyond_the_doubt_lowers_the_saved_baseline(desktop, start_broker):
    desktop.leak("gtt", 600 * MIB)
    verdict = run_lease(
        start_broker(desktop, *IMPATIENT),
        lambda: desktop.leak("gtt", -600 * MIB),
        lambda: desktop.leak("gtt", 100 * MIB),
    )
    assert pick(verdict, "op", "gtt_residual") == ("stuck", 100 * MIB)


def test_a_window_that_comes_and_goes_leaves_the_saved_baseline_alone(desktop, start_broker):
    windows = []
    verdict = run_lease(
        start_broker(desktop),
        lambda: windows.append(open_window(desktop)),
        lambda: desktop.destroy(windows.pop()),
    )
    assert pick(verdict, "op", "residual", "gtt_residual") == ("freed", 0, 0)


def test_the_console_moves_freely_between_the_pools(desktop, start_broker):
    broker = start_broker(desktop)
    for pool in "gtt", "vram":
        verdict = run_lease(broker, lambda pool=pool: desktop.move_console(pool))
        assert pick(verdict, "op", "residual", "gtt_residual", "doubt") == ("freed", 0, 0, 0)


def test_the_consoles_move_pays_for_no_leak(desktop, start_broker):
    verdict = run_lease(
        start_broker(desktop, *IMPATIENT),
        lambda: desktop.move_console("gtt"),
        lambda: desktop.leak("gtt", 64 * MIB),
    )
    assert verdict["op"] == "stuck"
    assert verdict["gtt_residual"] >= 64 * MIB


def test_a_move_larger_than_framebuffers_is_a_leak(stack, start_broker):
    desktop = stack.enter_context(SimDesktop("strix-halo-96g"))
    buffer = desktop.create(2 * GIB)
    verdict = run_lease(start_broker(desktop, *IMPATIENT), lambda: desktop.move(buffer, "gtt"))
    assert pick(verdict, "op", "gtt_residual") == ("stuck", 2 * GIB)


def test_a_members_own_memory_is_never_in_doubt(hidden, start_broker):
    broker = start_broker(hidden, *IMPATIENT)
    job = hidden.start_outsider(gtt=32 * MIB)
    holder = broker.acquire(pid=job.pid)
    assert "still holds memory" in holder.send("release").expect("stuck")["reason"]


def test_memory_on_its_way_back_is_waited_for(hidden, start_broker):
    hidden.delay("gtt", "300ms")
    broker = start_broker(hidden)
    for _ in range(2):
        berthctl(broker, "lease", "--", *hidden.job("--quiet", hip=512 * MIB))
    assert pick(hidden.ledger(), "starts", "early_grants") == (2, 0)


def test_losses_add_up_across_restarts_until_they_are_written_off(hidden, start_broker):
    broker = start_broker(hidden, *IMPATIENT)

    def lose():
        return run_lease(broker, lambda: hidden.leak("gtt", 400 * MIB))

    for carried in 400 * MIB, 800 * MIB:
        assert lose()["op"] == "freed"
        broker.restart()
        assert settle(broker)["gpus"][0]["gtt_carried"] == carried

    verdict = lose()
    assert verdict["op"] == "stuck"
    berthctl(broker, "reclaim", verdict["lease"], "--accept")
    assert broker.status()["gpus"][0]["gtt_carried"] == 0
    assert lose()["op"] == "freed"


def test_a_rise_that_goes_away_is_no_longer_carried(hidden, start_broker):
    broker = start_broker(hidden, *IMPATIENT)
    for _ in range(2):
        assert run_lease(broker, lambda: hidden.leak("gtt", 700 * MIB))["op"] == "freed"
        hidden.leak("gtt", -700 * MIB)
        broker.wait_for(lambda status: status["gpus"][0]["gtt_carried"] == 0)


@pytest.mark.parametrize(("leak", "state"), [(0, "freed"), (900 * MIB, "stuck")])
def test_a_restart_changes_no_verdict(stack, kernel, start_broker, leak, state):
    def verdict(restart):
        desktop = stack.enter_context(SimDesktop(kernel=kernel))
        window = open_window(desktop, 100 * MIB)
        broker = start_broker(desktop, *IMPATIENT * bool(leak))
        job = desktop.process()
        lease = broker.acquire(pid=job.pid, owner=job.pid).lease
        if restart:
            broker.kill()
        desktop.destroy(window)
        desktop.leak("gtt", leak)
        if restart:
            broker.start()
        settle(broker)
        broker.ask("release", lease=lease)
        event = broker.wait_for_event(f"lease.{state}", lease=lease)
        row = broker.lease(lease) if leak else event
        return event.get("bytes"), row.get("doubt")

    plain = verdict(restart=False)
    assert verdict(restart=True) == plain
    assert plain[1] > 0


def test_the_closing_line_the_event_and_the_history_give_residual_and_doubt(hidden, start_broker):
    broker = start_broker(hidden)
    hidden.hold("gtt")
    said = berthctl(broker, "lease", "--", *hidden.job("--quiet", hip=200 * MIB))
    assert "200 MiB of GTT" in said
    assert "1 GiB in doubt" in said

    assert pick(broker.wait_for_event("lease.freed"), "bytes", "doubt") == (200 * MIB, CAP)
    [record] = wait_until(lambda: json.loads(berthctl(broker, "history", "--json")))
    assert pick(record, "gtt_residual", "doubt") == (200 * MIB, CAP)
    assert broker.status()["gpus"][0]["gtt_drift"] == 200 * MIB


def test_why_names_an_unreadable_compositor_and_the_way_back(hidden, start_broker):
    broker = start_broker(hidden)
    settle(broker)
    said = berthctl(broker, "why")
    assert str(hidden.pids["compositor"]) in said
    assert "doubt-max-mib" in said


def test_why_speaks_of_doubt_only_on_a_desktop(desktop, host, start_broker):
    on_desktop, headless = start_broker(desktop), start_broker(host)
    settle(on_desktop)
    assert "doubt-max-mib" in berthctl(on_desktop, "why")
    assert berthctl(headless, "why") == "Nothing is waiting."
