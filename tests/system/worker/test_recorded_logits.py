"""Each architecture against logits that transformers computed from the same weights."""

import json
import os
import statistics
import subprocess
from array import array

import pytest
from harness.hip import BUILD, hip_env, needs_hip
from harness.models import FOLDER, random_model

RECORDED = json.loads((FOLDER.parent / "logits.json").read_text(encoding="utf-8"))["models"]

# transformers computes in F32, while the worker's KV cache is F16. Both limits are shares of the
# standard deviation of the logits.
MEAN_ERROR_MAX = 0.001
WORST_ERROR_MAX = 0.01


@pytest.mark.parametrize("device", ["cpu", pytest.param("hip", marks=needs_hip)])
@pytest.mark.parametrize("options", [[], ["--stepwise"]], ids=["prefill", "decode"])
@pytest.mark.parametrize("architecture", RECORDED)
def test_logits_match_transformers(architecture, options, device, tmp_path):
    recorded = RECORDED[architecture]
    model = random_model(tmp_path / "m.gguf", *recorded["options"].split())
    output = subprocess.check_output(
        [BUILD / "tests/model-dump", "--model", model, "--device", device, *options],
        input=array("i", map(int, recorded["tokens"].split())).tobytes(),
        env=os.environ | hip_env(),
    )

    expected = [float(logit) for row in recorded["logits"] for logit in row.split()]
    spread = statistics.pstdev(expected)
    errors = [abs(a - b) / spread for a, b in zip(array("f", output), expected, strict=True)]
    assert statistics.mean(errors) < MEAN_ERROR_MAX
    assert max(errors) < WORST_ERROR_MAX
