#include "brokerd/leases/kin.h"

#include <sys/stat.h>

#include "brokerd/leases/procfs.h"
#include "common/array.h"
#include "common/text.h"

#define JOB_CGROUP_PREFIX "berth-job-"
/* The short form that container tools print. Fewer digits could match by chance. */
#define CONTAINER_ID_MIN 12

void kin_done(struct kin *kin) {
    free(kin->strangers);
    free(kin->subshells);
    free(kin->cgroup);
    free(kin->containers);
}

int kin_note_strangers(struct kin *kin) {
    _cleanup_free_ pid_t *children = NULL;
    size_t n_children = 0;

    kin->since_ticks = procfs_now_ticks();
    if (kin->supervisor.pid)
        (void)procfs_children(kin->supervisor.pid, &children, &n_children);
    if (kin->owner.pid)
        (void)procfs_children(kin->owner.pid, &children, &n_children);

    for (size_t i = 0; i < n_children; i++) {
        struct process_stat child;

        if (process_stat_read(children[i], &child) >= 0 &&
            ARRAY_APPEND(kin->strangers, kin->n_strangers, child.id) < 0)
            return -ENOMEM;
    }
    return 0;
}

int kin_note_subshells(struct kin *kin, pid_t peer) {
    struct process_stat stat;

    int r = process_stat_read(peer, &stat);
    while (r >= 0 && process_stat_read(stat.parent, &stat) >= 0 && stat.forked_without_exec) {
        r = ARRAY_APPEND(kin->subshells, kin->n_subshells, stat.id);
        if (stat.parent == kin->owner.pid)
            return r;
    }

    kin->n_subshells = 0; /* they are some other shell's */
    return r == -ENOMEM ? r : 0;
}

struct process_id kin_live_subshell(const struct kin *kin) {
    for (size_t i = 0; i < kin->n_subshells; i++)
        if (process_is_alive(kin->subshells[i]))
            return kin->subshells[i];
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

void kin_find_cgroup(struct kin *kin, pid_t peer) {
    _cleanup_free_ char *path = read_unified_cgroup(kin->named.pid);
    const char *leaf = path ? strrchr(path, '/') : NULL;
    if (kin->cgroup || !leaf || !startswith(leaf + 1, JOB_CGROUP_PREFIX))
        return;

    /* If the peer is in it too, it is some outer job's. */
    _cleanup_free_ char *peers = read_unified_cgroup(peer);
    if (peers && !is_within(peers, path))
        kin->cgroup = TAKE_PTR(path);
}

int kin_add_container(struct kin *kin, const char *id, struct error *error) {
    size_t size = id ? strlen(id) : 0;

    if (size < CONTAINER_ID_MIN || size >= CONTAINER_ID_SIZE ||
        strspn(id, "0123456789abcdef") != size)
        return 0;
    for (size_t i = 0; i < kin->n_containers; i++)
        if (streq(kin->containers[i], id))
            return 0;

    if (kin->n_containers == CONTAINERS_MAX)
        return error_set(error, E2BIG, "a lease may name at most %d containers", CONTAINERS_MAX);
    if (ARRAY_GROW(kin->containers, kin->n_containers) < 0)
        return error_oom(error);
    memcpy(kin->containers[kin->n_containers++], id, size + 1);
    return 0;
}

int candidate_init(struct candidate *candidate, pid_t pid, const char *socket_path) {
    *candidate = (struct candidate){.socket_path = socket_path};

    int r = process_stat_read(pid, &candidate->stat);
    return r >= 0 && candidate->stat.exited ? -ESRCH : r;
}

void candidate_done(struct candidate *candidate) {
    buffer_done(&candidate->environment);
    buffer_done(&candidate->cgroups);
}

/* NULL past the last. The line stops at the broker, so that a shell that started both it and a
 * lease does not come to own every worker. */
static const struct process_stat *ancestor(struct candidate *candidate, size_t index) {
    if (index == candidate->n_ancestors && !candidate->has_all_ancestors) {
        const struct process_stat *child =
            index > 0 ? &candidate->ancestors[index - 1] : &candidate->stat;

        if (index < ANCESTORS_MAX && child->parent > 0 && child->parent != getpid() &&
            process_stat_read(child->parent, &candidate->ancestors[index]) >= 0)
            candidate->n_ancestors++;
        else
            candidate->has_all_ancestors = true;
    }
    return index < candidate->n_ancestors ? &candidate->ancestors[index] : NULL;
}

static bool is_stranger(const struct kin *kin, struct process_id child) {
    for (size_t i = 0; i < kin->n_strangers; i++)
        if (process_id_equal(kin->strangers[i], child))
            return true;
    return child.start_ticks < kin->since_ticks;
}

static uint64_t oldest_ticks(const struct kin *kin, const struct lease *lease) {
    uint64_t ticks = kin->since_ticks;

    for (size_t i = 0; i < lease->n_members; i++)
        ticks = MIN(ticks, lease->members[i].id.start_ticks);
    return ticks;
}

static bool is_descendant(const struct kin *kin, const struct lease *lease,
                          struct candidate *candidate) {
    const struct process_stat *child = &candidate->stat, *parent;
    struct process_id subshell = kin_live_subshell(kin);
    uint64_t ticks =
        MIN(oldest_ticks(kin, lease), subshell.pid ? subshell.start_ticks : UINT64_MAX);

