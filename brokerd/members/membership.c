#include "brokerd/members/membership.h"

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

int membership_copy(const struct membership *membership, struct membership *ret) {
    int r = 0;

    *ret = (struct membership){membership->supervisor, membership->owner, membership->since_ticks};
    for (size_t i = 0; i < membership->n_prior_children && r >= 0; i++)
        r = ARRAY_APPEND(ret->prior_children, ret->n_prior_children, membership->prior_children[i]);
    for (size_t i = 0; i < membership->n_subshells && r >= 0; i++)
        r = ARRAY_APPEND(ret->subshells, ret->n_subshells, membership->subshells[i]);
    for (size_t i = 0; i < membership->n_containers && r >= 0; i++)
        r = membership_add_container(ret, membership->containers[i], NULL);
    if (r >= 0 && membership->cgroup && !(ret->cgroup = strdup(membership->cgroup)))
        r = -ENOMEM;
    return r;
}

static int note_prior_children(struct membership *membership) {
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

static int note_subshells(struct membership *membership, pid_t peer) {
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

int membership_begin(struct membership *membership, pid_t peer) {
    int r = note_prior_children(membership);

    return r < 0 || !membership->owner.pid ? r : note_subshells(membership, peer);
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

char *membership_find_cgroup(pid_t job, pid_t peer) {
    _cleanup_free_ char *path = read_unified_cgroup(job);
    const char *leaf = path ? strrchr(path, '/') : NULL;
    if (!leaf || !startswith(leaf + 1, JOB_CGROUP_PREFIX))
        return NULL;

    /* If the peer is in it too, it is some outer job's. */
    _cleanup_free_ char *peers = read_unified_cgroup(peer);
    return peers && !is_within(peers, path) ? TAKE_PTR(path) : NULL;
}

int membership_name_cgroup(struct membership *membership, const char *name, struct error *error) {
    if (isempty(name) || strlen(name) > NAME_MAX || strpbrk(name, "/\n"))
        return error_set(error, EINVAL, "\"cgroup\" must be the name of one cgroup, with no slash");

    membership->cgroup = strdup(name);
    return membership->cgroup ? 0 : error_oom(error);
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

static bool is_prior_child(const struct membership *membership, struct process_id child) {
    for (size_t i = 0; i < membership->n_prior_children; i++)
        if (process_id_equal(membership->prior_children[i], child))
            return true;
    return child.start_ticks < membership->since_ticks;
}

static bool is_descendant(const struct membership *membership, const struct lease *lease,
                          struct process_facts *facts) {
    struct process_id subshell = membership_live_subshell(membership), child = facts->stat.id;
    uint64_t ticks =
        MIN(membership->oldest_ticks, subshell.pid ? subshell.start_ticks : UINT64_MAX);
    const struct process_id *parent;

    for (size_t i = 0; child.start_ticks >= ticks && (parent = process_facts_ancestor(facts, i));
         i++) {
        bool adopts = process_id_equal(*parent, membership->supervisor) ||
                      (process_id_equal(*parent, membership->owner) && !subshell.pid);

        if (adopts && !process_id_equal(*parent, lease->job))
            return lease_is_running(lease) && !is_prior_child(membership, child);
        if (lease_find_member(lease, *parent))
            return true;
        if (process_id_equal(*parent, subshell))
            return lease_is_running(lease);
        child = *parent;
    }
    return process_id_equal(facts->stat.id, subshell) && lease_is_running(lease);
}

static bool carries_id(const struct lease *lease, struct process_facts *facts) {
    return streq(process_facts_lease_id(facts), lease->id) &&
           process_facts_uid(facts) == lease->request.uid;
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

/* Anyone can name any container. A rootless one runs under spare uids but in its user's slice. One
 * that runs as root could be any user's, so any user may claim it. */
static bool may_claim(uid_t uid, struct process_facts *facts) {
    char slice[32];

    (void)snprintf(slice, sizeof(slice), "/user-%u.slice/", uid);
    return uid == 0 || strstr(buffer_string(process_facts_cgroups(facts)), slice) ||
           process_facts_uid(facts) == uid || process_facts_uid(facts) == 0;
}

/* In any hierarchy, so that it holds for cgroup v1 too. */
static bool names_cgroup(const char *cgroups, const char *name) {
    for (const char *at = cgroups; (at = strchr(at, '/')); at++) {
        const char *rest = startswith(at + 1, name);

        if (rest && strchr("/\n", *rest))
            return true;
    }
    return false;
}

static bool is_in_cgroup(const struct membership *membership, uid_t uid,
                         struct process_facts *facts, bool on_gpu) {
    if (!membership->cgroup && membership->n_containers == 0)
        return false;

    const struct buffer *cgroups = process_facts_cgroups(facts);
    if (on_gpu || facts->stat.id.start_ticks >= membership->since_ticks)
        for (size_t i = 0; i < membership->n_containers; i++)
            if (names_container(buffer_string(cgroups), membership->containers[i]))
                return may_claim(uid, facts);

    if (membership->cgroup && membership->cgroup[0] != '/')
        return names_cgroup(buffer_string(cgroups), membership->cgroup) &&
               process_facts_uid(facts) == uid;

    _cleanup_free_ char *path = procfs_unified_cgroup(cgroups);
    return membership->cgroup && is_within(path, membership->cgroup);
}

bool membership_includes(const struct membership *membership, const struct lease *lease,
                         struct process_facts *facts, bool on_gpu) {
    struct process_id id = facts->stat.id;

    if (lease_find_member(lease, id))
        return true;
    if (id.pid == getpid() || process_id_equal(id, membership->supervisor))
        return false;
    if (process_id_equal(id, membership->owner))
        return on_gpu;
    return is_descendant(membership, lease, facts) ||
           is_in_cgroup(membership, lease->request.uid, facts, on_gpu) || carries_id(lease, facts);
}
