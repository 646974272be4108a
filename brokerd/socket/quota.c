#include "brokerd/socket/quota.h"

#include <sys/resource.h>

#include "common/units.h"

#define CONNECTIONS_PER_USER_MAX 4096
#define QUEUED_BYTES_PER_USER_MAX (64 * MIB)
/* Kept from all clients, so that the broker can always read its cards, /proc and its state. */
#define OWN_DESCRIPTORS 64

static size_t descriptor_limit(void) {
    struct rlimit limit;

    return getrlimit(RLIMIT_NOFILE, &limit) < 0 ? SIZE_MAX : (size_t)limit.rlim_cur;
}

/* A user gets this much for connections, and as much again for leases. */
static size_t share_of_descriptors(void) {
    return descriptor_limit() / 8;
}

/* A new descriptor is the lowest that is free, so all below it are in use. */
static bool leaves_too_few(const struct peer *peer, size_t fd) {
    size_t limit = descriptor_limit();
    size_t kept = MIN(OWN_DESCRIPTORS, limit / 2) + (peer_is_privileged(peer) ? 0 : limit / 8);

    return fd + kept >= limit;
}

struct quota *quota_take(struct list *quotas, uid_t uid) {
    LIST_FOREACH(struct quota, quota, quotas, link)
        if (quota->uid == uid) {
            quota->n_connections++;
            return quota;
        }

    struct quota *quota = malloc(sizeof(*quota));
    if (quota) {
        *quota = (struct quota){uid, 1};
        list_insert_before(quotas, &quota->link);
    }
    return quota;
}

void quota_drop(struct quota *quota) {
    if (--quota->n_connections > 0)
        return;

    list_remove(&quota->link);
    free(quota);
}

int quota_check_connection(const struct quota *quota, const struct peer *peer, int fd,
                           struct error *error) {
    size_t most = peer_is_privileged(peer) ? CONNECTIONS_PER_USER_MAX
                                           : MIN(CONNECTIONS_PER_USER_MAX, share_of_descriptors());

    if (quota->n_connections > most)
        return error_set(error, E2BIG, "too many connections: the limit is %zu for each user",
                         most);
    if (leaves_too_few(peer, (size_t)fd))
        return error_set(error, E2BIG,
                         "too many connections: raise berthd's limit on open files (ulimit -Hn)");
    return 0;
}

bool quota_is_exceeded(const struct quota *quota, const struct peer *peer) {
    return !peer_is_privileged(peer) &&
           (quota->queued_bytes > QUEUED_BYTES_PER_USER_MAX ||
            (quota->n_descriptors > 0 && quota->n_descriptors > share_of_descriptors()));
}

int quota_check_leases(const struct peer *peer, size_t n_descriptors, struct error *error) {
    size_t most = share_of_descriptors();

    if (peer_is_privileged(peer) || n_descriptors <= most)
        return 0;
    return error_set(error, E2BIG, "this user's leases hold too many open files: the limit is %zu",
                     most);
}
