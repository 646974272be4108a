"""The real programs on a real GPU. Whatever touches the card does so under a lease."""

import json
import shutil

import pytest
from card import WORKER, logits_deviation, on_the_card
from harness.models import EXCHANGES, LILY, STORIES_260K, TINY_MODEL, needs_stories, random_model

MIB = 1 << 20
CONTEXT = 8192
# Of the 1B shape: layers, keys and values, KV heads, head size, bytes in a half.
KV_BYTES = CONTEXT * 16 * 2 * 8 * 64 * 2


@pytest.fixture(scope="module")
def model_1b(tmp_path_factory):
    path = tmp_path_factory.mktemp("models") / "1b.gguf"
    yield random_model(path, "--shape", "1b", "--weights", "Q4_K_M", "--tokenizer")
    path.unlink()


def test_every_kernel_matches_its_cpu_twin(card):
    report = card.worker("selftest")
    assert report["device"]["addr"] == card.gpu["addr"]
    assert {c["name"] for c in report["checks"] if c["verdict"] != "passed"} <= {"no-copy"}


@pytest.mark.parametrize("tool", ["memcheck", "racecheck", "synccheck"])
def test_the_kernels_are_clean_under_compute_sanitizer(card, tool):
    if card.gpu["vendor"] != "nvidia" or not shutil.which("compute-sanitizer"):
        pytest.skip("compute-sanitizer is not installed, or this is no NVIDIA GPU")
    # A kernel is looked for in each module in turn, and every miss is an API error.
    sanitizer = ["compute-sanitizer", "--tool", tool, "--report-api-errors", "no"]
    output = card.lease(*sanitizer, "--error-exitcode", 9, WORKER, "selftest", *card.device)
    assert " 0 failed" in output and "SUMMARY: 0 " in output


@needs_stories
def test_stories260k_tells_its_story(card):
    text = card.generate(STORIES_260K, "--raw", "--max-tokens", 64, "Once upon a time")
    assert text.startswith(LILY)


def test_the_tiny_model_answers(card):
    exchange = EXCHANGES["long"]
    assert card.generate(TINY_MODEL, exchange["question"]).strip() == exchange["answer"]


@pytest.mark.parametrize("architecture", ["llama", "qwen2", "qwen3", "qwen3moe"])
def test_each_architecture_gives_the_cpus_logits(card, architecture, tmp_path):
    model = random_model(tmp_path / "m.gguf", "--arch", architecture, "--weights", "all")
    assert logits_deviation(card, model) < 0.02


def test_a_1b_model_gives_the_cpus_logits(card, model_1b):
    assert logits_deviation(card, model_1b) < 0.06


def test_status_shows_a_models_memory_and_the_driver_confirms_its_release(card, model_1b):
    used_before = on_the_card(card.row_in(card.status()))
    with card.held("--worker") as runtime_alone:
        pass
    with card.held("--model", model_1b, "--context", CONTEXT) as loaded:
        pass

    weight_bytes = model_1b.stat().st_size
    taken = on_the_card(loaded) - on_the_card(runtime_alone)
    taken_from_host = loaded["host_used"] - runtime_alone["host_used"]
    print(f"{taken // MIB} MiB on the card and {taken_from_host // MIB} MiB on the host ", end="")
    assert weight_bytes < taken <= 1.1 * (weight_bytes + KV_BYTES)
    assert taken_from_host < weight_bytes / 4

    events = [json.loads(line) for line in card.berthctl("events", "--json").splitlines()]
    assert ("lease.freed", loaded["id"]) in {(e["kind"], e.get("lease")) for e in events}
    assert on_the_card(card.row_in(card.status())) < used_before + weight_bytes / 4


def test_the_benchmark_runs(card, model_1b):
    figures = card.worker("bench", "--model", model_1b)
    print(f"prefill {figures['prefill_tps']:.0f}, decode {figures['decode_tps']:.0f} ", end="")
    assert 0 < figures["decode_bytes_per_second"] < figures["read_bytes_per_second"]
