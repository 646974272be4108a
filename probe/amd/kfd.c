#include "probe/amd/kfd.h"

#include <inttypes.h>
#include <sys/stat.h>

#include "common/array.h"
#include "probe/sys/fields.h"
#include "probe/sys/sysroot.h"

#define NODES "/sys/class/kfd/kfd/topology/nodes"
#define PROCESSES "/sys/class/kfd/kfd/proc"
#define SYSFS_FILE_MAX 4097
#define INITIAL_PID_NAMESPACE_INODE 0xeffffffcU /* the kernel's PROC_PID_INIT_INO */

bool kfd_node_parse(const char *properties, struct kfd_node *ret) {
    uint64_t number, domain = 0;

    *ret = (struct kfd_node){.render_minor = -1, .bank_bytes = BYTES_UNKNOWN};
    if (find_u64(properties, "gfx_target_version ", &number) >= 0 && number <= INT_MAX)
        ret->target = (unsigned)number;
    if (find_u64(properties, "drm_render_minor ", &number) >= 0 && number <= INT_MAX)
        ret->render_minor = (int)number;

    (void)find_u64(properties, "domain ", &domain);
    if (find_u64(properties, "location_id ", &number) >= 0)
        (void)snprintf(ret->address, sizeof(ret->address), "%04x:%02x:%02x.%x", (uint32_t)domain,
                       (unsigned)(number >> 8 & 0xff), (unsigned)(number >> 3 & 0x1f),
                       (unsigned)(number & 7));
    return find_u64(properties, "simd_count ", &number) < 0 ? ret->target > 0 : number > 0;
}

/* Returns 1 for a GPU's node and 0 for a CPU's. HIP skips a node that cannot be read, too. */
static int read_node(const char *path, struct kfd_node *ret) {
    char text[SYSFS_FILE_MAX];
    uint64_t gpu_id;

    int r = read_text_in(path, "properties", text, sizeof(text));
    if (r < 0 || !kfd_node_parse(text, ret))
        return MIN(r, 0);
    if (read_u64_in(path, "gpu_id", &gpu_id) >= 0)
        ret->gpu_id = (uint32_t)gpu_id;
    if (read_text_in(path, "mem_banks/0/properties", text, sizeof(text)) >= 0)
        (void)find_u64(text, "size_in_bytes ", &ret->bank_bytes);
    return 1;
}

int kfd_list_nodes(const struct sysroot *sysroot, struct kfd_node **ret, size_t *ret_count) {
    _cleanup_closedir_ DIR *directory = opendir(SYSROOT_PATH(sysroot, NODES));
    _cleanup_free_ struct kfd_node *nodes = NULL;
    _cleanup_free_ int *numbers = NULL;
    size_t n_nodes = 0, n_numbers = 0;
    int n_denied = 0;

    for (int number; (number = directory_next_number(directory, "")) >= 0;)
        if (ARRAY_APPEND(numbers, n_numbers, number) < 0)
            return -ENOMEM;
    sort_numbers(numbers, n_numbers);

    for (size_t i = 0; i < n_numbers; i++) {
        struct kfd_node node;

        int r = read_node(SYSROOT_PATH(sysroot, NODES "/%d", numbers[i]), &node);
        n_denied += r < 0 && r != -ENOENT;
        if (r > 0 && ARRAY_APPEND(nodes, n_nodes, node) < 0)
            return -ENOMEM;
    }
    *ret = TAKE_PTR(nodes);
    *ret_count = n_nodes;
    return n_denied;
}

/* KFD lists PIDs of the initial namespace. In any other, they would name unrelated processes. */
static bool pids_are_ours(const struct sysroot *sysroot) {
    struct stat status;

    return stat(SYSROOT_PATH(sysroot, "/proc/self/ns/pid"), &status) < 0 ||
           status.st_ino == INITIAL_PID_NAMESPACE_INODE;
}

/* False if the process may not use this card, in which case it has files only for other cards. */
static bool read_process(const char *path, uint32_t gpu_id, uint64_t *ret_bytes) {
    char name[32];

    (void)snprintf(name, sizeof(name), "vram_%" PRIu32, gpu_id);
    int r = read_u64_in(path, name, ret_bytes);
    /* On APUs, Linux 6.12 can count below zero. */
    if (r < 0 || *ret_bytes > INT64_MAX)
        *ret_bytes = BYTES_UNKNOWN;
    if (r != -ENOENT || gpu_id == 0)
        return true;

    _cleanup_closedir_ DIR *directory = opendir(path);
    return directory && directory_next_number(directory, "vram_") < 0;
}

int kfd_list_processes(const struct sysroot *sysroot, uint32_t gpu_id, struct kfd_process **ret,
                       size_t *ret_count) {
    _cleanup_closedir_ DIR *directory =
        pids_are_ours(sysroot) ? opendir(SYSROOT_PATH(sysroot, PROCESSES)) : NULL;
    _cleanup_free_ struct kfd_process *processes = NULL;
    size_t n_processes = 0;

    for (pid_t pid; (pid = directory_next_number(directory, "")) >= 0;) {
        struct kfd_process process = {.pid = pid};
        if (read_process(SYSROOT_PATH(sysroot, PROCESSES "/%d", pid), gpu_id, &process.bytes) &&
            ARRAY_APPEND(processes, n_processes, process) < 0)
            return -ENOMEM;
    }
    *ret = TAKE_PTR(processes);
    *ret_count = n_processes;
    return 0;
}
