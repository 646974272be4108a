"""Each architecture's logits against transformers, and perplexity against llama.cpp."""

import re
from pathlib import Path

import numpy
import pytest
import torch
import transformers
from harness.models import EXCHANGES, STORIES
from programs import llama_cpp, logits, tokenize

from fixtures.models.convert import convert

# The reference computes in F32 from the same weights, while the worker's KV cache is F16. Both
# limits are shares of the standard deviation of the logits, over every position and token.
MEAN_ERROR_MAX = 0.001
WORST_ERROR_MAX = 0.01

SHAPE = {
    "vocab_size": 512,
    "hidden_size": 256,
    "intermediate_size": 512,
    "num_hidden_layers": 3,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 2048,
}
# The original context is short, so that a short sequence meets all three bands of frequencies.
LLAMA3_ROPE = {
    "rope_type": "llama3",
    "rope_theta": 500000.0,
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 128,
}
LINEAR_ROPE = {"rope_type": "linear", "rope_theta": 10000.0, "factor": 4.0}
YARN_ROPE = {**LINEAR_ROPE, "rope_type": "yarn", "original_max_position_embeddings": 512}
CONFIGS = {
    "llama-wide-heads": transformers.LlamaConfig(**SHAPE, head_dim=128),
    "llama3-tied": transformers.LlamaConfig(
        **SHAPE, rope_parameters=LLAMA3_ROPE, tie_word_embeddings=True
    ),
    "llama-linear-rope": transformers.LlamaConfig(**SHAPE, rope_parameters=LINEAR_ROPE),
    "llama-experts": transformers.MixtralConfig(**SHAPE, num_local_experts=4),
    "qwen2": transformers.Qwen2Config(**SHAPE),
    "qwen2-yarn": transformers.Qwen2Config(**SHAPE, rope_parameters=YARN_ROPE),
    "qwen3": transformers.Qwen3Config(**SHAPE, head_dim=128),
    "qwen3moe": transformers.Qwen3MoeConfig(
        **SHAPE,
        head_dim=128,
        num_experts=8,
        num_experts_per_tok=3,
        moe_intermediate_size=96,
        norm_topk_prob=True,
    ),
}

both_paths = pytest.mark.parametrize("options", [[], ["--stepwise"]], ids=["prefill", "decode"])


def assert_logits_match(path, reference, tokens, options):
    with torch.no_grad():
        expected = reference(torch.tensor([tokens])).logits[0].numpy()
    errors = abs(logits(path, tokens, *options) - expected) / expected.std()

    print(f"error: mean {errors.mean():.6f}, worst {errors.max():.6f}")
    assert errors.mean() < MEAN_ERROR_MAX
    assert errors.max() < WORST_ERROR_MAX


def randomise(model):
    """The usual start has norms of one, biases of zero and flat attention, which hide mistakes."""
    for name, weight in model.named_parameters():
        noise = torch.randn_like(weight)
        if weight.ndim > 1:
            noise /= weight.shape[-1] ** 0.5
        else:
            noise = 0.3 * noise + ("norm" in name)
        weight.data = noise.half().float()


def draw_tokens(model):
    """Tokens on which no router is near a tie, since rounding may settle one either way."""
    tokens = torch.randint(SHAPE["vocab_size"], [100])
    while used := getattr(model.config, "num_experts_per_tok", 0):
        routers = torch.stack(model(tokens[None], output_router_logits=True).router_logits)
        best = routers.topk(used + 1).values
        ties = (best[..., -2] - best[..., -1] < 0.01).any(0).nonzero()
        if len(ties) == 0:
            break
        tokens[ties[0]] = torch.randint(SHAPE["vocab_size"], [])
    return tokens.tolist()


@both_paths
def test_smollm_at_f16_matches_transformers(smollm, smollm_checkpoint, options):
    reference = transformers.AutoModelForCausalLM.from_pretrained(smollm_checkpoint).float()
    tokens = tokenize(smollm("F16"), STORIES[0])
    assert_logits_match(smollm("F16"), reference, tokens, options)


@both_paths
@pytest.mark.parametrize("name", CONFIGS)
def test_random_weights_match_transformers(tmp_path, name, options):
    torch.manual_seed(0)
    reference = transformers.AutoModelForCausalLM.from_config(CONFIGS[name]).eval()
    randomise(reference)
    reference.save_pretrained(tmp_path)
    convert(tmp_path, tmp_path / "random.gguf", name)

    assert_logits_match(tmp_path / "random.gguf", reference, draw_tokens(reference), options)


def some_prose():
    licence = Path("/usr/share/common-licenses/GPL-3").read_text()
    return "\n\n".join([*STORIES, EXCHANGES["long"]["answer"], licence[:16000]]).strip()


def perplexity(model, tokens, chunk_size, *options):
    """As llama-perplexity has it: over the second half of each whole chunk."""
    losses = []
    for chunk in torch.tensor(tokens).unfold(0, chunk_size, chunk_size):
        scores = torch.tensor(logits(model, chunk.tolist(), *options))
        half = chunk_size // 2
        losses.append(torch.nn.functional.cross_entropy(scores[half:-1], chunk[half + 1 :]).item())
    return numpy.exp(numpy.mean(losses))


@pytest.mark.parametrize("mix", ["Q8_0", "Q4_K_M"])
def test_perplexity_is_within_a_percent_of_llama_cpp(smollm, tmp_path, mix):
    text = some_prose()
    (tmp_path / "text").write_text(text)

    result = llama_cpp("llama-perplexity", "-m", smollm(mix), "-f", tmp_path / "text", "-c", 512)
    expected = float(re.search(rb"PPL = ([\d.]+)", result.stdout + result.stderr)[1])
    measured = perplexity(smollm(mix), tokenize(smollm(mix), text), 512)

    print(f"perplexity: {measured:.4f}, llama.cpp {expected:.4f}")
    assert measured == pytest.approx(expected, rel=0.01)


def test_an_8_bit_cache_moves_perplexity_by_less_than_a_percent(smollm):
    tokens = tokenize(smollm("F16"), some_prose())
    plain, small = (perplexity(smollm("F16"), tokens, 1024, "--kv-cache", t) for t in ("f16", "q8"))

    print(f"perplexity: {small:.4f} with an 8-bit cache, {plain:.4f} without")
    assert small != plain and small == pytest.approx(plain, rel=0.01)
