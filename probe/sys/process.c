#include "probe/sys/process.h"

#include "common/array.h"
#include "common/fileio.h"
#include "common/text.h"
#include "probe/sys/meminfo.h"

#define STATUS_MAX (8 * KIB)

uint64_t process_host_bytes(pid_t pid) {
    char path[32], text[STATUS_MAX];

    (void)snprintf(path, sizeof(path), "/proc/%d/status", pid);
    if (read_attribute(AT_FDCWD, path, text, sizeof(text)) < 0)
        return BYTES_UNKNOWN;

    /* Sandboxes that imitate /proc may give only the sum. */
    uint64_t anonymous_bytes = find_kib(text, "RssAnon:");
    if (anonymous_bytes == BYTES_UNKNOWN)
        return find_kib(text, "VmRSS:");
    return saturating_add(anonymous_bytes, known_or_zero(find_kib(text, "RssShmem:")));
}

int reading_add_process(struct reading *reading, const struct process_stat *stat) {
    struct gpu_process process = {.id = stat->id, .host_bytes = process_host_bytes(stat->id.pid)};

    memcpy(process.name, stat->name, sizeof(process.name));
    if (ARRAY_APPEND(reading->processes, reading->n_processes, process) < 0)
        return -ENOMEM;
    return (int)reading->n_processes - 1;
}
