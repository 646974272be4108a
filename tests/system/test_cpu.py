"""Trained models give their exact text on each set of CPU kernels."""

import os
from pathlib import Path

import pytest
from harness.models import STORIES, TINY_MODEL
from harness.worker import Worker

STORIES_260K = Path(os.environ.get("BERTH_TEST_DATA", ""), "stories260K.gguf")
FLAGS = Path("/proc/cpuinfo").read_text().split()


def needing(name, flag):
    return pytest.param(name, marks=pytest.mark.skipif(flag not in FLAGS, reason=f"no {flag} here"))


each_set = pytest.mark.parametrize(
    "kernels", ["portable", needing("avx2", "avx2"), needing("avx512", "avx512_vnni")]
)


def continuation(model, kernels, prompt):
    with Worker(model, {"BERTH_CPU_KERNELS": kernels}) as worker, worker.api() as api:
        request = {"prompt": prompt, "temperature": 0, "max_tokens": 40}
        return api.ask("/v1/completions", request)["choices"][0]["text"]


@each_set
@pytest.mark.skipif(not STORIES_260K.exists(), reason="no stories260K.gguf")
def test_float_weights_of_odd_widths(kernels):
    assert continuation(STORIES_260K, kernels, "Once upon a time").startswith(
        ", there was a little girl named Lily. She loved to play outside in the park. "
        "One day, she saw a big, red ball."
    )


@each_set
def test_quantised_weights(kernels):
    prompt = " ".join(STORIES[0].split()[:8])
    text = continuation(TINY_MODEL, kernels, prompt)
    assert len(text) > 40 and STORIES[0].startswith(prompt + text)
