#include "brokerd/members/membership.h"

#include <sys/stat.h>

#include "brokerd/procfs.h"
#include "common/array.h"
#include "common/text.h"

#define JOB_CGROUP_PREFIX "berth-job-"
/* The short form that container tools print. Fewer digits could match by chance. */
#define CONTAINER_ID_MIN 12

void membership_done(struct membership *membership) {
    free(membership->prior_children);
    free(membership->subshells);
    free(membership->cgroup);
    free(membership->containers);
}

int membership_note_prior_children(struct membership *membership) {
    _cleanup_free_ pid_t *children = NULL;
    size_t n_children = 0;

    membership->since_ticks = procfs_now_ticks();
    if (membership->supervisor.pid)
        (void)procfs_children(membership->supervisor.pid, &children, &n_children);
    if (membership->owner.pid)
        (void)procfs_children(membership->owner.pid, &children, &n_children);

    for (size_t i = 0; i < n_children; i++) {
        struct process_stat child;

        if (process_stat_read(children[i], &child) >= 0 &&
            ARRAY_APPEND(membership->prior_children, membership->n_prior_children, child.id) < 0)
            return -ENOMEM;
    }
    return 0;
}

int membership_note_subshells(struct membership *membership, pid_t peer) {
    struct process_stat stat;

    int r = process_stat_read(peer, &stat);
    while (r >= 0 && process_stat_read(stat.parent, &stat) >= 0 && stat.forked_without_exec) {
        r = ARRAY_APPEND(membership->subshells, membership->n_subshells, stat.id);
        if (stat.parent == membership->owner.pid)
            return r;
    }

    membership->n_subshells = 0; /* they are some other shell's */
    return r == -ENOMEM ? r : 0;
}

struct process_id membership_live_subshell(const struct membership *membership) {
    for (size_t i = 0; i < membership->n_subshells; i++)
        if (process_is_alive(membership->subshells[i]))
            return membership->subshells[i];
    return (struct process_id){0};
}

static char *read_unified_cgroup(pid_t pid) {
    _cleanup_buffer_ struct buffer cgroups = {0};

    return procfs_read(pid, "cgroup", &cgroups) < 0 ? NULL : procfs_unified_cgroup(&cgroups);
}

static bool is_within(const char *path, const char *cgroup) {
    const char *rest = path ? startswith(path, cgroup) : NULL;
    return rest && (*rest == '\0' || *rest == '/');
}

void membership_find_cgroup(struct membership *membership, pid_t peer) {
    _cleanup_free_ char *path = read_unified_cgroup(membership->named.pid);
    const char *leaf = path ? strrchr(path, '/') : NULL;
    if (membership->cgroup || !leaf || !startswith(leaf + 1, JOB_CGROUP_PREFIX))
        return;

    /* If the peer is in it too, it is some outer job's. */
    _cleanup_free_ char *peers = read_unified_cgroup(peer);
    if (peers && !is_within(peers, path))
        membership->cgroup = TAKE_PTR(path);
}

int membership_add_container(struct membership *membership, const char *id, struct error *error) {
    size_t size = id ? strlen(id) : 0;

    if (size < CONTAINER_ID_MIN || size >= CONTAINER_ID_SIZE ||
        strspn(id, "0123456789abcdef") != size)
        return 0;
    for (size_t i = 0; i < membership->n_containers; i++)
        if (streq(membership->containers[i], id))
            return 0;

    if (membership->n_containers == CONTAINERS_MAX)
        return error_set(error, E2BIG, "a lease may name at most %d containers", CONTAINERS_MAX);
    if (ARRAY_GROW(membership->containers, membership->n_containers) < 0)
        return error_oom(error);
    memcpy(membership->containers[membership->n_containers++], id, size + 1);
    return 0;
}

int process_facts_init(struct process_facts *process_facts, pid_t pid, const char *socket_path) {
    *process_facts = (struct process_facts){.socket_path = socket_path};

    int r = process_stat_read(pid, &process_facts->stat);
    return r >= 0 && process_facts->stat.exited ? -ESRCH : r;
}

void process_facts_done(struct process_facts *process_facts) {
    buffer_done(&process_facts->environment);
    buffer_done(&process_facts->cgroups);
}

/* NULL past the last. The line stops at the broker, so that a shell that started both it and a
 * lease does not come to own every worker. */
static const struct process_stat *ancestor(struct process_facts *process_facts, size_t index) {
    if (index == process_facts->n_ancestors && !process_facts->has_all_ancestors) {
        const struct process_stat *child =
            index > 0 ? &process_facts->ancestors[index - 1] : &process_facts->stat;

        if (index < ANCESTORS_MAX && child->parent > 0 && child->parent != getpid() &&
            process_stat_read(child->parent, &process_facts->ancestors[index]) >= 0)
            process_facts->n_ancestors++;
        else
            process_facts->has_all_ancestors = true;
    }
    return index < process_facts->n_ancestors ? &process_facts->ancestors[index] : NULL;
}

static bool is_prior_child(const struct membership *membership, struct process_id child) {
    for (size_t i = 0; i < membership->n_prior_children; i++)
        if (process_id_equal(membership->prior_children[i], child))
            return true;
    return child.start_ticks < membership->since_ticks;
}

