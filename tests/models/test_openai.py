"""The real openai package, under leases on the simulated host."""

import subprocess
import sys
from pathlib import Path

import openai
import pytest
from harness.broker import BERTHCTL, Broker
from harness.host import SimHost
from harness.models import TINY_MODEL
from harness.worker import Server, user

# pytest fails a run that finds no test.
CHECKS = [sys.executable, "-m", "pytest", "--quiet", Path(__file__).with_name("openai_checks.py")]


@pytest.fixture
def broker():
    with SimHost() as host, Broker(host) as broker:
        yield broker


def test_a_script_works_against_serve(broker):
    with Server(broker, "--device", "cpu") as server:
        env = broker.environment | {"OPENAI_BASE_URL": server.url, "OPENAI_API_KEY": server.key}
        assert subprocess.run(CHECKS, env=env).returncode == 0


def test_a_script_works_under_a_lease(broker):
    command = [BERTHCTL, "lease", "--model", TINY_MODEL, "--device", "cpu", "--", *CHECKS]
    assert subprocess.run(command, env=broker.environment).returncode == 0


def test_a_held_card_raises_an_error_that_names_the_holder(broker):
    with broker.acquire("train") as job, Server(broker, "--wait", "100ms") as server:
        client = openai.OpenAI(base_url=server.url, api_key=server.key, max_retries=0)
        with pytest.raises(openai.InternalServerError, match=job.lease) as refusal:
            client.chat.completions.create(model="tiny", messages=[user("Hello!")])
        assert refusal.value.status_code == 503
