"""How the worker starts on the real runtime, and what it takes from it."""

import json

import pytest
from harness.host import MIB, SimHost
from harness.models import TINY_MODEL
from harness.worker import Worker
from real_rocm import rocm_env, run_worker

RUN_A_KERNEL = ["selftest", "--device", "hip", "--json", "--only", "norm"]
VARIABLES = [
    "HSA_OVERRIDE_GFX_VERSION",
    "HSA_OVERRIDE_GFX_VERSION_1",
    "ROCR_VISIBLE_DEVICES",
    "HIP_VISIBLE_DEVICES",
    "CUDA_VISIBLE_DEVICES",
]


@pytest.mark.parametrize("name", VARIABLES)
def test_an_empty_variable_hides_no_gpu_and_a_bad_one_is_named(host, name):
    empty = run_worker(host, "info", "--device", "hip", env={name: ""})
    assert empty.returncode == 0, empty.stderr
    assert f"{name}=9" in run_worker(host, "info", "--device", "hip", env={name: "9"}).stderr


def test_info_loads_no_code(host, trace):
    assert run_worker(host, "info", "--device", "hip", trace=trace).returncode == 0
    # The runtime would upload a code object with a copy, which the trace shows.
    assert not trace.exists() or trace.read_text() == ""


def test_a_temporary_folder_that_cannot_be_written_is_named(host):
    assert "TMPDIR" in run_worker(host, *RUN_A_KERNEL, env={"TMPDIR": "/none"}).stderr


def test_a_worker_run_by_hand_falls_back_from_refused_managed_memory(host):
    run = run_worker(host, *RUN_A_KERNEL, refuse="svm")
    assert run.returncode == 0, run.stderr
    assert json.loads(run.stdout)["device"]["alloc"] == "device"


def test_a_leases_worker_reports_refused_managed_memory_as_a_fault(host):
    with Worker(TINY_MODEL, host.env | rocm_env(refuse="svm"), device="hip") as worker:
        assert worker.outcome["code"] == "fault"
        assert "managed_refused" in worker.outcome["reason"]


@pytest.mark.parametrize(
    ("machine", "pool", "alloc"),
    [
        ("strix-halo", "gtt", "auto"),
        ("strix-halo", "gtt", "device"),
        ("strix-halo-96g", "vram", "auto"),
    ],
)
def test_the_estimate_covers_the_runtimes_own_memory(machine, pool, alloc):
    flags = ["--json", "--model", TINY_MODEL, "--alloc", alloc, "--hip-pool", pool]
    with SimHost(machine) as host:
        needs = json.loads(run_worker(host, "estimate", *flags).stdout)
        with Worker(TINY_MODEL, host.env | rocm_env(), device="hip", alloc=alloc) as worker:
            assert worker.outcome["op"] == "ready", worker.outcome
            (books,) = [process for process in host.ledger()["processes"] if process["alive"]]

    # The upper bounds also show that no scratch is reserved.
    assert books["vram"] <= needs["vram_bytes"] <= books["vram"] + 8 * MIB
    assert books["gtt"] <= needs["gtt_bytes"] <= books["gtt"] + 16 * MIB
    assert books["host"] <= needs["process_bytes"]
