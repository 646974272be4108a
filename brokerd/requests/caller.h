/* All that a request needs from /proc, the name service and the file system. Looking these up can
 * block, so a thread does it before the request's handler runs. */
#pragma once

#include "brokerd/leases/broker-lease.h"
#include "brokerd/members/sockets.h"

/* A process that the request names by its PID. */
struct named_process {
    int pid;                  /* as the peer knows it; 0 if none is named */
    struct process_stat stat; /* zero if the broker cannot see the peer's processes */
    int result;
    struct error error;
};

struct caller {
    /* What to look up. */
    struct peer peer;
    const char *socket_path;
    uid_t lease_uid; /* whose name to look up */
    bool wants_user_name, wants_facts, wants_membership, supervised;
    struct named_process job, owner;
    struct socket_search search;
    char *model_path; /* to be opened, or NULL */

    /* What was found. */
    char user_name[USER_NAME_SIZE];
    struct process_facts facts;         /* the peer's; its id is zero if they could not be read */
    struct process_facts socket_holder; /* its id is zero if none was found */
    struct membership membership;       /* for a new lease */
    int membership_result;
    struct process_stat subshell; /* the owner's innermost, or zero */
    bool owner_is_interactive, output_captured;
    char *job_cgroup;
    struct model_files model;
    int model_result;
    struct error model_error;
};

void caller_done(struct caller *caller);
void caller_look_up(struct caller *caller);
