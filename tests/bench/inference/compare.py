"""Time berth-worker and llama.cpp in turn, on the same file, device and threads."""

import argparse
import json
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

DECODE_TOKENS = 128
STARTUP_TOKENS = 16
ROWS_HELP = """what to time, between commas: decode, decode=N for N sequences, prefill=N for N
tokens, any of those with @DEPTH, and start (%(default)s)"""


class Row(NamedTuple):
    work: str
    count: int
    depth: int

    def __str__(self):
        label = {
            "decode": "decode" + f" of {self.count} sequences" * (self.count > 1),
            "prefill": f"prefill of {self.count}",
            "start": f"load, {STARTUP_TOKENS} tokens and exit, ms",
        }[self.work]
        return label + f" at depth {self.depth}" * (self.depth > 0)


def parse_rows(text):
    rows = []
    for word in text.split(","):
        match = re.fullmatch(r"(decode|prefill|start)(?:=([1-9]\d*))?(?:@(\d+))?", word)
        if not match:
            raise argparse.ArgumentTypeError(f"{word!r} is no row")
        rows.append(Row(match[1], int(match[2] or 1), int(match[3] or 0)))
    return rows


def run(*command):
    result = subprocess.run(list(map(str, command)), capture_output=True, text=True, check=False)
    if result.returncode != 0:
        sys.exit(f"{command[0]} failed: {result.stderr.strip()}")
    return result.stdout


def run_json(*command):
    return json.loads(run(*command))


class Berth:
    def __init__(self, options, model):
        self.command = [options.build / "bin/berth-worker", "bench", "--json", "--model", model]
        self.command += ["--device", options.device, "--threads", options.threads]
        self.reports = {}

    def rate(self, row, repeats):
        sizes = ["--prefill", row.count, "--decode", 0]
        if row.work == "decode":
            sizes = ["--prefill", 0, "--decode", DECODE_TOKENS, "--sequences", row.count]
        self.reports[row] = run_json(
            *self.command, *sizes, "--depth", row.depth, "--repeats", repeats
        )
        return self.reports[row][f"{row.work}_tps"]

    def rates(self, rows, repeats):
        return {row: self.rate(row, repeats) for row in rows}

    def start(self):
        self.rate(Row("prefill", STARTUP_TOKENS, 0), 1)


class LlamaCpp:
    """llama-batched-bench must lie beside llama-bench."""

    def __init__(self, options, model):
        self.program = Path(options.llama_bench)
        self.flags = ["-m", model, "-t", options.threads]
        self.flags += ["-ngl", 0] if options.device == "cpu" else ["-ngl", 999, "-fa", 1]

    def rates(self, rows, repeats):
        """Loading a large model takes longer than timing it, so rows that are alike share a run."""
        groups = defaultdict(list)
        for row in rows:
            together = row.work == "decode" and row.count > 1
            groups[self.batch_rates if together else self.single_rates, row.depth].append(row)
        return {
            row: rate
            for (measure, depth), group in groups.items()
            for row, rate in measure(group, depth, repeats).items()
        }

    def single_rates(self, rows, depth, repeats, *flags):
        prompts = ",".join(str(row.count) for row in rows if row.work == "prefill") or 0
        n_decoded = DECODE_TOKENS * (Row("decode", 1, depth) in rows)
        sizes = ["-p", prompts, "-n", n_decoded, "-d", depth, "-r", repeats]
        return {
            Row("prefill" if r["n_prompt"] else "decode", r["n_prompt"] or 1, depth): (
                statistics.median(r["samples_ts"])
            )
            for r in run_json(self.program, *self.flags, "-o", "json", *sizes, *flags)
        }

    def batch_rates(self, rows, depth, repeats):
        counts = [row.count for row in rows]
        sizes = ["-npp", depth + 1, "-ntg", DECODE_TOKENS]
        sizes += ["-npl", ",".join(map(str, counts * repeats))]
        sizes += ["-c", max(counts) * (depth + 2 * DECODE_TOKENS), "--output-format", "jsonl"]
        output = run(self.program.with_name("llama-batched-bench"), *self.flags, *sizes)
        speeds = list(map(float, re.findall(r'"speed_tg": ([\d.]+)', output)))
        return {row: statistics.median(speeds[i :: len(rows)]) for i, row in enumerate(rows)}

    def start(self):
        self.single_rates([Row("prefill", STARTUP_TOKENS, 0)], 0, 1, "--no-warmup")


def whole_process_ms(engine):
    """llama-bench does not time its start-up, so both are timed from outside, exit included."""
    start = time.monotonic()
    engine.start()
    return (time.monotonic() - start) * 1000


def measure(engine, options):
    figures = engine.rates([row for row in options.rows if row.work != "start"], options.repeats)
    for row in options.rows:
        if row.work == "start":
            figures[row] = statistics.median(whole_process_ms(engine) for _ in range(3))
    return figures


def compare(model, options):
    berth = Berth(options, model)
    engines = [berth] + ([LlamaCpp(options, model)] if options.llama_bench else [])

    print(f"\n{model.name}, {options.threads} threads; rates are tokens a second")
    print(f"{'':36}{'berth':>10}{'llama.cpp':>11}{'ratio':>8}")
    rounds = [[measure(engine, options) for engine in engines] for _ in range(options.rounds)]
    for row in options.rows:
        ours, *theirs = (statistics.median(r[i][row] for r in rounds) for i in range(len(engines)))
        peer = f"{theirs[0]:11.1f}{ours / theirs[0]:7.2f}x" if theirs else ""
        print(f"{row!s:36}{ours:10.1f}{peer}", flush=True)

    if report := berth.reports.get(Row("decode", 1, 0)):
        print(
            f"on {report['device_name']}, decode reads "
            f"{report['decode_bytes_per_second'] / 1e9:.1f} GB/s, "
            f"{report['bandwidth_share']:.0%} of a plain read; "
            f"start to first token takes {report['startup_ms']:.0f} ms",
            flush=True,
        )


def parse_arguments():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build", type=Path, default=Path("build"))
    parser.add_argument("--llama-bench", help="the peer, built for the same device")
    parser.add_argument("--device", choices=["auto", "hip", "cuda", "cpu"], default="auto")
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument(
        "--rows", type=parse_rows, default="decode,decode=8,prefill=512,start", help=ROWS_HELP
    )
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument(
        "--rounds", type=int, default=1, help="take turns this often, where the host's speed drifts"
    )
    parser.add_argument(
        "models",
        nargs="*",
        default=["1b:Q4_K_M"],
        help="GGUF files, or SHAPE:WEIGHTS for random ones, with any options of random-model: "
        "1b:Q4_K_M (the default), 8b:Q8_0:heads=16",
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
        shape, weights, *changes = name.split(":")
        with tempfile.TemporaryDirectory(dir=options.build) as folder:
            model = Path(folder, f"random-{name.replace(':', '-')}.gguf")
            generate = [options.build / "fixtures/random-model", "--shape", shape]
            run(*generate, "--weights", weights, *(f"--{c}" for c in changes), model)
            compare(model, options)


if __name__ == "__main__":
    main()
