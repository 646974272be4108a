"""Each tokenizer against its makers' own, on their vocabulary."""

import base64
import functools
import json
import random
import re
from pathlib import Path

import gguf
import huggingface_hub
import pytest
import sentencepiece
import tiktoken
import tokenizers
from programs import tokenize
from tiktoken_ext import openai_public

from fixtures.models.convert import add_tokenizer, finish

LLAMA, QWEN, MISTRAL = "llama-models==0.3.0", "dashscope==2.0.2", "mistral-common==1.13.1"

# What the rules disagree on: kinds of space, case, digits, marks, scripts and contractions.
FRAGMENTS = [
    *" \t\n\r\x0b\x0c\x85\xa0\u180e\u2003\u2028\u3000\u200b\u200d\ufeff",
    *"0123456789٣Ⅷ½²'\"/.,!?-_(){}<>|#aeAEßǅʰéЖж港の한ก\u0e34\u0301क\u093f⚓🚢",
    *["  ", "    ", "\n\n", "\r\n", " \n", "'s", "'T", "'re", "'LL", "'d", "2024", "...", "//"],
    *[" the", "The", " harbour", "HTTP", "Server", "camelCase", " naïve", " Привет", "日本語"],
]


def awkward_text():
    return "".join(random.Random(0).choices(FRAGMENTS, k=100_000))


def write_vocabulary(path, add_keys):
    writer = gguf.GGUFWriter(path, "llama")
    add_keys(writer)
    finish(writer)
    return path


def add_ranks(writer, split_rule, ranks):
    """tiktoken joins whichever neighbours make the token of lowest rank. List those as merges."""
    characters = gguf.vocab.bytes_to_unicode()
    spelling = {token: "".join(characters[byte] for byte in token) for token in ranks}
    merges = sorted(
        (rank, ranks[token[:i]], f"{spelling[token[:i]]} {spelling[token[i:]]}")
        for token, rank in ranks.items()
        for i in range(1, len(token))
        if token[:i] in ranks and token[i:] in ranks
    )

    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre(split_rule)
    writer.add_token_list(list(spelling.values()))
    writer.add_token_types([gguf.TokenType.NORMAL] * len(ranks))
    writer.add_token_merges([merge for _, _, merge in merges])


def read_published(published_file, split_rule):
    """The pattern, and the tokens in base64 in order of rank."""
    if split_rule == "tekken":
        tekken = json.loads(published_file(MISTRAL, "mistral_common/data/tekken_240911.json"))
        return tekken["config"]["pattern"], [entry["token_bytes"] for entry in tekken["vocab"]]

    package, source, table = {
        "llama-bpe": (LLAMA, "models/llama3/tokenizer.py", "models/llama3/tokenizer.model"),
        "qwen2": (
            QWEN,
            "dashscope/tokenizers/qwen_tokenizer.py",
            "dashscope/resources/qwen.tiktoken",
        ),
    }[split_rule]
    pattern = re.search(r'(?i)pat_str = r"+([^"]+)"', published_file(package, source).decode())[1]
    return pattern, published_file(package, table).split()[::2]


@pytest.fixture(scope="module")
def rebuilt(published_file, tmp_path_factory):
    """A function from a split rule to its published vocabulary, as GGUF and in tiktoken."""

    @functools.cache
    def rebuild(split_rule):
        pattern, tokens = read_published(published_file, split_rule)
        ranks = {base64.b64decode(token): rank for rank, token in enumerate(tokens)}
        path = tmp_path_factory.mktemp(split_rule) / "vocabulary.gguf"
        return (
            write_vocabulary(path, lambda writer: add_ranks(writer, split_rule, ranks)),
            tiktoken.Encoding(
                split_rule, pat_str=pattern, mergeable_ranks=ranks, special_tokens={}
            ),
        )

    return rebuild


@pytest.mark.parametrize(
    "name",
    [
        "bert-bge",
        "command-r",
        "gemma-4",
        "gpt-2",
        "llama-bpe",
        "llama-spm",
        "mpt",
        "phi-3",
        "qwen2",
        "qwen35",
        "refact",
        "starcoder",
    ],
)
def test_llama_cpp_vectors_match(llama_cpp_models, name):
    model = llama_cpp_models / f"ggml-vocab-{name}.gguf"
    separator = "\n__ggml_vocab_test__\n"
    inputs = Path(f"{model}.inp").read_bytes().decode().removesuffix(separator).split(separator)
    outputs = Path(f"{model}.out").read_text().splitlines()
    assert [tokenize(model, text) for text in inputs] == [
        list(map(int, line.split())) for line in outputs
    ]


def test_the_gpt_4o_rule_matches_tiktoken(rebuilt, tmp_path, monkeypatch):
    """With tiktoken's own pattern for it, on Tekken's vocabulary, whose words also have cases."""
    ranks = rebuilt("tekken")[1]._mergeable_ranks
    monkeypatch.setattr(openai_public, "load_tiktoken_bpe", lambda *_, **__: ranks)
    reference = tiktoken.Encoding(**openai_public.o200k_base() | {"special_tokens": {}})
    model = write_vocabulary(tmp_path / "v.gguf", lambda writer: add_ranks(writer, "gpt-4o", ranks))
    assert tokenize(model, awkward_text()) == reference.encode(awkward_text())


@pytest.mark.parametrize("split_rule", ["llama-bpe", "qwen2", "tekken"])
def test_awkward_text_matches_tiktoken(rebuilt, split_rule):
    model, reference = rebuilt(split_rule)
    assert tokenize(model, awkward_text()) == reference.encode(awkward_text())


@pytest.mark.parametrize(
    ("name", "split_rule"),
    [("openai-community/gpt2", "gpt-2"), ("HuggingFaceTB/SmolLM2-135M-Instruct", "smollm")],
)
def test_awkward_text_matches_the_tokenizers_package(tmp_path, name, split_rule):
    published = Path(huggingface_hub.hf_hub_download(name, "tokenizer.json"))
    model = write_vocabulary(
        tmp_path / "vocabulary.gguf",
        lambda writer: add_tokenizer(writer, published.parent, split_rule),
    )
    reference = tokenizers.Tokenizer.from_file(str(published))
    assert tokenize(model, awkward_text()) == reference.encode(awkward_text()).ids


def test_awkward_text_matches_sentencepiece(published_file, tmp_path):
    reference = sentencepiece.SentencePieceProcessor(
        model_proto=published_file(MISTRAL, "mistral_common/data/tokenizer.model.v1")
    )
    ids = range(reference.vocab_size())

    def type_of(i):
        if reference.is_unknown(i):
            return gguf.TokenType.UNKNOWN
        if reference.is_control(i):
            return gguf.TokenType.CONTROL
        return gguf.TokenType.BYTE if reference.is_byte(i) else gguf.TokenType.NORMAL

    def add_keys(writer):
        writer.add_tokenizer_model("llama")
        writer.add_token_list(list(map(reference.id_to_piece, ids)))
        writer.add_token_scores(list(map(reference.get_score, ids)))
        writer.add_token_types(list(map(type_of, ids)))

    model = write_vocabulary(tmp_path / "vocabulary.gguf", add_keys)
    assert tokenize(model, awkward_text()) == reference.encode(awkward_text())
