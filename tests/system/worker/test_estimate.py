"""`berth-worker estimate`, against what a worker then takes from the simulated host."""

import json
import os
import subprocess

import pytest
from harness.broker import BUILD
from harness.hip import hip_env, needs_hip
from harness.host import GIB, MIB, SimHost
from harness.memory import estimated_on_the_cpu, peak_on_the_cpu
from harness.models import TINY_MODEL, random_model
from harness.worker import Worker

CONTEXT = 20_000
HEAD_SIZE = 64


def run_estimate(model, *flags, env=None):
    command = [BUILD / "bin/berth-worker", "estimate", "--model", model, *map(str, flags)]
    env = os.environ | (env or {})
    return subprocess.run(command, capture_output=True, text=True, check=False, env=env)


def estimate(model, *flags, env=None):
    result = run_estimate(model, "--json", *flags, env=env)
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)


def near(size):
    return pytest.approx(size, rel=0.05)


def books_of(host, model, alloc, context):
    env = host.env | hip_env()
    with Worker(model, env, device="hip", alloc=alloc, context=context) as worker:
        assert worker.outcome["op"] == "ready", worker.outcome
        (books,) = host.ledger()["processes"]
    return books


def assert_covers(needed, taken, allowance):
    assert taken <= needed <= taken * 1.05 + allowance


@needs_hip
@pytest.mark.parametrize("alloc", ["auto", "managed", "device"])
@pytest.mark.parametrize("machine", ["strix-halo", "strix-halo-96g"])
def test_each_pool_is_covered_with_little_to_spare(stack, tmp_path, machine, alloc):
    shape = ["--arch", "qwen3moe", "--experts", 32, "--experts-used", 4, "--layers", 2]
    model = random_model(tmp_path / "m.gguf", *shape, "--head-size", HEAD_SIZE, "--tokenizer")
    host = stack.enter_context(SimHost(machine))
    pool = host.probe()["gpus"][0]["hip_pool"]
    needs = estimate(model, "--context", CONTEXT, "--alloc", alloc, "--hip-pool", pool)
    books = books_of(host, model, alloc, CONTEXT)

    # The estimate takes the top of the runtime's measured range, and the fixture its middle.
    rotations = CONTEXT * HEAD_SIZE * 4  # on the heap, which the books do not see
    assert_covers(needs["vram_bytes"], books["vram"], 4 * MIB)
    assert_covers(needs["gtt_bytes"], books["gtt"], 12 * MIB)
    assert_covers(needs["process_bytes"], books["host"] + rotations, 32 * MIB)
    assert needs["host_bytes"] == needs["gtt_bytes"] + needs["process_bytes"]


@needs_hip
def test_the_runtimes_own_memory_is_covered_for_the_smallest_model(stack):
    books = books_of(stack.enter_context(SimHost("strix-halo")), TINY_MODEL, "auto", 256)
    needs = estimate(TINY_MODEL, "--context", 256)
    assert_covers(needs["gtt_bytes"], books["gtt"], 12 * MIB)
    assert_covers(needs["process_bytes"], books["host"], 32 * MIB)


@pytest.mark.parametrize("pool", ["gtt", "vram"])
def test_there_is_room_for_the_fallback_to_device_memory(pool):
    auto, managed, device = (
        estimate(TINY_MODEL, "--hip-pool", pool, "--alloc", alloc)
        for alloc in ("auto", "managed", "device")
    )
    assert all(auto[key] >= device[key] for key in ("vram_bytes", "gtt_bytes", "host_bytes"))
    assert managed["host_bytes"] >= device["host_bytes"]


def test_the_cpu_takes_what_was_estimated_and_no_second_copy(tmp_path):
    """Two models are compared, which takes the program itself out of the figures."""
    peaks, needs = [], []
    for experts in (2, 256):
        shape = ["--arch", "qwen3moe", "--experts", experts, "--experts-used", 1, "--layers", 2]
        model = random_model(tmp_path / f"{experts}.gguf", *shape, "--tokenizer")
        peaks.append(peak_on_the_cpu(model, 16))
        needs.append(estimated_on_the_cpu(model, 16))
    assert needs[1] - needs[0] == near(peaks[1] - peaks[0])


def test_a_discrete_card_needs_host_ram_only_for_the_runtime(tmp_path):
    model = random_model(tmp_path / "8b.gguf", "--shape", "8b", "--sparse")
    cards = (["--vendor", "nvidia"], 522, 48), (["--discrete", "--alloc", "managed"], 0, 152)
    for card, runtime_mib, host_mib in cards:
        needs = estimate(model, *card)
        assert needs["cache_bytes"] == GIB and needs["context"] == 8192
        rest = needs["vram_bytes"] - needs["weight_bytes"] - GIB - runtime_mib * MIB
        assert 0 < rest < needs["weight_bytes"] / 10
        assert needs["host_bytes"] < host_mib * MIB


def test_it_opens_no_gpu():
    assert estimate(TINY_MODEL, "--device", "hip", env=hip_env(hang="init"))["gtt_bytes"] > 0


def test_the_device_variable_is_heeded():
    needs = estimate(TINY_MODEL, env={"BERTH_DEVICE": "cpu"})
    assert needs["device"] == "cpu" and needs["gtt_bytes"] == 0


def test_a_person_gets_a_line_for_each_pool():
    lines = run_estimate(TINY_MODEL, "--context", 1024, "--hip-pool", "vram").stdout.splitlines()
    assert "GTT       8 MiB" in lines
    assert any(line.startswith("KV cache") and line.endswith("1024 tokens") for line in lines)


def test_an_absurd_context_is_refused():
    result = run_estimate(TINY_MODEL, "--context", 2**31 - 1)
    assert (result.returncode, result.stdout) == (1, "")
    assert f"{TINY_MODEL}: a context of 2147483647 tokens is too long" in result.stderr
