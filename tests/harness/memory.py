"""What a worker on the CPU really takes, and what `berth-worker estimate` says that it would."""

import contextlib
import json
import os
import shutil
import subprocess

from harness.host import BUILD, KIB, memory_kib
from harness.worker import Worker


def estimated_on_the_cpu(model, context):
    command = [BUILD / "bin/berth-worker", "estimate", "--json", "--device", "cpu"]
    output = subprocess.check_output([*command, "--model", model, "--context", str(context)])
    return json.loads(output)["process_bytes"]


@contextlib.contextmanager
def copy_in_memory(path):
    """The kernel may unmap pages of a file on disk at any time, which would lower the peak."""
    with open(path, "rb") as original, open(os.memfd_create("model"), "wb") as copy:
        shutil.copyfileobj(original, copy)
        copy.flush()
        yield f"/proc/{os.getpid()}/fd/{copy.fileno()}"


def peak_on_the_cpu(model, context, embeds=False):
    """The most that is ever resident, with a request that fills the context."""
    with (
        copy_in_memory(model) as copy,
        Worker(copy, context=context) as worker,
        worker.api() as api,
    ):
        if embeds:
            api.ask("/v1/embeddings", {"input": [[5] * context] + [[5] * 17] * 16})
        else:
            api.ask("/v1/completions", {"prompt": [5] * (context - 2), "max_tokens": 2})
        return memory_kib(worker.process.pid, "VmHWM") * KIB
