"""Models with recurrent or sliding layers: what a later turn reuses, and the memory they take."""

import json
import subprocess

import pytest
from harness.hip import BUILD, hip_env, needs_hip
from harness.host import SimHost
from harness.memory import estimated_on_the_cpu, peak_on_the_cpu
from harness.models import random_model
from harness.worker import Worker

SMALL = ["--width", 64, "--ffn", 64, "--weights", "F32", "--tokenizer"]
FAMILIES = {
    "qwen35": "--arch qwen35",
    "qwen35moe": "--arch qwen35moe",
    "qwen3next": "--arch qwen3next",
    "gemma4": "--arch gemma4 --tied --layers 4 --sharing-layers 2 --layer-input 32",
    "gpt-oss": "--arch gpt-oss",
}


def chat(api, *contents):
    roles = ["system", "user", "assistant", "user"]
    messages = [{"role": r, "content": c} for r, c in zip(roles, contents, strict=False)]
    body = {"messages": messages, "temperature": 0, "max_tokens": 12}
    reply = api.ask("/v1/chat/completions", body)
    return reply["choices"][0]["message"]["content"], reply["timings"]


@pytest.mark.parametrize("family", FAMILIES)
def test_the_next_turn_and_an_edited_message_start_from_a_checkpoint(family, tmp_path):
    """The question is longer than the store of sliding windows, so its start has slid out."""
    model = random_model(tmp_path / "m.gguf", *FAMILIES[family].split(), *SMALL)
    system, question = "Be brief. " * 30, "Why is the sky blue? " * 30
    turns = [
        [system, question],
        [system, question, "It scatters.", question],
        [system, question, "It scatters.", "Oh?"],
        [system, "Why is the sea blue?"],
    ]

    with Worker(model, context=4096, parallel=1) as worker, worker.api() as api:
        texts, timings = zip(*(chat(api, *turn) for turn in turns[:3]), strict=True)
    with Worker(model, context=4096, parallel=1) as worker, worker.api() as api:
        chat(api, *turns[0])
        edited_text, edited = chat(api, *turns[3])
    for turn, text in zip(turns[1:], [*texts[1:], edited_text], strict=True):
        with Worker(model) as worker, worker.api() as api:
            assert text == chat(api, *turn)[0]

    assert timings[1]["cache_n"] >= timings[0]["prompt_n"] - 16
    assert timings[2]["prompt_n"] < 50 and edited["prompt_n"] < 50


def test_the_text_part_of_a_multimodal_file_is_served(tmp_path):
    texts = []
    for more in [], ["--multimodal"]:
        model = random_model(tmp_path / "m.gguf", "--arch", "gemma4", *SMALL, *more)
        with Worker(model) as worker, worker.api() as api:
            texts.append(chat(api, "Be brief.", "Why?")[0])
    assert texts[0] == texts[1] != ""


@needs_hip
@pytest.mark.parametrize(
    "options",
    [
        "--arch qwen35moe --delta-keys 16 --delta-values 32 --delta-size 128 --draft-block",
        "--arch gemma4 --head-size 256 --window 4096 --expert-ffn 256",
        "--arch gpt-oss --kv-heads 4 --head-size 128 --window 128",
    ],
    ids=["qwen35moe", "gemma4", "gpt-oss"],
)
def test_the_estimate_counts_the_state_and_windows_on_a_gpu(stack, tmp_path, options):
    model = random_model(tmp_path / "m.gguf", *options.split(), "--layers", 8, "--tokenizer")
    command = [BUILD / "bin/berth-worker", "estimate", "--json", "--model", model]
    needs = json.loads(subprocess.check_output([*command, "--alloc=device", "--context=32768"]))

    host = stack.enter_context(SimHost("strix-halo"))
    with Worker(model, host.env | hip_env(), device="hip", alloc="device", context=32768) as worker:
        assert worker.outcome["op"] == "ready", worker.outcome
        (books,) = host.ledger()["processes"]
    assert needs["cache_bytes"] > books["gtt"] / 3
    assert books["gtt"] <= needs["gtt_bytes"] <= 1.05 * books["gtt"]


def test_the_estimate_counts_the_state_and_the_vocabulary_on_the_cpu(tmp_path):
    """Two models are compared, so that a build with sanitizers passes too."""
    peaks, needs = [], []
    for n_heads, n_tokens in (2, 300), (32, 80_000):
        heads = ["--delta-values", n_heads, "--delta-size", 128, "--vocabulary", n_tokens]
        model = random_model(tmp_path / "m.gguf", "--arch", "qwen35", *SMALL, "--tied", *heads)
        peaks.append(peak_on_the_cpu(model, 16))
        needs.append(estimated_on_the_cpu(model, 16))
    assert needs[1] - needs[0] == pytest.approx(peaks[1] - peaks[0], rel=0.05)
