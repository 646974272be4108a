#include "brokerd/procfs.h"

#include <sys/stat.h>

#include "common/array.h"
#include "common/fileio.h"
#include "common/text.h"
#include "common/units.h"
#include "probe/sys/fields.h"

#define PATH_SIZE 64
#define FILE_MAX (4 * MIB)

/* The end of an exec takes microseconds, unless the process has to wait for a core. */
#define EXEC_PAUSE_USEC 200
#define EXEC_PAUSES_MAX 50

/* /proc lists processes in order of PID, each at an offset of its PID plus a little over this. */
#define FIRST_PROCESS_OFFSET 256

static const char *proc_path(char path[static PATH_SIZE], pid_t pid, const char *name) {
    (void)snprintf(path, PATH_SIZE, "/proc/%d/%s", pid, name);
    return path;
}
#define PROC_PATH(pid, name) proc_path((char[PATH_SIZE]){0}, (pid), (name))

int procfs_read(pid_t pid, const char *name, struct buffer *out) {
    return read_file(AT_FDCWD, PROC_PATH(pid, name), FILE_MAX, out);
}

/* Late in an exec the new program is in place, but not yet its arguments. */
static bool is_in_exec(pid_t pid) {
    char first[2];

    return read_attribute(AT_FDCWD, PROC_PATH(pid, "cmdline"), first, sizeof(first)) == 0 &&
           readlink(PROC_PATH(pid, "exe"), first, sizeof(first)) > 0;
}

int procfs_read_environment(pid_t pid, struct buffer *out) {
    int r = procfs_read(pid, "environ", out);
    if (r < 0 || out->size > 0)
        return r;

    for (int n = 0; n < EXEC_PAUSES_MAX && is_in_exec(pid); n++)
        (void)usleep(EXEC_PAUSE_USEC);
    return procfs_read(pid, "environ", out);
}

/* /proc/loadavg has it too, but in an LXC container that file gives the host's. */
pid_t procfs_last_pid(void) {
    char line[128];

    if (read_attribute(AT_FDCWD, "/proc/sys/kernel/ns_last_pid", line, sizeof(line)) > 0)
        return (pid_t)strtol(line, NULL, 10);

    /* That file needs CONFIG_CHECKPOINT_RESTORE. */
    const char *last = read_attribute(AT_FDCWD, "/proc/loadavg", line, sizeof(line)) < 0
                           ? NULL
                           : strrchr(line, ' ');
    return last ? (pid_t)strtol(last, NULL, 10) : 0;
}

static usec_t usec_per_tick(void) {
    return USEC_PER_SEC / (uint64_t)sysconf(_SC_CLK_TCK);
}

uint64_t procfs_now_ticks(void) {
    return now_usec(CLOCK_BOOTTIME) / usec_per_tick();
}

usec_t procfs_age_usec(struct process_id id) {
    return saturating_sub(procfs_now_ticks(), id.start_ticks) * usec_per_tick();
}

