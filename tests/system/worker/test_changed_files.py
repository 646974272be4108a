"""Model files that are not all there yet, or that change while they are loaded."""

import http.client
import os
import shutil

import pytest
from harness.models import EXCHANGES, TINY_MODEL, random_model
from harness.worker import Worker, asking

ROW_BYTES = 256 * 2
UP_BYTES = 512 * ROW_BYTES
# In a file of the default shape at F16, the last three tensors are the gate, up and down matrices.
DOWN, UP = -UP_BYTES, -2 * UP_BYTES


def outcome_with_zeros(path, start, size):
    """`start` counts from the file's end."""
    model = random_model(path, "--weights", "F16", "--tokenizer")
    with model.open("r+b") as file:
        file.seek(start, os.SEEK_END)
        file.write(bytes(size))
    with Worker(model) as worker:
        return worker.outcome


@pytest.mark.parametrize(
    ("start", "size"),
    [(UP, 2 * UP_BYTES), (UP + 20_000, 16_384), (-9000, 9000), (UP, UP_BYTES)],
    ids=["two matrices", "a piece", "the end", "one matrix"],
)
def test_a_gap_of_zeros_is_refused(tmp_path, start, size):
    outcome = outcome_with_zeros(tmp_path / "m.gguf", start, size)
    assert (outcome["op"], outcome["code"]) == ("failed", "model")
    assert "blk.1.ffn_" in outcome["reason"] and "download is unfinished" in outcome["reason"]


@pytest.mark.parametrize(
    ("start", "size"),
    [(DOWN - 64 * ROW_BYTES, 64 * ROW_BYTES), (UP + ROW_BYTES, 32 * ROW_BYTES), (DOWN, UP_BYTES)],
    ids=["padding", "unused rows", "a layer that is switched off"],
)
def test_zeros_that_published_models_have_are_taken(tmp_path, start, size):
    assert outcome_with_zeros(tmp_path / "m.gguf", start, size)["op"] == "ready"


def test_a_file_with_only_its_header_is_refused(tmp_path):
    with Worker(random_model(tmp_path / "m.gguf", "--tokenizer", "--sparse")) as worker:
        assert "download is unfinished" in worker.outcome["reason"]


def test_a_worker_whose_file_is_overwritten_says_so_and_answers_nothing(tmp_path):
    model = shutil.copy(TINY_MODEL, tmp_path / "m.gguf")
    os.utime(model, (0, 0))
    with Worker(model) as worker, worker.api() as api:
        shutil.copyfile(TINY_MODEL, model)
        with pytest.raises((ConnectionError, http.client.HTTPException)):
            api.chat(asking("berth"))
        failure = worker.receive()
        assert (failure["op"], failure["code"]) == ("failed", "changed")
        assert "overwritten" in failure["reason"] and worker.process.wait() == 1


def test_a_file_that_is_renamed_over_the_loaded_one_changes_nothing(tmp_path):
    model = shutil.copy(TINY_MODEL, tmp_path / "m.gguf")
    with Worker(model) as worker, worker.api() as api:
        random_model(tmp_path / "new.gguf").rename(model)
        assert api.answer("berth") == EXCHANGES["berth"]["answer"]
