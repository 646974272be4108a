"""Which device the worker picks, and what it says about it, on the simulated HIP runtime."""

import json
import signal
import subprocess

import pytest
from harness.hip import APU_ADDRESS, CARD_ADDRESS, FOLDER, LIBRARY, hip_env, needs_hip
from harness.host import BUILD, MIB
from harness.worker import Worker

pytestmark = needs_hip

# So that a machine's own NVIDIA card is never what a fallback finds.
NO_CUDA = {"CUDA_VISIBLE_DEVICES": ""}


def run_worker(env, *words):
    command = [BUILD / "bin/berth-worker", *words]
    return subprocess.run(command, env=NO_CUDA | env, capture_output=True, text=True)


def run_info(env, *flags):
    return run_worker(env, "info", *flags)


def run_a_kernel(env, *flags):
    return run_worker(env, "selftest", "--device", "hip", "--only", "norm", *flags)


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


@pytest.mark.parametrize("name", ["HSA_OVERRIDE_GFX_VERSION", "HSA_OVERRIDE_GFX_VERSION_1"])
@pytest.mark.parametrize("value", ["10.3.0", "11.0", "11.9.9"])
def test_an_override_that_breaks_the_start_is_named(name, value):
    assert f"{name}={value}" in refusal(hip_env(devices=1) | {name: value}, "--device", "hip")


def test_an_override_for_one_node_is_shown():
    env = hip_env(arch="gfx1150", devices=1) | {"HSA_OVERRIDE_GFX_VERSION_1": "11.5.1"}
    assert info(env)["arch"] == "gfx1151"
    assert "by HSA_OVERRIDE_GFX_VERSION_1=11.5.1" in run_info(env).stdout


FILTERS = ["ROCR_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES"]
EMPTY = dict.fromkeys([*FILTERS, "HSA_OVERRIDE_GFX_VERSION", "HSA_OVERRIDE_GFX_VERSION_2"], "")


@pytest.mark.parametrize("value", ["", " \r"])
@pytest.mark.parametrize("name", [*EMPTY, "TMPDIR"])
def test_an_empty_variable_counts_as_unset(name, value):
    assert info(hip_env() | {name: value}) == info(hip_env())


def test_a_leases_worker_ignores_empty_variables_too():
    with Worker(None, env=hip_env() | EMPTY, device="hip") as worker:
        assert worker.outcome["op"] == "ready"


@pytest.mark.parametrize("name", FILTERS)
def test_a_filter_that_hides_every_gpu_is_named(name):
    assert f"sees no GPU with {name}=-1" in refusal(hip_env() | {name: "-1"}, "--device", "hip")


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


@pytest.mark.parametrize("folder", ["lib", "lib64"])
@pytest.mark.parametrize("old_name", ["libamdhip64.so", "libamdhip64.so.5", "libamdhip64.so.7"])
def test_rocm_path_wins_over_the_linkers_search(tmp_path, folder, old_name):
    (tmp_path / old_name).symlink_to(FOLDER / "libamdhip64.so.5")
    (tmp_path / folder).mkdir()
    (tmp_path / folder / "libamdhip64.so.6").symlink_to(LIBRARY)
    assert info({"LD_LIBRARY_PATH": tmp_path, "ROCM_PATH": tmp_path})["runtime_version"] == "6.4"


def test_rocm_5_is_refused_by_name_before_it_can_abort():
    # The override makes the answer the same on a machine with a real GPU.
    env = {"BERTH_HIP_LIBRARY": FOLDER / "libamdhip64.so.5", "HSA_OVERRIDE_GFX_VERSION": "11.5.1"}
    assert "ROCm 5" in refusal(env, "--device", "hip")
    assert json.loads(run_info(env, "--json").stdout)["device"] == "cpu"


def test_info_takes_no_gpu_memory_and_makes_no_queue():
    assert info(hip_env(memory=1, ram=0, refuse="queue"))["arch"] == "gfx1151"


@pytest.mark.parametrize(
    ("env", "code"),
    [
        ({"BERTH_HIP_LIBRARY": "/none"}, "no_runtime"),
        (hip_env(devices=0, chatter="exit"), "no_gpu"),
        (hip_env(arch="gfx1035", chatter="exit"), "no_gpu_code"),
        (hip_env() | {"TMPDIR": "/none"}, "failed"),
    ],
)
def test_a_program_reads_the_cause_of_a_failure_apart_from_the_runtimes_chatter(env, code):
    run = run_info(env, "--json", "--device", "hip")
    failure = json.loads(run.stdout)
    assert (run.returncode, failure["code"]) == (1, code)
    assert run.stderr.splitlines()[0] == f"berth-worker: {failure['error']}"


def test_the_worker_has_the_last_word_when_the_runtime_aborts():
    run = run_a_kernel(hip_env(crash="kernel"))
    assert run.returncode == -signal.SIGABRT
    assert run.stderr.splitlines()[-1].startswith("berth-worker: aborted while using the GPU")


@pytest.mark.parametrize("folder", ["/none", "/proc", "/dev/null"])
def test_a_temporary_folder_that_cannot_be_written_is_named(folder):
    said = run_a_kernel(hip_env() | {"TMPDIR": folder}).stderr
    assert f"cannot write to {folder}: " in said and "TMPDIR" in said


def test_no_scratch_is_reserved_whatever_the_environment_says():
    env = hip_env(memory=64 * MIB) | {"HSA_SCRATCH_SINGLE_LIMIT": "146800640"}
    assert run_a_kernel(env).returncode == 0


@pytest.mark.parametrize(
    ("env", "cause"),
    [(hip_env(memory=MIB), "memory is full"), (hip_env(refuse="queue"), "AMD_LOG_LEVEL=1")],
)
def test_code_that_fits_and_does_not_load_is_not_called_missing(env, cause):
    said = run_a_kernel(env).stderr
    assert cause in said and "NoBinary" not in said


def test_run_by_hand_only_auto_falls_back_from_refused_managed_memory():
    run = run_a_kernel(hip_env(refuse="managed"), "--json")
    assert (run.returncode, json.loads(run.stdout)["device"]["alloc"]) == (0, "device")
    assert "refuses managed memory" in run.stderr

    run = run_a_kernel(hip_env(refuse="managed"), "--alloc", "managed")
    assert run.returncode == 1 and "managed_refused" in run.stderr
