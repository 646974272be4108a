"""The fixtures that most system tests start from."""

import contextlib

import pytest
from harness.broker import Broker
from harness.host import SimHost


@pytest.fixture
def stack():
    """Closes what a test has entered, last first."""
    with contextlib.ExitStack() as exits:
        yield exits


@pytest.fixture
def host(stack):
    """A simulated Strix Halo."""
    return stack.enter_context(SimHost("strix-halo"))


@pytest.fixture
def start_broker(stack):
    """start_broker(host, *flags): a berthd that polls often, and stops with the test."""

    def start(host, *flags, **options):
        return stack.enter_context(Broker(host, "--poll", "50ms", *flags, **options))

    return start


@pytest.fixture
def broker(host, start_broker):
    return start_broker(host)
