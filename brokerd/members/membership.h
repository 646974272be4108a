/* The ties that make a process a member of a lease, and the test of one process against them. */
#pragma once

#include "brokerd/members/facts.h"

#define CONTAINERS_MAX 16
#define CONTAINER_ID_SIZE 65

struct membership {
    /* The children that these two start after the request are members while the lease runs. */
    struct process_id supervisor, owner;
    uint64_t since_ticks;
    struct process_id *prior_children; /* listed, because ticks are too coarse to tell them apart */
    size_t n_prior_children;

    /* The owner's subshells that the request came from, innermost first. While one lives it stands
     * in for the owner, so that parallel subshells are no members of one another's leases. */
    struct process_id *subshells;
    size_t n_subshells;

    char *cgroup; /* the path of one made for the job alone, or with no slash the name of any */
    char (*containers)[CONTAINER_ID_SIZE];
    size_t n_containers;

    uint64_t oldest_ticks; /* no member is older, so no older ancestor need be read; may be 0 */
};

void membership_done(struct membership *membership);
/* Call membership_done() on the copy even if this fails. */
int membership_copy(const struct membership *membership, struct membership *ret);

/* Notes the time, the prior children and the subshells, once the supervisor and the owner are set.
 * It can block. */
int membership_begin(struct membership *membership, pid_t peer);
/* The job's cgroup if that was made for it, to free; else NULL. It can block. */
char *membership_find_cgroup(pid_t job, pid_t peer);
/* Makes members of the user's own processes in any cgroup of this name, such as Slurm's job_17. */
int membership_name_cgroup(struct membership *membership, const char *name, struct error *error);
/* Ignores a name: Go clients send that first, and the id once they have looked it up. */
int membership_add_container(struct membership *membership, const char *id, struct error *error);

/* The innermost subshell that still lives, or zero. */
struct process_id membership_live_subshell(const struct membership *membership);

/* A container's older processes count only if `on_gpu`, because a toolbox's init never exits. */
bool membership_includes(const struct membership *membership, const struct lease *lease,
                         struct process_facts *facts, bool on_gpu);
