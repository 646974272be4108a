"""A second card, a container or WSL2: which card a request gets, and when it is refused."""

import os
import shutil
import subprocess

import pytest
from harness.broker import BERTHCTL
from harness.host import GIB, KIB, MIB, MockNvml, Sysroot, open_files
from harness.models import TINY_MODEL

# In the machine's list the W7900 (48 GiB) comes first. The 780M (30 GiB of GTT) is offered first.
DISCRETE, APU = 0, 1


@pytest.fixture
def host(stack):
    return stack.enter_context(Sysroot("780m-w7900"))


def model(gib, process_gib=1):
    """The estimates of a model of this size, as berthctl sends them."""
    size, process = gib * GIB, process_gib * GIB
    return {
        "host_needs": size + process,
        "estimates": {
            "apu": {"host_needs": size + process, "gtt": size, "process": process},
            "amd": {"host_needs": process, "vram": size, "vram_needs": size, "process": process},
        },
    }


def contain(host, limit_gib, free_gib, machine_free_gib=55):
    def kib(gib):
        return f"{gib * GIB // KIB} kB"

    host.write("proc/mounts", "lxcfs /proc/meminfo fuse.lxcfs rw 0 0")
    host.write("proc/meminfo", f"MemTotal: {kib(limit_gib)}\nMemAvailable: {kib(free_gib)}")
    node = f"Node 0 MemTotal: {kib(60)}\nNode 0 MemFree: {kib(machine_free_gib)}"
    host.write("sys/devices/system/node/node0/meminfo", node)


def keep_from_hip(host, card):
    properties = host.sysroot / f"sys/class/kfd/kfd/topology/nodes/{card + 1}/properties"
    properties.unlink()
    properties.mkdir()  # which fails to read, for root too


def test_a_card_that_hip_cannot_see_is_left_out_or_leased_without_hip(host, start_broker):
    keep_from_hip(host, APU)
    broker = start_broker(host)
    assert broker.acquire().granted["env"]["ROCR_VISIBLE_DEVICES"] == "0"
    assert broker.request().expect("waiting")["card"] == "gpu1"
    reason = broker.request(card="0").expect("refused")["reason"]
    assert "HIP cannot see it" in reason
    assert f"--gpu auto,{host.addresses[APU]}" in reason
    broker.kill()

    broker = start_broker(host, "--gpu", "all")
    assert broker.acquire().granted["card"] == "gpu1"
    env = broker.acquire().granted["env"]
    assert (env["ROCR_VISIBLE_DEVICES"], env["HIP_VISIBLE_DEVICES"]) == ("-1", "-1")
    assert "HIP cannot see gpu0" in broker.request(card="0", **model(1)).expect("refused")["reason"]


def test_a_members_memory_on_another_card_is_a_stowaways_there(host, start_broker):
    broker = start_broker(host, "--stowaways", "wait")
    job = host.process("trainer")
    broker.acquire(card="1", pid=job.pid)

    host.set_client(job.pid, 5, card=APU, resident_gtt=2 * MIB)
    host.set_kfd_context(job.pid, card=APU)
    broker.acquire(card="0").send("release").expect("freed")
    assert broker.wait_for_reading()["squatters"] == []

    host.set_client(job.pid, 5, card=APU, resident_gtt=8 * GIB)
    host.add_used(APU, gtt=8 * GIB)
    (row,) = broker.wait_for(lambda status: status["squatters"])
    assert (row["card"], row["pid"], row["gtt_used"]) == ("gpu0", job.pid, 8 * GIB)
    assert broker.request().expect("waiting")["code"] == "stowaway"


def test_an_idle_card_goes_before_a_contested_one(host, start_broker):
    host.set_client(host.process().pid, 5, card=APU, resident_gtt=8 * GIB)
    host.add_used(APU, gtt=8 * GIB)
    broker = start_broker(host)
    assert [broker.acquire().granted["card"] for _ in range(2)] == ["gpu1", "gpu0"]


def test_a_model_gets_a_card_that_holds_it_with_that_cards_budgets(host, start_broker):
    broker = start_broker(host)
    holder = broker.acquire(card="1")
    waiter = broker.request(share=True, **model(40))
    assert waiter.expect("waiting")["card"] == "gpu1"

    broker.restart()
    broker.connect().send("reattach", lease=holder.lease).send("release")
    granted = broker.connect().send("reattach", lease=waiter.lease).expect("granted")
    assert (granted["card"], granted["vram_needs"], granted["host_needs"]) == (
        "gpu1",
        40 * GIB,
        GIB,
    )


