"""Time berth-worker and llama.cpp in turn, on the same file, device and threads."""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

PREFILL_TOKENS = 512
DECODE_TOKENS = 128
STARTUP_TOKENS = 16


def run_json(*command):
    result = subprocess.run(list(map(str, command)), capture_output=True, text=True, check=False)
    if result.returncode != 0:
        sys.exit(f"{command[0]} failed: {result.stderr.strip()}")
    return json.loads(result.stdout)


class Berth:
    def __init__(self, options):
        self.command = [options.build / "bin/berth-worker", "bench", "--json"]
        self.command += ["--device", options.device, "--threads", options.threads]

    def run(self, model, prefill, decode, depth, repeats):
        sizes = ["--prefill", prefill, "--decode", decode, "--depth", depth, "--repeats", repeats]
        return run_json(*self.command, "--model", model, *sizes)


class LlamaCpp:
    def __init__(self, options):
        self.command = [options.llama_bench, "-o", "json", "-t", options.threads]
        self.command += ["-ngl", 0] if options.device == "cpu" else ["-ngl", 999, "-fa", 1]

    def run(self, model, prefill, decode, depth, repeats):
        sizes = ["-p", prefill, "-n", decode, "-d", depth, "-r", repeats]
        if prefill == STARTUP_TOKENS:
            sizes.append("--no-warmup")
        return {
            "prefill_tps" if row["n_prompt"] else "decode_tps": statistics.median(row["samples_ts"])
            for row in run_json(*self.command, "-m", model, *sizes)
        }


def whole_process_ms(engine, model):
    """llama-bench does not time its start-up, so both are timed from outside, exit included."""
    start = time.monotonic()
    engine.run(model, STARTUP_TOKENS, 0, 0, 1)
    return (time.monotonic() - start) * 1000


def measure(engine, model, options):
    figures = engine.run(model, PREFILL_TOKENS, DECODE_TOKENS, 0, options.repeats)
    if options.depth:
        deep = engine.run(model, 0, DECODE_TOKENS, options.depth, options.repeats)
        figures["deep_decode_tps"] = deep["decode_tps"]
    figures["process_ms"] = statistics.median(whole_process_ms(engine, model) for _ in range(3))
    return figures


def medians(rounds):
    return {
        key: statistics.median(r[key] for r in rounds) if isinstance(value, float) else value
        for key, value in rounds[0].items()
    }


def compare(model, options):
    our_rounds, their_rounds = [], []
    for _ in range(options.rounds):
        our_rounds.append(measure(Berth(options), model, options))
        their_rounds.append(
            measure(LlamaCpp(options), model, options) if options.llama_bench else {}
        )
    ours, theirs = medians(our_rounds), medians(their_rounds)

    print(f"\n{model.name} on {ours['device_name']}, {options.threads} threads")
    print(f"{'':36}{'berth':>10}{'llama.cpp':>11}{'ratio':>8}")
    for key, label in {
        "prefill_tps": f"prefill of {PREFILL_TOKENS}, tokens/s",
        "decode_tps": "decode, tokens/s",
        "deep_decode_tps": f"decode at depth {options.depth}, tokens/s",
        "process_ms": f"load, {STARTUP_TOKENS} tokens and exit, ms",
        "startup_ms": "start to first token, ms",
    }.items():
        if key in ours:
            peer = f"{theirs[key]:11.1f}{ours[key] / theirs[key]:7.2f}x" if key in theirs else ""
            print(f"{label:36}{ours[key]:10.1f}{peer}")
    print(
        f"decode reads {ours['decode_bytes_per_second'] / 1e9:.1f} GB/s, "
        f"{ours['bandwidth_share']:.0%} of a plain read",
        flush=True,
    )


def parse_arguments():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build", type=Path, default=Path("build"))
    parser.add_argument("--llama-bench", help="the peer, built for the same device")
    parser.add_argument("--device", choices=["auto", "hip", "cuda", "cpu"], default="auto")
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--depth", type=int, default=0, help="also decode this deep in the context")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument(
        "--rounds", type=int, default=1, help="take turns this often, where the host's speed drifts"
    )
    parser.add_argument(
        "models",
        nargs="*",
        default=["1b:Q4_K_M"],
        help="GGUF files, or SHAPE:WEIGHTS for random ones: 1b:Q4_K_M (the default), 8b:Q8_0",
    )
    return parser.parse_args()


def main():
    options = parse_arguments()
    if options.device == "auto":
        options.device = run_json(options.build / "bin/berth-worker", "info", "--json")["device"]
    if not options.llama_bench:
        print("No peer: set LLAMA_BENCH to a llama-bench built for this machine.")

    for name in options.models:
        if Path(name).exists() or ":" not in name:
            compare(Path(name), options)
            continue
        shape, weights = name.split(":", 1)
        with tempfile.TemporaryDirectory(dir=options.build) as folder:
            model = Path(folder, f"random-{shape}-{weights}.gguf")
            generate = [options.build / "fixtures/random-model", "--shape", shape]
            subprocess.run(
                [*generate, "--weights", weights, model], check=True, stdout=subprocess.DEVNULL
            )
            compare(model, options)


if __name__ == "__main__":
    main()
