#include "probe/sys/host.h"

#include "common/fileio.h"
#include "common/text.h"
#include "probe/sys/fields.h"
#include "probe/sys/meminfo.h"
#include "probe/sys/sysroot.h"

#define PROC_FILE_MAX (8 * KIB)
#define LARGE_FILE_MAX (64 * MIB)

/* Returns `text`, which is empty if the file cannot be read. */
static const char *read_text(const char *path, char text[static PROC_FILE_MAX]) {
    if (read_attribute(AT_FDCWD, path, text, PROC_FILE_MAX) < 0)
        text[0] = '\0';
    return text;
}

static uint64_t pages_to_bytes(uint64_t pages) {
    uint64_t bytes;

    return __builtin_mul_overflow(pages, getpagesize(), &bytes) ? BYTES_UNKNOWN : bytes;
}

static bool meminfo_is_virtualized(const struct sysroot *sysroot) {
    _cleanup_buffer_ struct buffer mounts = {0};

    (void)read_file(AT_FDCWD, SYSROOT_PATH(sysroot, "/proc/mounts"), LARGE_FILE_MAX, &mounts);
    return strstr(buffer_string(&mounts), " /proc/meminfo fuse");
}

static uint64_t read_cma_bytes(const struct sysroot *sysroot) {
    _cleanup_buffer_ struct buffer zones = {0};
    char text[PROC_FILE_MAX];

    /* CmaTotal cannot stand in for zoneinfo: it leaves out kexec handover's scratch areas. */
    if (!find_line(read_text(SYSROOT_PATH(sysroot, "/proc/meminfo"), text), "CmaFree:"))
        return 0;
    (void)read_file(AT_FDCWD, SYSROOT_PATH(sysroot, "/proc/zoneinfo"), LARGE_FILE_MAX, &zones);
    return pages_to_bytes(zoneinfo_parse_cma_pages(buffer_string(&zones)));
}

struct host_setup host_read_setup(const struct sysroot *sysroot) {
    return (struct host_setup){meminfo_is_virtualized(sysroot), read_cma_bytes(sysroot)};
}

/* Replaces a container's figures with the whole machine's, which the NUMA nodes' files still give.
 * LXCFS passes on the machine's own figures for the other members of `info`. */
static void read_nodes(const struct sysroot *sysroot, struct meminfo *info) {
    _cleanup_closedir_ DIR *nodes = opendir(SYSROOT_PATH(sysroot, "/sys/devices/system/node"));
    struct meminfo sum = {0};
    char text[PROC_FILE_MAX];

    for (int node; (node = directory_next_number(nodes, "node")) >= 0;) {
        if (!*read_text(SYSROOT_PATH(sysroot, "/sys/devices/system/node/node%d/meminfo", node),
                        text))
            sum.total_bytes = sum.available_bytes = BYTES_UNKNOWN;
        meminfo_add_node(text, node, &sum);
    }
    info->total_bytes = sum.total_bytes ?: BYTES_UNKNOWN;
    info->available_bytes = sum.available_bytes ?: BYTES_UNKNOWN;
    info->file_cache_bytes = sum.file_cache_bytes;
    info->node_accounted_bytes = sum.node_accounted_bytes;
}

static struct zfs_cache read_zfs_cache(const struct sysroot *sysroot) {
    _cleanup_buffer_ struct buffer text = {0};

    if (read_file(AT_FDCWD, SYSROOT_PATH(sysroot, "/proc/spl/kstat/zfs/arcstats"), LARGE_FILE_MAX,
                  &text) < 0)
        return (struct zfs_cache){0};
    return arcstats_parse(buffer_string(&text));
}

/* BYTES_UNKNOWN if the kernel reports the pool nowhere that this process may read. */
static uint64_t read_pool_bytes(const struct sysroot *sysroot, const struct meminfo *info) {
    char text[PROC_FILE_MAX];

    if (info->gpu_reclaim_bytes != BYTES_UNKNOWN)
        return info->gpu_reclaim_bytes;
    return pages_to_bytes(page_pool_parse_pages(
        read_text(SYSROOT_PATH(sysroot, "/sys/kernel/debug/ttm/page_pool"), text)));
}

static uint64_t read_pool_limit_bytes(const struct sysroot *sysroot, const struct meminfo *info) {
    uint64_t pages = 0;

    (void)read_u64_in(SYSROOT_PATH(sysroot, "/sys/module/ttm/parameters"), "page_pool_size",
                      &pages);
    return pages > 0 ? pages_to_bytes(pages) : info->total_bytes / 2;
}

