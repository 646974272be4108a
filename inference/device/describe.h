/* What the worker tells people and clients about its device. NULL stands for the CPU. */
#pragma once

#include "common/json.h"
#include "inference/device/memory.h"

/* The name of the call that allocates such a buffer, such as "hipMalloc". */
const char *device_allocation_call(const struct device_info *info, enum memory_use use);

/* One line for the log at start-up. Returns NULL if out of memory. */
char *device_summary(const struct device *device);

/* The object that `berth-worker info --json` prints. */
cJSON *device_describe(const struct device *device);
