"""berthctl, berthd and the worker together on the real runtime, on a simulated host."""

import contextlib
import json
import re
import subprocess

import pytest
from harness.broker import BERTHCTL, Broker
from harness.clients import python
from harness.host import SimDesktop, SimHost
from harness.models import EXCHANGES, STORIES, TINY_MODEL
from harness.worker import Worker
from real_rocm import LIBRARY, MAJOR_VERSION, WORKER, rocm_env, traced

HELLO = EXCHANGES["hello"]
GENERATE = ["generate", "--model", TINY_MODEL, "--temperature", "0", HELLO["question"]]
PROVE = ["--worker", "--", "echo", "ran"]

COMPLETE = """
import json, os, sys, urllib.request as web
def ask(path, body=None):
    headers = {"Authorization": "Bearer " + os.environ["OPENAI_API_KEY"]}
    request = web.Request(os.environ["OPENAI_BASE_URL"] + path, body, headers)
    return json.load(web.build_opener(web.ProxyHandler({})).open(request))
body = json.dumps({"prompt": sys.argv[1], "temperature": 0, "max_tokens": 64})
text = ask("/completions", body.encode())["choices"][0]["text"]
print(json.dumps({"text": text, "device": ask("/models")["device"]}))
"""

# A library that is the runtime, but for one call that a capture forbids.
INVALIDATE_FIRST_CAPTURE = """
#include <dlfcn.h>
int hipStreamSynchronize(void *stream);
int hipStreamEndCapture(void *stream, void *graph) {
    static int n_captures;
    int (*end)(void *, void *) = dlsym(dlopen(LIBRARY, RTLD_NOW), "hipStreamEndCapture");
    if (n_captures++ == 0)
        hipStreamSynchronize(stream);
    return end(stream, graph);
}
"""


@contextlib.contextmanager
def brokered(host, env=None, **settings):
    """A broker whose workers are on the real runtime. Afterwards, all memory has to be back."""
    with Broker(host, "--poll", "50ms", env=rocm_env(**settings) | (env or {})) as broker:
        yield broker
        broker.wait_for(lambda status: not status["leases"])
        assert not broker.events("lease.stuck")
        assert host.ledger()["violations"] == []


def berthctl(broker, *words, env=None):
    command = [BERTHCTL, *map(str, words)]
    env = broker.environment | (env or {})
    return subprocess.run(command, env=env, capture_output=True, text=True)


@pytest.mark.parametrize("kernel", ["6.12", "7.2"])
def test_a_job_gets_the_cpus_text_on_a_busy_desktop_and_both_pools_come_back(trace, kernel):
    words = max(STORIES, key=len).split(" ")
    prompt, rest = " ".join(words[:-8]), " " + " ".join(words[-8:])
    lease = ["lease", "--gpu-backend", "amd", "--model", TINY_MODEL]
    job = ["--", *python(COMPLETE, prompt)]

    with (
        SimDesktop(kernel=kernel, gtt_delay="100ms") as host,
        brokered(host, trace=trace) as broker,
    ):
        on_cpu = berthctl(broker, *lease, "--device", "cpu", *job)
        assert on_cpu.returncode == 0, on_cpu.stderr

        host.busy()
        on_gpu = berthctl(broker, *lease, *job)
        assert on_gpu.returncode == 0, on_gpu.stderr
        assert "both pools came back" in on_gpu.stderr

    gpu, cpu = json.loads(on_gpu.stdout), json.loads(on_cpu.stdout)
    assert gpu["text"] == cpu["text"] == rest
    assert (gpu["device"]["vendor"], gpu["device"]["arch"]) == ("amd", "gfx1151")
    # The prompt went through the WMMA tiles, and the reply through the vector kernel.
    kernels = " ".join(traced(trace, "code"))
    assert "matmul" in kernels and "matvec" in kernels


@pytest.mark.parametrize("sdma", ["0", "1"])
def test_a_780m_gives_the_tiny_models_answer_with_and_without_sdma(trace, sdma):
    env = {"HSA_ENABLE_SDMA": sdma}
    with SimHost("780m-w7900") as host, brokered(host, env, trace=trace) as broker:
        run = berthctl(broker, *GENERATE, "--gpu", host.addresses[1])
        assert "gfx1103" in broker.log
    assert (run.returncode, run.stdout.strip()) == (0, HELLO["answer"]), run.stderr
    assert traced(trace, "code")
    assert bool(traced(trace, "sdma")) == (sdma == "1")


@pytest.mark.parametrize(
    ("settings", "refused"),
    [({"refuse": "svm"}, True), ({"version": "1.11"}, MAJOR_VERSION >= 7)],
    ids=["by the driver", "on Debian 12's kernel"],
)
def test_refused_managed_memory_is_retried_as_device_memory(host, settings, refused):
    with brokered(host, **settings) as broker:
        run = berthctl(broker, *GENERATE)
        assert len(broker.events("worker.retried")) == refused
    assert (run.returncode, run.stdout.strip()) == (0, HELLO["answer"]), run.stderr


@pytest.mark.parametrize("fault", ["memory", "reset", "hang"])
def test_a_gpu_in_trouble_fails_the_lease_and_leaves_the_card_free(host, fault):
    # Only the hang waits for this, and its first kernel is the one that hangs.
    env = {"BERTH_GPU_TIMEOUT": "5s"} if fault == "hang" else {}
    with brokered(host, env, fault=fault) as broker:
        run = berthctl(broker, "lease", "--alloc", "device", *PROVE)
    assert (run.returncode != 0, run.stdout) == (True, "")
    # ROCm 6 aborts on a fault, and ROCm 7 returns an error.
    assert re.search("the GPU hung" if fault == "hang" else "Aborted|the GPU faulted", run.stderr)


def test_a_job_sees_only_its_own_card_whatever_filters_it_was_started_with():
    empty = dict.fromkeys(["HIP_VISIBLE_DEVICES", "HSA_OVERRIDE_GFX_VERSION"], "")
    with SimHost("780m-w7900") as host, brokered(host) as broker:
        for address, arch in zip(host.addresses, ["gfx1100", "gfx1103"], strict=True):
            job = [WORKER, "info", "--device", "hip", "--json"]
            run = berthctl(broker, "lease", "--gpu", address, "--", *job, env=empty)
            assert run.returncode == 0, run.stderr
            device = json.loads(run.stdout)
            assert (device["addr"], device["arch"]) == (address, arch)


def test_the_doctor_finds_nothing_wrong(host):
    with brokered(host, run="waves") as broker:
        run = berthctl(broker, "doctor", "--json", *host.flags)
    findings = {finding["check"]: finding for finding in json.loads(run.stdout)["checks"]}
    assert run.returncode == 0, findings
    for check in "kernels", "no-copy gate", "device memory", "pinned memory", "managed memory":
        assert findings[check]["verdict"] == "ok", findings[check]


def test_decoding_goes_on_without_graphs_after_an_invalidated_capture(host, tmp_path):
    library = tmp_path / "invalidating.so"
    command = ["cc", "-shared", "-fPIC", f'-DLIBRARY="{LIBRARY}"', "-o", library]
    command += [f"-Wl,-rpath,{LIBRARY.parent},--no-as-needed", LIBRARY, "-x", "c", "-"]
    subprocess.run(command, input=INVALIDATE_FIRST_CAPTURE, text=True, check=True)

    env = host.env | rocm_env() | {"BERTH_HIP_LIBRARY": str(library)}
    with Worker(TINY_MODEL, env, device="hip") as worker, worker.api() as api:
        assert api.answer("hello") == HELLO["answer"]
        assert "decoding without graphs" in worker.stderr()
