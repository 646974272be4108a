"""Embedding models, against vectors that transformers computed from the same weights."""

import json

import pytest
from harness.hip import hip_env, needs_hip
from harness.memory import estimated_on_the_cpu, peak_on_the_cpu
from harness.models import FOLDER, random_model
from harness.worker import Worker, user

EMBEDDINGS = "/v1/embeddings"
RECORDED = json.loads((FOLDER.parent / "embeddings.json").read_text(encoding="utf-8"))["models"]
ERROR_MAX = 0.002  # in any value of a unit vector of 32; keys and values are rounded to F16


def recorded_model(name, folder, *more):
    return random_model(folder / "m.gguf", *RECORDED[name]["options"].split(), *more)


def vectors_of(api, texts):
    data = api.ask(EMBEDDINGS, {"input": texts})["data"]
    assert [item["index"] for item in data] == list(range(len(texts)))
    return [item["embedding"] for item in data]


def assert_matches(api, name, n_copies=1):
    texts = [list(map(int, text.split())) for text in RECORDED[name]["texts"]]
    expected = [list(map(float, vector.split())) for vector in RECORDED[name]["vectors"]]
    for found, wanted in zip(vectors_of(api, texts * n_copies), expected * n_copies, strict=True):
        assert found == pytest.approx(wanted, abs=ERROR_MAX)


@pytest.mark.parametrize("device", ["cpu", pytest.param("hip", marks=needs_hip)])
@pytest.mark.parametrize("name", RECORDED)
def test_a_batch_of_texts_matches_transformers(name, device, tmp_path):
    with Worker(recorded_model(name, tmp_path), hip_env(), device=device) as worker:
        with worker.api() as api:
            assert_matches(api, name)
        assert "on the CPU" not in worker.stderr() or device == "cpu"


@pytest.mark.parametrize("name", ["nomic-bert", "qwen3"])
def test_more_texts_than_one_step_holds_come_back_in_order(name, tmp_path):
    with Worker(recorded_model(name, tmp_path)) as worker, worker.api() as api:
        assert_matches(api, name, n_copies=15)


def test_a_client_that_hangs_up_takes_its_texts_along(tmp_path):
    with Worker(recorded_model("bert", tmp_path)) as worker, worker.api() as api:
        with api.another() as quitter:
            quitter.send(EMBEDDINGS, {"input": [[5] * 80] * 2048})
            assert_matches(api, "bert")
        assert_matches(api, "bert")


def test_an_encoder_refuses_to_write_and_to_go_past_its_positions(tmp_path):
    with Worker(recorded_model("bert", tmp_path), context=4096) as worker, worker.api() as api:
        assert (
            "embedding model"
            in api.error("/v1/chat/completions", {"messages": [user("a")]})["message"]
        )
        error = api.error(EMBEDDINGS, {"input": [[5], [5] * 81]})
        assert error["code"] == "context_length_exceeded" and "is 80 tokens" in error["message"]


def test_a_qwen3_embedding_file_that_does_not_give_its_pooling_is_known_by_its_name(tmp_path):
    model = recorded_model("qwen3", tmp_path)
    name, pooling = b"\x06" + bytes(7) + b"random", b"\x12" + bytes(7) + b"qwen3.pooling_type"
    # The name gains the three bytes that the key loses.
    data = model.read_bytes().replace(name, b"\x09" + bytes(7) + b"Embedding")
    model.write_bytes(data.replace(pooling, b"\x0f" + bytes(7) + b"qwen3.something"))
    with Worker(model) as worker, worker.api() as api:
        assert_matches(api, "qwen3")


def test_the_cpu_takes_what_was_estimated(tmp_path):
    """Half of BERT-base less a toy, which takes the program itself out of the figures."""
    peaks, needs = [], []
    for width in (32, 768):
        shape = ["--width", width, "--ffn", 4 * width, "--kv-heads", 4, "--context", 512]
        shape += ["--layers", 6, "--weights", "F16", "--vocabulary", 30522]
        model = random_model(tmp_path / f"{width}.gguf", "--arch", "bert", *shape, "--tokenizer")
        peaks.append(peak_on_the_cpu(model, 512, embeds=True))
        needs.append(estimated_on_the_cpu(model, 512))
    assert needs[1] - needs[0] == pytest.approx(peaks[1] - peaks[0], rel=0.05)
