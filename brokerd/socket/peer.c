#include "brokerd/socket/peer.h"

#include <limits.h>
#include <sys/socket.h>

#include "brokerd/procfs.h"

int peer_from_socket(int fd, struct peer *ret) {
    struct ucred credentials;
    socklen_t size = sizeof(credentials);

    if (getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &credentials, &size) < 0)
        return negative_errno();
    *ret = (struct peer){
        .uid = credentials.uid, .outside = credentials.pid == 0, .id.pid = credentials.pid};
    return 0;
}

void peer_identify(struct peer *peer) {
    struct procfs_identity identity;
    struct process_stat stat;

    if (!peer->id.pid || peer->id.start_ticks)
        return;

    if (process_stat_read(peer->id.pid, &stat) >= 0 &&
        procfs_identity(peer->id.pid, &identity) >= 0) {
        peer->id = stat.id;
        peer->depth = identity.depth;
    } else
        peer->id.pid = 0;
}

bool peer_is_privileged(const struct peer *peer) {
    return peer->uid == 0 || peer->uid == geteuid();
}

bool peer_may_manage(const struct peer *peer, uid_t owner) {
    return peer->uid == owner || peer_is_privileged(peer);
}

/* Where namespaces cannot be compared, the peer's own children are still sure to be in its own. */
static bool is_known_as(const struct peer *peer, pid_t ours, pid_t theirs) {
    struct procfs_identity identity;
    struct process_stat stat;

    int same = procfs_same_namespace(peer->id.pid, ours, "pid");
    if (same < 0)
        same = ours == peer->id.pid ||
               (process_stat_read(ours, &stat) >= 0 && stat.parent == peer->id.pid);
    return same && procfs_identity(ours, &identity) >= 0 && identity.depth == peer->depth &&
           identity.own_pid == theirs;
}

/* Returns our number for it, or 0. It is most likely one of the newest. */
static pid_t translate(const struct peer *peer, pid_t theirs) {
    _cleanup_free_ pid_t *pids = NULL;
    size_t n_pids = 0;

    (void)procfs_list(0, INT_MAX, &pids, &n_pids);
    while (n_pids-- > 0)
        if (is_known_as(peer, pids[n_pids], theirs))
            return pids[n_pids];
    return 0;
}

int peer_find_process(const struct peer *peer, pid_t pid, struct process_stat *ret,
                      struct error *error) {
    struct procfs_identity identity;
    struct process_stat stat;

    *ret = (struct process_stat){0};
    if (peer->outside)
        return 0;

    pid_t ours = peer->depth > 0 ? translate(peer, pid) : pid;
    if (ours <= 0 || process_stat_read(ours, &stat) < 0 || procfs_identity(ours, &identity) < 0 ||
        stat.exited)
        return error_set(error, ESRCH, "there is no process %d", pid);
    if (peer->uid != 0 && identity.uid != peer->uid)
        return error_set(error, EPERM, "process %d is another user's", pid);

    *ret = stat;
    return 0;
}
