"""Converted models of the newer families continue prompts as transformers does.

As waves they take too long for this suite, and are left to `make test-rocm`.
"""

from harness.references import assert_continues, each_reference


@each_reference
def test_greedy_tokens_and_top_logits_match_transformers(name):
    assert_continues(name, "cpu")
