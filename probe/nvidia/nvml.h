/* The part of NVIDIA's management library that Berth uses. It is loaded at run time. */
#pragma once

#include "probe/sys/sysroot.h"

enum nvml_result {
    NVML_SUCCESS = 0,
    NVML_ERROR_NOT_SUPPORTED = 3,
    NVML_ERROR_NO_PERMISSION = 4,
    NVML_ERROR_INSUFFICIENT_SIZE = 7,
};

enum {
    NVML_TEMPERATURE_GPU = 0,
    NVML_CLOCK_SM = 1,
    NVML_CLOCK_MEM = 2,
};

struct nvml_device;

struct nvml_pci_info {
    char legacy_bus_id[16];
    unsigned domain, bus, device, device_id, subsystem_id;
    char bus_id[32];
};

/* The second version of the record. The first counted the driver's reserved memory as used. */
struct nvml_memory {
    unsigned version;
    unsigned long long total, reserved, free, used;
};
#define NVML_MEMORY_VERSION ((unsigned)sizeof(struct nvml_memory) | 2U << 24)

/* The record of the _v2 listing calls, which is the same in every driver. The _v3 calls are not
 * safe to use: drivers 535.43 to 535.86 give them a longer record, and 535.98's header drops them.
 */
struct nvml_process {
    unsigned pid;
    unsigned long long used_bytes; /* all ones if the driver does not know */
    unsigned gpu_instance, compute_instance;
};

struct nvml_utilization {
    unsigned gpu, memory;
};

typedef int nvml_process_lister(struct nvml_device *device, unsigned *count,
                                struct nvml_process *processes);

/* A zeroed struct is closed. Every function is there since driver 510. */
struct nvml {
    void *handle;
    int (*nvmlInit_v2)(void);
    int (*nvmlShutdown)(void);
    const char *(*nvmlErrorString)(int result);
    int (*nvmlDeviceGetCount_v2)(unsigned *count);
    int (*nvmlDeviceGetHandleByIndex_v2)(unsigned index, struct nvml_device **device);
    int (*nvmlDeviceGetHandleByUUID)(const char *uuid, struct nvml_device **device);
    int (*nvmlDeviceGetPciInfo_v3)(struct nvml_device *device, struct nvml_pci_info *info);
    int (*nvmlDeviceGetName)(struct nvml_device *device, char *name, unsigned capacity);
    int (*nvmlDeviceGetUUID)(struct nvml_device *device, char *uuid, unsigned capacity);
    int (*nvmlDeviceGetCudaComputeCapability)(struct nvml_device *device, int *major, int *minor);
    int (*nvmlDeviceGetMemoryInfo_v2)(struct nvml_device *device, struct nvml_memory *memory);
    nvml_process_lister *nvmlDeviceGetComputeRunningProcesses_v2;
    nvml_process_lister *nvmlDeviceGetGraphicsRunningProcesses_v2;
    int (*nvmlDeviceGetUtilizationRates)(struct nvml_device *device, struct nvml_utilization *use);
    int (*nvmlDeviceGetTemperature)(struct nvml_device *device, int sensor, unsigned *celsius);
    int (*nvmlDeviceGetPowerUsage)(struct nvml_device *device, unsigned *milliwatts);
    int (*nvmlDeviceGetClockInfo)(struct nvml_device *device, int clock, unsigned *mhz);
};

/* Opens $BERTH_NVML_LIBRARY if it is set; else the system's, but never under a sysroot. */
int nvml_open(struct nvml *nvml, const struct sysroot *sysroot, struct error *error);
void nvml_close(struct nvml *nvml);

/* 0 for NVML_SUCCESS, else -EIO and "NVML cannot ACTION: ...". */
int nvml_check(const struct nvml *nvml, int result, const char *action, struct error *error);

/* -EOPNOTSUPP if NVML does not report this card's memory at all, and -EIO for other failures. */
int nvml_read_memory(const struct nvml *nvml, struct nvml_device *device, struct nvml_memory *ret,
                     struct error *error);
