"""The lease core in seeded worlds. `make test-mutants` shows what the simulation can catch."""

import json
import subprocess

from harness.host import FIXTURES


def simulate(*flags, program="berth-simulation"):
    run = subprocess.run([FIXTURES / program, *flags], capture_output=True, text=True)
    assert run.returncode == 0, run.stdout + run.stderr
    return run.stdout


def test_the_promise_holds_for_a_million_steps():
    tally = json.loads(simulate("--steps", "1000000"))

    assert tally["steps"] >= 1_000_000
    assert all(tally.values()), "some kind of event never happened"


def test_budgets_the_order_and_the_guard_hold_for_half_a_million_steps():
    tally = json.loads(simulate("--steps", "500000", program="berth-sharing-simulation"))
    assert all(tally.values()), "some kind of event never happened"


def test_a_seed_replays_exactly():
    first, again, other = (simulate("--seed", seed, "--verbose") for seed in ("7", "7", "8"))
    assert first == again != other


def test_the_release_rule_keeps_its_limits_on_desktops():
    """`make test-desktops` runs twenty times as many leases."""
    program = FIXTURES / "berth-desktop-simulation"
    run = subprocess.run(
        [program, "--leases", "500", "--seed", "3"], capture_output=True, text=True
    )

    checks = [json.loads(line) for line in run.stdout.splitlines()]
    assert len(checks) >= 4
    assert [check for check in checks if check["figure"] > check["limit"]] == []
