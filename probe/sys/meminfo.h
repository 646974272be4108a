/* Parsers for the kernel's files about RAM. They read no file themselves. */
#pragma once

#include "common/units.h"

struct meminfo {
    /* BYTES_UNKNOWN if the line is missing. */
    uint64_t total_bytes, available_bytes, file_cache_bytes, cma_free_bytes, gpu_reclaim_bytes;
    /* A missing line counts as 0 in these. */
    uint64_t gpu_active_bytes;
    uint64_t swap_free_bytes;
    uint64_t node_accounted_bytes;  /* free, cached, anonymous, slab, stacks and page tables */
    uint64_t other_accounted_bytes; /* the uses that the NUMA nodes' files leave out */
    bool itemized; /* it lists the uses of RAM, which a sandbox's imitation may not */
};

/* /proc/meminfo */
void meminfo_parse(const char *text, struct meminfo *ret);
/* Adds one /sys/devices/system/node/nodeN/meminfo to the total, available, file cache and node
 * figures of `sum`, which starts zeroed. */
void meminfo_add_node(const char *text, int node, struct meminfo *sum);
/* The RAM that no line explains. GTT, TTM's pool and ZFS's cache lie in it. 0 if unknown. */
uint64_t meminfo_unaccounted_bytes(const struct meminfo *info);

/* /proc/zoneinfo: the pages in CMA pageblocks, free or not. */
uint64_t zoneinfo_parse_cma_pages(const char *text);
/* debugfs ttm/page_pool: the pages in the pool, or BYTES_UNKNOWN. */
uint64_t page_pool_parse_pages(const char *text);

struct zfs_cache {
    uint64_t size_bytes, evictable_bytes;
};

/* /proc/spl/kstat/zfs/arcstats. Nothing is evictable unless the size and its floor are there. */
struct zfs_cache arcstats_parse(const char *text);

/* /proc/pressure/memory: "some avg10", or NAN. */
double pressure_parse(const char *text);

/* A line such as "RssAnon: 12 kB", in bytes; or BYTES_UNKNOWN. */
uint64_t find_kib(const char *text, const char *key);

static inline uint64_t known_or_zero(uint64_t bytes) {
    return bytes == BYTES_UNKNOWN ? 0 : bytes;
}
