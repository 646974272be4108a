"""The GPU back end and its kernels, run as waves on the host through the simulated HIP runtime."""

import json
import os
import subprocess

import pytest
from harness.hip import BUILD, MISUSE, hip_env, needs_hip
from harness.models import EXCHANGES, TINY_MODEL, random_model
from harness.worker import Worker

pytestmark = needs_hip

GENERATIONS = ["gfx1151", "gfx1201"]


def selftest(*options, env=None, **simulation):
    result = subprocess.run(
        [BUILD / "bin/berth-worker", "selftest", "--device", "hip", "--json", *options],
        env=os.environ | hip_env(**simulation) | (env or {}),
        capture_output=True,
        text=True,
    )
    assert MISUSE not in result.stderr
    return result, {check["name"]: check for check in json.loads(result.stdout)["checks"]}


def hip_worker(model, env=None, **start):
    return Worker(model, env=hip_env() | (env or {}), device="hip", **start)


def complete(worker, prompt, n_tokens):
    with worker.api() as api:
        body = {"prompt": prompt, "temperature": 0, "max_tokens": n_tokens}
        return api.ask("/v1/completions", body)


def text_of(reply):
    return reply["choices"][0]["text"]


@pytest.mark.parametrize("arch", GENERATIONS)
def test_every_kernel_matches_its_cpu_twin(arch):
    result, checks = selftest(arch=arch)
    assert result.returncode == 0, result.stderr
    assert {check["verdict"] for check in checks.values()} == {"passed"}
    assert {"no-copy", "kernels/tiles/MXFP4", "kernels/all were run", "greedy"} <= set(checks)


@pytest.mark.parametrize("arch", GENERATIONS)
@pytest.mark.parametrize("name", ["norm", "vector/Q4_K", "tiles/Q4_K", "attention/shallow"])
def test_a_kernel_without_its_barriers_fails(arch, name):
    # The tiled product's first barrier guards a list of addresses. Without it the kernel crashes,
    # and the check never gets to judge the result.
    barriers = "first" if name.startswith("tiles") else "off"
    result, checks = selftest("--only", name, arch=arch, barriers=barriers)
    assert result.returncode == 1
    assert checks[f"kernels/{name}"]["verdict"] == "failed"
    assert "off from the CPU" in checks[f"kernels/{name}"]["detail"]


def test_the_no_copy_gate_is_a_named_skip_without_unified_memory():
    result, checks = selftest("--quick", "--alloc", "device")
    assert result.returncode == 0
    assert checks["no-copy"]["verdict"] == "skipped"
    assert "unified" in checks["no-copy"]["detail"]


def test_a_selftest_that_checks_nothing_fails():
    result, checks = selftest("--only", "no such check")
    assert (result.returncode, checks) == (1, {})
    assert "no check was run" in result.stderr


def test_a_worker_with_no_model_proves_the_card():
    with hip_worker(None) as worker:
        assert worker.outcome["op"] == "ready"
    with hip_worker(None, env=hip_env(fault="kernel", after=2)) as worker:
        assert worker.outcome["op"] == "failed"


@pytest.mark.parametrize("architecture", ["llama", "qwen2", "qwen3", "qwen3moe"])
def test_each_architecture_gives_the_cpus_logits(architecture, tmp_path):
    model = random_model(tmp_path / "m.gguf", "--arch", architecture, "--weights", "F16")
    result, checks = selftest("--only", "model", "--model", model)
    assert result.returncode == 0, result.stderr
    assert checks["model"]["deviation"] < 5e-3


def test_a_routers_sums_start_at_zero_after_an_odd_number_of_layers(tmp_path):
    """The layers take two buffers in turn, so here the last one leaves the first buffer full."""
    model = random_model(tmp_path / "m.gguf", "--arch", "qwen3moe", "--layers", 3)
    _, checks = selftest("--only", "model", "--model", model)
    assert checks["model"]["verdict"] == "passed", checks["model"]


