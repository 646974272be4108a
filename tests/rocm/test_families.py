"""The newer families on the real runtime, against transformers' continuations."""

from harness.references import ALL_CASES, SHORTEST_CASE, assert_continues, each_reference
from real_rocm import rocm_env


@each_reference
def test_greedy_tokens_and_top_logits_match_transformers(host, name):
    assert_continues(name, ALL_CASES, "hip", host.env | rocm_env(run="waves"))


@each_reference
def test_code(host, name):
    assert_continues(name, SHORTEST_CASE, "hip", host.env | rocm_env(run="code"))
