"""Anyone can name a container, so naming one must not capture another user's processes."""

import os

import pytest
from harness.broker import Broker
from harness.host import GIB, Sysroot
from test_containers import cgroup  # noqa: F401

pytestmark = pytest.mark.skipif(os.geteuid() != 0, reason="needs root")

ALICE, BOB = 60001, 60002
CONTAINER = "0123456789abcdef" * 4


@pytest.mark.parametrize(("uid", "counted"), [(ALICE, True), (0, True), (BOB, False)])
def test_a_containers_process_counts_unless_it_is_another_users(cgroup, uid, counted):  # noqa: F811
    scope = cgroup / f"docker-{CONTAINER}.scope"
    scope.mkdir()

    with Sysroot() as host, Broker(host, "--poll", "20ms") as broker:
        process = host.spawn("sleep", "600", user=uid)
        (scope / "cgroup.procs").write_text(str(process.pid))
        alice = broker.connect(uid=ALICE).send("acquire", engine="job", containers=[CONTAINER])
        alice.expect("granted")

        host.add_used(gtt=GIB)
        host.set_client(process.pid, 1, resident_gtt=GIB)
        broker.wait_for(lambda status: status["squatters"] or status["leases"][0]["gtt_used"])
        assert broker.lease(alice.lease)["gtt_used"] == (GIB if counted else 0)
