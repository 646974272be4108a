#include "brokerd/members/facts.h"

#include <sys/stat.h>

#include "brokerd/procfs.h"
#include "common/array.h"
#include "common/text.h"
#include "probe/sys/background-call.h"

/* Reading a process's environment waits for its memory lock, which a driver call can hold. */
#define ENVIRONMENT_PATIENCE_USEC (200 * USEC_PER_MSEC)

static pid_t parent_of(const struct process_stat *stat) {
    return stat->parent == getpid() ? 0 : stat->parent;
}

int process_facts_init(struct process_facts *facts, pid_t pid, const char *socket_path) {
    *facts = (struct process_facts){.socket_path = socket_path};

    int r = process_stat_read(pid, &facts->stat);
    facts->next_ancestor = parent_of(&facts->stat);
    return r >= 0 && facts->stat.exited ? -ESRCH : r;
}

void process_facts_done(struct process_facts *facts) {
    free(TAKE_PTR(facts->ancestors));
    buffer_done(&facts->cgroups);
}

const struct process_id *process_facts_ancestor(struct process_facts *facts, size_t index) {
    struct process_stat stat;

    while (index >= facts->n_ancestors && facts->next_ancestor > 0) {
        bool found = facts->n_ancestors < ANCESTORS_MAX &&
                     process_stat_read(facts->next_ancestor, &stat) >= 0 &&
                     ARRAY_APPEND(facts->ancestors, facts->n_ancestors, stat.id) >= 0;

        facts->next_ancestor = found ? parent_of(&stat) : 0;
    }
    return index < facts->n_ancestors ? &facts->ancestors[index] : NULL;
}

static bool is_same_file(const char *a, const char *b) {
    struct stat of_a, of_b;

    return a && stat(a, &of_a) == 0 && stat(b, &of_b) == 0 && of_a.st_dev == of_b.st_dev &&
           of_a.st_ino == of_b.st_ino;
}

static bool is_another_brokers(pid_t pid, const char *path, const char *our_path) {
    if (!path || path[0] != '/' || streq(path, our_path) || is_same_file(path, our_path))
        return false;
    if (procfs_same_namespace(pid, getpid(), "mnt") != 0)
        return true;

    /* In a container our socket may have any path. So a path shows another broker only if it leads
     * to the same file there as here. */
    _cleanup_free_ char *inside = text_format("/proc/%d/root%s", pid, path);
    return is_same_file(inside, path);
}

struct lease_id_query {
    pid_t pid;
    char socket_path[PATH_MAX];
    char lease_id[LEASE_ID_SIZE];
};

static void read_lease_id(void *data) {
    struct lease_id_query *query = data;
    _cleanup_buffer_ struct buffer environment = {0};

    (void)procfs_read_environment(query->pid, &environment);
    const char *id = procfs_variable(&environment, "BERTH_LEASE");
    if (id && !is_another_brokers(query->pid, procfs_variable(&environment, "BERTH_SOCKET"),
                                  query->socket_path))
        TEXT_COPY(query->lease_id, id);
}

const char *process_facts_lease_id(struct process_facts *facts) {
    static const struct background_call_type type = {sizeof(struct lease_id_query), read_lease_id};
    _cleanup_(background_call_freep) struct background_call *call = NULL;

    if (facts->has_lease_id)
        return facts->lease_id;

    struct lease_id_query query = {.pid = facts->stat.id.pid}, *answer = &query;
    TEXT_COPY(query.socket_path, facts->socket_path);
    if (facts->may_hang && background_call_start(&type, &query, &call) >= 0)
        answer = background_call_wait(call, now_usec(CLOCK_MONOTONIC) + ENVIRONMENT_PATIENCE_USEC);
    else
        read_lease_id(&query);

    TEXT_COPY(facts->lease_id, answer ? answer->lease_id : "");
    facts->has_lease_id = true;
    return facts->lease_id;
}

uid_t process_facts_uid(struct process_facts *facts) {
    struct procfs_identity identity;

    if (!facts->has_uid)
        facts->uid =
            procfs_identity(facts->stat.id.pid, &identity) < 0 ? UID_UNKNOWN : identity.uid;
    facts->has_uid = true;
    return facts->uid;
}

const struct buffer *process_facts_cgroups(struct process_facts *facts) {
    if (!facts->has_cgroups)
        (void)procfs_read(facts->stat.id.pid, "cgroup", &facts->cgroups);
    facts->has_cgroups = true;
    return &facts->cgroups;
}

void process_facts_read_all(struct process_facts *facts) {
    (void)process_facts_ancestor(facts, ANCESTORS_MAX);
    (void)process_facts_lease_id(facts);
    (void)process_facts_uid(facts);
    (void)process_facts_cgroups(facts);
}
