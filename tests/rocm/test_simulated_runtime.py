"""fixtures/hip, which the offline tests trust, answers as the real runtime does."""

import json
import os
import subprocess
import sys
from pathlib import Path

from harness.hip import hip_env
from harness.host import BUILD
from real_rocm import rocm_env


def results(host, env):
    code = BUILD / "kernels/gfx1151/embed.co"
    command = [sys.executable, Path(__file__).with_name("calls.py"), code, "embed"]
    return json.loads(subprocess.check_output(command, env=os.environ | host.env | env))


def test_the_same_calls_give_the_same_results(host):
    real, simulated = results(host, rocm_env()), results(host, hip_env())
    assert real["init"] == 0
    # Releases differ in the error for an empty grid: 9 in ROCm 6.3, and 1 since.
    assert real.pop("no blocks") != 0 and simulated.pop("no blocks") != 0
    assert simulated == real
