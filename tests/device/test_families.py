"""Each family of models on a real GPU: its answers, its weight types and its memory."""

import json
import math
import subprocess
from random import Random

import pytest
from card import WORKER, logits_deviation, on_the_card
from harness.broker import BERTHCTL
from harness.host import MIB
from harness.models import CUT_SHAPES, ENCODERS, cut_model, random_model
from harness.references import assert_continues, each_reference, reply_logits


@each_reference
def test_greedy_tokens_and_top_logits_match_transformers(card, name):
    lease = [BERTHCTL, "lease", "--gpu", card.gpu["card"], "--"]
    assert_continues(name, card.device[1], card.environment, lease)


@pytest.mark.parametrize("architecture", ["qwen35moe", "gemma4", "gpt-oss"])
def test_every_weight_type_gives_the_cpus_logits(card, architecture, tmp_path):
    options = ["--arch", architecture, "--layers", 4, "--weights", "all"]
    assert logits_deviation(card, random_model(tmp_path / "m.gguf", *options)) < 0.06


@pytest.mark.parametrize("architecture", ["qwen3moe", "qwen35moe", "gemma4", "gpt-oss"])
def test_a_batch_of_several_slices_gives_the_cpus_logits(card, architecture, tmp_path):
    """Every expert is used, so that no near tie between two of them can decide the result."""
    options = ["--arch", architecture, "--weights", "F16", "--context", 4096, "--layers", 4]
    options += ["--experts", 4, "--experts-used", 4]
    options += ["--expert-ffn", 64] * (architecture == "gemma4")
    model = random_model(tmp_path / "m.gguf", *options)
    tokens = Random(1).choices(range(200), k=2500)
    lease = [BERTHCTL, "lease", "--gpu", card.gpu["card"], "--"]

    (wanted,) = reply_logits(model, tokens, len(tokens), "cpu")
    (found,) = reply_logits(model, tokens, len(tokens), card.device[1], card.environment, lease)
    assert math.dist(found, wanted) < 0.02 * math.hypot(*wanted)


@pytest.fixture(scope="module", params=CUT_SHAPES)
def model(request, tmp_path_factory):
    path = tmp_path_factory.mktemp("models") / f"{request.param}.gguf"
    yield cut_model(path, request.param)
    path.unlink()


def test_real_layers_give_the_cpus_logits_and_take_what_was_estimated(card, model):
    if model.stem not in ENCODERS:
        assert logits_deviation(card, model) < 0.06

    flags = ["--vendor", card.gpu["vendor"]]
    flags += ["--hip-pool", card.gpu["hip_pool"]] if card.gpu["apu"] else ["--discrete"]
    command = [WORKER, "estimate", "--json", "--model", model, "--alloc", "device", *flags]
    needs = json.loads(subprocess.check_output(command))
    with card.held("--model", model, "--alloc", "device") as row:
        taken, needed = on_the_card(row), needs["vram_bytes"] + needs["gtt_bytes"]

    print(f"{taken // MIB} MiB against an estimate of {needed // MIB}", end=" ")
    assert needed == pytest.approx(taken, rel=0.05, abs=16 * MIB)
