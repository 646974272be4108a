#include "probe/host.h"

#include <math.h>

#include "common/fileio.h"
#include "common/text.h"
#include "probe/sysroot.h"

#define PROC_FILE_MAX (8 * KIB)
#define MOUNTS_MAX (16 * MIB)

static uint64_t find_kib(const char *text, const char *key) {
    uint64_t kib;

    return find_u64(text, key, &kib) < 0 || kib > UINT64_MAX / KIB ? BYTES_UNKNOWN : kib * KIB;
}

static uint64_t or_zero(uint64_t bytes) {
    return bytes == BYTES_UNKNOWN ? 0 : bytes;
}

void meminfo_parse(const char *text, struct host_reading *host) {
    host->total_bytes = find_kib(text, "MemTotal:");
    /* Freed GPU pages wait in a pool that pressure empties but MemAvailable leaves out. */
    host->headroom_bytes =
        saturating_add(find_kib(text, "MemAvailable:"), or_zero(find_kib(text, "GPUReclaim:")));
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

bool meminfo_is_virtualized(const struct probe *probe) {
    _cleanup_buffer_ struct buffer mounts = {0};

    (void)read_file(AT_FDCWD, SYSROOT_PATH(probe, "/proc/mounts"), MOUNTS_MAX, &mounts);
    return strstr(buffer_string(&mounts), " /proc/meminfo fuse");
}

/* The NUMA nodes' files still describe the host. They have no MemAvailable, so add up its parts. */
static uint64_t estimate_host_headroom(const struct probe *probe) {
    static const char *const keys[] = {"MemFree", "Active(file)", "Inactive(file)", "KReclaimable"};
    _cleanup_closedir_ DIR *nodes = opendir(SYSROOT_PATH(probe, "/sys/devices/system/node"));
    uint64_t bytes = 0;

    for (int node; (node = directory_next_number(nodes, "node")) >= 0;) {
        char text[PROC_FILE_MAX], key[64];

        if (read_attribute(AT_FDCWD,
                           SYSROOT_PATH(probe, "/sys/devices/system/node/node%d/meminfo", node),
                           text, sizeof(text)) < 0)
            return BYTES_UNKNOWN;
        for (size_t i = 0; i < ELEMENTSOF(keys); i++) {
            (void)snprintf(key, sizeof(key), "Node %d %s:", node, keys[i]);
            bytes = saturating_add(bytes, or_zero(find_kib(text, key)));
        }
    }
    return bytes ?: BYTES_UNKNOWN;
}

void probe_read_host(const struct probe *probe, struct host_reading *ret) {
    char text[PROC_FILE_MAX];

    int r = read_attribute(AT_FDCWD, SYSROOT_PATH(probe, "/proc/meminfo"), text, sizeof(text));
    meminfo_parse(r < 0 ? "" : text, ret);

    r = read_attribute(AT_FDCWD, SYSROOT_PATH(probe, "/proc/pressure/memory"), text, sizeof(text));
    ret->pressure = pressure_parse(r < 0 ? "" : text);

    ret->virtualized = probe->meminfo_virtualized;
    if (ret->virtualized) {
        uint64_t estimate_bytes = estimate_host_headroom(probe);
        ret->headroom_bytes = MIN(ret->headroom_bytes, estimate_bytes);
    }
}

uint64_t process_host_bytes(pid_t pid) {
    char path[32], text[PROC_FILE_MAX];

    (void)snprintf(path, sizeof(path), "/proc/%d/status", pid);
    if (read_attribute(AT_FDCWD, path, text, sizeof(text)) < 0)
        return BYTES_UNKNOWN;

    /* Sandboxes that imitate /proc may give only the sum. */
    uint64_t anonymous_bytes = find_kib(text, "RssAnon:");
    if (anonymous_bytes == BYTES_UNKNOWN)
        return find_kib(text, "VmRSS:");
    return saturating_add(anonymous_bytes, or_zero(find_kib(text, "RssShmem:")));
}
