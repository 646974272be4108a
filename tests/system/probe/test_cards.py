"""What `berthctl probe` makes of each machine's cards and host."""

import os
import shutil

import pytest
from harness.host import GIB, KIB, MIB, MockNvml, Sysroot

NVIDIA = "00000000:01:00.0 GPU-11111111"


def pick(row, *keys):
    return tuple(row[key] for key in keys)


def test_a_small_carve_out_is_one_pool_of_an_apu_whose_hip_uses_gtt():
    with Sysroot("strix-halo") as host:
        status = host.probe()
    (gpu,) = status["gpus"]
    assert pick(gpu, "card", "index", "addr", "vendor") == ("gpu1", 1, "0000:c2:00.0", "amd")
    assert pick(gpu, "arch", "apu", "scheduled") == ("gfx1151", True, True)
    assert pick(gpu, "total", "used", "free") == (512 * MIB, 148 * MIB, 364 * MIB)
    assert pick(gpu, "gtt_total", "gtt_used") == (118111600640, 18 * MIB)
    assert pick(gpu, "hip_pool", "hip_limit") == ("gtt", 118111600640)
    assert status["host"] == {"ram_total": 124 * GIB, "ram_available": 118 * GIB, "pressure": 0}
    assert status["sysroot"] == str(host.sysroot)


@pytest.mark.parametrize(
    ("machine", "pool", "limit"),
    [("strix-halo-96g", "vram", 96 * GIB), ("strix-halo-96g-old-kernel", "gtt", 4058844 * 4096)],
)
def test_a_96_gib_carve_out_is_an_apu_and_the_kernel_decides_hips_pool(machine, pool, limit):
    with Sysroot(machine) as host:
        status = host.probe()
    (gpu,) = status["gpus"]
    assert pick(gpu, "apu", "total", "hip_pool", "hip_limit") == (True, 96 * GIB, pool, limit)
    assert status["host"]["ram_available"] == 27.5 * GIB


def test_raising_gttsize_alone_does_not_raise_hips_ceiling():
    with Sysroot("strix-halo") as host:
        host.write(host.device() / "mem_info_gtt_total", 120 * GIB)
        assert host.probe()["gpus"][0]["hip_limit"] == 110 * GIB


@pytest.mark.parametrize(
    ("machine", "expected"),
    [
        ("780m-w7900", [(0, "gfx1103", True, True), (1, "gfx1100", False, True)]),
        ("rdna4", [(index, "gfx1201", False, True) for index in (1, 2, 3, 4)]),
        ("7900xt-raphael", [(0, "gfx1036", True, False), (1, "gfx1100", False, True)]),
        ("unlisted-apu", [(12, "gfx1301", None, False)]),
    ],
)
def test_cards_keep_their_drm_numbers_and_only_supported_chips_are_scheduled(machine, expected):
    with Sysroot(machine) as host:
        gpus = host.probe()["gpus"]
    assert [pick(gpu, "index", "arch", "apu", "scheduled") for gpu in gpus] == expected
    for gpu in gpus:
        assert gpu["scheduled"] or f"--gpu auto,{gpu['addr']}" in gpu["reason"]


@pytest.mark.parametrize(("file", "apu"), [("uma/carveout", True), ("board_info", False)])
def test_an_unlisted_chip_is_told_by_a_file_that_only_its_kind_has(file, apu):
    with Sysroot("unlisted-apu") as host:
        host.write(host.device() / file, "0")
        assert host.probe()["gpus"][0]["apu"] is apu


