"""The leases come from the broker that is already running, or else from one of the tests' own."""

import json
import os
import subprocess

import pytest
from harness.broker import BERTHCTL, Broker

pytest.register_assert_rewrite("card")

from card import Card  # noqa: E402


@pytest.fixture(scope="session")
def card():
    probed = subprocess.run([BERTHCTL, "probe", "--json"], capture_output=True, text=True)
    if subprocess.run([BERTHCTL, "status"], capture_output=True).returncode == 0:
        yield Card(os.environ)
    elif probed.returncode == 0 and json.loads(probed.stdout)["gpus"]:
        with Broker(None, "--poll", "100ms") as broker:
            yield Card(broker.environment)
    else:
        pytest.skip("this machine has no GPU")
