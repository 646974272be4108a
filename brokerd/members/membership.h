/* The ties that make a process a member of a lease, and the test of one process against them. */
#pragma once

#include "brokerd/core/lease.h"
#include "common/buffer.h"

#define CONTAINERS_MAX 16
#define CONTAINER_ID_SIZE 65
#define ANCESTORS_MAX 64

struct membership {
    struct process_id named; /* by the request, or by the latest attach */

    /* The children that these two have after the request are members while the lease runs. */
    struct process_id supervisor, owner;
    uint64_t since_ticks;
    struct process_id
        *prior_children; /* the children that they had before, since ticks are coarse */
    size_t n_prior_children;

    /* The owner's subshells that the request came from, innermost first. While one lives it stands
     * in for the owner, so that parallel subshells are no members of one another's leases. */
    struct process_id *subshells;
    size_t n_subshells;

    char *cgroup; /* made for the job alone */
    char (*containers)[CONTAINER_ID_SIZE];
    size_t n_containers;
};

void membership_done(struct membership *membership);
/* Call once the supervisor and the owner are set. */
int membership_note_prior_children(struct membership *membership);
/* Call once the owner is set. */
int membership_note_subshells(struct membership *membership, pid_t peer);
/* The innermost that still lives, or zero. */
struct process_id membership_live_subshell(const struct membership *membership);
/* Adopts the named process's cgroup, if that was made for it. */
void membership_find_cgroup(struct membership *membership, pid_t peer);
/* Ignores a name: Go clients send that first, and the id once they have looked it up. */
int membership_add_container(struct membership *membership, const char *id, struct error *error);

/* A process under test. Each fact is read when first needed, and once for any number of leases. */
struct process_facts {
    struct process_stat stat;
    const char *socket_path; /* the broker's, since another's lease ids look the same */

    struct process_stat ancestors[ANCESTORS_MAX]; /* its parent first */
    size_t n_ancestors;
    struct buffer environment, cgroups;
    bool has_all_ancestors, has_environment, has_cgroups;
};

/* -ESRCH if the process has exited. Call candidate_done() either way. */
int process_facts_init(struct process_facts *process_facts, pid_t pid, const char *socket_path);
void process_facts_done(struct process_facts *process_facts);

/* A container's older processes count only if `on_gpu`: a toolbox's init never exits. */
bool membership_includes(const struct membership *membership, const struct lease *lease,
                         struct process_facts *process_facts, bool on_gpu);
