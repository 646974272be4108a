"""The Python client, in a process of its own on the simulated host."""

import signal
import sys

import pytest
from harness.clients import Rig
from harness.host import GIB, REPOSITORY


@pytest.fixture
def rig():
    with Rig() as rig:
        yield rig


def start(rig, source, **env):
    env["PYTHONPATH"] = str(REPOSITORY / "contrib/clients")
    source = "import os, threading\nfrom berth_lease import *\n" + source
    return rig.spawn(sys.executable, "-BSu", "-c", source, env=env)


def test_it_takes_options_sets_the_filter_and_can_be_nested(rig):
    holder = rig.holder("--as", "first")
    source = """
with lease("fit", priority="batch", host_mib="1.5G", wait="1h30m", gpu="gpu1"):
    with lease("inner"):
        pass
    print(os.environ["BERTH_LEASE"], os.environ["ROCR_VISIBLE_DEVICES"])
    input()
print(os.environ.get("BERTH_LEASE"), os.environ["ROCR_VISIBLE_DEVICES"])
input()
"""
    client = start(rig, source, ROCR_VISIBLE_DEVICES="7")
    client.err.expect("waiting: .*first-1")
    holder.finish()
    client.out.expect("fit-2 0\n")
    assert [(row["priority"], row["host_needs"]) for row in rig.leases()] == [("batch", 1.5 * GIB)]
    client.send("")
    client.out.expect("None 7\n")
    assert rig.leases() == []


def test_a_wait_that_runs_out_raises(rig):
    rig.holder()
    source = "try:\n    acquire(wait=0)\nexcept LeaseError as error:\n    print(error.code)"
    assert start(rig, source).out.rest() == "timeout\n"


def test_it_keeps_its_place_and_its_lease_through_restarts(rig):
    holder = rig.holder()
    client = start(rig, "with lease('fit'):\n    input('in\\n')\ninput('out\\n')")
    client.err.expect("waiting: ")
    rig.broker.restart()
    holder.finish()
    client.out.expect("in\n")

    waiter = rig.waiter()
    rig.broker.kill()
    client.send("")
    rig.broker.start()
    client.out.expect("out\n")
    waiter.ready()


def test_a_forked_child_that_leaves_the_block_ends_nothing(rig):
    source = "with lease('fit'):\n    if os.fork():\n        os.wait()\n        input('in\\n')"
    start(rig, source).out.expect("in\n")
    assert [row["state"] for row in rig.leases()] == ["active"]


def test_stop_reaches_the_process(rig):
    client = start(rig, "acquire('fit')\nacquire('again')\ninput('in\\n')")
    client.out.expect("in\n")
    assert rig.run("stop", "fit").returncode == 0
    assert client.wait() == -signal.SIGTERM
