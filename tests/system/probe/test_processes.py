"""Whom `berthctl probe` charges with what. The odd figures are ones that owners have reported."""

import os

import pytest
from harness.host import GIB, KIB, MIB, Desktop, SimHost, Sysroot


@pytest.fixture
def halo():
    with Sysroot("strix-halo") as host:
        yield host


def charges(status):
    return {row["pid"]: (row["used"], row["gtt_used"]) for row in status["squatters"]}


def test_a_client_that_is_nearly_all_gtt_behind_a_renamed_node():
    with Sysroot("strix-point") as host:
        pid = host.process("llama-server").pid
        lines = "drm-memory-vram:\t5348 KiB\ndrm-memory-gtt: \t25258000 KiB\n"
        host.set_client(pid, 9, node="/dev/gpu0", lines=lines + "drm-memory-cpu: \t0 KiB")
        status = host.probe()
    assert charges(status) == {pid: (5476352, 25864192000)}
    assert status["squatters"][0]["name"] == "llama-server"


def test_the_oldest_format_counts_a_duplicate_once(halo):
    pid = halo.process().pid
    text = "pdev:\t0000:c2:00.0\npasid:\t32771\nvram mem:\t8 kB\ngtt mem:\t2048 kB\ngfx0:\t1.00%"
    for fd in 4, 5:
        halo.set_descriptor(pid, fd, "/dev/dri/renderD128", text)
    assert charges(halo.probe()) == {pid: (8 * KIB, 2 * MIB)}


def test_distinct_clients_add_up_and_duplicates_do_not(halo):
    pid = halo.process().pid
    for fd, client_id in (4, 1), (5, 1), (6, 2):
        halo.set_client(pid, client_id, fd=fd, resident_gtt=GIB)
    assert charges(halo.probe()) == {pid: (0, 2 * GIB)}


def test_the_same_client_id_on_two_cards_is_two_clients():
    with Sysroot("780m-w7900") as host:
        pid = host.process().pid
        host.set_client(pid, 1, fd=4, card=0, resident_vram=GIB)
        host.set_client(pid, 1, fd=5, card=1, resident_vram=MIB)
        rows = host.probe()["squatters"]
    assert {row["card"]: row["used"] for row in rows} == {"gpu1": GIB, "gpu0": MIB}


def test_a_compositors_client_is_charged_once_and_not_to_systemd():
    with Desktop() as host:
        # Its rank must not rest on which of the two started first.
        late_systemd = host.process("systemd-logind")
        host.set_client(late_systemd.pid, 1, resident_vram=96 * MIB)
        status = host.probe()
    assert charges(status) == {host.compositor.pid: (96 * MIB, 0), host.browser.pid: (0, 200 * MIB)}


def test_purgeable_and_shared_bytes_above_the_counter_fail_nothing(halo):
    pid = halo.process().pid
    sizes = {"resident_vram": GIB, "purgeable_vram": GIB - MIB, "resident_gtt": MIB}
    halo.set_client(pid, 1, shared_gtt=GIB, **sizes)
    status = halo.probe()
    assert charges(status) == {pid: (GIB, 0)}
    assert status["gpus"][0]["used"] == 148 * MIB


def test_managed_memory_is_in_neither_pool_and_hipmalloc_is_in_no_rss():
    with SimHost() as host:
        managed = host.start_outsider(managed=64 * MIB)
        device = host.start_outsider(hip=80000 * MIB)
        status = host.probe()
    rows = {row["pid"]: row for row in status["squatters"]}
    assert charges(status) == {managed.pid: (0, 0), device.pid: (0, 80000 * MIB)}
    assert rows[managed.pid]["host_used"] >= 64 * MIB > rows[device.pid]["host_used"]
    assert status["host"]["ram_available"] == 118 * GIB - 80064 * MIB


def test_memory_that_nobody_holds_is_used_and_charged_to_nobody(halo):
    halo.write(halo.device() / "mem_info_gtt_used", 43122 * MIB)
    status = halo.probe()
    assert (status["gpus"][0]["gtt_used"], status["squatters"]) == (43122 * MIB, [])


def test_a_graphics_buffer_that_hip_cannot_see_lowers_what_is_free():
    with SimHost("7900xt-raphael") as host:
        before = host.probe()["gpus"][1]["free"]
        host.start_outsider(vram=256 * MIB)
        assert host.probe()["gpus"][1]["free"] == before - 256 * MIB


def test_kfd_reveals_another_users_job_unless_its_count_has_wrapped(halo):
    job, wrapped = halo.process().pid, halo.process().pid
    for pid, size in (job, 30 * GIB), (wrapped, 2**64 - 4096):
        halo.make_unreadable(pid)
        halo.set_kfd_context(pid, size)
    status = halo.probe()
    assert charges(status) == {job: (0, 30 * GIB), wrapped: (0, 0)}
    assert sorted(status["gpus"][0]["unobserved_pids"]) == sorted([job, wrapped])


def test_an_unreadable_process_is_unknown_rather_than_zero(halo):
    pid = halo.process().pid
    halo.make_unreadable(pid)
    status = halo.probe()
    assert (status["gpus"][0]["unobserved_pids"], status["squatters"]) == ([pid], [])


def test_the_dead_and_zombies_hold_nothing(halo):
    dead, zombie = halo.process(), halo.process()
    for process in dead, zombie:
        halo.set_client(process.pid, process.pid, resident_gtt=GIB)
        halo.set_kfd_context(process.pid, GIB)
        process.kill()
    dead.wait()
    os.waitid(os.P_PID, zombie.pid, os.WEXITED | os.WNOWAIT)
    status = halo.probe()
    assert (status["gpus"][0]["unobserved_pids"], status["squatters"]) == ([], [])


@pytest.mark.parametrize("target", ["socket:[7]", "/dev/null", "/dev/shm/x", "/var/log/gone"])
def test_the_fdinfo_of_other_descriptors_is_never_read(halo, target):
    pid = halo.process().pid
    halo.set_descriptor(pid, 3, target, "")
    halo.make_hang(halo.sysroot / f"proc/{pid}/fdinfo/3")
    halo.set_client(pid, 1, resident_gtt=GIB)
    assert charges(halo.probe()) == {pid: (0, GIB)}
