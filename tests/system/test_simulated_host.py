"""The simulated host judges the broker, so it must itself catch what it is there to catch."""

import subprocess

import pytest
from harness.broker import wait_until
from harness.host import GIB, KERNELS, KIB, MIB, SimDesktop, SimHost


def run_job(host, lease, **sizes):
    env = host.env | {"BERTH_LEASE": lease}
    return subprocess.run(host.job("--quiet", **sizes), env=env, capture_output=True, text=True)


def verdict(host):
    ledger = host.ledger()
    return ledger["starts"], ledger["overlaps"], ledger["early_grants"]


def test_a_start_before_the_memory_is_back_is_an_early_grant(host):
    host.hold("gtt")
    run_job(host, "first", vram=MIB, hip=GIB)
    run_job(host, "second")
    assert verdict(host) == (2, 0, 1)
    assert (host.used("vram"), host.used("gtt")) == (148 * MIB, 18 * MIB + GIB)

    host.release("gtt")
    run_job(host, "third")
    assert verdict(host) == (3, 0, 1)


def test_a_start_beside_another_lease_is_an_overlap(host):
    host.start_outsider(gtt=GIB)
    env = host.env | {"BERTH_LEASE": "first"}
    first = host.spawn(*host.job("--for=forever", managed=MIB), env=env, stdout=subprocess.PIPE)
    first.stdout.readline()

    run_job(host, "first", gtt=MIB)
    assert verdict(host) == (2, 0, 0)
    run_job(host, "second")
    assert verdict(host) == (3, 1, 0)


def test_late_memory_returns_unasked(host):
    host.delay("gtt", "20ms")
    assert run_job(host, "job", gtt=GIB).returncode == 0
    assert wait_until(lambda: host.used("gtt") == 18 * MIB)


def test_a_full_pool_refuses(host):
    assert "Cannot allocate memory" in run_job(host, "job", vram=GIB).stderr


def figures(path):
    """The sizes in an fdinfo or meminfo file, in bytes."""
    units = {"kB": KIB, "KiB": KIB, "MiB": MIB}
    rows = (line.replace(":", " ").split() for line in path.read_text().splitlines())
    return {row[0]: int(row[1]) * units.get(row[-1], 1) for row in rows if row[1].isdigit()}


def decoder_mib(desktop):
    """The figures about memory that are not zero."""
    sizes = figures(desktop.sysroot / f"proc/{desktop.pids['decoder']}/fdinfo/4")
    return {
        key.partition("-")[2]: size // MIB for key, size in sizes.items() if size % MIB == 0 < size
    }


BY_PREFERENCE = {
    "memory-gtt": 72,
    "resident-gtt": 72,
    "purgeable-gtt": 8,
    "total-vram": 72,
    "shared-vram": 64,
    "requested-vram": 72,
}


@pytest.mark.parametrize(
    ("kernel", "expected"),
    [
        ("6.1", {"memory-gtt": 72}),
        ("6.12", {"memory-gtt": 72, "shared-gtt": 64, "evicted-vram": 72, "requested-vram": 72}),
        ("6.14", BY_PREFERENCE),
        ("7.2", BY_PREFERENCE),
    ],
)
def test_each_kernel_files_buffers_that_spilled_into_gtt_its_own_way(kernel, expected):
    with SimDesktop(kernel=kernel) as desktop:
        before = desktop.used("gtt")
        desktop.create(64 * MIB, "decoder", "browser")
        desktop.move(desktop.create(8 * MIB, "decoder", discardable=True), "gtt")
        assert decoder_mib(desktop) == expected
        assert desktop.used("gtt") == before + 72 * MIB


def test_a_job_that_needs_vram_evicts_the_console_first():
    with SimDesktop() as desktop:
        vram, gtt = desktop.used("vram"), desktop.used("gtt")
        desktop.start_outsider(vram=32 * MIB)
        console = 3840 * 2160 * 4
        assert desktop.used("vram") == vram + 32 * MIB - console
        assert desktop.used("gtt") == gtt + console


def test_eviction_drops_a_discardable_buffer():
    with SimDesktop() as desktop:
        scratch = desktop.create(8 * MIB, "decoder", discardable=True)
        desktop.start_outsider(vram=300 * MIB)
        assert desktop.place(scratch) == "none"
        assert decoder_mib(desktop) == {"total-vram": 8, "requested-vram": 8}


def test_a_shared_buffer_outlives_all_but_its_last_holder():
    with SimDesktop() as desktop:
        game = desktop.start_outsider()
        desktop.create(64 * MIB, game.pid, "decoder")
        used = desktop.used("gtt")
        game.kill()
        game.wait()
        assert game.pid not in [row["pid"] for row in desktop.ledger()["processes"]]
        assert desktop.used("gtt") == used
        assert decoder_mib(desktop)["shared-vram"] == 64


def test_a_seed_replays_a_busy_desktop():
    def buffers_after(seed):
        with SimDesktop() as desktop:
            desktop.steps(100, seed)
            return desktop.ledger()["buffers"]

    assert buffers_after(1) == buffers_after(1) != buffers_after(2)


def test_a_busy_desktop_moves_by_itself():
    with SimDesktop() as desktop:
        used = desktop.used("gtt")
        desktop.busy()
        assert wait_until(lambda: desktop.used("gtt") != used)


def test_an_unreadable_compositor_shows_its_capability_and_no_descriptor():
    with SimDesktop(readable=False) as desktop:
        process = desktop.sysroot / f"proc/{desktop.pids['compositor']}"
        assert "CapPrm:\t0000000000800000" in (process / "status").read_text()
        with pytest.raises(OSError, match=r"Permission denied|symbolic links"):
            list((process / "fd").iterdir())


@pytest.mark.parametrize("kernel", KERNELS)
def test_only_write_combined_pages_wait_in_the_page_pool(kernel):
    with SimHost(kernel=kernel, options=["--write-combined"]) as host:
        run_job(host, "job", gtt=8 * GIB, hip=4 * GIB)
        assert host.ledger()["processes"] == []
        meminfo = figures(host.sysroot / "proc/meminfo")
    assert meminfo["MemAvailable"] == 110 * GIB
    assert meminfo.get("GPUReclaim") == (8 * GIB if kernel == "7.2" else None)
