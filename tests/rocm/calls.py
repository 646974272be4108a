"""calls.py CODE_OBJECT KERNEL: makes calls whose results the worker relies on, in the runtime that
$BERTH_HIP_LIBRARY names, and prints the results as a JSON object."""

import json
import os
import sys
from ctypes import CDLL, byref, c_float, c_int, c_size_t, c_void_p, create_string_buffer, pointer
from pathlib import Path

TOO_MUCH = c_size_t(1 << 40)
PAGE = c_size_t(4096)
ATTRIBUTES = {"concurrent": 9, "integrated": 16, "managed": 24, "pageable": 65}
COARSE_GRAIN, NON_BLOCKING, CAPTURE_THREAD_LOCAL = 100, 1, 1

hip = CDLL(os.environ["BERTH_HIP_LIBRARY"])
results = {}


def new(call, *arguments):
    handle = c_void_p()
    assert call(byref(handle), *arguments) == 0, call.__name__
    return handle


def ask_the_device():
    value, size, address = c_int(), c_size_t(), create_string_buffer(32)
    for name, number in ATTRIBUTES.items():
        results[name] = hip.hipDeviceGetAttribute(byref(value), number, 0), value.value
    results["memory"] = hip.hipDeviceTotalMem(byref(size), 0), size.value
    results["address"] = hip.hipDeviceGetPCIBusId(address, 32, 0), address.value.decode()
    results["no such device"] = hip.hipSetDevice(7)


def allocate():
    out = byref(c_void_p())
    results["too much device memory"] = hip.hipMalloc(out, TOO_MUCH)
    results["too much managed memory"] = hip.hipMallocManaged(out, TOO_MUCH, 1)
    results["too much pinned memory"] = hip.hipHostMalloc(out, TOO_MUCH, 0)
    results["no device memory"] = hip.hipMalloc(out, c_size_t(0))
    managed = new(hip.hipMallocManaged, PAGE, 1)
    results["advice"] = hip.hipMemAdvise(managed, PAGE, COARSE_GRAIN, 0)
    results["free managed"] = hip.hipFree(managed)
    results["free pinned as device"] = hip.hipFree(new(hip.hipHostMalloc, PAGE, 0))
    results["free device as pinned"] = hip.hipHostFree(new(hip.hipMalloc, PAGE))
    results["free nothing"] = hip.hipFree(None)


def use_events(stream):
    first, second = new(hip.hipEventCreateWithFlags, 0), new(hip.hipEventCreateWithFlags, 0)
    results["wait for an unrecorded event"] = hip.hipEventSynchronize(first)
    results["time unrecorded events"] = hip.hipEventElapsedTime(byref(c_float()), first, second)
    for event in first, second:
        hip.hipEventRecord(event, stream)
    hip.hipEventSynchronize(second)
    results["time recorded events"] = hip.hipEventElapsedTime(byref(c_float()), first, second)


def launch(stream):
    image = Path(sys.argv[1]).read_bytes()
    module = new(hip.hipModuleLoadData, image)
    results["no such kernel"] = hip.hipModuleGetFunction(byref(c_void_p()), module, b"none")
    kernel = new(hip.hipModuleGetFunction, module, sys.argv[2].encode())
    arguments = pointer(pointer(create_string_buffer(4096)))
    for name, blocks, threads in ("no blocks", 0, 32), ("past the bound", 1, 1024):
        shape = blocks, 1, 1, threads, 1, 1
        results[name] = hip.hipModuleLaunchKernel(kernel, *shape, 0, stream, arguments, None)


def capture(stream):
    graph, memory = c_void_p(), new(hip.hipMalloc, PAGE)
    results["end no capture"] = hip.hipStreamEndCapture(stream, byref(graph))
    hip.hipStreamBeginCapture(stream, CAPTURE_THREAD_LOCAL)
    results["wait in a capture"] = hip.hipStreamSynchronize(stream)
    results["end it"] = hip.hipStreamEndCapture(stream, byref(graph)), bool(graph)
    results["work after it"] = hip.hipMemsetD8Async(memory, 0, PAGE, stream)
    results["wait after it"] = hip.hipStreamSynchronize(stream)
    results["begin another"] = hip.hipStreamBeginCapture(stream, CAPTURE_THREAD_LOCAL)
    results["end the other"] = hip.hipStreamEndCapture(stream, byref(graph)), bool(graph)
    results["work after both"] = hip.hipMemsetD8Async(memory, 0, PAGE, stream)
    results["wait after both"] = hip.hipStreamSynchronize(stream)


results["init"] = hip.hipInit(0)
ask_the_device()
allocate()
for part in use_events, launch, capture:
    part(new(hip.hipStreamCreateWithFlags, NON_BLOCKING))
print(json.dumps(results))