def test_near_ties_between_experts_are_not_held_against_the_gpu(tmp_path):
    shape = ["--width", 64, "--ffn", 32, "--layers", 6, "--experts", 32, "--experts-used", 2]
    model = random_model(tmp_path / "m.gguf", "--arch", "qwen3moe", "--weights", "Q8_0", *shape)
    result, checks = selftest("--only", "model", "--model", model)
    assert result.returncode == 0, result.stderr
    assert checks["model"]["deviation"] < 0.05


def test_a_split_model_of_every_weight_type_gives_the_cpus_logits(tmp_path):
    model = random_model(tmp_path / "m.gguf", "--weights", "all", "--layers", 3, "--split", 2)
    result, checks = selftest("--only", "model", "--model", model, arch="gfx1201")
    assert result.returncode == 0, result.stderr
    assert checks["model"]["deviation"] < 0.05


def test_a_matrix_that_no_kernel_takes_runs_on_the_cpu_and_is_named(tmp_path):
    model = random_model(tmp_path / "m.gguf", "--weights", "F32", "--ffn", 50)
    result, checks = selftest("--only", "model", "--model", model)
    assert checks["model"]["deviation"] < 5e-3
    assert "ffn_down.weight and any matrix like it will run on the CPU" in result.stderr


@pytest.mark.parametrize("graphs", ["0", "1"])
def test_the_tiny_model_answers_with_and_without_graphs(graphs):
    with hip_worker(TINY_MODEL, env={"BERTH_GPU_GRAPHS": graphs}) as worker, worker.api() as api:
        assert api.answer("hello") == EXCHANGES["hello"]["answer"]


def test_decoding_goes_on_without_graphs_after_an_invalidated_capture():
    with hip_worker(TINY_MODEL, env=hip_env(refuse="capture")) as worker, worker.api() as api:
        assert api.answer("hello") == EXCHANGES["hello"]["answer"]
        assert "decoding without graphs" in worker.stderr()


@pytest.mark.parametrize("alloc, how", [("auto", "in place"), ("device", "through copies")])
def test_with_every_kernel_off_the_text_is_the_cpus(alloc, how):
    with Worker(TINY_MODEL) as worker:
        expected = text_of(complete(worker, "An unlearnt prompt", 24))
    # Any kernel that did run would fault.
    env = hip_env(fault="kernel") | {"BERTH_CPU_OPS": "all", "BERTH_TRACE_OPS": "1"}
    with hip_worker(TINY_MODEL, env=env, alloc=alloc) as worker:
        assert text_of(complete(worker, "An unlearnt prompt", 24)) == expected
        assert f"embed: 0 on the GPU, 1 on the CPU {how}\n" in worker.stderr()


@pytest.mark.parametrize("alloc", ["auto", "device"])
@pytest.mark.parametrize("kinds", ["attention,gated,embed", "project"])
def test_the_cpu_and_the_gpu_can_take_turns(kinds, alloc):
    result, checks = selftest("--only", "greedy", "--alloc", alloc, env={"BERTH_CPU_OPS": kinds})
    assert checks["greedy"]["verdict"] == "passed", result.stderr


def test_an_unknown_kind_of_operation_is_refused_with_the_known_ones():
    with hip_worker(TINY_MODEL, env={"BERTH_CPU_OPS": "embed,matmul"}) as worker:
        assert worker.outcome["op"] == "failed"
        assert "embed,norm,project,gated,attention,route" in worker.outcome["reason"]


def test_embeddings_are_the_cpus():
    def embed(worker):
        with worker, worker.api() as api:
            return api.ask("/v1/embeddings", {"input": "Two pools"})["data"][0]["embedding"]

    cpu, gpu = embed(Worker(TINY_MODEL)), embed(hip_worker(TINY_MODEL))
    assert sum(a * b for a, b in zip(cpu, gpu, strict=True)) > 0.999
