/* The names and numbers that Berth takes from HIP, which are the same from ROCm 5.2 to 7.
 * `make test-runtimes` checks them against AMD's own headers and libraries. */
#pragma once

#include "inference/device/runtime.h"

extern const struct runtime runtime_hip;

/* What the runtime takes for itself. docs/gpu.md says how these were measured. */
#define HIP_OWN_POOL_BYTES (8 * MIB)
#define HIP_OWN_GTT_BYTES (8 * MIB) /* whichever pool is HIP's */
#define HIP_OWN_HOST_BYTES (128 * MIB)

enum {
    HIP_ATTRIBUTE_CONCURRENT_MANAGED_ACCESS = 9,
    HIP_ATTRIBUTE_INTEGRATED = 16,
    HIP_ATTRIBUTE_MANAGED_MEMORY = 24,
    HIP_ATTRIBUTE_MULTIPROCESSOR_COUNT = 63,
    HIP_ATTRIBUTE_PAGEABLE_MEMORY_ACCESS = 65,

    HIP_ATTACH_GLOBAL = 1,
    HIP_ADVISE_COARSE_GRAIN = 100,
    /* Lets the runtime work out the direction. Naming one has corrupted managed memory. */
    HIP_COPY_DEFAULT = 4,

    /* Room for the device's properties: 792 bytes in ROCm 5, 1472 since. */
    HIP_PROPERTIES_BYTES_MAX = 8192,
};

#define HIP_CALLS(CALL)                                   \
    CALL(init, hipInit)                                   \
    CALL(version, hipRuntimeGetVersion)                   \
    CALL(device_count, hipGetDeviceCount)                 \
    CALL(device_get, hipDeviceGet)                        \
    CALL(device_attribute, hipDeviceGetAttribute)         \
    CALL(device_name, hipDeviceGetName)                   \
    CALL(device_address, hipDeviceGetPCIBusId)            \
    CALL(device_memory, hipDeviceTotalMem)                \
    CALL(device_wait, hipDeviceSynchronize)               \
    CALL(alloc, hipMalloc)                                \
    CALL(alloc_host, hipHostMalloc)                       \
    CALL(free, hipFree)                                   \
    CALL(free_host, hipHostFree)                          \
    CALL(fill, hipMemsetD8Async)                          \
    CALL(stream_new, hipStreamCreateWithFlags)            \
    CALL(stream_free, hipStreamDestroy)                   \
    CALL(stream_wait, hipStreamSynchronize)               \
    CALL(event_new, hipEventCreateWithFlags)              \
    CALL(event_free, hipEventDestroy)                     \
    CALL(event_record, hipEventRecord)                    \
    CALL(event_wait, hipEventSynchronize)                 \
    CALL(event_elapsed, hipEventElapsedTime)              \
    CALL(module_load, hipModuleLoadData)                  \
    CALL(module_unload, hipModuleUnload)                  \
    CALL(module_function, hipModuleGetFunction)           \
    CALL(launch, hipModuleLaunchKernel)                   \
    CALL(capture_begin, hipStreamBeginCapture)            \
    CALL(capture_end, hipStreamEndCapture)                \
    CALL(graph_instantiate, hipGraphInstantiateWithFlags) \
    CALL(graph_free, hipGraphDestroy)                     \
    CALL(executable_launch, hipGraphLaunch)               \
    CALL(executable_free, hipGraphExecDestroy)            \
    CALL(hip.result_name, hipGetErrorName)                \
    CALL(hip.get_device, hipGetDevice)                    \
    CALL(hip.set_device, hipSetDevice)                    \
    CALL(hip.alloc_managed, hipMallocManaged)             \
    CALL(hip.advise, hipMemAdvise)                        \
    CALL(hip.copy, hipMemcpyAsync)
