"""Leases that run side by side on an APU, each within its budgets."""

import re

import pytest
from harness.clients import Rig
from harness.host import GIB, MIB


@pytest.fixture
def rig(stack):
    rig = stack.enter_context(Rig("--poll", "50ms"))
    rig.host.set_ram_available(20 * GIB)
    return rig


def share(rig, name, vram=0, host=0, **fields):
    return rig.broker.request(name, share=True, vram_needs=vram, host_needs=host, **fields)


def row_of(rig, name, **fields):
    def find(status):
        rows = (row for row in status["leases"] if row["engine"] == name)
        return next((row for row in rows if fields.items() <= row.items()), None)

    return rig.broker.wait_for(find)


def test_sharers_run_while_their_budgets_fit(rig):
    first, second = share(rig, "a", host=8 * GIB), share(rig, "b", host=8 * GIB)
    first.expect("granted", share=True, budget="stated")
    second.expect("granted")

    third = share(rig, "c", host=4 * GIB)
    assert "16 GiB that other leases" in third.expect("waiting", code="no_room")["reason"]
    first.send("release").expect("freed")
    third.expect("granted")


def test_what_a_sharer_has_taken_is_not_counted_twice(rig):
    rig.holder("--share", "--as", "a", "--host-mib", "9G", gtt=8 * GIB)
    row_of(rig, "a", gtt_used=8 * GIB)

    share(rig, "b", host=8 * GIB).expect("granted")


def test_vram_that_the_carve_out_cannot_hold_is_charged_to_the_host(rig):
    card = rig.broker.status()["gpus"][0]
    share(rig, "a", vram=card["total"] - card["used"] + 10 * GIB).expect("granted")

    waiting = share(rig, "b", host=9 * GIB).expect("waiting", code="no_room")
    assert "10 GiB of VRAM that would spill" in waiting["reason"]


def test_an_exclusive_waiter_stops_new_sharers_and_drains_those_that_yield(rig):
    yielding = share(rig, "a", host=GIB, pinned=False)
    yielding.expect("granted")
    exclusive = rig.broker.request("alone")
    yielding.expect("drain", code="yield")

    late = share(rig, "b", host=GIB)
    late.expect("waiting", code="queued")
    yielding.close()
    exclusive.expect("granted")
    assert rig.queue() == ["b"]


def test_a_sharer_is_freed_or_stuck_while_its_neighbour_runs(rig):
    rig.holder("--share", "--as", "stays", "--host-mib", "2G", gtt=GIB)
    leaving = rig.holder("--share", "--as", "leaves", "--host-mib", "2G", gtt=GIB)
    rig.host.hold("gtt")
    leaving.process.stdin.close()
    row_of(rig, "leaves", state="releasing", gtt_residual=GIB)

    rig.holder("--share", "--as", "comes", "--host-mib", "2G", gtt=512 * MIB)
    rig.broker.wait_for_reading()
    assert row_of(rig, "leaves")["gtt_residual"] == GIB
    rig.host.release("gtt")
    assert leaving.wait() == 0
    assert [row["engine"] for row in rig.leases()] == ["stays", "comes"]


def test_a_lease_over_its_budget_is_told_and_charged_what_it_holds(rig):
    greedy = rig.holder("--share", "--as", "greedy", "--host-mib", "2G", gtt=12 * GIB)
    greedy.err.expect(r"holds 12\S* GiB of host RAM, over its budget of 2 GiB")

    assert rig.broker.wait_for_event("lease.over_budget")["bytes"] >= 12 * GIB
    assert row_of(rig, "greedy")["over_budget"]
    share(rig, "b", host=8 * GIB).expect("waiting", code="no_room")


@pytest.mark.parametrize("name", [["--as", "train"], []])
def test_a_job_with_no_budget_runs_alone_once_and_is_measured(rig, name):
    first = rig.holder("--share", *name, gtt=GIB)
    rig.broker.wait_for(lambda status: status["leases"][0]["gtt_peak"] == GIB)
    with share(rig, "other", host=GIB) as other:
        other.expect("waiting", code="held")
    first.finish()

    rig.holder("--share", *name, gtt=GIB)
    rig.broker.wait_for(lambda _: rig.json("history"))
    rig.broker.restart(15)
    rig.holder("--share", *name, gtt=GIB)
    assert [row["budget"] for row in rig.leases()] == ["learned", "learned"]
    assert all(GIB < row["host_needs"] < 1.5 * GIB for row in rig.leases())


def test_a_vram_budget_needs_share(rig):
    for flag in "--vram-mib", "--needs-mib":
        result = rig.run("lease", flag, "1G", "--", "true")
        assert result.returncode != 0 and "--share" in result.stderr


def test_what_a_sharers_new_child_has_taken_is_not_counted_twice(stack):
    rig = stack.enter_context(Rig())
    rig.host.set_ram_available(20 * GIB)
    script = 'echo ready 0; read go; "$@"'
    job = rig.start(
        "lease", "--share", "--host-mib", "8G", "--", "sh", "-c", script, "-", *rig.job(gtt=8 * GIB)
    )
    job.ready()
    job.send("go")
    job.ready()

    assert share(rig, "b", host=8 * GIB).receive()["op"] == "granted"


def test_a_borrowers_host_memory_is_not_its_lenders_too(rig):
    inner = ["berthctl", "lease", "--as", "inner", "--", *rig.job(managed=64 * MIB)]
    rig.start("lease", "--as", "outer", "--", *inner).ready()

    rig.broker.wait_for(lambda status: status["leases"][-1]["host_used"] >= 64 * MIB)
    rig.broker.wait_for_reading()
    assert row_of(rig, "outer")["host_used"] < 32 * MIB


def test_a_learned_budget_that_only_an_empty_card_admits_drains_its_neighbour(rig):
    first = rig.holder("--share", "--as", "train", gtt=17 * GIB)
    row_of(rig, "train", gtt_peak=17 * GIB)
    first.finish()
    neighbour = share(rig, "chat", host=GIB, pinned=False)
    neighbour.expect("granted")

    share(rig, "train")
    neighbour.expect("drain", code="yield")


def test_status_and_why_show_budget_against_use(rig):
    rig.holder("--share", "--as", "greedy", "--host-mib", "2G", "--vram-mib", "256", gtt=12 * GIB)
    row_of(rig, "greedy", over_budget=True)
    share(rig, "b", host=8 * GIB).expect("waiting")

    for words in ["status"], ["top"], ["why", "greedy"]:
        shown = rig.run(*words).stdout
        assert re.search(
            r"over budget \(stated\): VRAM .* of 256 MiB, host 1.* GiB of 2 GiB", shown
        )
    assert "budget (stated): host 8 GiB" in rig.run("why", "b").stdout
