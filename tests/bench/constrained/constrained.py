"""Tokens a second under a grammar, beside free decoding by the same worker.

Random weights are the hard case. A trained model nearly always prefers a token that the grammar
allows, and this one seldom does, so the sampler must often read all the logits.
"""

import argparse
import statistics
import tempfile
from pathlib import Path

from harness.models import random_model
from harness.worker import WEATHER_TOOL, Worker, user

VOCABULARY = 151_936  # Qwen3's
SAMPLINGS = {"greedy": {"temperature": 0}, "defaults": {}}

RECORD = {
    "type": "object",
    "properties": {
        "id": {"type": "string", "format": "uuid"},
        "name": {"type": "string", "maxLength": 40},
        "kind": {"enum": ["ferry", "tanker", "trawler"]},
        "length": {"type": "number", "minimum": 1, "maximum": 400},
        "arrived": {"type": "string", "format": "date"},
        "code": {"type": "string", "pattern": "^[A-Z]{3}-[0-9]{4}$"},
        "moored": {"type": "boolean"},
        "notes": {"type": "string", "maxLength": 200},
    },
    "additionalProperties": False,
}
RECORD["required"] = list(RECORD["properties"])


def answer_of(schema):
    """So many values that the reply cannot end before max_tokens."""
    many = {"type": "array", "items": schema, "minItems": 1000}
    return {"response_format": {"type": "json_schema", "json_schema": {"schema": many}}}


CONSTRAINTS = {
    "free": {},
    "tools offered": {"tools": [WEATHER_TOOL]},
    "strings": answer_of({"type": "string"}),
    "records": answer_of(RECORD),
}


def rate(api, options, seed, body):
    body = body | {"messages": [user("Hello")], "max_tokens": options.tokens, "ignore_eos": True}
    timings = api.chat(body | {"seed": seed})["timings"]
    assert timings["predicted_n"] == options.tokens
    return timings["predicted_per_second"]


def measure(api, options):
    """The constraints take turns, so that a drift in the clocks affects them all alike."""
    for label, sampling in SAMPLINGS.items():
        rounds = [
            {name: rate(api, options, seed, sampling | body) for name, body in CONSTRAINTS.items()}
            for seed in range(options.repeats + 1)
        ][1:]
        rates = {name: statistics.median(r[name] for r in rounds) for name in CONSTRAINTS}
        for name, speed in rates.items():
            extra_usec = 1e6 / speed - 1e6 / rates["free"]
            print(
                f"{label + ', ' + name:26}{speed:9.1f} tokens/s {speed / rates['free']:7.1%}"
                f" {extra_usec:+8.0f} us a token",
                flush=True,
            )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", type=Path, help="a chat model; by default, random weights")
    parser.add_argument("--shape", help="of the random model: 8b on a GPU, and small on the CPU")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--tokens", type=int, default=256)
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    shape = options.shape or ("small" if options.device == "cpu" else "8b")

    with tempfile.TemporaryDirectory() as folder:
        flags = ["--shape", shape, "--vocabulary", VOCABULARY, "--weights", "Q4_K_M", "--tokenizer"]
        model = options.model or random_model(Path(folder, f"{shape}.gguf"), *flags)
        with Worker(model, device=options.device, speculate="off") as worker, worker.api() as api:
            print(f"{model.name} on {worker.outcome['device']}", flush=True)
            measure(api, options)


if __name__ == "__main__":
    main()
