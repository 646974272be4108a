"""Tokens a second as a client of the API sees them, beside `berth-worker bench` in the same run."""

import argparse
import contextlib
import json
import statistics
import subprocess
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from harness.broker import BERTHCTL, Broker
from harness.host import BUILD, SimHost
from harness.models import random_model
from harness.worker import Api, Server

N_TOKENS = 128
SAMPLINGS = {
    "greedy": {"temperature": 0},
    "defaults": {},
    "penalty": {"presence_penalty": 0.5},
}


def benchmark_rate(broker, options):
    command = [BERTHCTL, "lease", "--quiet", "--", BUILD / "bin/berth-worker", "bench", "--json"]
    command += ["--model", options.model, "--device", options.device, "--prefill", "0"]
    command += ["--decode", str(N_TOKENS), "--repeats", str(options.repeats)]
    command += ["--sequences", str(options.clients)]
    return json.loads(subprocess.check_output(command, env=broker.environment))["decode_tps"]


def stream(api, sampling, token):
    body = {"prompt": [token], "max_tokens": N_TOKENS, "ignore_eos": True, **sampling}
    with api.another() as own:
        *_, last = own.stream(body, "/v1/completions")
    return last["timings"]["predicted_n"]


def stream_rate(api, sampling, n_clients):
    """From sending one-token prompts to the end of the last stream, so nothing is left out."""
    with ThreadPoolExecutor(n_clients) as pool:
        start = time.perf_counter()
        n_tokens = sum(pool.map(lambda n: stream(api, sampling, 1 + n), range(n_clients)))
        return n_tokens / (time.perf_counter() - start)


def report(name, api, options, baseline):
    stream_rate(api, {}, options.clients)
    for label, sampling in SAMPLINGS.items():
        rate = statistics.median(
            stream_rate(api, sampling, options.clients) for _ in range(options.repeats)
        )
        print(f"{name + ', ' + label:24}{rate:10.1f} tokens/s {rate / baseline:7.1%}", flush=True)


def measure(broker, options):
    baseline = benchmark_rate(broker, options)
    print(f"{'berth-worker bench':24}{baseline:10.1f} tokens/s", flush=True)

    worker = {"model": str(options.model.resolve()), "device": options.device}
    # Random weights repeat themselves, so guesses would flatter the server.
    worker |= {"parallel": options.clients, "speculate": "off"}
    with broker.acquire("stream", worker=worker) as lease:
        endpoint = lease.granted["worker"]
        with Api(endpoint["url"], endpoint["key"]) as api:
            report("lease", api, options, baseline)

    flags = ["--quiet", "--device", options.device]
    flags += ["--parallel", options.clients, "--speculate", "off"]
    with Server(broker, *flags, model=options.model) as server, server.api() as api:
        report("serve", api, options, baseline)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", type=Path, help="by default, random weights in the 1B shape")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--gpu-backend", help="lease a real card; by default a simulated one")
    parser.add_argument("--clients", type=int, default=1, help="streams at once")
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()

    with contextlib.ExitStack() as stack:
        if not options.model:
            path = Path(stack.enter_context(tempfile.TemporaryDirectory()), "1b.gguf")
            options.model = random_model(
                path, "--shape", "1b", "--weights", "Q4_K_M", "--tokenizer"
            )
        if options.gpu_backend:
            broker = Broker(None, "--gpu-backend", options.gpu_backend)
        else:
            broker = Broker(stack.enter_context(SimHost()))
        measure(stack.enter_context(broker), options)


if __name__ == "__main__":
    main()
