"""A real model under a lease, through berthd and berthctl on a simulated host."""

import subprocess

import pytest
import transformers
from harness.broker import BERTHCTL

QUESTION = "What is the capital of France?"


def generate(broker, model):
    options = ["--model", model, "--device", "cpu", "--temperature", "0", "--max-tokens", "32"]
    command = [BERTHCTL, "generate", *options, QUESTION]
    return subprocess.check_output(command, env=broker.environment, text=True).strip()


@pytest.mark.parametrize("mix", ["Q8_0", "Q4_K_M"])
def test_smollm_answers_a_question_and_the_lease_is_freed(broker, smollm, mix):
    assert "Paris" in generate(broker, smollm(mix))
    assert broker.wait_for_event("lease.freed")["engine"] == "generate"


def test_smollm_at_f16_answers_as_in_transformers(broker, smollm, smollm_checkpoint):
    reference = transformers.pipeline("text-generation", str(smollm_checkpoint), dtype="float32")
    [result] = reference(
        [{"role": "user", "content": QUESTION}], max_new_tokens=32, do_sample=False
    )

    assert generate(broker, smollm("F16")) == result["generated_text"][-1]["content"]
