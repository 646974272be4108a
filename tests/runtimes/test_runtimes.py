"""The tables in inference/device, against the vendors' own headers and libraries."""

import os
import re
import subprocess
from pathlib import Path

import pytest
from harness.host import BUILD

ROOT = Path(__file__).resolve().parents[2]
PREFIXES = [Path(prefix) for prefix in os.environ.get("BERTH_RUNTIME_PREFIXES", "").split()]

# The warning is on for a cast that changes the number of parameters, or how one is passed.
SHAPES = """
#include "inference/device/runtime.h"
#define SAME(a, b) _Static_assert((int)(a) == (int)(b), #a);
#define ASSIGN(member, function) calls->member = (__typeof__(calls->member))function;
void assign(struct runtime_calls *calls) { CALLS(ASSIGN) }
"""

HIP = """
#define __HIP_PLATFORM_AMD__
#include <hip/hip_runtime_api.h>
#include "inference/device/hip.h"
#define CALLS(CALL) HIP_CALLS(CALL) CALL(hip.properties, hipGetDeviceProperties)
"""

HIP_NUMBERS = {
    "RESULT_SUCCESS": "hipSuccess",
    "RESULT_OUT_OF_MEMORY": "hipErrorOutOfMemory",
    "RESULT_NO_DEVICE": "hipErrorNoDevice",
    "RESULT_INVALID_DEVICE": "hipErrorInvalidDevice",
    "RESULT_NO_BINARY": "hipErrorNoBinaryForGpu",
    "RESULT_NOT_FOUND": "hipErrorNotFound",
    "RESULT_ILLEGAL_ADDRESS": "hipErrorIllegalAddress",
    "RESULT_OUT_OF_RESOURCES": "hipErrorLaunchOutOfResources",
    "RESULT_LAUNCH_FAILURE": "hipErrorLaunchFailure",
    "STREAM_NON_BLOCKING": "hipStreamNonBlocking",
    "CAPTURE_THREAD_LOCAL": "hipStreamCaptureModeThreadLocal",
    "HIP_ATTRIBUTE_CONCURRENT_MANAGED_ACCESS": "hipDeviceAttributeConcurrentManagedAccess",
    "HIP_ATTRIBUTE_INTEGRATED": "hipDeviceAttributeIntegrated",
    "HIP_ATTRIBUTE_MANAGED_MEMORY": "hipDeviceAttributeManagedMemory",
    "HIP_ATTRIBUTE_MULTIPROCESSOR_COUNT": "hipDeviceAttributeMultiprocessorCount",
    "HIP_ATTRIBUTE_PAGEABLE_MEMORY_ACCESS": "hipDeviceAttributePageableMemoryAccess",
    "HIP_ATTACH_GLOBAL": "hipMemAttachGlobal",
    "HIP_ADVISE_COARSE_GRAIN": "hipMemAdviseSetCoarseGrain",
    "HIP_COPY_DEFAULT": "hipMemcpyDefault",
    "HIP_PROPERTIES_BYTES_MAX >= 2 * sizeof(hipDeviceProp_t)": "true",
}

CUDA = """
#include "inference/device/cuda.h"
#define CALLS CUDA_CALLS
"""

CUDA_NUMBERS = {
    "RESULT_SUCCESS": "CUDA_SUCCESS",
    "RESULT_OUT_OF_MEMORY": "CUDA_ERROR_OUT_OF_MEMORY",
    "RESULT_NO_DEVICE": "CUDA_ERROR_NO_DEVICE",
    "RESULT_INVALID_DEVICE": "CUDA_ERROR_INVALID_DEVICE",
    "RESULT_NOT_FOUND": "CUDA_ERROR_NOT_FOUND",
    "RESULT_ILLEGAL_ADDRESS": "CUDA_ERROR_ILLEGAL_ADDRESS",
    "RESULT_OUT_OF_RESOURCES": "CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES",
    "RESULT_LAUNCH_FAILURE": "CUDA_ERROR_LAUNCH_FAILED",
    "STREAM_NON_BLOCKING": "CU_STREAM_NON_BLOCKING",
    "CAPTURE_THREAD_LOCAL": "CU_STREAM_CAPTURE_MODE_THREAD_LOCAL",
    "CUDA_ATTRIBUTE_MULTIPROCESSOR_COUNT": "CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT",
    "CUDA_ATTRIBUTE_CAPABILITY_MAJOR": "CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR",
    "CUDA_ATTRIBUTE_CAPABILITY_MINOR": "CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR",
}


def each(*patterns):
    """Runs a test on every such file. With none, it is a named skip."""
    found = {path.resolve() for p in PREFIXES for pattern in patterns for path in p.glob(pattern)}
    if not found:
        return pytest.mark.skip(reason=f"{patterns[0]} is under none of RUNTIME_PREFIXES")
    return pytest.mark.parametrize("path", sorted(found), ids=str)


def compile_errors(source, numbers, include):
    source += SHAPES + "".join(f"SAME({ours}, {theirs})\n" for ours, theirs in numbers.items())
    flags = ["-fsyntax-only", "-D_GNU_SOURCE", "-Werror=cast-function-type", "-x", "c", "-"]
    command = ["gcc", "-I", ROOT, "-isystem", include, *flags]
    run = subprocess.run(command, input=source, capture_output=True, text=True)
    return run.stderr if run.returncode else ""


def refusal(device, env):
    command = [BUILD / "bin/berth-worker", "info", "--device", device]
    run = subprocess.run(command, env=env, capture_output=True, text=True)
    assert run.returncode == 1
    return run.stderr


@each("include/hip/hip_runtime_api.h")
def test_hip_calls_and_numbers_match_the_header(path):
    assert compile_errors(HIP, HIP_NUMBERS, path.parents[1]) == ""


@each("lib*/libamdhip64.so*", "lib/*-linux-gnu/libamdhip64.so*")
def test_a_hip_library_has_every_call_and_says_that_it_sees_no_gpu(path):
    env = {"BERTH_HIP_LIBRARY": path, "LD_LIBRARY_PATH": path.parent, "ROCR_VISIBLE_DEVICES": "99"}
    said = refusal("hip", env)
    assert "HIP is not usable: it sees no GPU" in said


@each("include/cuda.h")
def test_cuda_calls_and_numbers_match_the_header(path):
    # A device address is an integer there and a pointer here, and both are passed alike.
    header = path.read_text().replace("unsigned long long CUdeviceptr", "void *CUdeviceptr")
    assert compile_errors(header + CUDA, CUDA_NUMBERS, path.parent) == ""


@each("include/cuda.h")
def test_no_cuda_call_has_been_superseded(path):
    ours = set(re.findall(r", (cu\w+)\)", (ROOT / "inference/device/cuda.h").read_text()))
    superseded = set(re.findall(r"#define (cu\w+) .*_v\d", path.read_text()))
    assert "cuMemAlloc" in superseded
    assert ours & superseded <= {"cuEventElapsedTime"}


@each("lib*/stubs/libcuda.so")
def test_the_cuda_stub_has_every_call_and_does_not_start(path, tmp_path):
    (tmp_path / "libcuda.so.1").symlink_to(path)
    assert "CUDA is not usable: cannot start it" in refusal("cuda", {"LD_LIBRARY_PATH": tmp_path})
