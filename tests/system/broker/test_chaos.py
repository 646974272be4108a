"""A short chaos run. `make test-chaos` is the long one."""

import ctypes
import os

import pytest
from chaos.run import chaos, freeze
from harness.clients import Client

PTRACE_SEIZE = 0x4206


def test_the_promise_holds_while_everything_is_killed_at_random():
    summary = chaos(leases=40, seed=1)
    assert summary["starts judged by the host"] >= 40
    assert sum(summary["faults"].values()) > 0


@pytest.mark.parametrize("traced", [False, True])
def test_freezing_vouches_only_for_a_process_that_no_tracer_holds(traced):
    """LeakSanitizer traces each process that exits. Such a process never shows as stopped."""
    job = Client(["cat"], {"BERTH_LEASE": "", "PATH": os.environ["PATH"]})
    with job.process:
        try:
            job.send("running")
            job.out.expect("running")
            if traced and ctypes.CDLL(None).ptrace(PTRACE_SEIZE, job.pid, None, None) != 0:
                pytest.skip("this host allows no tracing")
            assert freeze(job.pid) is not traced
        finally:
            job.process.kill()