static uint64_t oldest_ticks(const struct membership *membership, const struct lease *lease) {
    uint64_t ticks = membership->since_ticks;

    for (size_t i = 0; i < lease->n_members; i++)
        ticks = MIN(ticks, lease->members[i].id.start_ticks);
    return ticks;
}

static bool is_descendant(const struct membership *membership, const struct lease *lease,
                          struct process_facts *process_facts) {
    const struct process_stat *child = &process_facts->stat, *parent;
    struct process_id subshell = membership_live_subshell(membership);
    uint64_t ticks =
        MIN(oldest_ticks(membership, lease), subshell.pid ? subshell.start_ticks : UINT64_MAX);

    for (size_t i = 0; child->id.start_ticks >= ticks && (parent = ancestor(process_facts, i));
         i++) {
        bool adopts = process_id_equal(parent->id, membership->supervisor) ||
                      (process_id_equal(parent->id, membership->owner) && !subshell.pid);

        if (adopts && !process_id_equal(parent->id, membership->named))
            return lease_is_running(lease) && !is_prior_child(membership, child->id);
        if (lease_find_member(lease, parent->id))
            return true;
        if (process_id_equal(parent->id, subshell))
            return lease_is_running(lease);
        child = parent;
    }
    return process_id_equal(process_facts->stat.id, subshell) && lease_is_running(lease);
}

static bool is_same_file(const char *a, const char *b) {
    struct stat of_a, of_b;

    return a && stat(a, &of_a) == 0 && stat(b, &of_b) == 0 && of_a.st_dev == of_b.st_dev &&
           of_a.st_ino == of_b.st_ino;
}

static bool uses_another_broker(const struct process_facts *process_facts) {
    const char *path = procfs_variable(&process_facts->environment, "BERTH_SOCKET");
    pid_t pid = process_facts->stat.id.pid;

    if (!path || path[0] != '/' || streq(path, process_facts->socket_path) ||
        is_same_file(path, process_facts->socket_path))
        return false;
    if (procfs_same_namespace(pid, getpid(), "mnt") != 0)
        return true;

    /* In a container our socket may have any path, so a path tells only if it means the same here.
     */
    _cleanup_free_ char *inside = text_format("/proc/%d/root%s", pid, path);
    return is_same_file(inside, path);
}

static bool carries_id(const struct lease *lease, struct process_facts *process_facts) {
    struct procfs_identity identity;

    if (!process_facts->has_environment) {
        process_facts->has_environment = true;
        (void)procfs_read_environment(process_facts->stat.id.pid, &process_facts->environment);
    }

    const char *id = procfs_variable(&process_facts->environment, "BERTH_LEASE");
    return id && streq(id, lease->id) &&
           procfs_identity(process_facts->stat.id.pid, &identity) >= 0 &&
           identity.uid == lease->request.uid && !uses_another_broker(process_facts);
}

/* The id follows a slash or a dash, as in /docker/ID and libpod-ID.scope. The monitor that podman
 * runs beside a container has a scope with the same id. */
static bool names_container(const char *cgroups, const char *id) {
    static const char monitor[] = "conmon-";

    for (const char *at = cgroups; (at = strstr(at, id)); at++) {
        size_t before = (size_t)(at - cgroups);

        if (before > 0 && strchr("/-", at[-1]) &&
            !(before >= strlen(monitor) && startswith(at - strlen(monitor), monitor)))
            return true;
    }
    return false;
}

/* Anyone can name any container. A rootless one runs under spare uids but in its user's slice, and
 * one that runs as root is as much one user's as another's. */
static bool may_claim(uid_t uid, const struct process_facts *process_facts) {
    struct procfs_identity identity;
    char slice[32];

    (void)snprintf(slice, sizeof(slice), "/user-%u.slice/", uid);
    return uid == 0 || strstr(buffer_string(&process_facts->cgroups), slice) ||
           (procfs_identity(process_facts->stat.id.pid, &identity) >= 0 &&
            (identity.uid == uid || identity.uid == 0));
}

static bool is_in_cgroup(const struct membership *membership, uid_t uid,
                         struct process_facts *process_facts, bool on_gpu) {
    if (!membership->cgroup && membership->n_containers == 0)
        return false;
    if (!process_facts->has_cgroups) {
        process_facts->has_cgroups = true;
        (void)procfs_read(process_facts->stat.id.pid, "cgroup", &process_facts->cgroups);
    }

    if (on_gpu || process_facts->stat.id.start_ticks >= membership->since_ticks)
        for (size_t i = 0; i < membership->n_containers; i++)
            if (names_container(buffer_string(&process_facts->cgroups), membership->containers[i]))
                return may_claim(uid, process_facts);

    _cleanup_free_ char *path = procfs_unified_cgroup(&process_facts->cgroups);
    return membership->cgroup && is_within(path, membership->cgroup);
}

bool membership_includes(const struct membership *membership, const struct lease *lease,
                         struct process_facts *process_facts, bool on_gpu) {
    struct process_id id = process_facts->stat.id;

    if (lease_find_member(lease, id))
        return true;
    if (id.pid == getpid() || process_id_equal(id, membership->supervisor))
        return false;
    if (process_id_equal(id, membership->owner))
        return on_gpu;
    return is_descendant(membership, lease, process_facts) ||
           is_in_cgroup(membership, lease->request.uid, process_facts, on_gpu) ||
           carries_id(lease, process_facts);
}
