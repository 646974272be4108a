"""One user can neither lock the others out nor read their arguments."""

import json
import os
import resource
import socket

import pytest
from harness.broker import Broker
from harness.clients import python
from harness.host import Sysroot

ALICE, BOB = 60001, 60002
pytestmark = pytest.mark.skipif(os.geteuid() != 0, reason="being two users takes root")


@pytest.fixture
def host(stack):
    return stack.enter_context(Sysroot("strix-halo"))


def test_a_user_who_opens_connections_without_end_leaves_room_for_others(broker):
    resource.prlimit(broker.process.pid, resource.RLIMIT_NOFILE, (512, 512))
    answers = [broker.connect(ALICE).send("acquire", engine="a", wait=-1) for _ in range(64)]
    assert {connection.receive()["op"] for connection in answers} == {"granted", "waiting"}

    assert "for each user" in broker.connect(ALICE).expect("refused", code="limit")["reason"]
    broker.connect(BOB).send("acquire", engine="b").expect("waiting")


def test_all_users_together_leave_room_for_root(broker):
    resource.prlimit(broker.process.pid, resource.RLIMIT_NOFILE, (256, 256))
    watchers = [broker.connect(ALICE + n % 16) for n in range(256)]

    watchers[-1].expect("refused", code="limit")
    broker.acquire()


def test_descriptors_that_a_user_sends_count_against_them(broker):
    resource.prlimit(broker.process.pid, resource.RLIMIT_NOFILE, (512, 512))
    connections = [broker.connect(ALICE) for _ in range(40)]
    for connection in connections:
        socket.send_fds(connection.socket, [b"{"], [0] * 16)

    broker.connect(BOB).send("acquire", engine="b").expect("granted")
    assert len(os.listdir(f"/proc/{broker.process.pid}/fd")) < 200


def history_seen_by(broker, uid):
    connection = broker.connect(uid).send("history")
    _, fds, _, _ = socket.recv_fds(connection.socket, 4096, 2)
    return [json.loads(line) for fd in fds for line in open(fd)]  # noqa: SIM115


@pytest.mark.parametrize("reader, sees", [(ALICE, True), (0, True), (BOB, False)])
def test_only_its_owner_and_root_see_a_commands_arguments(broker, reader, sees):
    command = "vllm serve --api-key SECRET"
    holder, waiter = broker.connect(ALICE), broker.connect(ALICE)
    holder.send("acquire", engine="a", pinned=True, command=command).expect("granted")
    waiter.send("acquire", engine="b", command=command).expect("waiting")

    status = broker.connect(reader).send("status").expect("status")["status"]
    holder.send("release").expect("freed")
    rows = status["leases"] + status["waiting"] + history_seen_by(broker, reader)
    assert [row["command"] for row in rows] == [command if sees else "vllm"] * 3
    assert "SECRET" not in json.dumps(broker.events())


SQUATTER = """
import os, socket, sys
os.setuid(int(sys.argv[1]))
lock = socket.socket(socket.AF_UNIX)
lock.bind("\\0" + sys.argv[2])
if sys.argv[3] == "listens":
    lock.listen()
print("bound")
sys.stdin.read()
"""


@pytest.mark.parametrize("manner", ["listens", "only binds"])
def test_a_user_who_takes_a_cards_lock_does_not_keep_the_broker_off_it(host, manner):
    root = host.sysroot.stat()
    name = f"berth/{root.st_dev:x}:{root.st_ino:x}/{host.addresses[0]}"
    squatter = host.spawn(*python(SQUATTER, ALICE, name, manner), stdin=-1, stdout=-1)
    assert squatter.stdout.readline() == b"bound\n"

    with Broker(host) as broker:
        broker.acquire()
        assert "no trusted broker" in broker.log
