"""The models that tests run: the committed tiny one, what it has learnt, and random ones."""

import json
import os
import subprocess
from pathlib import Path

import pytest

FOLDER = Path(__file__).resolve().parents[2] / "fixtures/models/tiny"
TINY_MODEL = FOLDER / "tiny.gguf"

# Greedy decoding gives all of this exactly.
LESSONS = json.loads((FOLDER / "lessons.json").read_text(encoding="utf-8"))
# By name. Each has a "question", and an "answer" or the arguments of "calls" to its "tool". Some
# have "reasoning", a "role" other than the user's, or come "after" another exchange.
EXCHANGES = LESSONS["exchanges"]
# The first two words of each, as a raw prompt, bring the rest and then the end of the text.
STORIES = LESSONS["stories"]
# The usual answer to any other question.
FALLBACK = LESSONS["fallback"]

STORIES_260K = Path(os.environ.get("BERTH_TEST_DATA", ""), "stories260K.gguf")
# As llama.cpp and llama2.c go on from "Once upon a time".
LILY = (
    ", there was a little girl named Lily. She loved to play outside in the park. One day, she saw"
    " a big, red ball. She wanted to play with it,"
)
needs_stories = pytest.mark.skipif(not STORIES_260K.exists(), reason="no stories260K.gguf")


def random_model(path, *options):
    """Write a model with seeded random weights, and return the path of its first file."""
    program = Path(os.environ["BERTH_BUILD"], "fixtures/random-model")
    output = subprocess.check_output([program, *map(str, options), path], text=True)
    return Path(output.rstrip("\n"))


# Each family's real layers, heads and state, with few enough layers and experts to be quick.
CUT_SHAPES = {
    "qwen35": "--shape qwen35-0.8b --layers 8 --draft-block",
    "qwen35moe": "--shape qwen35-35b-a3b --layers 4 --experts 32",
    "qwen3next": "--shape qwen3next-80b-a3b --layers 4 --experts 32",
    "gemma4": "--shape gemma4-31b --layers 2",
    "gemma4-e": "--shape gemma4-e2b --layers 10 --sharing-layers 5",
    "gemma4-moe": "--shape gemma4-26b-a4b --layers 6 --experts 12",
    "gpt-oss": "--shape gpt-oss-20b --layers 2 --experts 12",
    "bert": "--shape minilm-l6 --weights F16",
    "nomic-bert": "--shape nomic-embed --weights Q8_0",
    "gemma-embedding": "--shape embeddinggemma --weights Q8_0",
    "qwen3-embedding": "--shape qwen3-embedding-0.6b --layers 8 --weights Q8_0",
}
ENCODERS = ["bert", "nomic-bert", "gemma-embedding"]


def cut_model(path, family, *options):
    words = CUT_SHAPES[family].split()
    return random_model(path, *words, "--vocabulary", 30000, "--tokenizer", *options)
