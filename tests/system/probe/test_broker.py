"""The probe inside a running berthd: choosing cards, following processes, hangs and VFIO."""

import os
import subprocess
import time

import pytest
from harness.broker import BERTHCTL, wait_until
from harness.host import GIB, MIB, Desktop, MockNvml, Sysroot

NVIDIA = "00000000:01:00.0 GPU-11111111 0"
SECOND_NVIDIA = "00000000:02:00.0 GPU-22222222 0"


def card(status, name):
    return next(gpu for gpu in status["gpus"] if gpu["card"] == name)


def run_lease(broker, *flags, env=None):
    command = [BERTHCTL, "lease", *flags, "--", "env", "-0"]
    return subprocess.run(
        command, env=broker.environment | (env or {}), capture_output=True, text=True
    )


def job_environment(broker, *flags, env=None):
    result = run_lease(broker, *flags, env=env)
    assert result.returncode == 0, result.stderr
    return dict(entry.split("=", 1) for entry in result.stdout.split("\0") if entry)


def start_vfio_hold(broker, gpu):
    """Its command runs until its input is closed."""
    command = [BERTHCTL, "hold", "--vfio", "--gpu", gpu, "--", "sh", "-c", "echo held; cat"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    return broker.host.spawn(*command, env=broker.environment, **pipes)


def wait_for_readings(broker, name, count=3):
    """Lets the broker poll a few times, going by a card that it does read."""
    for _ in range(count):
        since = time.monotonic()
        wait_until(
            lambda s=since: time.monotonic() - s > card(broker.status(), name)["age_seconds"]
        )


def test_every_way_to_name_a_card_gives_kfds_ordinal_and_clears_other_filters(stack, start_broker):
    broker = start_broker(stack.enter_context(Sysroot("rdna4")))
    stale = dict.fromkeys(["HIP_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES"], "1")

    for name in "4", "gpu4", "CARD4", "C7:00.0", "0000:c7:00.0":
        env = job_environment(broker, "--gpu", name, env=stale)
        assert (env["ROCR_VISIBLE_DEVICES"], env["DRI_PRIME"]) == ("0", "pci-0000_c7_00_0")
        assert (env["HIP_VISIBLE_DEVICES"], env.get("CUDA_VISIBLE_DEVICES")) == ("0", None)
    assert job_environment(broker, "--gpu", "1")["ROCR_VISIBLE_DEVICES"] == "3"

    for name, complaint in ("0", "gpu1 (0000:03:00.0)"), ("1:c7:00.0", "no GPU"), ("x", "index"):
        result = run_lease(broker, "--gpu", name)
        assert result.returncode != 0
        assert complaint in result.stderr


def test_an_nvidia_card_is_selected_by_uuid_beside_an_apu(stack, start_broker):
    host = stack.enter_context(Sysroot("780m-nvidia"))
    broker = start_broker(host, "--gpu-backend", "all", env=MockNvml(host, NVIDIA).env)

    env = job_environment(broker, "--gpu-backend", "nvidia", env={"ROCR_VISIBLE_DEVICES": "0"})
    assert (env["CUDA_VISIBLE_DEVICES"], env.get("ROCR_VISIBLE_DEVICES")) == ("GPU-11111111", None)
    assert job_environment(broker, "--gpu-backend", "amd")["ROCR_VISIBLE_DEVICES"] == "0"


def test_a_mixed_host_starts_and_says_how_to_get_the_other_backend(stack, start_broker):
    host = stack.enter_context(Sysroot("780m-nvidia"))
    (host.sysroot / "nvidia-smi").touch(0o755)
    path = f"{host.sysroot}:{os.environ['PATH']}"
    broker = start_broker(host, "--gpu-backend", "auto", env={"PATH": path})

    result = run_lease(broker, "--gpu-backend", "amd")
    assert result.returncode == 75
    assert "--gpu-backend all" in result.stderr


def test_an_unlisted_apu_is_refused_until_the_named_setting_opts_it_in(stack, start_broker):
    host = stack.enter_context(Sysroot("unlisted-apu"))
    assert "--gpu auto,0001:c6:00.0" in run_lease(start_broker(host), "--gpu", "12").stderr

    broker = start_broker(host, "--gpu", "auto,gpu12")
    assert broker.acquire().granted["addr"] == "0001:c6:00.0"
    broker.request(needs=GIB).expect("refused")


def test_a_busy_or_unreadable_sensor_gates_nothing(stack, start_broker):
    host = stack.enter_context(Sysroot("strix-halo"))
    host.write(host.device() / "gpu_busy_percent", 100)
    host.write(host.device() / "hwmon/hwmon4/temp1_input", "junk")
    broker = start_broker(host)

    assert broker.ask("release", lease=broker.acquire().lease)["op"] == "freed"
    assert broker.wait_for(lambda status: card(status, "gpu1")["util_pct"] == 100)


def test_a_sensor_that_hangs_for_good_gates_nothing(stack, start_broker):
    host = stack.enter_context(Sysroot("strix-halo"))
    host.make_hang(host.device() / "gpu_busy_percent")
    broker = start_broker(host)

    assert broker.ask("release", lease=broker.acquire().lease)["op"] == "freed"
    assert card(broker.status(), "gpu1")["util_pct"] == -1
    assert host.probe()["gpus"][0]["used"] == 148 * MIB


def test_an_nvml_sensor_that_hangs_gates_nothing_and_lets_go_afterwards(stack, start_broker):
    host = stack.enter_context(Sysroot("780m-nvidia"))
    nvml, sensor = MockNvml(host, NVIDIA), host.sysroot / "nvml.sensor"
    host.make_hang(sensor)
    broker = start_broker(host, "--gpu-backend", "nvidia", env=nvml.env)

    assert broker.request(wait=20).expect("granted")
    assert broker.ask("release", lease="job-1")["op"] == "freed"
    assert broker.status()["gpus"][0]["power_w"] == -1

    assert start_vfio_hold(broker, "01:00.0").stdout.readline() == b"held\n"
    assert nvml.is_open_in(broker.process.pid)  # it is never shut down under a call
    sensor.write_text("")
    wait_until(lambda: not nvml.is_open_in(broker.process.pid))


def test_polling_does_not_keep_an_idle_card_from_sleeping(stack, start_broker):
    host = stack.enter_context(Sysroot("780m-w7900"))
    host.write(host.device() / "gpu_busy_percent", 0)
    broker = start_broker(host)
    broker.wait_for(lambda status: card(status, "gpu1")["util_pct"] == 0)

    # Only the first card may suspend. The second shows when sensors have been asked for again.
    for load in 5, 6:
        for index in 0, 1:
            host.write(host.device(index) / "gpu_busy_percent", load)
        broker.wait_for(lambda status, load=load: card(status, "gpu0")["util_pct"] == load)
    assert card(broker.status(), "gpu1")["util_pct"] == 0


def test_a_lease_is_freed_though_the_compositors_shared_buffers_grew(stack, start_broker):
    desktop = stack.enter_context(Desktop())
    broker = start_broker(desktop)
    lease = broker.acquire()

    desktop.grow_shared_buffers(700 * MIB)
    assert broker.ask("release", lease=lease.lease)["op"] == "freed"


def test_growing_shared_buffers_hide_no_leak_from_the_exact_rule(stack, start_broker):
    desktop = stack.enter_context(Desktop())
    broker = start_broker(desktop, "--release-grace", "200ms", "--doubt-max-mib", "0")
    lease = broker.acquire()

    desktop.add_used(gtt=300 * MIB)
    desktop.grow_shared_buffers(700 * MIB)
    assert broker.ask("release", lease=lease.lease)["op"] == "stuck"
    assert broker.wait_for_lease(lease.lease, gtt_residual=300 * MIB)


def test_a_client_belongs_to_a_lease_if_any_holder_does(stack, start_broker):
    host = stack.enter_context(Sysroot())
    broker = start_broker(host)
    member, outsider = host.process(), host.process()
    lease = broker.acquire()
    lease.send("attach", pid=member.pid, ack=True).expect("attached")

    host.add_used(gtt=GIB)
    for process in outsider, member:
        host.set_client(process.pid, 7, resident_gtt=GIB)
    broker.wait_for_lease(lease.lease, gtt_used=GIB)
    assert broker.wait_for_reading()["squatters"] == []


def test_a_newcomer_is_found_and_keeps_its_figures_when_it_turns_unreadable(stack, start_broker):
    host = stack.enter_context(Sysroot())
    broker = start_broker(host)
    broker.acquire().close()
    game = host.process("game")

    host.set_client(game.pid, 7, resident_gtt=GIB)
    host.add_used(gtt=GIB)
    broker.wait_for(lambda status: status["squatters"])

    host.make_unreadable(game.pid)
    broker.wait_for(lambda status: card(status, "gpu1")["unobserved_pids"] == [game.pid])
    assert [row["gtt_used"] for row in broker.status()["squatters"]] == [GIB]

    game.kill()
    broker.wait_for(lambda status: not status["squatters"])


def test_memory_that_moves_during_a_reading_fails_nothing(stack, start_broker):
    host = stack.enter_context(Sysroot())
    pid = host.process().pid
    host.set_client(pid, 7, resident_gtt=MIB)
    fdinfo = host.sysroot / f"proc/{pid}/fdinfo/4"
    text = fdinfo.read_text()
    broker = start_broker(host)
    broker.wait_for(lambda status: status["squatters"])
    host.make_hang(fdinfo)

    # Each open returns when the broker has reached the client, and so is between the counters.
    for _ in range(8):
        with open(fdinfo, "w") as stream:
            host.add_used(gtt=MIB)
            host.make_hang(fdinfo)
            stream.write(text)
    with open(fdinfo, "w") as stream:
        host.write(fdinfo, text)
        stream.write(text)

    broker.wait_for(lambda status: card(status, "gpu1")["gtt_used"] == 26 * MIB)
    assert broker.events("probe.failed") == []


def test_a_hung_read_stalls_only_its_own_card(stack, start_broker):
    host = stack.enter_context(Sysroot("780m-w7900"))
    counter = host.device() / "mem_info_vram_used"
    broker = start_broker(host)
    host.make_hang(counter)

    with open(counter, "w") as stream:
        waiter = broker.request(card="gpu1")
        waiter.expect("waiting")
        assert run_lease(broker, "--gpu", "gpu0").returncode == 0
        assert [row["card"] for row in broker.status()["leases"]].count("gpu1") == 0

        host.write(counter, 28 * MIB)
        stream.write(f"{28 * MIB}\n")
    waiter.expect("granted", card="gpu1")


def test_a_failing_card_admits_nobody_until_it_recovers(stack, start_broker):
    host = stack.enter_context(Sysroot("780m-w7900"))
    broker = start_broker(host)
    (host.device() / "mem_info_vram_used").unlink()
    broker.wait_for_event("probe.failed", card="gpu1")

    waiter = broker.request(card="gpu1")
    assert "mem_info_vram_used" in waiter.expect("waiting")["reason"]
    assert broker.acquire().granted["card"] == "gpu0"
    host.write(host.device() / "mem_info_vram_used", 28 * MIB)
    waiter.expect("granted")


def test_a_card_that_goes_to_vfio_unannounced_is_no_failure(stack, start_broker):
    host = stack.enter_context(Sysroot("780m-w7900"))
    broker = start_broker(host, "--poll", "1h")

    host.bind("vfio-pci")
    for path in host.device().glob("mem_info_*"):
        path.unlink()
    broker.request(card="gpu1").expect("waiting")
    broker.wait_for(lambda status: card(status, "gpu1")["state"] == "passthrough")
    assert "probe_error" not in card(broker.status(), "gpu1")
    assert broker.events("probe.failed") == []


def test_a_vfio_hold_drains_an_amd_card_and_leaves_it_unread_until_it_is_back(stack, start_broker):
    host = stack.enter_context(Sysroot("780m-w7900"))
    counter = host.device() / "mem_info_vram_used"
    broker = start_broker(host)
    engine = broker.acquire(card="gpu1", pinned=False)

    hold = start_vfio_hold(broker, "gpu1")
    engine.expect("drain")
    engine.close()
    assert hold.stdout.readline() == b"held\n"

    host.make_hang(counter)
    wait_for_readings(broker, "gpu0")
    host.bind("vfio-pci")
    broker.wait_for(lambda status: card(status, "gpu1")["state"] == "passthrough")
    waiter = broker.request(card="gpu1")
    waiter.expect("waiting")
    hold.stdin.close()
    wait_for_readings(broker, "gpu0")

    # Opening a FIFO this way fails unless someone is waiting to read it.
    with pytest.raises(OSError, match="No such device or address"):
        os.open(counter, os.O_WRONLY | os.O_NONBLOCK)
    assert len(broker.status()["waiting"]) == 1

    host.write(counter, 900 * MIB)
    host.bind("amdgpu")
    waiter.expect("granted", card="gpu1")
    assert hold.wait() == 0
    assert broker.events("probe.failed") == broker.events("lease.stuck") == []


def test_a_hold_that_ends_before_the_broker_saw_vfio_leaves_the_card_alone(stack, start_broker):
    host = stack.enter_context(Sysroot("780m-nvidia"))
    nvml = MockNvml(host, NVIDIA)
    broker = start_broker(host, "--gpu-backend", "nvidia", "--poll", "1h", env=nvml.env)
    hold = start_vfio_hold(broker, "01:00.0")
    assert hold.stdout.readline() == b"held\n"
    n_queries = nvml.node.stat().st_size

    host.bind("vfio-pci", card=1)
    hold.stdin.close()
    broker.wait_for(lambda status: status["gpus"][0]["state"] == "passthrough")
    broker.request().expect("waiting")
    assert nvml.node.stat().st_size == n_queries


def test_a_driver_that_hangs_on_a_new_card_stalls_no_other(stack, start_broker):
    host = stack.enter_context(Sysroot("780m-nvidia"))
    nvml = MockNvml(host, NVIDIA)
    host.bind(None, card=1)
    broker = start_broker(host, "--gpu-backend", "all", env=nvml.env)

    host.make_hang(host.sysroot / "nvml")
    host.bind("nvidia", card=1)
    with open(host.sysroot / "nvml", "w") as stream:
        assert broker.acquire().granted["card"] == "gpu0"
        nvml.set_cards(NVIDIA)
        stream.write(NVIDIA)
    assert broker.acquire(card="01:00.0").granted["env"]["CUDA_VISIBLE_DEVICES"] == "GPU-11111111"


def test_a_vfio_hold_closes_nvml_until_the_card_is_back(stack, start_broker):
    host = stack.enter_context(Sysroot("780m-nvidia"))
    nvml = MockNvml(host, NVIDIA)
    broker = start_broker(host, "--gpu-backend", "all", env=nvml.env)
    wait_until(lambda: nvml.is_open_in(broker.process.pid))

    hold = start_vfio_hold(broker, "01:00.0")
    assert hold.stdout.readline() == b"held\n"
    assert not nvml.is_open_in(broker.process.pid)
    n_queries = nvml.node.stat().st_size

    wait_for_readings(broker, "gpu0")
    host.bind("vfio-pci", card=1)
    broker.wait_for(lambda status: card(status, "gpu1")["state"] == "passthrough")
    hold.stdin.close()
    wait_for_readings(broker, "gpu0")
    assert nvml.node.stat().st_size == n_queries

    host.bind("nvidia", card=1)
    assert job_environment(broker, "--gpu", "gpu1")["CUDA_VISIBLE_DEVICES"] == "GPU-11111111"
    assert hold.wait() == 0


def test_nvidia_cards_keep_their_numbers_when_nvml_renumbers_them(stack, start_broker):
    host = stack.enter_context(Sysroot("two-nvidia"))
    nvml = MockNvml(host, NVIDIA, SECOND_NVIDIA)
    broker = start_broker(host, "--gpu-backend", "nvidia", env=nvml.env)

    host.bind("vfio-pci")
    nvml.set_cards(SECOND_NVIDIA)
    broker.wait_for(lambda status: card(status, "gpu0")["state"] == "passthrough")
    assert job_environment(broker, "--gpu", "1")["CUDA_VISIBLE_DEVICES"] == "GPU-22222222"

    nvml.set_cards(SECOND_NVIDIA, NVIDIA)
    host.bind("nvidia")
    broker.wait_for(lambda status: all(gpu["state"] == "present" for gpu in status["gpus"]))
    assert job_environment(broker, "--gpu", "0")["CUDA_VISIBLE_DEVICES"] == "GPU-11111111"


@pytest.mark.parametrize("bus", ["00000000:01:00.0", "00000000:ff:00.0"])
def test_a_container_has_the_nvidia_cards_of_nvml_whatever_the_bus_shows(stack, start_broker, bus):
    host = stack.enter_context(Sysroot("two-nvidia"))
    nvml = MockNvml(host, f"{bus} GPU-11111111 0")
    broker = start_broker(host, "--gpu-backend", "nvidia", env=nvml.env)
    wait_for_readings(broker, "gpu0")
    assert [gpu["addr"] for gpu in broker.status()["gpus"]] == [bus[4:]]

    # The cards that it was not given are no reason to open NVML again.
    assert start_vfio_hold(broker, "gpu0").stdout.readline() == b"held\n"
    n_queries = nvml.node.stat().st_size
    broker.request(wait=0.2).expect("refused")
    assert nvml.node.stat().st_size == n_queries


@pytest.mark.parametrize("gpus", ["auto", "all"])
@pytest.mark.parametrize(("kind", "named"), [("unified", "GB10"), ("mig", "MIG")])
def test_a_card_whose_memory_nvml_withholds_is_refused(stack, start_broker, gpus, kind, named):
    host = stack.enter_context(Sysroot("two-nvidia"))
    nvml = MockNvml(host, f"00000000:01:00.0 GPU-11111111 {kind}", SECOND_NVIDIA)
    broker = start_broker(host, "--gpu-backend", "nvidia", "--gpu", gpus, env=nvml.env)

    assert named in broker.request(card="gpu0").expect("refused")["reason"]
    assert not card(broker.status(), "gpu0")["scheduled"]
    assert broker.acquire().granted["card"] == "gpu1"


def test_a_suspended_nvidia_card_is_left_asleep(stack, start_broker):
    host = stack.enter_context(Sysroot("780m-nvidia"))
    nvml = MockNvml(host, NVIDIA)
    broker = start_broker(host, "--gpu-backend", "nvidia", env=nvml.env)
    broker.wait_for_reading()

    host.write(host.device(1) / "power/runtime_status", "suspended")
    broker.wait_for(lambda status: status["gpus"][0]["suspended"])
    n_queries = nvml.node.stat().st_size
    assert broker.acquire().granted["addr"] == "0000:01:00.0"
    broker.wait_for_reading()
    assert nvml.node.stat().st_size == n_queries


def test_a_lease_for_another_user_takes_root_and_a_cgroup_takes_a_name(broker):
    assert broker.request(cgroup="a/b").expect("refused")["code"] == "bad_request"

    reply = broker.request(uid=os.geteuid() + 1, cgroup="job_1").receive()
    if os.geteuid() == 0:
        assert broker.wait_for_lease(reply["lease"], uid=1, tracking="cgroup")
        reply = broker.connect(uid=60001).send("acquire", engine="job", uid=1).receive()
    assert reply["reason"] == "only root may take a lease for another user"
