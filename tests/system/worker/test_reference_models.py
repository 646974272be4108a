"""Converted models of the newer families continue prompts as transformers does."""

import pytest
from harness.hip import hip_env, needs_hip
from harness.references import REFERENCES, TOP_LOGIT_ERROR_MAX, continuation


@pytest.mark.parametrize("device", ["cpu", pytest.param("hip", marks=needs_hip)])
@pytest.mark.parametrize("name", REFERENCES)
def test_greedy_tokens_and_top_logits_match_transformers(name, device):
    # The longer prompts take too long as waves, and are left to `make test-rocm`.
    for case in REFERENCES[name]["cases"][: 1 if device == "hip" else None]:
        tokens, error = continuation(name, case, device, hip_env())
        assert tokens == case["ids"]
        assert error < TOP_LOGIT_ERROR_MAX
