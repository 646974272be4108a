#include "brokerd/members/sockets.h"

#include <inttypes.h>
#include <limits.h>

#include "brokerd/procfs.h"
#include "common/text.h"

#define NAME_SIZE 48

static bool holds(pid_t pid, const char *wanted) {
    char path[NAME_SIZE];

    (void)snprintf(path, sizeof(path), "/proc/%d/fd", pid);
    _cleanup_closedir_ DIR *descriptors = opendir(path);
    int fd = descriptors ? dirfd(descriptors) : -EBADF;
    for (const struct dirent *entry; fd >= 0 && (entry = readdir(descriptors));) {
        char target[NAME_SIZE] = "";

        if (readlinkat(fd, entry->d_name, target, sizeof(target) - 1) > 0 && streq(target, wanted))
            return true;
    }
    return false;
}

pid_t socket_search_run(const struct socket_search *search) {
    _cleanup_free_ pid_t *pids = NULL;
    size_t n_pids = 0;
    char wanted[NAME_SIZE];

    (void)snprintf(wanted, sizeof(wanted), "socket:[%" PRIu64 "]", search->inode);
    for (size_t i = 0; i < search->n_members; i++)
        if (holds(search->members[i], wanted))
            return search->members[i];

    /* The newest are the likeliest, such as a curl that the job has only just started. */
    (void)procfs_list(0, INT_MAX, &pids, &n_pids);
    while (n_pids-- > 0) {
        struct process_stat stat;

        if (process_stat_read(pids[n_pids], &stat) >= 0 &&
            stat.id.start_ticks >= search->since_ticks && holds(pids[n_pids], wanted))
            return pids[n_pids];
    }
    return 0;
}
