"""The fixtures that the tests on the real runtime start from."""

import pytest
from harness.host import SimHost

pytest.register_assert_rewrite("real_rocm")


@pytest.fixture
def host():
    """A simulated Strix Halo."""
    with SimHost("strix-halo") as host:
        yield host


@pytest.fixture
def trace(tmp_path):
    """A path for the stand-in's `trace` setting."""
    return tmp_path / "trace"
