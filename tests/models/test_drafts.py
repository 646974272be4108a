"""Guessing by lookup, on real weights."""

import pytest
from harness.worker import Worker, user

CODE = """def mean(values):
    total = 0
    for value in values:
        total += value
    return total / len(values)
"""
REQUESTS = {
    "editing": f"Add a docstring to this function, and show all of it.\n```python\n{CODE}```",
    "new prose": "Why is the sky blue?",
}


def ask(model, speculate, request):
    with Worker(model, speculate=speculate) as worker, worker.api() as api:
        reply = api.chat({"messages": [user(request)], "temperature": 0, "max_tokens": 96})
    return reply["choices"][0]["message"]["content"], reply["timings"]


@pytest.mark.parametrize("name", REQUESTS)
def test_guesses_change_no_greedy_text(smollm, name):
    text, timings = ask(smollm("F16"), "auto", REQUESTS[name])

    kept, guessed = timings["draft_n_accepted"], timings["draft_n"]
    print(f"{name}: {kept} of {guessed} guesses kept, in {timings['predicted_n']} tokens")
    assert text == ask(smollm("F16"), "off", REQUESTS[name])[0]
    assert kept > 0 or name != "editing"
