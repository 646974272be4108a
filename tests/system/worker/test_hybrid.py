"""Models with recurrent layers: what a later turn reuses, and the memory that their state takes."""

import json
import subprocess

import pytest
from harness.hip import BUILD, hip_env, needs_hip
from harness.host import SimHost
from harness.models import random_model
from harness.worker import Worker

SMALL = ["--width", 64, "--ffn", 64, "--weights", "F32", "--tokenizer"]


def chat(api, *contents):
    roles = ["system", "user", "assistant", "user"]
    messages = [{"role": r, "content": c} for r, c in zip(roles, contents, strict=False)]
    body = {"messages": messages, "temperature": 0, "max_tokens": 12}
    reply = api.ask("/v1/chat/completions", body)
    return reply["choices"][0]["message"]["content"], reply["timings"]


@pytest.mark.parametrize("architecture", ["qwen35", "qwen35moe", "qwen3next"])
def test_later_turns_start_from_a_checkpoint(architecture, tmp_path):
    model = random_model(tmp_path / "m.gguf", "--arch", architecture, *SMALL)
    system, question = "Be brief. " * 30, "Why is the sky blue? " * 5
    turns = [
        [system, question, "It scatters.", question],
        [system, question, "It scatters.", "Oh?"],
    ]

    with Worker(model) as worker, worker.api() as api:
        _, first = chat(api, system, question)
        later = [chat(api, *turn) for turn in turns]
    for turn, (text, timings) in zip(turns, later, strict=True):
        with Worker(model) as worker, worker.api() as api:
            assert text == chat(api, *turn)[0]
        assert timings["cache_n"] >= first["prompt_n"] - 16


@needs_hip
def test_the_estimate_counts_every_slot_of_state_and_the_draft_block(stack, tmp_path):
    heads = ["--delta-keys", 16, "--delta-values", 32, "--delta-size", 128]
    options = ["--arch", "qwen35moe", "--layers", 8, *heads, "--tokenizer", "--draft-block"]
    model = random_model(tmp_path / "m.gguf", *options)
    command = [BUILD / "bin/berth-worker", "estimate", "--json", "--model", model]
    needs = json.loads(subprocess.check_output([*command, "--alloc", "device"]))

    host = stack.enter_context(SimHost("strix-halo"))
    with Worker(model, host.env | hip_env(), device="hip", alloc="device") as worker:
        assert worker.outcome["op"] == "ready", worker.outcome
        (books,) = host.ledger()["processes"]
    assert needs["cache_bytes"] > books["gtt"] / 2
    assert books["gtt"] <= needs["gtt_bytes"] <= 1.05 * books["gtt"]
