/* One look at the host's RAM. Plain data; any figure in bytes can be BYTES_UNKNOWN. */
#pragma once

#include "common/units.h"

struct host_reading {
    uint64_t total_bytes;
    uint64_t headroom_bytes; /* MemAvailable plus GPUReclaim */
    double pressure;         /* PSI "some avg10"; NAN on a kernel without it */
    bool virtualized;        /* /proc/meminfo is a container's, so the headroom is an estimate */
};
