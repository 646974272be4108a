"""Small models that llama.cpp's converter made, with transformers' greedy continuations of each.

They are in $BERTH_TEST_DATA/models, and the tests that need them are skipped without it.
"""

import json
import os
import subprocess
from array import array
from pathlib import Path

import pytest

FOLDER = Path(os.environ.get("BERTH_TEST_DATA", ""), "models")
INDEX = FOLDER / "expected.json"
REFERENCES = json.loads(INDEX.read_text(encoding="utf-8"))["models"] if INDEX.exists() else {}
NO_REFERENCES = [pytest.param(None, marks=pytest.mark.skip(reason="no reference models"))]
each_reference = pytest.mark.parametrize("name", list(REFERENCES) or NO_REFERENCES)

# transformers computes in F32, while the KV cache and a GPU's tiles are F16. This limit is a share
# of the standard deviation of the logits.
TOP_LOGIT_ERROR_MAX = 0.03


def reply_logits(model, tokens, n_prompt, device, env=None, wrapper=()):
    """Prefill the prompt and decode the rest. Return the logits from the prompt's last token on."""
    n_reply = len(tokens) - n_prompt + 1
    program = Path(os.environ["BERTH_BUILD"], "tests/model-dump")
    options = ["--model", model, "--device", device, "--decode-from", str(n_prompt)]
    result = subprocess.run(
        [*wrapper, program, *options, "--reply-only"],
        input=array("i", tokens).tobytes(),
        env=os.environ | (env or {}),
        capture_output=True,
    )
    assert result.returncode == 0 and b"on the CPU" not in result.stderr, result.stderr

    logits = array("f", result.stdout)
    size = len(logits) // n_reply
    return [logits[i * size : (i + 1) * size] for i in range(n_reply)]


def continuation(name, case, device, env=None, wrapper=()):
    """Return the best tokens and the worst error."""
    tokens = case["prompt_ids"] + case["ids"][:-1]
    rows = reply_logits(FOLDER / name, tokens, len(case["prompt_ids"]), device, env, wrapper)
    error = max(abs(max(row) - top) for row, top in zip(rows, case["top_logits"], strict=True))
    return [row.index(max(row)) for row in rows], error / case["logit_std"]


def assert_continues(name, device, env=None, wrapper=()):
    for case in REFERENCES[name]["cases"]:
        tokens, error = continuation(name, case, device, env, wrapper)
        print(f"{error:.2%} ", end="")
        assert tokens == case["ids"]
        assert error < TOP_LOGIT_ERROR_MAX