@pytest.mark.parametrize(
    "missing",
    [
        ["sys/class/drm"],
        ["sys/bus"],
        ["sys/class/kfd"],
        ["DEVICE/ip_discovery"],
        ["sys/class/kfd", "DEVICE/ip_discovery", "DEVICE/vendor", "DEVICE/device", "DEVICE/driver"],
        ["sys/bus", "DEVICE/uevent", "DEVICE/driver", "DEVICE/class", "DEVICE/drm/renderD128"],
    ],
    ids="+".join,
)
def test_a_card_is_recognised_from_whichever_files_there_are(missing):
    with Sysroot("strix-halo") as host:
        for name in missing:
            path = host.sysroot / name.replace("DEVICE", str(host.device()))
            shutil.rmtree(path) if path.is_dir() else path.unlink()
        (gpu,) = host.probe()["gpus"]
    assert pick(gpu, "card", "arch", "apu", "scheduled") == ("gpu1", "gfx1151", True, True)
    assert gpu["gtt_used"] == 18 * MIB
    assert gpu["hip_pool"] == (None if "sys/class/kfd" in missing else "gtt")


def test_the_baseline_is_what_no_client_holds():
    with Sysroot("strix-halo") as host:
        host.set_client(host.process().pid, 7, resident_gtt=GIB)
        host.add_used(gtt=GIB)
        status = host.probe()
    assert pick(status["gpus"][0], "baseline", "gtt_baseline") == (148 * MIB, 18 * MIB)
    assert status["last_event"] == 0


def test_sensors_are_shown_and_a_failed_one_is_unknown():
    with Sysroot("strix-halo") as host:
        keys = "util_pct", "temp_c", "power_w", "clock_sm_mhz", "clock_mem_mhz"
        assert pick(host.probe()["gpus"][0], *keys) == (0, 41, 12.04, 600, -1)

        # A directory opens and then fails to read, as these files do.
        (host.device() / "gpu_busy_percent").unlink()
        (host.device() / "gpu_busy_percent").mkdir()
        assert pick(host.probe()["gpus"][0], "util_pct", "used") == (-1, 148 * MIB)


def test_a_sleeping_cards_sensors_are_not_even_opened():
    with Sysroot("780m-w7900") as host:
        host.write(host.device() / "power/runtime_status", "suspended")
        host.make_hang(host.device() / "gpu_busy_percent")
        gpu = host.probe()["gpus"][1]
    assert pick(gpu, "suspended", "util_pct", "used") == (True, -1, 28 * MIB)


def test_one_cards_bad_counter_is_unknown_and_spoils_no_other():
    with Sysroot("780m-w7900") as host:
        host.write(host.device(1) / "mem_info_gtt_used", "junk")
        apu, discrete = host.probe()["gpus"]
    assert pick(apu, "used", "free", "gtt_used") == (None, None, None)
    assert "mem_info_gtt_used" in apu["probe_error"]
    assert discrete["used"] == 28 * MIB
    assert "probe_error" not in discrete


def test_a_card_that_hangs_is_given_up_on():
    with Sysroot("780m-w7900") as host:
        host.make_hang(host.device() / "mem_info_vram_total")
        apu, discrete = host.probe()["gpus"]
    assert apu["used"] == 96 * MIB
    assert "has not answered" in discrete["probe_error"]


def test_a_card_on_vfio_is_passthrough_and_no_failure():
    with Sysroot("780m-w7900") as host:
        host.bind("vfio-pci")
        host.make_hang(host.device() / "mem_info_vram_used")
        gpu = host.probe()["gpus"][1]
    assert pick(gpu, "state", "used") == ("passthrough", None)
    assert gpu["passthrough"]["driver"] == "vfio-pci"
    assert "probe_error" not in gpu


def test_what_is_missing_of_the_host_is_unknown_and_earns_no_credit():
    with Sysroot() as host:
        host.write("proc/meminfo", "MemAvailable: 100 kB\nGPUActive: 9 kB\nGPUReclaim: 20 kB")
        (host.sysroot / "proc/pressure/memory").unlink()
        expected = {"ram_total": None, "ram_available": 100 * KIB, "pressure": None}
        assert host.probe()["host"] == expected


def test_a_containers_meminfo_is_flagged_and_capped_by_the_hosts():
    with Sysroot() as host:
        host.write("proc/meminfo", f"MemAvailable: {65 * GIB // KIB} kB")
        host.write("proc/mounts", "lxcfs /proc/meminfo fuse.lxcfs rw,nosuid,nodev 0 0")
        assert host.probe()["host"]["ram_virtualized"]

        host.write("sys/devices/system/node/node0/meminfo", f"Node 0 MemFree: {18 * GIB // KIB} kB")
        assert host.probe()["host"]["ram_available"] == 18 * GIB


