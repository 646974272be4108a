"""The real ROCm runtime over fixtures/kfd, whose settings.h lists what `rocm_env` takes."""

import json
import os
import subprocess
from pathlib import Path

from harness.host import BUILD, FIXTURES

LIBRARY = Path(os.environ["BERTH_ROCM_LIBRARY"])
MAJOR_VERSION = int(LIBRARY.suffix[1:])
WORKER = BUILD / "bin/berth-worker"


def rocm_env(**settings):
    """The variables that put a worker, or a broker's workers, on it: rocm_env(run="waves")."""
    return {
        "BERTH_HIP_LIBRARY": str(LIBRARY),
        "LD_PRELOAD": str(FIXTURES / "kfd/libsimkfd.so"),
        "BERTH_SIMKFD": ",".join(f"{key}={value}" for key, value in settings.items()),
        # For a build with sanitizers: the preload comes first, and the runtime leaks.
        "ASAN_OPTIONS": "verify_asan_link_order=0:detect_leaks=0",
    }


def run_worker(host, *words, env=None, **settings):
    env = os.environ | host.env | rocm_env(**settings) | (env or {})
    return subprocess.run([WORKER, *map(str, words)], env=env, capture_output=True, text=True)


def selftest(host, *options, **settings):
    """The checks, by name, of a selftest that has to pass."""
    result = run_worker(host, "selftest", "--device", "hip", "--json", *options, **settings)
    assert result.returncode == 0, result.stderr + result.stdout
    return {check["name"]: check for check in json.loads(result.stdout)["checks"]}


def traced(path, how):
    """The names of what a trace shows as run in that way."""
    lines = (line.split() for line in path.read_text().splitlines())
    return {name for way, name in lines if way == how}
