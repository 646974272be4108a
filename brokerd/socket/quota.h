/* Keeps one user from using up the broker's descriptors or memory. Root and the broker's own user
 * are limited only by what the broker needs for itself. */
#pragma once

#include "brokerd/socket/peer.h"
#include "common/list.h"

/* What one user's connections hold. */
struct quota {
    uid_t uid;
    size_t n_connections;
    size_t n_descriptors; /* that have come with their messages */
    size_t queued_bytes;
    struct list link;
};

/* Counts a connection. NULL if out of memory. */
struct quota *quota_take(struct list *quotas, uid_t uid);
void quota_drop(struct quota *quota);

/* Whether the user may keep the new connection `fd`, which has been counted. */
int quota_check_connection(const struct quota *quota, const struct peer *peer, int fd,
                           struct error *error);
bool quota_is_exceeded(const struct quota *quota, const struct peer *peer);
/* Whether the user's leases may hold so many descriptors, for their processes and models. */
int quota_check_leases(const struct peer *peer, size_t n_descriptors, struct error *error);
