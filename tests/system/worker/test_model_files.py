"""Model files as users meet them: whole, split and broken."""

import subprocess

import pytest
from harness.broker import BERTHCTL
from harness.models import STORIES, TINY_MODEL, random_model


def generate(broker, model, prompt, *options):
    command = [BERTHCTL, "generate", "--model", model, "--device", "cpu", "--raw"]
    command += ["--temperature", "0", *options, prompt]
    return subprocess.run(command, env=broker.environment, capture_output=True, timeout=120)


def test_the_tiny_model_continues_its_stories(broker):
    for story in STORIES:
        prompt = " ".join(story.split()[:2])
        assert prompt + generate(broker, TINY_MODEL, prompt).stdout.decode().rstrip() == story


def test_a_split_model_gives_the_text_of_the_whole(broker, tmp_path):
    whole = random_model(tmp_path / "whole.gguf", "--tokenizer")
    split = random_model(tmp_path / "split.gguf", "--tokenizer", "--split", 3)
    other = random_model(tmp_path / "other.gguf", "--tokenizer", "--seed", 1)
    results = [
        generate(broker, model, "a", "--max-tokens", "16") for model in (whole, split, other)
    ]

    assert [result.returncode for result in results] == [0, 0, 0]
    assert results[0].stdout == results[1].stdout != results[2].stdout


def test_the_way_out_never_holds_half_a_path(broker, tmp_path):
    model = tmp_path / ("m" * (250 - len(str(tmp_path))))
    model.write_bytes(TINY_MODEL.read_bytes().replace(b"llama", b"gemma"))
    assert generate(broker, model, "a").stderr.endswith(b"llama-server --model FILE\n")


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda part: part.unlink(), "m-00002-of-00002.gguf: No such file"),
        (lambda part: part.write_bytes(part.read_bytes()[:-100]), "part 2 of 2: truncated"),
    ],
    ids=["missing", "truncated"],
)
def test_a_bad_part_is_named_and_leaves_no_lease(broker, tmp_path, spoil, cause):
    model = random_model(tmp_path / "m.gguf", "--tokenizer", "--split", 2)
    spoil(tmp_path / "m-00002-of-00002.gguf")
    result = generate(broker, model, "a")

    assert result.returncode != 0
    [line] = result.stderr.decode().splitlines()
    assert cause in line
    broker.wait_for(lambda status: not status["leases"])
