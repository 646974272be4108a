"""`berth-worker bench`: what it reports and refuses, never how fast it is."""

import json
import os
import subprocess

import pytest
from harness.broker import BUILD
from harness.hip import MISUSE, hip_env, needs_hip
from harness.models import random_model

BRIEFLY = ["--prefill", 3, "--decode", 2, "--repeats", 1]


@pytest.fixture
def model(tmp_path):
    """It has no tokenizer, and was trained on a context shorter than the benchmark."""
    shape = ["--width", 64, "--ffn", 64, "--layers", 1, "--vocabulary", 64, "--context", 32]
    return random_model(tmp_path / "m.gguf", *shape, "--weights", "Q8_0")


def bench(model, *flags, device="cpu", **env):
    command = [BUILD / "bin/berth-worker", "bench", "--model", model, "--device", device, *flags]
    return subprocess.run(
        list(map(str, command)), capture_output=True, text=True, check=False, env=os.environ | env
    )


def figures(model, *flags, **options):
    result = bench(model, "--json", *flags, **options)
    assert result.returncode == 0 and MISUSE not in result.stderr, result.stderr
    return json.loads(result.stdout)


def test_the_default_run_reports_every_figure(model):
    report = figures(model, "--threads", 2)
    assert (report["prefill_tokens"], report["decode_tokens"], report["depth"]) == (512, 128, 0)
    assert min(report[key] for key in ("prefill_tps", "decode_tps", "startup_ms")) > 0
    assert report["bandwidth_share"] == pytest.approx(
        report["decode_bytes_per_second"] / report["read_bytes_per_second"]
    )


def test_depth_adds_the_cache_to_what_a_token_reads(model):
    def bytes_per_token(depth):
        report = figures(model, *BRIEFLY, "--depth", depth)
        return report["decode_bytes_per_second"] / report["decode_tps"]

    cache_row = 2 * 2 * 16 * 2  # keys and values of two heads of 16 halves
    assert bytes_per_token(100) - bytes_per_token(0) == pytest.approx(100 * cache_row)


@needs_hip
def test_it_runs_on_a_gpu(model):
    report = figures(model, *BRIEFLY, device="hip", **hip_env())
    assert report["device"] == "hip" and report["read_bytes_per_second"] > 0


@needs_hip
def test_a_cache_too_large_for_the_gpu_is_named(model):
    result = bench(model, "--context", 2**24, device="hip", BERTH_MEMORY_LIMIT="1G", **hip_env())
    assert result.returncode == 1 and "its KV cache alone needs 2" in result.stderr


def test_a_skipped_part_is_null_or_left_out(model):
    assert figures(model, *BRIEFLY, "--prefill", 0)["prefill_tps"] is None
    lines = bench(model, *BRIEFLY, "--decode", 0).stdout.splitlines()
    assert [line.split()[0] for line in lines] == ["model", "device", "start-up", "prefill"]


@pytest.mark.parametrize(
    ("flags", "env", "cause"),
    [
        (["--context", 64], {}, "needs a context of 512"),
        (["--depth", 2**31 - 1, "--decode", 2**31 - 1], {}, "is too long"),
        (["--threads", 1000], {}, "1000 threads are too many"),
        ([], {"BERTH_CPU_KERNELS": "neon"}, 'BERTH_CPU_KERNELS is "neon"'),
        ([], {"BERTH_MEMORY_LIMIT": "1K"}, "only 1 KiB is available (BERTH_MEMORY_LIMIT)"),
    ],
)
def test_what_cannot_run_gets_one_line(model, flags, env, cause):
    result = bench(model, *flags, **env)
    assert (result.returncode, result.stdout) == (1, "")
    assert cause in result.stderr and result.stderr.count("\n") == 1
