"""Speculation as a client sees it: the same replies, and counts of the guesses in `timings`."""

import pytest
from harness.hip import hip_env, needs_hip
from harness.models import STORIES, TINY_MODEL, random_model
from harness.references import FOLDER, NO_REFERENCES, REFERENCES
from harness.worker import Worker

both_devices = pytest.mark.parametrize("device", ["cpu", pytest.param("hip", marks=needs_hip)])


def complete(model, speculate, bodies, device="cpu"):
    with (
        Worker(model, hip_env(), device=device, speculate=speculate) as worker,
        worker.api() as api,
    ):
        return [api.ask("/v1/completions", {"temperature": 0} | body) for body in bodies]


def text_of(reply):
    return reply["choices"][0]["text"]


@pytest.mark.parametrize("speculate", ["auto", "lookup"])
@pytest.mark.parametrize("stop", [[], [STORIES[0].split()[9]]], ids=["to the end", "to a stop"])
def test_a_text_that_repeats_is_guessed(speculate, stop):
    body = {"prompt": [5, 6] * 8, "max_tokens": 40, "logit_bias": {"5": 100}}
    story = {"prompt": " ".join(STORIES[0].split()[:2]), "max_tokens": 200, "stop": stop}
    plain, guessing = (complete(TINY_MODEL, mode, [body, story]) for mode in ("off", speculate))

    assert list(map(text_of, guessing)) == list(map(text_of, plain))
    assert [reply["usage"] for reply in guessing] == [reply["usage"] for reply in plain]
    assert (plain[0]["timings"]["draft_n"], plain[0]["timings"]["draft_n_accepted"]) == (0, 0)
    assert 20 < guessing[0]["timings"]["draft_n_accepted"] <= guessing[0]["timings"]["draft_n"]


@both_devices
def test_wrong_guesses_of_a_draft_block_are_taken_back(device, tmp_path):
    shape = ["--width", 64, "--ffn", 64, "--weights", "F32", "--tokenizer", "--draft-block"]
    model = random_model(tmp_path / "m.gguf", "--arch", "qwen35", *shape)
    bodies = [{"prompt": list(range(5, 17)), "max_tokens": 8}]
    (plain,), (guessing,) = complete(model, "off", bodies), complete(model, "mtp", bodies, device)

    assert text_of(guessing) == text_of(plain)
    assert guessing["timings"]["draft_n"] > 7


@both_devices
@pytest.mark.parametrize(
    "name", [n for n, model in REFERENCES.items() if "mtp" in model["cases"][0]] or NO_REFERENCES
)
def test_a_draft_block_guesses_as_the_reference_does(name, device):
    cases = REFERENCES[name]["cases"][: 1 if device == "hip" else None]
    bodies = [{"prompt": case["prompt_ids"], "max_tokens": len(case["ids"])} for case in cases]

    for case, reply in zip(cases, complete(FOLDER / name, "mtp", bodies, device), strict=True):
        assert text_of(reply).strip() == case["text"].strip()
        assert reply["timings"]["draft_n_accepted"] == case["mtp"]["accepted_at_depth_3"]


def test_mtp_is_refused_for_a_model_with_no_draft_block():
    with Worker(TINY_MODEL, speculate="mtp") as worker:
        assert "it has no draft block" in worker.outcome["reason"]
