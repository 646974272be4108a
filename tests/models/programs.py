"""Running Berth's programs, and llama.cpp's."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import numpy
import pytest

BUILD = Path(os.environ["BERTH_BUILD"])


def run(*command, stdin=b""):
    result = subprocess.run(list(map(str, command)), input=stdin, capture_output=True)
    assert result.returncode == 0, result.stderr.decode(errors="replace")
    return result


def llama_cpp(tool, *arguments):
    if not shutil.which(tool):
        pytest.skip(f"llama.cpp's {tool} is not on PATH")
    return run(tool, *arguments)


def tokenize(model, text):
    worker = BUILD / "bin/berth-worker"
    return json.loads(run(worker, "tokenize", "--model", model, stdin=text.encode()).stdout)


def dump(model, *options, stdin=b""):
    """It computes on the CPU unless $BERTH_DEVICE names a GPU."""
    device = os.environ.get("BERTH_DEVICE", "cpu")
    command = [BUILD / "tests/model-dump", "--model", model, "--device", device, *options]
    return numpy.frombuffer(run(*command, stdin=stdin).stdout, numpy.float32)


def logits(model, tokens, *options):
    """A row for each token."""
    values = dump(model, *options, stdin=numpy.array(tokens, numpy.int32).tobytes())
    return values.reshape(len(tokens), -1)
