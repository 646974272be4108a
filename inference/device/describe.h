/* What the worker tells people and clients about its device. NULL stands for the CPU. */
#pragma once

#include "common/json.h"
#include "inference/device/memory.h"

/* Where such a buffer comes from: "hipMalloc". */
const char *device_allocation_call(const struct device_info *info, enum memory_use use);

/* One line, for start-up. NULL if out of memory. */
char *device_summary(const struct device *device);

/* The object that `berth-worker info --json` prints. */
cJSON *device_describe(const struct device *device);