/* Seeks, and reads in small steps, so that the cost is that of the range and not of the host. */
int procfs_list(pid_t above, pid_t up_to, pid_t **pids, size_t *n_pids) {
    char entries[1024] __attribute__((aligned(__alignof__(struct dirent64))));

    _cleanup_close_ int fd = open("/proc", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (fd < 0 || lseek(fd, (off_t)above + FIRST_PROCESS_OFFSET, SEEK_SET) < 0)
        return negative_errno();

    for (ssize_t size; (size = getdents64(fd, entries, sizeof(entries))) > 0;)
        for (ssize_t at = 0; at < size;) {
            const struct dirent64 *entry = (const struct dirent64 *)(entries + at);
            pid_t pid = (pid_t)strtol(entry->d_name, NULL, 10);

            if (pid > up_to)
                return 0;
            if (pid > above && ARRAY_APPEND(*pids, *n_pids, pid) < 0)
                return -ENOMEM;
            at += entry->d_reclen;
        }
    return 0;
}

int procfs_children(pid_t pid, pid_t **pids, size_t *n_pids) {
    _cleanup_buffer_ struct buffer text = {0};

    _cleanup_closedir_ DIR *tasks = opendir(PROC_PATH(pid, "task"));
    if (!tasks)
        return negative_errno();

    for (const struct dirent *task; (task = readdir(tasks));) {
        char path[PATH_SIZE];

        (void)snprintf(path, sizeof(path), "%.16s/children", task->d_name);
        if (task->d_name[0] != '.')
            (void)read_file(dirfd(tasks), path, FILE_MAX, &text);
    }

    char *cursor = text.data;
    for (pid_t child; cursor && (child = (pid_t)strtol(cursor, &cursor, 10)) > 0;)
        if (ARRAY_APPEND(*pids, *n_pids, child) < 0)
            return -ENOMEM;
    return 0;
}

int procfs_identity(pid_t pid, struct procfs_identity *ret) {
    _cleanup_buffer_ struct buffer status = {0};

    int r = procfs_read(pid, "status", &status);
    if (r < 0)
        return r == -ENOENT ? -ESRCH : r;

    const char *uid = strstr(status.data, "\nUid:");
    if (!uid)
        return -EBADMSG;
    *ret = (struct procfs_identity){(uid_t)strtoul(uid + strlen("\nUid:"), NULL, 10), pid};

    /* One number for each namespace, from ours down to its own. */
    char *cursor = strstr(status.data, "\nNSpid:");
    if (cursor)
        (void)strtol(cursor + strlen("\nNSpid:"), &cursor, 10);
    for (; cursor && *cursor == '\t'; ret->depth++)
        ret->own_pid = (pid_t)strtol(cursor + 1, &cursor, 10);
    return 0;
}

int procfs_same_namespace(pid_t a, pid_t b, const char *kind) {
    struct stat of_a, of_b;
    char name[16];

    (void)snprintf(name, sizeof(name), "ns/%s", kind);
    if (stat(PROC_PATH(a, name), &of_a) < 0 || stat(PROC_PATH(b, name), &of_b) < 0)
        return negative_errno();
    return of_a.st_ino == of_b.st_ino;
}

const char *procfs_variable(const struct buffer *environment, const char *name) {
    for (size_t at = 0; at < environment->size; at += strlen(environment->data + at) + 1) {
        const char *rest = startswith(environment->data + at, name);
        if (rest && *rest == '=')
            return rest + 1;
    }
    return NULL;
}

char *procfs_unified_cgroup(const struct buffer *cgroups) {
    const char *text = buffer_string(cgroups), *line = strstr(text, "\n0::");
    const char *path = line ? line + strlen("\n0::") : startswith(text, "0::");

    return path ? strndup(path, strcspn(path, "\n")) : NULL;
}

int procfs_get_oom_score(struct process_id id, int *ret) {
    char text[16];

    int r = read_attribute(AT_FDCWD, PROC_PATH(id.pid, "oom_score_adj"), text, sizeof(text));
    *ret = r < 0 ? 0 : (int)strtol(text, NULL, 10);
    return MIN(r, 0);
}

int procfs_set_oom_score(struct process_id id, int score) {
    _cleanup_close_ int fd = open(PROC_PATH(id.pid, "oom_score_adj"), O_WRONLY | O_CLOEXEC);
    if (fd < 0)
        return errno == ENOENT ? -ESRCH : negative_errno();

    /* Checked after the open, which ties the file to whoever had the PID then. */
    if (!process_is_alive(id))
        return -ESRCH;
    return dprintf(fd, "%d", score) < 0 ? negative_errno() : 0;
}

uint64_t procfs_proportional_bytes(pid_t pid) {
    _cleanup_buffer_ struct buffer text = {0};
    uint64_t anonymous_kib, shared_kib;

    if (procfs_read(pid, "smaps_rollup", &text) < 0 ||
        find_u64(buffer_string(&text), "Pss_Anon:", &anonymous_kib) < 0 ||
        find_u64(buffer_string(&text), "Pss_Shmem:", &shared_kib) < 0)
        return BYTES_UNKNOWN;
    return (anonymous_kib + shared_kib) * KIB;
}

static bool file_has(const char *text, const char *root, const char *cgroup, const char *name) {
    _cleanup_free_ char *path =
        text_format("%s%.*s/%s", root, (int)strcspn(cgroup, "\n"), cgroup, name);
    char contents[256];

    return path && read_attribute(AT_FDCWD, path, contents, sizeof(contents)) > 0 &&
           strstr(contents, text);
}

bool procfs_is_frozen(pid_t pid) {
    _cleanup_buffer_ struct buffer cgroups = {0};

    (void)procfs_read(pid, "cgroup", &cgroups);
    const char *legacy = strstr(buffer_string(&cgroups), ":freezer:");
    if (legacy &&
        file_has("FROZEN", "/sys/fs/cgroup/freezer", legacy + strlen(":freezer:"), "freezer.state"))
        return true;

    _cleanup_free_ char *unified = procfs_unified_cgroup(&cgroups);
    return unified && (file_has("frozen 1", "/sys/fs/cgroup", unified, "cgroup.events") ||
                       file_has("frozen 1", "/sys/fs/cgroup/unified", unified, "cgroup.events"));
}
