/* What /proc says about one process, as far as that decides which leases it belongs to. Each fact
 * is read when it is first needed, and once for any number of leases. Reading can block. */
#pragma once

#include "brokerd/core/lease.h"
#include "common/buffer.h"

#define ANCESTORS_MAX 256
#define UID_UNKNOWN ((uid_t) - 1)

struct process_facts {
    struct process_stat stat;
    const char *socket_path; /* the broker's, since another broker's lease ids look the same */
    bool may_hang;           /* it uses a GPU, so it may be stuck in the driver */

    struct process_id *ancestors; /* its parent first */
    size_t n_ancestors;
    pid_t next_ancestor; /* 0 once all have been read */
    char lease_id[LEASE_ID_SIZE];
    uid_t uid;
    struct buffer cgroups;
    bool has_lease_id, has_uid, has_cgroups;
};

/* -ESRCH if the process has exited. Call process_facts_done() either way. */
int process_facts_init(struct process_facts *facts, pid_t pid, const char *socket_path);
void process_facts_done(struct process_facts *facts);
/* Reads every fact now, so that the functions below no longer block. */
void process_facts_read_all(struct process_facts *facts);

/* NULL past the last. The line stops at the broker, so that a shell that started both the broker
 * and a lease does not come to own every worker. */
const struct process_id *process_facts_ancestor(struct process_facts *facts, size_t index);
/* Its BERTH_LEASE. Empty if it has none, or if its BERTH_SOCKET is another broker's. */
const char *process_facts_lease_id(struct process_facts *facts);
uid_t process_facts_uid(struct process_facts *facts);
const struct buffer *process_facts_cgroups(struct process_facts *facts);
