"""Which device the worker picks, and what it says about it, on the simulated HIP runtime."""

import json
import subprocess

import pytest
from harness.hip import APU_ADDRESS, CARD_ADDRESS, FOLDER, LIBRARY, hip_env, needs_hip
from harness.host import BUILD

pytestmark = needs_hip

# So that a machine's own NVIDIA card is never what a fallback finds.
NO_CUDA = {"CUDA_VISIBLE_DEVICES": ""}


def run_info(env, *flags):
    command = [BUILD / "bin/berth-worker", "info", *flags]
    return subprocess.run(command, env=NO_CUDA | env, capture_output=True, text=True)


def info(env, *flags):
    run = run_info(env, "--json", *flags)
    assert (run.returncode, run.stderr) == (0, "")
    return json.loads(run.stdout)


def refusal(env, *flags):
    run = run_info(env, *flags)
    assert (run.returncode, run.stdout, run.stderr.count("\n")) == (1, "", 1)
    return run.stderr


def test_info_gives_the_whole_picture_of_an_apu():
    seen = info(hip_env())
    assert (seen["device"], seen["vendor"], seen["arch"]) == ("hip", "amd", "gfx1151")
    assert (seen["name"], seen["addr"]) == ("Simulated Radeon 8060S", APU_ADDRESS)
    assert (seen["memory"], seen["memory_limit"]) == (64 << 30, (64 << 30) * 4 // 5)
    assert seen["attributes"] == {
        "integrated": True,
        "managed_memory": True,
        "concurrent_managed_access": True,
        "pageable_memory_access": False,
    }
    assert seen["alloc"] == "auto"
    assert seen["buffers"]["shared"] == {"call": "hipMallocManaged", "unified": True}
    assert seen["buffers"]["weights"] == {"call": "hipMalloc", "unified": False}
    assert "gfx1151" in seen.pop("targets")["hip"]
    assert "sm_" not in json.dumps(seen)


def test_the_plain_form_follows_the_allocation_mode():
    lines = run_info(hip_env(), "--alloc", "managed").stdout.splitlines()
    assert "Target        gfx1151" in lines
    assert "              weights: hipMallocManaged, unified" in lines


def test_a_device_filter_picks_the_other_card():
    seen = info(hip_env() | {"ROCR_VISIBLE_DEVICES": "1"})
    assert (seen["addr"], seen["arch"]) == (CARD_ADDRESS, "gfx1201")


@pytest.mark.parametrize("device", ["auto", "hip"])
def test_a_gpu_with_no_code_is_refused_with_both_targets(device):
    said = refusal(hip_env(arch="gfx1035"), "--device", device)
    assert "no_gpu_code: " in said
    assert "is gfx1035" in said
    assert " ".join(info(hip_env())["targets"]["hip"]) in said


def test_asking_for_the_cpu_never_loads_the_runtime():
    env = hip_env(arch="gfx1035", hang="init") | {"BERTH_GPU_TIMEOUT": "1s"}
    assert info(env, "--device", "cpu")["device"] == "cpu"
    assert info(env | {"BERTH_DEVICE": "cpu"})["device"] == "cpu"
    assert info(hip_env() | {"BERTH_DEVICE": "cpu"}, "--device", "hip")["device"] == "hip"


def test_the_override_decides_the_target_and_is_shown():
    seen = info(hip_env(arch="gfx1153") | {"HSA_OVERRIDE_GFX_VERSION": "11.5.1"})
    assert (seen["arch"], seen["arch_override"]) == ("gfx1151", "11.5.1")


@pytest.mark.parametrize("value", ["10.3.0", "11.0"])
def test_an_override_that_breaks_the_start_is_named(value):
    said = refusal(hip_env() | {"HSA_OVERRIDE_GFX_VERSION": value}, "--device", "hip")
    assert f"HSA_OVERRIDE_GFX_VERSION={value}" in said


def test_the_trace_shows_what_was_found_and_what_was_built():
    said = run_info(hip_env(arch="gfx1035") | {"BERTH_TRACE_ARCH": "1"}).stderr
    assert f"gfx1035, at {APU_ADDRESS}, integrated=1" in said
    assert f"gfx1035, at {CARD_ADDRESS}, integrated=0" in said
    assert "compiled for HIP: [gfx" in said
    assert run_info(hip_env() | {"BERTH_TRACE_ARCH": "0"}).stderr == ""


@pytest.mark.parametrize(
    ("env", "cause"),
    [
        ({"BERTH_HIP_LIBRARY": "/no/such/libamdhip64.so"}, "/no/such/libamdhip64.so"),
        ({"BERTH_HIP_LIBRARY": "libm.so.6"}, "has no hipInit()"),
        (hip_env(devices=0), "sees no GPU"),
    ],
)
def test_only_auto_falls_back_to_the_cpu_and_it_says_why(env, cause):
    run = run_info(env, "--json")
    assert json.loads(run.stdout)["device"] == "cpu"
    assert "using the CPU" in run.stderr
    assert cause in run.stderr
    assert cause in refusal(env, "--device", "hip")


def test_the_runtime_is_found_by_its_soname_or_by_the_option():
    assert info({"LD_LIBRARY_PATH": str(FOLDER)})["name"].startswith("Simulated")
    assert info({"BERTH_HIP_LIBRARY": "/none"}, "--hip-library", LIBRARY)["device"] == "hip"


@pytest.mark.parametrize(
    "name", ["BERTH_DEVICE", "BERTH_GPU_TIMEOUT", "BERTH_MEMORY_LIMIT", "BERTH_ALLOC_CAP"]
)
def test_a_mistyped_variable_is_named(name):
    assert f"{name}=\\x1bgpu is not" in refusal(hip_env() | {name: "\x1bgpu"})


def test_a_verb_run_by_hand_gives_up_on_a_hung_runtime():
    assert "the GPU hung" in refusal(hip_env(hang="init") | {"BERTH_GPU_TIMEOUT": "50ms"})
