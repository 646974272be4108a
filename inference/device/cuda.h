/* The names and numbers that Berth takes from the CUDA driver, 11.4 or later.
 * `make test-runtimes` checks them against NVIDIA's own header and library. */
#pragma once

#include "inference/device/runtime.h"

extern const struct runtime runtime_cuda;

/* What the runtime takes for itself on an H100 or H200, rounded up. */
#define CUDA_OWN_DEVICE_BYTES (532 * MIB)
#define CUDA_OWN_HOST_BYTES (32 * MIB)

enum {
    CUDA_ATTRIBUTE_MULTIPROCESSOR_COUNT = 16,
    CUDA_ATTRIBUTE_CAPABILITY_MAJOR = 75,
    CUDA_ATTRIBUTE_CAPABILITY_MINOR = 76,
};

/* Where a call has a _v2, Berth uses it, because the bare name takes other arguments. The exception
 * is cuEventElapsedTime: its _v2 takes the same arguments, and drivers before 12.8 lack it. */
#define CUDA_CALLS(CALL)                                     \
    CALL(init, cuInit)                                       \
    CALL(version, cuDriverGetVersion)                        \
    CALL(device_count, cuDeviceGetCount)                     \
    CALL(device_get, cuDeviceGet)                            \
    CALL(device_attribute, cuDeviceGetAttribute)             \
    CALL(device_name, cuDeviceGetName)                       \
    CALL(device_address, cuDeviceGetPCIBusId)                \
    CALL(device_memory, cuDeviceTotalMem_v2)                 \
    CALL(device_wait, cuCtxSynchronize)                      \
    CALL(alloc, cuMemAlloc_v2)                               \
    CALL(alloc_host, cuMemHostAlloc)                         \
    CALL(free, cuMemFree_v2)                                 \
    CALL(free_host, cuMemFreeHost)                           \
    CALL(fill, cuMemsetD8Async)                              \
    CALL(stream_new, cuStreamCreate)                         \
    CALL(stream_free, cuStreamDestroy_v2)                    \
    CALL(stream_wait, cuStreamSynchronize)                   \
    CALL(event_new, cuEventCreate)                           \
    CALL(event_free, cuEventDestroy_v2)                      \
    CALL(event_record, cuEventRecord)                        \
    CALL(event_wait, cuEventSynchronize)                     \
    CALL(event_elapsed, cuEventElapsedTime)                  \
    CALL(module_load, cuModuleLoadData)                      \
    CALL(module_unload, cuModuleUnload)                      \
    CALL(module_function, cuModuleGetFunction)               \
    CALL(launch, cuLaunchKernel)                             \
    CALL(capture_begin, cuStreamBeginCapture_v2)             \
    CALL(capture_end, cuStreamEndCapture)                    \
    CALL(graph_instantiate, cuGraphInstantiateWithFlags)     \
    CALL(graph_free, cuGraphDestroy)                         \
    CALL(executable_launch, cuGraphLaunch)                   \
    CALL(executable_free, cuGraphExecDestroy)                \
    CALL(cuda.result_name, cuGetErrorName)                   \
    CALL(cuda.context_retain, cuDevicePrimaryCtxRetain)      \
    CALL(cuda.context_release, cuDevicePrimaryCtxRelease_v2) \
    CALL(cuda.get_context, cuCtxGetCurrent)                  \
    CALL(cuda.set_context, cuCtxSetCurrent)                  \
    CALL(cuda.copy, cuMemcpyAsync)
