"""The real runtime loads the worker's code objects, and their kernels match the CPU's."""

import pytest
from real_rocm import selftest, traced


@pytest.mark.parametrize(
    ("run", "arch"),
    [("code", "gfx1151"), ("code", "gfx1103"), ("code", "gfx1201"), ("waves", "gfx1151")],
)
def test_every_kernel_matches_its_cpu_twin(host, trace, run, arch):
    checks = selftest(host, run=run, arch=arch, trace=trace, wait="sleep")
    assert {check["verdict"] for check in checks.values()} == {"passed"}
    assert {"no-copy", "kernels/all were run", "greedy"} <= set(checks)
    assert traced(trace, run) and traced(trace, "sdma")
