/* One lease as the daemon has it: the core's record, with its client, its processes and its worker.
 * The core only changes the record; tenant_sync() makes the world follow. */
#pragma once

#include "brokerd/broker.h"
#include "brokerd/leases/kin.h"

struct census {
    pid_t last_pid;    /* the PIDs up to here have been looked at */
    pid_t settled_pid; /* and up to here, twice */
    pid_t recent_pid;  /* the next settled_pid */
    usec_t last_usec, recent_usec;
};

/* What the present client has heard. A client that reattaches has heard nothing. */
struct told {
    unsigned n_obstacles, n_grants;
    enum drain_cause drain;
    bool warned, parked, lingering, releasing, stuck;
};

struct tenant {
    struct lease lease;
    struct broker *broker;
    struct list link; /* broker.tenants */
    char user[33];
    char *saved; /* its record in the state file */

    struct process_id peer;
    bool unattached; /* when it asked, the peer was a member of no lease */
    struct client *client;
    struct list observers; /* of clients that wait to hear how it ends, or that it has resumed */
    struct told told;
    bool announced; /* some client has been told of the grant */
    bool finished;  /* its client said that the job ended on purpose */
    bool orphaned;

    bool begun;
    struct kin kin;
    struct census census;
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

static inline struct tenant *tenant_of(const struct lease *lease) {
    return CONTAINER_OF(lease, struct tenant, lease);
}

/* Whether it outlives its connection. */
static inline bool tenant_is_durable(const struct tenant *tenant) {
    return tenant->kin.owner.pid || tenant->lease.request.ttl_usec != USEC_INFINITY;
}

struct tenant *tenant_new(struct broker *broker);
/* Leaves its processes and its saved record as they are. */
struct tenant *tenant_free(struct tenant *tenant);
DEFINE_CLEANUP(struct tenant *, tenant_free);

struct tenant *tenant_find(const struct broker *broker, const char *id);
void tenant_set_user(struct tenant *tenant, uid_t uid);

/* Acts on whatever the core has changed. A closed lease is freed. */
void tenant_sync(struct tenant *tenant);

void tenant_connect(struct tenant *tenant, struct client *client);
void tenant_disconnect(struct tenant *tenant);
/* A connection that has outlived its process, in some heir's hands, counts as closed. */
void tenant_check_peer(struct tenant *tenant);
/* After its record has been read back. */
void tenant_resume_after_restart(struct tenant *tenant);

/* Ends the lease at a client's word, whatever members live. */
void tenant_release(struct tenant *tenant, const char *why);
