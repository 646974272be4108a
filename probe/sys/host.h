/* Reads the host's RAM and works out the headroom. docs/headroom.md explains each term. */
#pragma once

#include "probe/probe.h"
#include "probe/sys/pool-estimate.h"

/* Whether something other than the kernel, such as LXCFS, serves /proc/meminfo. */
bool meminfo_is_virtualized(const struct probe *probe);
/* The size of the CMA pageblocks. It is fixed at boot, and slow to read on a large machine. */
uint64_t host_read_cma_bytes(const struct probe *probe);

/* probe_read_host() for a caller that reads one card again and again, and so can estimate TTM's
 * pool. `gtt_bytes` is that card's use just now, or BYTES_UNKNOWN. */
void host_read(const struct probe *probe, struct pool_estimate *estimate, uint64_t gtt_bytes,
               struct host_reading *ret);
