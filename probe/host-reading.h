/* One look at the host's RAM. Plain data. */
#pragma once

#include "common/units.h"

/* The parts of the headroom: available - cma + ttm_pool + zfs_cache. */
struct headroom_terms {
    uint64_t available_bytes; /* MemAvailable */
    uint64_t cma_bytes;       /* the part of it in CMA pageblocks, which GTT cannot use */
    uint64_t ttm_pool_bytes;  /* freed GPU pages that the kernel keeps for reuse */
    uint64_t zfs_cache_bytes; /* what ZFS's cache gives up under pressure */
    bool ttm_pool_estimated;  /* the kernel does not report the pool, so the figure errs low */
};

/* Any figure in bytes can be BYTES_UNKNOWN, except the three corrections in `terms`. */
struct host_reading {
    uint64_t total_bytes;
    uint64_t headroom_bytes; /* the RAM that a GPU job can get */
    double pressure;         /* PSI "some avg10"; NAN on a kernel without it */
    /* The RAM that can be had at once: no credit for ZFS's cache, and only CmaFree taken off. */
    uint64_t immediate_bytes;
    struct headroom_terms terms;

    /* In an LXC container, the container's limit bounds the total, headroom and immediate figures
     * above. GTT is not charged to that limit, so `terms` and these two describe the whole machine.
     * Outside a container they equal total_bytes and headroom_bytes. */
    bool virtualized;
    uint64_t gtt_total_bytes, gtt_headroom_bytes;
    uint64_t gtt_immediate_bytes; /* the same for immediate_bytes */

    uint64_t swap_free_bytes; /* 0 if unknown */
};

/* What GTT can draw on, and what the floor is held against. A container that hides the machine's
 * figures leaves only its own. */
static inline uint64_t host_machine_headroom(const struct host_reading *host) {
    return host->virtualized && host->gtt_headroom_bytes != BYTES_UNKNOWN ? host->gtt_headroom_bytes
                                                                          : host->headroom_bytes;
}

static inline uint64_t host_machine_total(const struct host_reading *host) {
    return host->virtualized && host->gtt_total_bytes != BYTES_UNKNOWN ? host->gtt_total_bytes
                                                                       : host->total_bytes;
}

static inline bool headroom_is_corrected(const struct headroom_terms *terms) {
    return terms->cma_bytes > 0 || terms->ttm_pool_bytes > 0 || terms->zfs_cache_bytes > 0;
}
