"""Headroom: what CMA takes from MemAvailable, and what TTM's pool and ZFS's cache add to it."""

import os
import subprocess

import pytest
from harness.broker import BERTHCTL
from harness.host import GIB, KIB, SimHost, Sysroot

PAGE = os.sysconf("SC_PAGESIZE")


@pytest.fixture
def halo(stack):
    return stack.enter_context(Sysroot())


def write_meminfo(host, **gib):
    """By default 64 GiB, of which 10 are available and 40 are unaccounted for."""
    gib = {"MemTotal": 64, "MemFree": 4, "MemAvailable": 10, "Cached": 6, "AnonPages": 13} | gib
    lines = (f"{key}: {size * GIB // KIB} kB" for key, size in ({"Slab": 1} | gib).items())
    host.write("proc/meminfo", "\n".join(lines))


def write_arcstats(host, **gib):
    rows = (f"{name:<31} 4    {size * GIB}" for name, size in gib.items())
    host.write("proc/spl/kstat/zfs/arcstats", "9 1 0x01\nname type data\n" + "\n".join(rows))


def write_cma(host, gib):
    host.write("proc/zoneinfo", f"Node 0, zone Normal\n        cma      {gib * GIB // PAGE}")


def headroom(host):
    """The status's figures about RAM, in whole GiB."""
    row = host.probe()["host"]
    sizes = {k: v for k, v in row.items() if k.startswith("ram_") and not isinstance(v, bool)}
    return {k[4:]: round(v / GIB) for k, v in sizes.items() if k != "ram_total"}


@pytest.mark.parametrize(
    ("lines", "cma"),
    [
        ({"CmaFree": 8}, 8),
        ({"CmaFree": 1}, 8),
        ({"CmaFree": 1, "Active(file)": 1, "Inactive(file)": 2}, 4),
    ],
)
def test_cma_is_taken_off_whether_free_or_full_of_cache(halo, lines, cma):
    write_meminfo(halo, CmaTotal=0, **lines)
    write_cma(halo, 8)
    assert headroom(halo) == {"available": 10 - cma, "kernel_available": 10, "cma": cma}


def test_zoneinfo_is_not_read_on_a_kernel_without_cma(halo):
    halo.make_hang(halo.sysroot / "proc/zoneinfo")
    assert headroom(halo) == {"available": 118}


@pytest.mark.parametrize(
    ("lines", "pool"),
    [
        ({"GPUReclaim": 30}, 30),
        ({"GPUReclaim": 900}, 40),
        ({"GPUReclaim": 900, "GPUActive": 25}, 15),
        ({"GPUReclaim": 900, "Hugetlb": 32}, 8),
        ({"GPUReclaim": 900, "AnonPages": 53}, 0),
    ],
)
def test_the_pool_is_capped_by_unaccounted_ram(halo, lines, pool):
    write_meminfo(halo, **lines)
    figures = headroom(halo)
    assert (figures["available"], figures.get("ttm_pool", 0)) == (10 + pool, pool)


def test_every_cards_gtt_and_zram_are_not_the_pool():
    with Sysroot("780m-w7900") as host:
        write_meminfo(host, GPUReclaim=900)
        host.add_used(card=0, gtt=5 * GIB)
        host.add_used(card=1, gtt=7 * GIB)
        host.write("proc/vmstat", f"nr_mlock 0\nnr_zspages {8 * GIB // PAGE}")
        assert headroom(host)["ttm_pool"] == 20


@pytest.mark.parametrize(
    ("rows", "credit"),
    [
        ({"size": 30, "c_min": 2}, 28),
        ({"size": 90, "c_min": 2}, 40),
        ({"size": 30}, 0),
        (
            {"size": 30, "c_min": 2}
            | {f"{a}_evictable_{b}": 3 for a in ("mru", "mfu") for b in ("data", "metadata")},
            12,
        ),
    ],
)
def test_zfs_is_credited_with_what_it_can_give_up(halo, rows, credit):
    write_meminfo(halo)
    write_arcstats(halo, **rows)
    assert headroom(halo)["available"] == 10 + credit


def test_the_two_credits_do_not_count_the_same_ram(halo):
    write_meminfo(halo, GPUReclaim=900)
    write_arcstats(halo, size=30, c_min=2)
    figures = headroom(halo)
    assert (figures["zfs_cache"], figures["ttm_pool"]) == (28, 10)


def test_a_container_has_its_own_headroom_and_the_machines(halo):
    write_meminfo(halo, MemTotal=8, MemAvailable=7)
    write_arcstats(halo, size=50, c_min=2)
    halo.write("proc/mounts", "lxcfs /proc/meminfo fuse.lxcfs rw 0 0")
    for node in 0, 1:
        sizes = {"MemTotal": 60, "MemFree": 10, "AnonPages": 20}
        lines = (f"Node {node} {key}: {gib * GIB // KIB} kB" for key, gib in sizes.items())
        halo.write(f"sys/devices/system/node/node{node}/meminfo", "\n".join(lines))
    figures = headroom(halo)
    assert figures["available"] == 7
    assert (figures["machine_total"], figures["machine_available"]) == (120, 68)


def test_a_waiter_and_the_status_name_each_term(halo, start_broker):
    write_meminfo(halo, CmaFree=3, GPUReclaim=5)
    write_arcstats(halo, size=9, c_min=2)
    broker = start_broker(halo)
    reason = broker.request(host_needs=30 * GIB).expect("waiting")["reason"]
    shown = subprocess.check_output([BERTHCTL, "status"], env=broker.environment, text=True)

    terms = "MemAvailable 10 GiB, less 3 GiB in CMA, plus 5 GiB in TTM's pool, plus 7 GiB of ZFS's"
    assert "19 GiB is available" in reason
    assert terms in reason
    assert " ".join(shown.split()).count(terms) == 2


def run_under_lease(host, broker, **sizes):
    """Returns the status once the job's memory is back."""
    holder = broker.acquire(host_needs=sum(sizes.values()))
    job = host.start_outsider(**sizes)
    broker.wait_for_reading()
    job.kill()
    job.wait()
    host.ledger()
    holder.send("release").expect("freed")
    return broker.wait_for_reading()


@pytest.mark.parametrize(
    ("kernel", "options", "estimated"),
    [("7.2", [], False), ("6.12", ["--debugfs"], False), ("6.12", [], True), ("6.1", [], True)],
)
def test_a_job_whose_pages_stay_in_the_pool_runs_again(
    stack, start_broker, kernel, options, estimated
):
    host = stack.enter_context(SimHost(kernel=kernel, options=["--write-combined", *options]))
    broker = start_broker(host)
    for _ in range(3):
        row = run_under_lease(host, broker, gtt=80 * GIB)["host"]
        assert row["ram_kernel_available"] == 56 * GIB
        assert 61 * GIB < row["ram_ttm_pool"] <= 62 * GIB
        assert row.get("ram_ttm_pool_estimated", False) == estimated


def test_nothing_is_estimated_after_a_job_whose_pages_came_back(stack, start_broker):
    host = stack.enter_context(SimHost(kernel="6.12"))
    row = run_under_lease(host, start_broker(host), hip=80 * GIB)["host"]
    assert row["ram_available"] == 118 * GIB
    assert "ram_ttm_pool" not in row