    for (size_t i = 0; child->id.start_ticks >= ticks && (parent = ancestor(candidate, i)); i++) {
        bool adopts = process_id_equal(parent->id, kin->supervisor) ||
                      (process_id_equal(parent->id, kin->owner) && !subshell.pid);

        if (adopts && !process_id_equal(parent->id, kin->named))
            return lease_is_running(lease) && !is_stranger(kin, child->id);
        if (lease_find_member(lease, parent->id))
            return true;
        if (process_id_equal(parent->id, subshell))
            return lease_is_running(lease);
        child = parent;
    }
    return process_id_equal(candidate->stat.id, subshell) && lease_is_running(lease);
}

static bool is_same_file(const char *a, const char *b) {
    struct stat of_a, of_b;

    return a && stat(a, &of_a) == 0 && stat(b, &of_b) == 0 && of_a.st_dev == of_b.st_dev &&
           of_a.st_ino == of_b.st_ino;
}

static bool uses_another_broker(const struct candidate *candidate) {
    const char *path = procfs_variable(&candidate->environment, "BERTH_SOCKET");
    pid_t pid = candidate->stat.id.pid;

    if (!path || path[0] != '/' || streq(path, candidate->socket_path) ||
        is_same_file(path, candidate->socket_path))
        return false;
    if (procfs_same_namespace(pid, getpid(), "mnt") != 0)
        return true;

    /* In a container our socket may have any path, so a path tells only if it means the same here.
     */
    _cleanup_free_ char *inside = text_format("/proc/%d/root%s", pid, path);
    return is_same_file(inside, path);
}

static bool carries_id(const struct lease *lease, struct candidate *candidate) {
    struct procfs_identity identity;

    if (!candidate->has_environment) {
        candidate->has_environment = true;
        (void)procfs_read_environment(candidate->stat.id.pid, &candidate->environment);
    }

    const char *id = procfs_variable(&candidate->environment, "BERTH_LEASE");
    return id && streq(id, lease->id) && procfs_identity(candidate->stat.id.pid, &identity) >= 0 &&
           identity.uid == lease->request.uid && !uses_another_broker(candidate);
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
static bool may_claim(uid_t uid, const struct candidate *candidate) {
    struct procfs_identity identity;
    char slice[32];

    (void)snprintf(slice, sizeof(slice), "/user-%u.slice/", uid);
    return uid == 0 || strstr(buffer_string(&candidate->cgroups), slice) ||
           (procfs_identity(candidate->stat.id.pid, &identity) >= 0 &&
            (identity.uid == uid || identity.uid == 0));
}

static bool is_in_cgroup(const struct kin *kin, uid_t uid, struct candidate *candidate,
                         bool on_gpu) {
    if (!kin->cgroup && kin->n_containers == 0)
        return false;
    if (!candidate->has_cgroups) {
        candidate->has_cgroups = true;
        (void)procfs_read(candidate->stat.id.pid, "cgroup", &candidate->cgroups);
    }

    if (on_gpu || candidate->stat.id.start_ticks >= kin->since_ticks)
        for (size_t i = 0; i < kin->n_containers; i++)
            if (names_container(buffer_string(&candidate->cgroups), kin->containers[i]))
                return may_claim(uid, candidate);

    _cleanup_free_ char *path = procfs_unified_cgroup(&candidate->cgroups);
    return kin->cgroup && is_within(path, kin->cgroup);
}

bool kin_includes(const struct kin *kin, const struct lease *lease, struct candidate *candidate,
                  bool on_gpu) {
    struct process_id id = candidate->stat.id;

    if (lease_find_member(lease, id))
        return true;
    if (id.pid == getpid() || process_id_equal(id, kin->supervisor))
        return false;
    if (process_id_equal(id, kin->owner))
        return on_gpu;
    return is_descendant(kin, lease, candidate) ||
           is_in_cgroup(kin, lease->request.uid, candidate, on_gpu) || carries_id(lease, candidate);
}
