#include "client/launch/cgroup.h"

#include <inttypes.h>
#include <linux/magic.h>
#include <linux/sched.h>
#include <signal.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/vfs.h>

#include "common/fileio.h"
#include "common/text.h"
#include "common/units.h"

#define PREFIX "berth-job-" /* the broker knows a job's cgroup by it */

static const char *find_mount(void) {
    static const char *const mounts[] = {"/sys/fs/cgroup", "/sys/fs/cgroup/unified"};
    struct statfs fs;

    for (size_t i = 0; i < ELEMENTSOF(mounts); i++)
        if (statfs(mounts[i], &fs) == 0 && fs.f_type == CGROUP2_SUPER_MAGIC)
            return mounts[i];
    return NULL;
}

/* Removes the cgroups that earlier berthctls left behind, because they were killed or a daemon
 * outlived them. The kernel refuses to remove one that still has a process. */
static void sweep(const char *parent) {
    _cleanup_closedir_ DIR *dir = opendir(parent);
    int fd = dir ? dirfd(dir) : -EBADF;

    for (const struct dirent *entry; fd >= 0 && (entry = readdir(dir));) {
        const char *maker = startswith(entry->d_name, PREFIX);
        if (maker && kill((pid_t)strtol(maker, NULL, 10), 0) < 0 && errno == ESRCH)
            (void)unlinkat(fd, entry->d_name, AT_REMOVEDIR);
    }
}

static char *make_cgroup(void) {
    _cleanup_buffer_ struct buffer lines = {0};

    if (!streq(getenv("BERTH_CGROUP") ?: "", "1"))
        return NULL;

    const char *mount = find_mount();
    buffer_putc(&lines, '\n');
    if (!mount || read_file(AT_FDCWD, "/proc/self/cgroup", 64 * KIB, &lines) < 0)
        return NULL;
    const char *own = strstr(lines.data, "\n0::");
    if (!own)
        return NULL;
    own += strlen("\n0::");

    _cleanup_free_ char *parent = text_format("%s%.*s", mount, (int)strcspn(own, "\n"), own);
    if (!parent)
        return NULL;
    sweep(parent);

    /* The time keeps the name apart from one that an earlier berthctl with this PID left. */
    _cleanup_free_ char *path =
        text_format("%s/" PREFIX "%d-%" PRIx64, parent, getpid(), now_usec(CLOCK_MONOTONIC));
    return path && mkdir(path, 0755) == 0 ? TAKE_PTR(path) : NULL;
}

/* Starts the child inside the cgroup. Moving it there afterwards would wait for an RCU grace
 * period, which takes many times as long as berthctl's start. */
static pid_t fork_into(const char *path) {
    _cleanup_close_ int fd = open(path, O_PATH | O_DIRECTORY | O_CLOEXEC);
    if (fd < 0)
        return -1;

    struct clone_args args = {
        .flags = CLONE_INTO_CGROUP,
        .exit_signal = SIGCHLD,
        .cgroup = (uint64_t)fd,
    };
    return (pid_t)syscall(SYS_clone3, &args, sizeof(args));
}

pid_t cgroup_fork(char **ret_path) {
    _cleanup_free_ char *path = make_cgroup();

    *ret_path = NULL;
    if (!path)
        return fork();

    pid_t pid = fork_into(path);
    if (pid < 0) {
        (void)rmdir(path);
        return fork();
    }
    *ret_path = TAKE_PTR(path);
    return pid;
}
