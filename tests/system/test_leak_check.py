"""The sanitized programs exit even though Berth and its tests send them SIGCONT."""

import os
import signal
import subprocess
import time

import pytest
from harness.broker import PATIENCE
from harness.host import BUILD


@pytest.mark.parametrize("program", ["berthd", "berthctl", "berth-gateway", "berth-worker"])
@pytest.mark.parametrize("flag", ["--help", "--no-such-flag"])
def test_sigcont_does_not_change_how_a_program_exits(program, flag):
    command = [BUILD / "bin" / program, flag]
    alone = subprocess.run(command, capture_output=True, timeout=PATIENCE)

    deadline = time.monotonic() + PATIENCE
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        while process.poll() is None:
            os.kill(process.pid, signal.SIGCONT if time.monotonic() < deadline else signal.SIGKILL)
        output = process.communicate()
    assert (process.returncode, *output) == (alone.returncode, alone.stdout, alone.stderr)
