"""The newer families on the real runtime, against transformers' continuations."""

import os

from harness.references import assert_continues, each_reference
from real_rocm import rocm_env

# `waves` takes about as long again as the machine code, so it is run only by hand.
RUN = os.environ.get("BERTH_FAMILIES_RUN", "code")


@each_reference
def test_greedy_tokens_and_top_logits_match_transformers(host, name):
    env = host.env | rocm_env(run=RUN, units=2, wait="sleep")
    assert_continues(name, "hip", env)
