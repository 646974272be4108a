/* How much memory a model may take. */
#pragma once

#include "common/error.h"
#include "inference/device/info.h"

struct memory_limit {
    uint64_t bytes;
    const char *origin; /* for messages: "BERTH_MEMORY_LIMIT", "80% of the GPU's pool" */
};

/* How much a model may take: $BERTH_MEMORY_LIMIT, else the allocator's cap ($BERTH_ALLOC_CAP), else
 * the device's memory, else what /proc/meminfo calls available. `info` is NULL for the CPU. */
int memory_limit_resolve(const struct device_info *info, struct memory_limit *ret,
                         struct error *error);
