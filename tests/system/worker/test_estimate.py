"""`berth-worker estimate`, against what a worker then takes from the simulated host."""

import json
import os
import subprocess
from pathlib import Path

import pytest
from harness.broker import BUILD
from harness.hip import hip_env, needs_hip
from harness.host import GIB, KIB, MIB, SimHost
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


@needs_hip
@pytest.mark.parametrize("alloc", ["auto", "managed", "device"])
@pytest.mark.parametrize("machine", ["strix-halo", "strix-halo-96g"])
def test_each_pool_is_within_five_percent_of_the_books(stack, tmp_path, machine, alloc):
    shape = ["--arch", "qwen3moe", "--experts", 32, "--experts-used", 4, "--layers", 2]
    model = random_model(
        tmp_path / "m.gguf", *shape, "--head-size", HEAD_SIZE, "--tokenizer", "--sparse"
    )
    host = stack.enter_context(SimHost(machine))
    pool = host.probe()["gpus"][0]["hip_pool"]
    needs = estimate(model, "--context", CONTEXT, "--alloc", alloc, "--hip-pool", pool)

    env = host.env | hip_env()
    with Worker(model, env, device="hip", alloc=alloc, context=CONTEXT) as worker:
        assert worker.outcome["op"] == "ready", worker.outcome
        (books,) = host.ledger()["processes"]

    rotations = CONTEXT * HEAD_SIZE * 4  # on the heap, which the books do not see
    assert needs["vram_bytes"] == near(books["vram"])
    assert needs["gtt_bytes"] == near(books["gtt"])
    assert needs["process_bytes"] == near(books["host"] + rotations)
    assert needs["host_bytes"] == needs["gtt_bytes"] + needs["process_bytes"]


def peak_on_the_cpu(model, context):
    with Worker(model, context=context) as worker, worker.api() as api:
        api.ask("/v1/completions", {"prompt": [5] * (context - 1), "max_tokens": 1})
        status = Path(f"/proc/{worker.process.pid}/status").read_text()
    return int(status.partition("VmHWM:")[2].split()[0]) * KIB


def test_the_cpu_takes_what_was_estimated_and_no_second_copy(tmp_path):
    """Two models are compared, which takes the program itself out of the figures."""
    peaks, needs = [], []
    for experts in (2, 256):
        shape = ["--arch", "qwen3moe", "--experts", experts, "--experts-used", 1, "--layers", 2]
        model = random_model(tmp_path / f"{experts}.gguf", *shape, "--tokenizer", "--sparse")
        peaks.append(peak_on_the_cpu(model, 16))
        needs.append(estimate(model, "--device", "cpu", "--context", 16)["process_bytes"])
    assert needs[1] - needs[0] == near(peaks[1] - peaks[0])


def test_a_discrete_card_needs_next_to_no_host_ram(tmp_path):
    model = random_model(tmp_path / "8b.gguf", "--shape", "8b", "--sparse")
    for card in (["--vendor", "nvidia"], ["--discrete", "--alloc", "managed"]):
        needs = estimate(model, *card)
        assert needs["cache_bytes"] == GIB and needs["context"] == 8192
        assert 0 < needs["vram_bytes"] - needs["weight_bytes"] - GIB < needs["weight_bytes"] / 10
        assert needs["host_bytes"] < 16 * MIB


def test_it_opens_no_gpu():
    assert estimate(TINY_MODEL, "--device", "hip", env=hip_env(hang="init"))["gtt_bytes"] > 0


def test_the_device_variable_is_heeded():
    needs = estimate(TINY_MODEL, env={"BERTH_DEVICE": "cpu"})
    assert needs["device"] == "cpu" and needs["gtt_bytes"] == 0


def test_a_person_gets_a_line_for_each_pool():
    lines = run_estimate(TINY_MODEL, "--context", 1024, "--hip-pool", "vram").stdout.splitlines()
    assert "GTT       0 B" in lines
    assert any(line.startswith("KV cache") and line.endswith("1024 tokens") for line in lines)


def test_an_absurd_context_is_refused():
    result = run_estimate(TINY_MODEL, "--context", 2**31 - 1)
    assert (result.returncode, result.stdout) == (1, "")
    assert f"{TINY_MODEL}: a context of 2147483647 tokens is too long" in result.stderr
