"""The broker's side of a gateway: registering, and borrowing the card of a job that calls it."""

import signal

import pytest
from harness.clients import Rig, python
from harness.host import GIB

# The socket is a child's, which no scan need have found yet.
CALLER = """
import os, socket, sys
if os.fork():
    sys.exit(os.wait()[1])
with socket.socket() as connection:
    print("ready", os.fstat(connection.fileno()).st_ino)
    sys.stdin.read()
"""


@pytest.fixture
def rig(stack):
    rig = stack.enter_context(Rig())
    rig.host.set_ram_available(20 * GIB)
    return rig


def calling_job(rig, *words):
    job = rig.start("lease", "--as", "job", "--", *words, *python(CALLER))
    job.inode = job.ready()
    return job


def model(rig, name, size=GIB, **fields):
    return rig.broker.request(
        name, gateway=True, share=True, pinned=False, host_needs=size, **fields
    )


def test_models_run_side_by_side_in_the_callers_lease_and_leave_with_it(rig):
    job = calling_job(rig)
    models = [model(rig, name, caller_socket=job.inode) for name in "ab"]
    for each in models:
        each.expect("granted", parent="job-1")

    assert job.finish() == 0
    for each in models:
        each.expect("drain", code="yield")


def test_a_model_borrows_from_the_innermost_lease(rig):
    job = calling_job(rig, "berthctl", "lease", "--as", "inner", "--")
    model(rig, "a", caller_socket=job.inode).expect("granted", parent="inner-2")


def test_a_model_that_was_queued_first_borrows_and_outlives_a_restart(rig):
    with rig.broker.acquire("first"):
        queued = model(rig, "a", priority="batch")
        queued.expect("waiting")
        job = rig.start("lease", "--as", "job", "--", *python(CALLER))
        job.err.expect("waiting")
    queued.send("borrow", caller_socket=job.ready()).expect("granted", parent="job-3")

    rig.broker.restart(signal.SIGTERM)
    assert rig.broker.lease("a-2")["parent"] == "job-3"


def test_a_socket_outside_every_lease_borrows_nothing(rig):
    calling_job(rig)
    outsider = rig.spawn(*python(CALLER))
    model(rig, "a", caller_socket=outsider.ready()).expect("waiting", code="held")


@pytest.mark.parametrize("key", ["caller_socket", "lender"])
def test_a_model_that_cannot_fit_beside_the_job_is_refused_at_once(rig, key):
    job = calling_job(rig)
    caller = {key: job.inode if key == "caller_socket" else "job-1"}
    refusal = model(rig, "a", 19 * GIB, **caller).expect("refused", code="too_large", **caller)
    assert "beside job-1" in refusal["reason"]


def test_models_that_fit_the_ram_must_fit_gtt_too(rig):
    gtt = rig.broker.status()["gpus"][0]["gtt_total"]
    rig.host.set_ram_available(gtt + 8 * GIB)
    model(rig, "a", gtt - GIB).expect("granted")
    assert "of GTT" in model(rig, "b", 2 * GIB).expect("waiting", code="no_room")["reason"]


def test_only_a_gateway_names_a_caller(rig):
    rig.broker.request("a", lender="job-1").expect("refused", code="bad_request")
    model(rig, "a", caller_socket="7").expect("refused", code="bad_request")


def test_a_gateway_is_in_the_status_and_stop_reaches_it(rig):
    gateway = rig.broker.connect().send("register", engine="serve", url="http://127.0.0.1:9/v1")
    gateway.expect("register")
    gateway.send("engines", models=[{"name": "a", "state": "yielded", "loads": "x"}, 7])
    (row,) = rig.broker.wait_for(lambda status: [r for r in status["engines"] if r["models"]])
    assert (row["name"], row["url"]) == ("serve", "http://127.0.0.1:9/v1")
    assert [(m["name"], m["state"], m["loads"]) for m in row["models"]] == [("a", "yielded", None)]

    assert rig.run("stop", "serve").stdout == "stopping the server serve\n"
    gateway.expect("drain", code="stop")
    loaded = model(rig, "serve/a")
    loaded.expect("granted")
    assert rig.json("stop", "serve")["leases"] == [loaded.lease]
    loaded.expect("drain", code="stop")

    gateway.close()
    rig.broker.wait_for(lambda status: not status["engines"])
