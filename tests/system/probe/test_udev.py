"""berthd with no --sysroot, on the real libudev and libdrm under umockdev.

The poll is an hour, so whatever the broker learns, it learns from an event.
"""

import pytest
from harness.host import MIB
from harness.testbed import UdevHost, umockdev_is_installed

pytestmark = pytest.mark.skipif(not umockdev_is_installed(), reason="umockdev is not installed")


def states(status):
    return {gpu["card"]: gpu["state"] for gpu in status["gpus"]}


@pytest.mark.parametrize("apu", [True, False])
def test_the_driver_is_asked_once_what_an_unlisted_chip_is(stack, start_broker, apu):
    host = stack.enter_context(UdevHost("unlisted-apu"))
    host.serve_render_node(apu)
    broker = start_broker(host, "--poll", "1h")

    for driver, state in (None, "detached"), ("amdgpu", "present"):
        host.bind(driver)
        host.announce("bind" if driver else "unbind")
        broker.wait_for(lambda status, state=state: states(status) == {"gpu12": state})
    assert broker.status()["gpus"][0]["apu"] is apu
    assert host.count_ioctls() == 1


def test_a_sleeping_card_is_not_asked(stack):
    host = stack.enter_context(UdevHost("unlisted-apu"))
    host.serve_render_node(apu=False)
    host.write(host.device() / "power/runtime_status", "suspended")

    assert host.probe()["gpus"][0]["apu"] is None
    assert host.count_ioctls() == 0


def test_a_broker_that_starts_before_the_driver_grants_once_it_binds(stack, start_broker):
    host = stack.enter_context(UdevHost("strix-halo"))
    late = [host.sysroot / "sys/class", host.device() / "drm", host.device() / "ip_discovery"]
    for path in late:
        path.rename(path.with_suffix(".later"))
    host.bind(None)
    broker = start_broker(host, "--poll", "1h")
    waiter = broker.request()
    waiter.expect("waiting")

    for path in late:
        path.with_suffix(".later").rename(path)
    host.bind("amdgpu")
    host.announce("bind")
    assert waiter.expect("granted", card="gpu1")["env"]["ROCR_VISIBLE_DEVICES"] == "0"


def test_a_card_vanishes_and_returns_while_its_neighbour_keeps_its_lease(stack, start_broker):
    host = stack.enter_context(UdevHost("780m-w7900"))
    broker = start_broker(host, "--poll", "1h")
    neighbour = broker.acquire(card="gpu0")
    away = host.sysroot / "away"

    # umockdev announces only a device that it has, so hide this one by the links to it.
    links = [f"bus/pci/devices/{host.addresses[0]}", "class/drm/card1", "class/drm/renderD128"]
    links = [host.sysroot / "sys" / link for link in [*links, "class/kfd/kfd/topology/nodes/1"]]
    away.mkdir()
    for link in links:
        link.rename(away / link.name)
    host.announce("remove")
    broker.wait_for(lambda status: list(states(status)) == ["gpu0"])
    assert broker.ask("release", lease=neighbour.lease)["op"] == "freed"
    with broker.acquire(card="gpu0") as alone:
        assert alone.granted["env"]["ROCR_VISIBLE_DEVICES"] == "0"

    for link in links:
        (away / link.name).rename(link)
    host.announce("add")
    broker.wait_for(lambda status: "gpu1" in states(status))
    assert broker.acquire(card="gpu1").granted["env"]["ROCR_VISIBLE_DEVICES"] == "0"
    assert broker.acquire(card="gpu0").granted["env"]["ROCR_VISIBLE_DEVICES"] == "1"


def test_a_rebind_ends_a_stuck_lease_even_if_no_look_saw_the_card_gone(stack, start_broker):
    host = stack.enter_context(UdevHost("strix-halo"))
    broker = start_broker(host, "--poll", "1h", "--release-grace", "50ms")
    lease = broker.acquire()
    host.add_used(gtt=500 * MIB)
    assert broker.ask("release", lease=lease.lease)["op"] == "stuck"

    host.announce("unbind")
    host.announce("bind")
    assert broker.acquire().granted["card"] == "gpu1"
