/* One lease as the daemon has it: the core's record, with its client, its processes and its worker.
 * The core only changes the record; tenant_sync() makes the world follow. */
#pragma once

#include "brokerd/broker.h"
#include "brokerd/members/membership.h"

struct member_scan {
    pid_t last_pid;    /* the PIDs up to here have been looked at */
    pid_t settled_pid; /* and up to here, twice */
    pid_t recent_pid;  /* the next settled_pid */
    usec_t last_usec, recent_usec;
};

/* What the present client has heard. A client that reattaches has heard nothing. */
struct sent {
    unsigned n_obstacles, n_grants;
    enum drain_cause drain;
    bool warned, parked, lingering, releasing, stuck;
};

struct broker_lease {
    struct lease lease;
    struct broker *broker;
    struct list link; /* broker.tenants */
    char user[33];
    char *saved; /* its record in the state file */

    struct process_id peer;
    bool unattached; /* when it asked, the peer was a member of no lease */
    struct connection *connection;
    struct list observers; /* of clients that wait to hear how it ends, or that it has resumed */
    struct sent sent;
    bool grant_sent; /* some client has been told of the grant */
    bool finished;   /* its client said that the job ended on purpose */
    bool orphaned;

    bool begun;
    struct membership membership;
    struct member_scan member_scan;
    struct process_id watched; /* one live member is enough to keep a lease, and to watch */
    sd_event_source *member_watch, *owner_watch, *subshell_watch;
    bool parked;
    struct worker *worker; /* NULL if it has none */

    sd_event_source *timer;
    usec_t return_usec;    /* after a restart, until when its client is expected back */
    usec_t terminate_usec; /* when the broker stops the members itself */
    usec_t kill_usec;
    uid_t killer; /* with whose rights */
};

static inline struct broker_lease *broker_lease_of(const struct lease *lease) {
    return CONTAINER_OF(lease, struct broker_lease, lease);
}

/* Whether it outlives its connection. */
static inline bool broker_lease_is_durable(const struct broker_lease *broker_lease) {
    return broker_lease->membership.owner.pid ||
           broker_lease->lease.request.ttl_usec != USEC_INFINITY;
}

struct broker_lease *broker_lease_new(struct broker *broker);
/* Leaves its processes and its saved record as they are. */
struct broker_lease *broker_lease_free(struct broker_lease *broker_lease);
DEFINE_CLEANUP(struct broker_lease *, broker_lease_free);

struct broker_lease *broker_lease_find(const struct broker *broker, const char *id);
void broker_lease_set_user(struct broker_lease *broker_lease, uid_t uid);

/* Acts on whatever the core has changed. A closed lease is freed. */
void broker_lease_sync(struct broker_lease *broker_lease);

void broker_lease_connect(struct broker_lease *broker_lease, struct connection *connection);
void broker_lease_disconnect(struct broker_lease *broker_lease);
/* A connection that has outlived its process, in some heir's hands, counts as closed. */
void broker_lease_check_peer(struct broker_lease *broker_lease);
/* After its record has been read back. */
void broker_lease_resume_after_restart(struct broker_lease *broker_lease);

/* Ends the lease at a client's word, whatever members live. */
void broker_lease_release(struct broker_lease *broker_lease, const char *why);
