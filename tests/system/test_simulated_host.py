"""The simulated host judges the broker, so it must itself catch what it is there to catch."""

import subprocess

from harness.broker import wait_until
from harness.host import GIB, MIB


def run_job(host, lease, **sizes):
    env = host.env | {"BERTH_LEASE": lease}
    return subprocess.run(host.job("--quiet", **sizes), env=env, capture_output=True, text=True)


def verdict(host):
    ledger = host.ledger()
    return ledger["starts"], ledger["overlaps"], ledger["early_grants"]


def test_a_start_before_the_memory_is_back_is_an_early_grant(host):
    host.hold("gtt")
    run_job(host, "first", vram=MIB, hip=GIB)
    run_job(host, "second")
    assert verdict(host) == (2, 0, 1)
    assert (host.used("vram"), host.used("gtt")) == (148 * MIB, 18 * MIB + GIB)

    host.release("gtt")
    run_job(host, "third")
    assert verdict(host) == (3, 0, 1)


def test_a_start_beside_another_lease_is_an_overlap(host):
    host.start_outsider(gtt=GIB)
    env = host.env | {"BERTH_LEASE": "first"}
    first = host.spawn(*host.job("--for=forever", managed=MIB), env=env, stdout=subprocess.PIPE)
    first.stdout.readline()

    run_job(host, "first", gtt=MIB)
    assert verdict(host) == (2, 0, 0)
    run_job(host, "second")
    assert verdict(host) == (3, 1, 0)


def test_late_memory_returns_unasked(host):
    host.delay("gtt", "20ms")
    assert run_job(host, "job", gtt=GIB).returncode == 0
    assert wait_until(lambda: host.used("gtt") == 18 * MIB)


def test_a_full_pool_refuses(host):
    assert "Cannot allocate memory" in run_job(host, "job", vram=GIB).stderr
