#include "brokerd/members/survivors.h"

#include <limits.h>

#include "brokerd/procfs.h"
#include "common/text.h"
#include "probe/sys/background-call.h"

#define PATIENCE_USEC (3 * USEC_PER_SEC)

struct search {
    char socket_path[PATH_MAX];
    pid_t found;
};

static bool runs_under_lease(pid_t pid, const char *socket_path) {
    _cleanup_buffer_ struct buffer environment = {0};

    (void)procfs_read(pid, "environ", &environment);
    return !isempty(procfs_variable(&environment, "BERTH_LEASE")) &&
           streq(procfs_variable(&environment, "BERTH_SOCKET") ?: "", socket_path);
}

/* A broker that runs under a lease has that lease's variables itself, as have its ancestors. */
static bool is_self_or_ancestor(pid_t pid) {
    struct process_stat stat = {.parent = getpid()};

    while (stat.parent > 0 && stat.parent != pid)
        if (process_stat_read(stat.parent, &stat) < 0)
            return false;
    return stat.parent == pid;
}

static void run_search(void *data) {
    struct search *search = data;
    _cleanup_free_ pid_t *pids = NULL;
    size_t n_pids = 0;

    (void)procfs_list(0, INT_MAX, &pids, &n_pids);
    while (n_pids-- > 0 && !search->found)
        if (runs_under_lease(pids[n_pids], search->socket_path) &&
            !is_self_or_ancestor(pids[n_pids]))
            search->found = pids[n_pids];
}

pid_t survivors_find(const char *socket_path) {
    static const struct background_call_type type = {sizeof(struct search), run_search};
    _cleanup_(background_call_freep) struct background_call *call = NULL;
    struct search search = {0};

    TEXT_COPY(search.socket_path, socket_path);
    if (background_call_start(&type, &search, &call) < 0)
        return 0;

    const struct search *result =
        background_call_wait(call, now_usec(CLOCK_MONOTONIC) + PATIENCE_USEC);
    return result ? result->found : 0;
}
