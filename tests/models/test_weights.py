"""Stored weights against the gguf package, and files that llama.cpp's tools wrote."""

import gguf
import numpy
import pytest
from harness.models import TINY_MODEL, random_model
from programs import dump, llama_cpp, logits

TYPES = "F32 F16 BF16 Q4_0 Q5_0 Q5_1 Q8_0 Q4_K Q5_K Q6_K IQ4_NL IQ4_XS MXFP4"
TYPES += " Q4_1 Q2_K Q3_K IQ1_S IQ1_M IQ2_XXS IQ2_XS IQ2_S IQ3_XXS IQ3_S"


def assert_dequantises(model, tensor):
    expected = gguf.dequantize(tensor.data, tensor.tensor_type).ravel()
    # A fused multiply-add may change the last bit.
    tolerance = 1e-6 * abs(expected).max()
    numpy.testing.assert_allclose(dump(model, "--tensor", tensor.name), expected, 0, tolerance)


@pytest.mark.parametrize("name", TYPES.split())
def test_random_blocks_dequantise_as_in_the_gguf_package(tmp_path, name):
    model = random_model(tmp_path / "random.gguf", "--weights", name)
    tensor = next(t for t in gguf.GGUFReader(model).tensors if "ffn_down" in t.name)

    assert tensor.tensor_type.name == name
    assert_dequantises(model, tensor)


def test_a_real_q4_k_m_file_dequantises_as_in_the_gguf_package(smollm):
    model = smollm("Q4_K_M")
    one_of_each = {tensor.tensor_type.name: tensor for tensor in gguf.GGUFReader(model).tensors}

    assert set(one_of_each) == {"F32", "Q5_0", "Q8_0", "Q4_K", "Q6_K"}
    for tensor in one_of_each.values():
        assert_dequantises(model, tensor)


@pytest.mark.parametrize("options", [[], ["--no-tensor-first-split"]], ids=["plain", "bare-first"])
def test_a_model_split_by_llama_cpp_gives_the_same_logits(tmp_path, options):
    llama_cpp("llama-gguf-split", "--split-max-tensors", 7, *options, TINY_MODEL, tmp_path / "tiny")
    parts = sorted(tmp_path.iterdir())
    tokens = range(300, 320)

    assert len(parts) >= 3
    assert numpy.array_equal(logits(parts[-1], tokens), logits(TINY_MODEL, tokens))