def test_a_model_that_no_card_holds_is_refused_and_drains_nobody(host, start_broker):
    broker = start_broker(host)
    for _ in host.addresses:
        broker.acquire(pinned=False)

    refusal = broker.request(**model(50)).expect("refused", code="too_large")
    assert "the model needs 50 GiB of VRAM, and gpu1 has 48 GiB in all" in refusal["reason"]
    assert broker.events("lease.draining") == []


def test_berthctl_estimates_a_model_for_each_kind_of_card(host, start_broker):
    for pool in "vram", "gtt":
        host.write(host.device(APU) / f"mem_info_{pool}_total", MIB)
    broker = start_broker(host)
    broker.acquire(card="1")

    command = [BERTHCTL, "lease", "--model", TINY_MODEL, "--device", "hip", "--wait", "1ms"]
    anywhere, on_apu = (
        subprocess.run(
            [*command, *flags, "--", "true"], env=broker.environment, capture_output=True, text=True
        ).stderr
        for flags in ([], ["--gpu", "0"])
    )
    assert "gpu1 is held by" in anywhere
    assert "of GTT, and gpu0 has 1 MiB in all" in on_apu


def test_an_engine_that_queues_again_opens_its_model_afresh(host, start_broker, tmp_path):
    broker = start_broker(host, "--gpu", "0")
    path = shutil.copy(TINY_MODEL, tmp_path)
    flags = ["--restart", "--model", path, "--device", "cpu", "--", "sh", "-c", "echo; exec cat"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    engine = host.spawn(BERTHCTL, "run", *flags, env=broker.environment, **pipes)
    engine.stdout.readline()

    os.rename(shutil.copy(TINY_MODEL, tmp_path / "new"), path)
    broker.acquire().close()
    engine.stdout.readline()
    (lease,) = broker.status()["leases"]
    with open(f"/proc/{lease['worker_pid']}/maps") as maps:
        opened = open_files(lease["worker_pid"]).values()
        files = maps.read() + "".join(f"{file}\n" for file in opened)
    assert f"{path}\n" in files
    assert f"{path} (deleted)" not in files


def test_in_a_container_gtt_is_gated_on_the_machine_and_a_process_on_both(host, start_broker):
    contain(host, limit_gib=4, free_gib=2)
    broker = start_broker(host, "--gpu", "0")
    broker.acquire(**model(25)).send("release").expect("freed")
    assert broker.events("alert.raised") == []

    refusal = broker.request(**model(25, process_gib=5)).expect("refused")
    assert "this container is too small: its limit is 4 GiB" in refusal["reason"]
    with broker.request(**model(25, process_gib=3)) as waiter:
        assert "2 GiB is available in this container" in waiter.expect("waiting")["reason"]

    contain(host, limit_gib=4, free_gib=4, machine_free_gib=20)
    assert "20 GiB is available, " in broker.request(**model(25)).expect("waiting")["reason"]


def test_a_wait_that_could_never_end_is_a_refusal(stack, start_broker):
    host = stack.enter_context(Sysroot("7900xt-raphael"))
    raphael = next(gpu for gpu in host.probe()["gpus"] if gpu["apu"])["addr"]
    host.bind("vfio-pci", host.addresses.index(raphael))
    broker = start_broker(host, "--gpu-backend", "all", env=MockNvml(host).env)

    assert "not a supported chip" in broker.request(card=raphael).expect("refused")["reason"]
    assert "no card of the nvidia" in broker.request(backend="nvidia").expect("refused")["reason"]


def test_wsl2_is_named(host, start_broker):
    for folder in "sys/bus/pci/devices", "sys/class/drm", "sys/class/kfd":
        shutil.rmtree(host.sysroot / folder)
    host.write("dev/dxg", "")
    broker = start_broker(host)

    assert "WSL2" in broker.request().expect("refused", code="no_card")["reason"]
    assert "WSL2" in broker.status()["probe_error"]
    doctor = [BERTHCTL, "doctor", "--quick"]
    report = subprocess.run(doctor, env=broker.environment, capture_output=True, text=True)
    assert "WSL2" in report.stdout


def test_a_job_loses_a_vulkan_filter_that_would_stack(host, start_broker):
    env = start_broker(host).environment | {"GGML_VK_VISIBLE_DEVICES": "1"}
    shown = subprocess.check_output([BERTHCTL, "lease", "--", "env"], env=env, text=True)
    assert "MESA_VK_DEVICE_SELECT_FORCE_DEFAULT_DEVICE=1" in shown
    assert "GGML_VK_VISIBLE_DEVICES" not in shown
