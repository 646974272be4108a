"""The newer families on the real runtime, against transformers' continuations."""

import pytest
from harness.references import REFERENCES, TOP_LOGIT_ERROR_MAX, continuation
from real_rocm import rocm_env


# Interpreting the real machine code is slow, so it gets only the shortest prompt.
@pytest.mark.parametrize(("run", "n_cases"), [("code", 1), ("waves", 3)])
@pytest.mark.parametrize("name", REFERENCES)
def test_greedy_tokens_and_top_logits_match_transformers(host, name, run, n_cases):
    for case in REFERENCES[name]["cases"][:n_cases]:
        tokens, error = continuation(name, case, "hip", host.env | rocm_env(run=run))
        assert tokens == case["ids"]
        assert error < TOP_LOGIT_ERROR_MAX
