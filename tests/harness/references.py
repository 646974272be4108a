"""Small models that llama.cpp's converter made, with transformers' greedy continuations of each.

They are in $BERTH_TEST_DATA/models, and the tests that need them are skipped without it.
"""

import json
import os
import subprocess
from array import array
from pathlib import Path

FOLDER = Path(os.environ.get("BERTH_TEST_DATA", ""), "models")
INDEX = FOLDER / "expected.json"
REFERENCES = json.loads(INDEX.read_text(encoding="utf-8"))["models"] if INDEX.exists() else {}

# transformers computes in F32, while the KV cache and a GPU's tiles are F16. This limit is a share
# of the standard deviation of the logits.
TOP_LOGIT_ERROR_MAX = 0.03


def continuation(name, case, device, env=None):
    """Prefill the prompt and decode the reply. Return the best tokens and the worst error."""
    n_prompt, n_reply = len(case["prompt_ids"]), len(case["ids"])
    tokens = case["prompt_ids"] + case["ids"][:-1]
    program = Path(os.environ["BERTH_BUILD"], "tests/model-dump")
    output = subprocess.check_output(
        [program, "--model", FOLDER / name, "--device", device, "--decode-from", str(n_prompt)],
        input=array("i", tokens).tobytes(),
        env=os.environ | (env or {}),
    )

    logits = array("f", output)
    size = len(logits) // len(tokens)
    rows = [logits[i * size : (i + 1) * size] for i in range(len(tokens) - n_reply, len(tokens))]
    error = max(abs(max(row) - top) for row, top in zip(rows, case["top_logits"], strict=True))
    return [row.index(max(row)) for row in rows], error / case["logit_std"]
