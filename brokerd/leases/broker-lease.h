/* One lease as berthd has it: the core's record, with its client, its processes and its worker. */
#pragma once

#include "brokerd/cards/cards.h"
#include "brokerd/members/scan.h"
#include "brokerd/socket/connection.h"
#include "brokerd/worker/worker.h"

#define USER_NAME_SIZE 33

/* Someone who has leases. */
struct lease_user {
    uid_t uid;
    char name[USER_NAME_SIZE];
    size_t n_leases;
    size_t n_descriptors; /* that their leases hold, or will */
    struct list link;     /* leases.users */
};

/* All the leases, and what they work with. */
struct leases {
    sd_event *loop;
    struct core *core;
    const struct config *config;
    const struct cards *cards;
    const char *socket_path;
    struct worker_setup worker_setup;

    struct list all; /* oldest first */
    void *by_number; /* a tsearch() tree of those that have one */
    struct list users;
    uint64_t n_refusals[N_REFUSALS]; /* of requests that had been queued */

    bool state_lost; /* this broker found its saved state damaged or deleted */
    bool oom_failure_logged;

    struct background *scan_thread;
    struct background *guard_thread; /* reads the host's RAM and kills, and waits for nothing */
    unsigned n_scans;                /* that are under way */
    usec_t scan_began_usec;          /* of the latest */
    usec_t scan_rest_usec;           /* no routine scan begins before this */
};

/* What the present client has been told. A client that reattaches has been told nothing. */
struct sent {
    unsigned n_obstacles, n_grants;
    enum drain_cause drain;
    bool enforced, warned, over_budget, parked, lingering, releasing, stuck;
};

/* A connection that waits to hear how a lease ends, or that it has resumed. */
struct observer {
    struct connection *connection;
    bool awaits_end;
    struct list link; /* broker_lease.observers */
};

struct saved_oom_score {
    struct process_id process;
    int score;
};

struct broker_lease {
    struct lease core;
    struct leases *leases;
    struct lease_user *user;
    struct list link;     /* leases.all */
    size_t n_descriptors; /* its part of the user's */
    char *saved;          /* its record in the state file */
    bool saved_as_sent;   /* that record already says that the grant has been sent */

    struct connection *connection; /* NULL while no client is connected */
    struct process_id peer;
    struct process_facts peer_facts; /* kept while it waits, to see whether it may borrow */
    bool asked_from_outside;         /* the peer was inside no lease */
    bool output_captured; /* by its owner, so any subshell between them is about to exit */
    uint64_t
        caller_socket; /* by which a gateway named the job that this lease borrows from, or 0 */
    bool lender_named; /* it named that job by its lease instead */
    bool client_awaits_end;
    struct sent sent;
    struct list observers;

    struct membership membership;
    bool scans_begun;
    struct scan_cursor cursor;
    pid_t scan_also_above_pid; /* for the next scan, as in struct scan_target */
    bool scan_gpu_processes;   /* the next scan tests every process on the card again */

    struct saved_oom_score *oom_scores; /* to put back when the lease closes */
    size_t n_oom_scores;

    struct process_id watched; /* one live member is enough to keep a lease, and to watch */
    sd_event_source *member_watch, *owner_watch, *subshell_watch;
    bool parked;           /* its members have a parked engine's OOM score */
    struct worker *worker; /* NULL if it has none */
};

static inline struct broker_lease *broker_lease_of(const struct lease *lease) {
    return CONTAINER_OF(lease, struct broker_lease, core);
}

void leases_init(struct leases *leases);
void leases_done(struct leases *leases);
struct broker_lease *leases_find(const struct leases *leases, const char *id);
struct broker_lease *leases_find_number(const struct leases *leases, uint64_t number);
/* NULL if the user has no lease. */
struct lease_user *leases_find_user(const struct leases *leases, uid_t uid);

struct broker_lease *broker_lease_new(struct leases *leases, uid_t uid, const char *user_name);
/* Call once the core has given it a number, so that it can be found. */
int broker_lease_index(struct broker_lease *lease);
/* Closes its connections, but leaves its processes and its saved record as they are. */
struct broker_lease *broker_lease_free(struct broker_lease *lease);
DEFINE_CLEANUP(struct broker_lease *, broker_lease_free);

/* Finishes the lease's connection, if it has one, without telling the core. */
void broker_lease_drop_connection(struct broker_lease *lease);
/* Gives the lease a worker that is still to be described and started. NULL if out of memory. */
struct worker *broker_lease_add_worker(struct broker_lease *lease);
