/* Who is at the other end of a connection, by the kernel's word, and what they may do. */
#pragma once

#include "common/error.h"
#include "common/process.h"

struct peer {
    uid_t uid;
    bool outside; /* of the broker's PID namespace, so it has no PID here */

    /* These need peer_identify(). The id is zero if it is outside, or has exited. */
    struct process_id id;
    unsigned depth; /* of its PID namespace below the broker's */
};

int peer_from_socket(int fd, struct peer *ret);
void peer_identify(struct peer *peer);

/* Root, or the broker's own user. */
bool peer_is_privileged(const struct peer *peer);
bool peer_may_manage(const struct peer *peer, uid_t owner);

/* The process that the peer knows by this number. -ESRCH if there is none, -EPERM if it is another
 * user's. `ret` is zero if the broker cannot see the peer's processes at all. It can block. */
int peer_find_process(const struct peer *peer, pid_t pid, struct process_stat *ret,
                      struct error *error);