/* The known uses of RAM that /proc/meminfo does not account for: every card's GTT, and zram. */
static uint64_t read_driver_bytes(const struct sysroot *sysroot, const struct meminfo *info) {
    _cleanup_closedir_ DIR *cards = opendir(SYSROOT_PATH(sysroot, "/sys/class/drm"));
    uint64_t gtt_bytes = 0, bytes, zram_pages = 0;
    char text[PROC_FILE_MAX];

    for (int card; (card = directory_next_number(cards, "card")) >= 0;)
        if (read_u64_in(SYSROOT_PATH(sysroot, "/sys/class/drm/card%d/device", card),
                        "mem_info_gtt_used", &bytes) >= 0)
            gtt_bytes = saturating_add(gtt_bytes, bytes);
    (void)find_u64(read_text(SYSROOT_PATH(sysroot, "/proc/vmstat"), text), "nr_zspages ",
                   &zram_pages);
    return saturating_add(MAX(gtt_bytes, info->gpu_active_bytes), pages_to_bytes(zram_pages));
}

/* Both credits lie in the RAM that nothing else accounts for, so that caps them, whatever their
 * own counters say. A host that has neither pays for two failed open() calls. */
static void read_credits(const struct sysroot *sysroot, const struct meminfo *info,
                         struct pool_estimate *estimate, uint64_t gtt_bytes,
                         struct headroom_terms *terms) {
    struct zfs_cache zfs = read_zfs_cache(sysroot);
    uint64_t unaccounted_bytes = meminfo_unaccounted_bytes(info);
    uint64_t pool_bytes = read_pool_bytes(sysroot, info);
    bool estimated = pool_bytes == BYTES_UNKNOWN;

    if (estimated && !info->itemized)
        pool_bytes = 0;
    else if (estimated)
        pool_bytes = pool_estimate_update(estimate, gtt_bytes,
                                          saturating_sub(unaccounted_bytes, zfs.size_bytes));
    if (estimated && pool_bytes > 0) {
        uint64_t limit_bytes = read_pool_limit_bytes(sysroot, info);
        pool_bytes = MIN(pool_bytes, limit_bytes);
    }
    if (pool_bytes == 0 && zfs.evictable_bytes == 0)
        return;

    uint64_t room_bytes = saturating_sub(unaccounted_bytes, read_driver_bytes(sysroot, info));
    terms->zfs_cache_bytes = MIN(zfs.evictable_bytes, room_bytes);
    terms->ttm_pool_bytes = MIN(pool_bytes, saturating_sub(room_bytes, zfs.size_bytes));
    terms->ttm_pool_estimated = estimated && terms->ttm_pool_bytes > 0;
}

/* The part of MemAvailable in CMA is CmaFree plus the file cache that lies there. The kernel does
 * not say where the cache lies, so assume that as much of it as fits does. */
static uint64_t available_in_cma(const struct host_setup *setup, const struct meminfo *info) {
    uint64_t free_bytes = known_or_zero(info->cma_free_bytes);
    uint64_t used_bytes = saturating_sub(setup->cma_bytes, free_bytes);

    return MIN(saturating_add(free_bytes, MIN(used_bytes, info->file_cache_bytes)),
               info->available_bytes);
}

static void read_headroom(const struct sysroot *sysroot, const struct host_setup *setup,
                          const struct meminfo *info, struct pool_estimate *estimate,
                          uint64_t gtt_bytes, struct host_reading *host) {
    struct headroom_terms *terms = &host->terms;

    terms->available_bytes = host->gtt_headroom_bytes = host->immediate_bytes =
        info->available_bytes;
    if (info->available_bytes == BYTES_UNKNOWN)
        return;

    terms->cma_bytes = available_in_cma(setup, info);
    read_credits(sysroot, info, estimate, gtt_bytes, terms);
    host->gtt_headroom_bytes =
        terms->available_bytes - terms->cma_bytes + terms->ttm_pool_bytes + terms->zfs_cache_bytes;
    host->immediate_bytes =
        saturating_sub(terms->available_bytes, known_or_zero(info->cma_free_bytes)) +
        terms->ttm_pool_bytes;
}

void host_read(const struct sysroot *sysroot, const struct host_setup *setup,
               struct pool_estimate *estimate, uint64_t gtt_bytes, struct host_reading *ret) {
    char text[PROC_FILE_MAX];
    struct meminfo own;

    meminfo_parse(read_text(SYSROOT_PATH(sysroot, "/proc/meminfo"), text), &own);
    struct meminfo machine = own;
    if (setup->meminfo_virtualized)
        read_nodes(sysroot, &machine);

    *ret = (struct host_reading){
        .total_bytes = own.total_bytes,
        .pressure = pressure_parse(read_text(SYSROOT_PATH(sysroot, "/proc/pressure/memory"), text)),
        .virtualized = setup->meminfo_virtualized,
        .gtt_total_bytes = machine.total_bytes,
        .swap_free_bytes = own.swap_free_bytes,
    };
    read_headroom(sysroot, setup, &machine, estimate, gtt_bytes, ret);
    ret->headroom_bytes = ret->gtt_headroom_bytes;
    ret->gtt_immediate_bytes = ret->immediate_bytes;
    if (ret->virtualized) {
        ret->headroom_bytes = MIN(ret->headroom_bytes, own.available_bytes);
        ret->immediate_bytes = MIN(ret->immediate_bytes, own.available_bytes);
    }
}
