"""A conversation's KV cache across a yield, and the worker's options through the broker."""

import stat

import pytest
from harness.host import open_files
from harness.models import random_model

PROMPT = [1] + [5 + n * 7 % 200 for n in range(300)]


def start(serve, tmp_path, *flags, arch="llama", cache_home="cache"):
    model = random_model(tmp_path / "m.gguf", "--arch", arch, "--weights", "F32", "--tokenizer")
    env = {"XDG_CACHE_HOME": str(tmp_path / cache_home)}
    return serve(None, "--model", model, "--device", "cpu", *flags, env=env)


def complete(gateway, prompt=PROMPT):
    """Returns the text, and how many of the prompt's tokens were not evaluated."""
    body = {"prompt": prompt, "temperature": 0, "max_tokens": 8, "ignore_eos": True}
    reply = gateway.ask("/v1/completions", body)
    return reply["choices"][0]["text"], reply["usage"]["prompt_tokens_details"]["cached_tokens"]


def run_a_job(rig):
    job = rig.waiter("--priority", "foreground")
    job.ready()
    job.finish()


def cache_files(gateway, tmp_path):
    files = open_files(gateway.pid)
    return [link for link, file in files.items() if file.is_relative_to(tmp_path / "cache")]


@pytest.mark.parametrize("arch", ["llama", "qwen35"])
def test_a_conversation_survives_jobs_and_other_requests_between_them(rig, serve, tmp_path, arch):
    gateway = start(serve, tmp_path, arch=arch)
    text, _ = complete(gateway)
    run_a_job(rig)
    assert complete(gateway, PROMPT[::-1])[1] == 0
    run_a_job(rig)

    again, n_cached = complete(gateway)
    assert again == text and n_cached >= 256
    (file,) = cache_files(gateway, tmp_path)
    assert (stat.S_IMODE(file.stat().st_mode), file.stat().st_nlink) == (0o600, 0)


def test_a_damaged_file_costs_only_time(rig, serve, tmp_path):
    gateway = start(serve, tmp_path)
    text, _ = complete(gateway)
    run_a_job(rig)
    with open(*cache_files(gateway, tmp_path), "r+b") as file:
        file.seek(5000)
        file.write(b"damage")
    assert complete(gateway) == (text, 0)


def test_it_can_be_switched_off(rig, serve, tmp_path):
    gateway = start(serve, tmp_path, "--saved-cache", "0")
    text, _ = complete(gateway)
    run_a_job(rig)
    assert complete(gateway) == (text, 0)
    assert not (tmp_path / "cache").exists()


def test_with_no_place_for_the_file_the_gateway_says_so_once(rig, serve, tmp_path):
    gateway = start(serve, tmp_path, cache_home="m.gguf")
    text, _ = complete(gateway)
    run_a_job(rig)
    assert complete(gateway) == (text, 0)
    assert gateway.log.count("the KV cache will not outlast a yield: cannot make") == 1


def test_the_workers_options_pass_through_the_broker(serve, tmp_path):
    gateway = start(serve, tmp_path, "--parallel", "7", "--kv-cache", "q8", "--speculate", "off")
    body = {"prompt": [1] + [5, 6] * 20, "max_tokens": 20, "logit_bias": {"5": 100}}
    assert gateway.ask("/v1/completions", body)["timings"].get("draft_n", 0) == 0

    facts = gateway.ask("/v1/models")["data"][0]["meta"]
    assert (facts["n_parallel"], facts["kv_cache"]) == (7, "q8")
