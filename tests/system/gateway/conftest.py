import pytest
from harness.clients import Rig
from harness.gateway import Gateway, Script


@pytest.fixture
def rig(stack):
    return stack.enter_context(Rig("--poll", "50ms"))


@pytest.fixture
def script(stack):
    return stack.enter_context(Script())


@pytest.fixture
def serve(rig, tmp_path):
    """serve(config, *flags): a gateway. If it is still up at the end, it must stop cleanly."""
    started = []

    def start(config=None, *flags, **options):
        started.append(Gateway(rig, tmp_path, config, *flags, **options))
        return started[-1]

    yield start
    for gateway in started:
        print(gateway.log)
        if gateway.client.process.poll() is None:
            gateway.stop()
