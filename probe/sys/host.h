/* Reads the host's RAM and works out the headroom. docs/headroom.md explains each term. */
#pragma once

#include "probe/host-reading.h"
#include "probe/sys/pool-estimate.h"
#include "probe/sys/sysroot.h"

/* Facts about the host's RAM that are fixed at boot, and slow to read on a large machine. */
struct host_setup {
    bool meminfo_virtualized; /* LXCFS or the like serves /proc/meminfo in place of the kernel */
    uint64_t cma_bytes;       /* the size of the CMA pageblocks */
};

struct host_setup host_read_setup(const struct sysroot *sysroot);

/* A caller that reads one card again and again keeps `estimate`, from which TTM's pool is
 * estimated. `gtt_bytes` is that card's use just now, or BYTES_UNKNOWN. */
void host_read(const struct sysroot *sysroot, const struct host_setup *setup,
               struct pool_estimate *estimate, uint64_t gtt_bytes, struct host_reading *ret);
