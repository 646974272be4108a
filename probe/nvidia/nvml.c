#include "probe/nvidia/nvml.h"

#include "common/library.h"
#include "common/text.h"

#define SYMBOL(function) LIBRARY_SYMBOL(struct nvml, function)

static const struct library_symbol symbols[] = {
    SYMBOL(nvmlInit_v2),
    SYMBOL(nvmlShutdown),
    SYMBOL(nvmlErrorString),
    SYMBOL(nvmlDeviceGetCount_v2),
    SYMBOL(nvmlDeviceGetHandleByIndex_v2),
    SYMBOL(nvmlDeviceGetHandleByUUID),
    SYMBOL(nvmlDeviceGetPciInfo_v3),
    SYMBOL(nvmlDeviceGetName),
    SYMBOL(nvmlDeviceGetUUID),
    SYMBOL(nvmlDeviceGetCudaComputeCapability),
    SYMBOL(nvmlDeviceGetMemoryInfo_v2),
    SYMBOL(nvmlDeviceGetComputeRunningProcesses_v2),
    SYMBOL(nvmlDeviceGetGraphicsRunningProcesses_v2),
    SYMBOL(nvmlDeviceGetUtilizationRates),
    SYMBOL(nvmlDeviceGetTemperature),
    SYMBOL(nvmlDeviceGetPowerUsage),
    SYMBOL(nvmlDeviceGetClockInfo),
    {0},
};

int nvml_open(struct nvml *nvml, const struct sysroot *sysroot, struct error *error) {
    _cleanup_(library_closep) void *handle = NULL;
    const char *chosen = getenv("BERTH_NVML_LIBRARY");

    if (isempty(chosen) && !isempty(sysroot->path))
        return error_set(error, ENOENT, "NVML is not used with --sysroot");

    const char *names[] = {isempty(chosen) ? "libnvidia-ml.so.1" : chosen, NULL};
    int r = library_open(names, symbols, nvml, &handle, error);
    if (r < 0)
        return error_set(error, r, "cannot load NVML: %s", error->message);

    r = nvml_check(nvml, nvml->nvmlInit_v2(), "start", error);
    if (r >= 0)
        nvml->handle = TAKE_PTR(handle);
    return r;
}

void nvml_close(struct nvml *nvml) {
    if (!nvml->handle)
        return;
    (void)nvml->nvmlShutdown();
    library_close(TAKE_PTR(nvml->handle));
}

int nvml_check(const struct nvml *nvml, int result, const char *action, struct error *error) {
    if (result == NVML_SUCCESS)
        return 0;
    return error_set(error, EIO, "NVML cannot %s: %s", action, nvml->nvmlErrorString(result));
}

int nvml_read_memory(const struct nvml *nvml, struct nvml_device *device, struct nvml_memory *ret,
                     struct error *error) {
    *ret = (struct nvml_memory){.version = NVML_MEMORY_VERSION};

    int result = nvml->nvmlDeviceGetMemoryInfo_v2(device, ret);
    if (result == NVML_ERROR_NOT_SUPPORTED)
        return error_set(error, EOPNOTSUPP,
                         "NVML does not report its memory, as on a GB10 or another chip that uses "
                         "host RAM, so no release could be confirmed");
    if (result == NVML_ERROR_NO_PERMISSION)
        return error_set(error, EOPNOTSUPP,
                         "NVML refuses to report its memory, as it does in MIG mode, so no release "
                         "could be confirmed: turn MIG off and restart berthd");
    return nvml_check(nvml, result, "read the card's memory", error);
}
