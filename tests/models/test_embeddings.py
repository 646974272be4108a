"""A real embedding model and its WordPiece tokenizer, against its makers' libraries."""

import json
import os
from pathlib import Path

import gguf
import huggingface_hub
import numpy
import pytest
import sentence_transformers
import tokenizers
from harness.worker import Worker
from programs import tokenize
from safetensors.numpy import load_file
from test_tokenizers import awkward_text

from fixtures.models.convert import finish

NAME = "sentence-transformers/all-MiniLM-L6-v2"
TEXTS = [
    "This is an example sentence",
    "Each sentence is converted",
    "Café déjà-vu, unaffable! 港の船",
    "a",
    "The tide turns at noon, and the ferry leaves the harbour soon after. " * 15,
]


def add_vocabulary(writer, folder):
    """As llama.cpp's converter spells it."""
    words = (folder / "vocab.txt").read_text(encoding="utf-8").split("\n")[:-1]
    is_marker = [word in ("[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]") for word in words]
    spellings = [word[2:] if word.startswith("##") else "▁" + word for word in words]

    writer.add_tokenizer_model("bert")
    writer.add_token_list(
        [w if m else s for w, s, m in zip(words, spellings, is_marker, strict=True)]
    )
    writer.add_token_types(
        [gguf.TokenType.CONTROL if m else gguf.TokenType.NORMAL for m in is_marker]
    )


@pytest.fixture(scope="module")
def checkpoint():
    patterns = ["*.json", "vocab.txt", "model.safetensors"]
    return Path(huggingface_hub.snapshot_download(NAME, allow_patterns=patterns))


@pytest.fixture(scope="module")
def model(checkpoint, tmp_path_factory):
    config = json.loads((checkpoint / "config.json").read_text())
    path = tmp_path_factory.mktemp("minilm") / "all-MiniLM-L6-v2-F16.gguf"
    writer = gguf.GGUFWriter(path, "bert")
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_layer_norm_eps(config["layer_norm_eps"])
    writer.add_causal_attention(False)
    writer.add_pooling_type(gguf.PoolingType.MEAN)
    add_vocabulary(writer, checkpoint)

    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.BERT, config["num_hidden_layers"])
    for name, weight in load_file(checkpoint / "model.safetensors").items():
        if not name.startswith("pooler.") and not name.endswith("position_ids"):
            exact = weight.ndim == 1 or "token_type" in name
            writer.add_tensor(
                names.get_name(name, (".weight", ".bias")),
                weight if exact else weight.astype(numpy.float16),
            )
    finish(writer)
    return path


def test_awkward_text_matches_the_tokenizers_package(checkpoint, model):
    reference = tokenizers.Tokenizer.from_file(str(checkpoint / "tokenizer.json"))
    reference.no_truncation()
    reference.no_padding()
    text = awkward_text()
    assert tokenize(model, text) == reference.encode(text, add_special_tokens=False).ids


def test_vectors_match_sentence_transformers(checkpoint, model):
    expected = sentence_transformers.SentenceTransformer(str(checkpoint), device="cpu").encode(
        TEXTS
    )
    with Worker(model, device=os.environ.get("BERTH_DEVICE", "cpu")) as worker, worker.api() as api:
        data = api.ask("/v1/embeddings", {"input": TEXTS})["data"]
    assert numpy.abs(numpy.array([item["embedding"] for item in data]) - expected).max() < 5e-4
