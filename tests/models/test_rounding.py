"""What rounding activations to 8 bits costs, against BERTH_PRECISE=1, which keeps more bits."""

import pytest
import torch
from harness.models import STORIES, random_model
from programs import logits, tokenize


@pytest.fixture
def precise_logits(monkeypatch):
    def compute(model, tokens):
        with monkeypatch.context() as patch:
            patch.setenv("BERTH_PRECISE", "1")
            return logits(model, tokens)

    return compute


def divergence(expected, found):
    """The mean Kullback-Leibler divergence of the next token's distribution."""
    p, q = (torch.tensor(rows).log_softmax(-1) for rows in (expected, found))
    return (p.exp() * (p - q)).sum(-1).mean().item()


@pytest.mark.parametrize("mix", ["Q8_0", "Q4_K_M"])
def test_it_adds_little_to_the_error_of_real_weights(smollm, mix, precise_logits):
    tokens = tokenize(smollm("F16"), "\n\n".join(STORIES))[:256]
    truth = logits(smollm("F16"), tokens)
    rounded = divergence(truth, logits(smollm(mix), tokens))
    precise = divergence(truth, precise_logits(smollm(mix), tokens))

    print(f"divergence from F16: {rounded:.5f}, and {precise:.5f} with precise activations")
    assert precise < rounded < 3 * precise


@pytest.mark.parametrize(
    "shape",
    ["gemma4-26b-a4b --experts 32", "gemma4-26b-a4b --expert-ffn 0", "qwen35-35b-a3b --experts 32"],
)
def test_it_moves_random_layers_of_real_size_little(shape, tmp_path, precise_logits):
    options = ["--shape", *shape.split(), "--layers", 4, "--vocabulary", 2000]
    model = random_model(tmp_path / "m.gguf", *options)
    tokens = torch.randint(2000, [128], generator=torch.Generator().manual_seed(0)).tolist()
    expected = precise_logits(model, tokens)
    error = abs(logits(model, tokens) - expected).mean() / expected.std()
    model.unlink()

    print(f"mean error {error:.2%}")
    assert 0 < error < 0.025
