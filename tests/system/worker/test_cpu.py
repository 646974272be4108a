"""Trained models give their exact text on each set of CPU kernels."""

from pathlib import Path

import pytest
from harness.models import LILY, STORIES, STORIES_260K, TINY_MODEL, needs_stories
from harness.worker import Worker

FLAGS = Path("/proc/cpuinfo").read_text().split()


def needing(name, flag):
    return pytest.param(name, marks=pytest.mark.skipif(flag not in FLAGS, reason=f"no {flag} here"))


each_set = pytest.mark.parametrize(
    "kernels", ["portable", needing("avx2", "avx2"), needing("avx512", "avx512_vnni")]
)


def continuation(model, kernels, prompt):
    with Worker(model, {"BERTH_CPU_KERNELS": kernels}) as worker, worker.api() as api:
        request = {"prompt": prompt, "temperature": 0, "max_tokens": 60}
        return api.ask("/v1/completions", request)["choices"][0]["text"]


@each_set
@needs_stories
def test_float_weights_of_odd_widths(kernels):
    assert continuation(STORIES_260K, kernels, "Once upon a time").startswith(LILY)


@each_set
def test_quantised_weights(kernels):
    prompt = " ".join(STORIES[0].split()[:8])
    text = continuation(TINY_MODEL, kernels, prompt)
    assert len(text) > 40 and STORIES[0].startswith(prompt + text)
