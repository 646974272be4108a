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