@pytest.mark.parametrize(
    ("backend", "has_nvidia_smi", "vendors"),
    [
        ("auto", False, ["amd"]),
        ("auto", True, ["nvidia"]),
        ("amd", True, ["amd"]),
        ("nvidia", False, ["nvidia"]),
        ("all", False, ["amd", "nvidia"]),
    ],
)
def test_the_backend_on_a_mixed_host(backend, has_nvidia_smi, vendors):
    with Sysroot("780m-nvidia") as host:
        if has_nvidia_smi:
            (host.sysroot / "nvidia-smi").touch(0o755)
        env = MockNvml(host, f"{NVIDIA} 0").env | {"PATH": f"/nowhere:{host.sysroot}"}
        gpus = host.probe(backend, env)["gpus"]
    assert [gpu["vendor"] for gpu in gpus] == vendors
    assert len({gpu["index"] for gpu in gpus}) == len(gpus)


def test_nvidia_without_its_driver_says_why_and_leaves_amd_alone():
    with Sysroot("780m-nvidia") as host:
        amd, nvidia = host.probe("all", MockNvml(host).env)["gpus"]
        assert amd["used"] == 96 * MIB
        assert "Driver Not Loaded" in nvidia["probe_error"]
        assert "--sysroot" in host.probe("all")["gpus"][1]["probe_error"]


def test_nvidia_memory_sensors_and_processes():
    with Sysroot("780m-nvidia") as host:
        user, outsider = host.process("python"), host.process()
        host.set_descriptor(user.pid, 5, "/dev/nvidiactl", "")
        host.set_descriptor(outsider.pid, 0, "/dev/null", "")
        # More than the first buffer holds, with PIDs that are nobody's, as in a container.
        foreign = " ".join(f"c{5_000_000 + n}=1" for n in range(40))
        listed = f"{foreign} c{user.pid}={GIB} g{user.pid}={GIB} c{outsider.pid}={GIB}"
        status = host.probe("nvidia", MockNvml(host, f"{NVIDIA} {3 * GIB} {listed}").env)
    (gpu,) = status["gpus"]
    assert pick(gpu, "addr", "arch", "apu") == ("0000:01:00.0", "sm_89", False)
    assert pick(gpu, "used", "free", "gtt_total") == (3 * GIB, 20.5 * GIB, None)
    assert pick(gpu, "util_pct", "temp_c", "power_w") == (37, -1, 71.5)
    assert [pick(row, "pid", "used") for row in status["squatters"]] == [(user.pid, GIB)]


@pytest.mark.parametrize("driver", ["530.41.03", "535.43.02", "535.86.05", "535.104.05"])
def test_every_nvidia_process_is_read_whatever_the_size_of_the_drivers_record(driver):
    with Sysroot("780m-nvidia") as host:
        held = {host.process().pid: n * GIB for n in (1, 2, 3)}
        listed = " ".join(f"c{pid}={size}" for pid, size in held.items())
        for pid in held:
            host.set_descriptor(pid, 5, "/dev/nvidiactl", "")
        nvml = MockNvml(host, f"{NVIDIA} {6 * GIB} {listed}")
        status = host.probe("nvidia", nvml.env | {"BERTH_MOCK_NVML_DRIVER": driver})
    assert {row["pid"]: row["used"] for row in status["squatters"]} == held


def test_a_sandbox_with_no_sysfs_still_has_nvmls_cards():
    with Sysroot() as host:
        shutil.rmtree(host.sysroot / "sys")
        status = host.probe("nvidia", MockNvml(host, f"{NVIDIA} {GIB} c{os.getpid()}={GIB}").env)
    assert [pick(gpu, "card", "used") for gpu in status["gpus"]] == [("gpu0", GIB)]
    assert status["squatters"][0]["pid"] == os.getpid()
