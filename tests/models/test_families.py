"""The newer families against transformers, on fresh seeds and with heads of the real sizes."""

import pytest
import torch
from harness.models import random_model
from programs import logits
from test_logits import MEAN_ERROR_MAX, WORST_ERROR_MAX

from fixtures.models import record_logits

N_PREFILLED, N_DECODED = 300, 30
# So many tokens would meet a near tie between experts, so every token uses all of them.
SHAPE = "--weights F16 --width 96 --ffn 64 --layers 4 --vocabulary 100 --experts 3 --experts-used 3"
HYBRID_HEADS = {
    "small": "--heads 6 --kv-heads 1 --head-size 64 --delta-size 32 --delta-values 6 --joined",
    "real": "--heads 6 --kv-heads 1 --head-size 256 --delta-size 128 --delta-values 4",
}
# Gemma's full layers have heads of twice this size.
GEMMA_HEADS = {
    "small": "--tied --heads 4 --kv-heads 2 --head-size 32 --window 16 --joined",
    "real": "--tied --heads 16 --kv-heads 2 --head-size 256 --window 128",
}
GPT_OSS_HEADS = {
    "small": "--heads 4 --kv-heads 2 --head-size 32 --window 16 --joined",
    "real": "--heads 16 --kv-heads 2 --head-size 64 --window 128",
}
FAMILIES = {
    **{name: (f"--arch {name}", HYBRID_HEADS) for name in record_logits.HYBRIDS},
    "gemma4": ("--arch gemma4 --full-kv-heads 1", GEMMA_HEADS),
    "gemma4-e": (
        "--arch gemma4 --sharing-layers 2 --sharing-ffn 128 --layer-input 32",
        GEMMA_HEADS,
    ),
    "gemma4-moe": ("--arch gemma4 --full-kv-heads 2 --expert-ffn 32", GEMMA_HEADS),
    "gpt-oss": ("--arch gpt-oss", GPT_OSS_HEADS),
}


@pytest.mark.parametrize("seed", [7, 8])
@pytest.mark.parametrize("size", ["small", "real"])
@pytest.mark.parametrize("family", FAMILIES)
def test_logits_match_transformers(family, size, seed, tmp_path):
    own, heads = FAMILIES[family]
    path = random_model(tmp_path / "m.gguf", *f"{own} {SHAPE} {heads[size]} --seed {seed}".split())
    torch.manual_seed(seed)
    tokens = torch.randint(100, [N_PREFILLED + N_DECODED])
    with torch.no_grad():
        expected = record_logits.load(path)(tokens[None]).logits[0].numpy()

    found = logits(path, tokens.tolist(), "--decode-from", N_PREFILLED)
    errors = abs(found - expected) / expected.std()
    print(f"error: mean {errors.mean():.6f}, worst {errors.max():.6f}")
    assert errors.mean() < MEAN_ERROR_MAX
    assert errors.max() < WORST_ERROR_MAX
