"""Qwen3.5 and Qwen3-Next against transformers, on fresh seeds and with heads of the real sizes."""

import pytest
import torch
from harness.models import random_model
from programs import logits
from test_logits import MEAN_ERROR_MAX, WORST_ERROR_MAX

from fixtures.models import record_logits

SHAPE = "--weights F16 --width 96 --ffn 64 --layers 4 --heads 6 --kv-heads 1 --vocabulary 100"
HEADS = {
    "small": "--head-size 64 --delta-size 32 --delta-values 6 --joined",
    "real": "--head-size 256 --delta-size 128 --delta-values 4",
}
# So many tokens would meet a near tie between experts, so every token uses all of them.
EXPERTS = "--experts 3 --experts-used 3"


@pytest.mark.parametrize("seed", [7, 8])
@pytest.mark.parametrize("heads", HEADS)
@pytest.mark.parametrize("architecture", record_logits.HYBRIDS)
def test_logits_match_transformers(architecture, heads, seed, tmp_path):

    options = f"--arch {architecture} {SHAPE} {HEADS[heads]} {EXPERTS} --seed {seed}"
    path = random_model(tmp_path / "m.gguf", *options.split())
    tokens = torch.randint(100, [330], generator=torch.Generator().manual_seed(seed))
    with torch.no_grad():
        expected = record_logits.load(path, architecture)(tokens[None]).logits[0].numpy()

    errors = abs(logits(path, tokens.tolist(), "--decode-from", "300") - expected) / expected.std()
    print(f"error: mean {errors.mean():.6f}, worst {errors.max():.6f}")
    assert errors.mean() < MEAN_ERROR_MAX
    assert errors.max() < WORST_ERROR_MAX
