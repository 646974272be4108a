#include "probe/sys/meminfo.h"

#include <math.h>

#include "common/text.h"
#include "probe/sys/fields.h"

uint64_t find_kib(const char *text, const char *key) {
    uint64_t kib;

    return find_u64(text, key, &kib) < 0 || kib > UINT64_MAX / KIB ? BYTES_UNKNOWN : kib * KIB;
}

/* Adds up the lines that start with `prefix` and then one of `keys`. A missing line counts as 0. */
static uint64_t sum_kib(const char *text, const char *prefix, const char *const *keys) {
    uint64_t bytes = 0;
    char key[64];

    for (; *keys; keys++) {
        (void)snprintf(key, sizeof(key), "%s%s:", prefix, *keys);
        bytes = saturating_add(bytes, known_or_zero(find_kib(text, key)));
    }
    return bytes;
}
#define SUM_KIB(text, prefix, ...) \
    sum_kib((text), (prefix), (const char *const[]){__VA_ARGS__, NULL})

void meminfo_parse(const char *text, struct meminfo *ret) {
    *ret = (struct meminfo){
        .total_bytes = find_kib(text, "MemTotal:"),
        .available_bytes = find_kib(text, "MemAvailable:"),
        .file_cache_bytes =
            saturating_add(find_kib(text, "Active(file):"), find_kib(text, "Inactive(file):")),
        .cma_free_bytes = find_kib(text, "CmaFree:"),
        .gpu_reclaim_bytes = find_kib(text, "GPUReclaim:"),
        .gpu_active_bytes = known_or_zero(find_kib(text, "GPUActive:")),
        .swap_free_bytes = known_or_zero(find_kib(text, "SwapFree:")),
        .node_accounted_bytes = SUM_KIB(text, "", "MemFree", "Buffers", "Cached", "SwapCached",
                                        "AnonPages", "Slab", "KernelStack", "PageTables"),
        .other_accounted_bytes = SUM_KIB(text, "", "SecPageTables", "VmallocUsed", "Percpu",
                                         "Hugetlb", "Zswap", "Balloon"),
        .itemized = find_line(text, "AnonPages:") && find_line(text, "Slab:"),
    };
}

void meminfo_add_node(const char *text, int node, struct meminfo *sum) {
    char prefix[24];

    (void)snprintf(prefix, sizeof(prefix), "Node %d ", node);
    uint64_t file_bytes = SUM_KIB(text, prefix, "Active(file)", "Inactive(file)");
    /* A node has no MemAvailable line, so add up its parts. */
    uint64_t available_bytes =
        saturating_add(file_bytes, SUM_KIB(text, prefix, "MemFree", "KReclaimable"));
    uint64_t accounted_bytes = SUM_KIB(text, prefix, "MemFree", "FilePages", "AnonPages", "Slab",
                                       "KernelStack", "PageTables");

    sum->total_bytes = saturating_add(sum->total_bytes, SUM_KIB(text, prefix, "MemTotal"));
    sum->available_bytes = saturating_add(sum->available_bytes, available_bytes);
    sum->file_cache_bytes = saturating_add(sum->file_cache_bytes, file_bytes);
    sum->node_accounted_bytes = saturating_add(sum->node_accounted_bytes, accounted_bytes);
}

uint64_t meminfo_unaccounted_bytes(const struct meminfo *info) {
    uint64_t accounted_bytes = saturating_add(
        MAX(info->node_accounted_bytes, info->available_bytes), info->other_accounted_bytes);

    return saturating_sub(known_or_zero(info->total_bytes), accounted_bytes);
}

static const char *next_line(const char *text) {
    text = strchr(text, '\n');
    return text ? text + 1 : NULL;
}

static int take_after_blanks(const char *text, uint64_t *ret) {
    text += strspn(text, " \t");
    return take_u64(&text, ret);
}

uint64_t zoneinfo_parse_cma_pages(const char *text) {
    uint64_t sum = 0, pages;

    for (const char *line = text; line; line = next_line(line)) {
        const char *value = startswith(line + strspn(line, " \t"), "cma ");
        if (value && take_after_blanks(value, &pages) >= 0)
            sum = saturating_add(sum, pages);
    }
    return sum;
}

/* The line is "total\t: N of LIMIT". Newer kernels print "total nodeK\t: ..." for each node. */
uint64_t page_pool_parse_pages(const char *text) {
    uint64_t sum = BYTES_UNKNOWN, pages;

    for (const char *line = text; line; line = next_line(line)) {
        const char *colon = line + strcspn(line, ":\n");
        if (startswith(line, "total") && *colon == ':' && take_after_blanks(colon + 1, &pages) >= 0)
            sum = saturating_add(known_or_zero(sum), pages);
    }
    return sum;
}

/* A row is a name, a type and a value. `name` ends with a blank. */
static uint64_t find_kstat(const char *text, const char *name) {
    const char *type = find_line(text, name);
    uint64_t bytes;

    if (!type || take_u64(&type, &bytes) < 0 || take_after_blanks(type, &bytes) < 0)
        return BYTES_UNKNOWN;
    return bytes;
}

struct zfs_cache arcstats_parse(const char *text) {
    static const char *const evictable_rows[] = {"mru_evictable_data ", "mru_evictable_metadata ",
                                                 "mfu_evictable_data ", "mfu_evictable_metadata "};
    uint64_t size_bytes = known_or_zero(find_kstat(text, "size "));
    uint64_t above_floor_bytes = saturating_sub(size_bytes, find_kstat(text, "c_min "));
    uint64_t clean_bytes = 0;

    /* Buffers that are dirty or in use cannot go. Without these rows, only the floor is known. */
    for (size_t i = 0; i < ELEMENTSOF(evictable_rows); i++)
        clean_bytes = saturating_add(clean_bytes, find_kstat(text, evictable_rows[i]));
    return (struct zfs_cache){size_bytes, MIN(above_floor_bytes, clean_bytes)};
}

double pressure_parse(const char *text) {
    const char *value = find_line(text, "some avg10=");
    char number[16];
    double percent;

    if (!value)
        return NAN;
    copy_until(number, sizeof(number), value, " \n");
    return parse_double(number, &percent) < 0 || percent < 0 ? NAN : percent;
}
