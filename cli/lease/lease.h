/* A client's side of one lease: asking, waiting, outliving a restart of the broker, and ending.
 * What the user should know on the way (why it waits, progress, notices, a refusal) is said here.
 *
 *     _cleanup_lease_ struct lease lease = LEASE_INIT;
 *     status = lease_prepare(&lease, &options, NULL) ?: lease_acquire(&lease);
 *     ...
 *     lease_finish(&lease);
 *
 * An event loop calls lease_submit() instead of lease_acquire(), then lease_process() whenever
 * lease_fd() is readable or lease_deadline() has passed. */
#pragma once

#include "cli/lease/options.h"
#include "common/model-files.h"

enum lease_state {
    LEASE_UNSUBMITTED,
    LEASE_WAITING,
    LEASE_HELD,
    LEASE_ENDING, /* the broker is confirming that the memory is back */
    LEASE_OVER,   /* refused, freed, stuck or lost; it may be submitted again */
};

enum lease_drain {
    LEASE_DRAIN_NONE,
    LEASE_DRAIN_YIELD, /* another request wants the card */
    LEASE_DRAIN_STOP,  /* `berthctl stop`, or the time limit */
};

struct lease {
    const struct lease_options *options;
    cJSON *request; /* the acquire message; a verb may add to it before submitting */
    struct model_files model;

    enum lease_state state;
    enum lease_drain drain; /* while held */
    char id[128];
    cJSON *grant;        /* the `granted` message, from LEASE_HELD on */
    struct error reason; /* why it waits, is drained, or was refused */
    int exit_status;     /* in LEASE_OVER: 0 if it had been granted */

    struct wire wire; /* closed while the broker is away */
    usec_t redial_usec, give_up_usec;
};

#define LEASE_INIT ((struct lease){.wire = WIRE_INIT(-EBADF)})
/* Closes the connection, which ends the lease unless members live on or it has an owner. */
void lease_done(struct lease *lease);
#define _cleanup_lease_ _cleanup_(lease_done)

/* These return 0, or the exit status that goes with a failure, which is logged. */

/* Opens and sizes the model, and builds the request. `job` names the lease, and may be NULL. */
int lease_prepare(struct lease *lease, const struct lease_options *options, char *const *job);
int lease_submit(struct lease *lease);
/* Submits, and waits for the grant. */
int lease_acquire(struct lease *lease);

int lease_fd(const struct lease *lease);          /* negative while the broker is away */
usec_t lease_deadline(const struct lease *lease); /* CLOCK_MONOTONIC, or USEC_INFINITY */
/* Takes in whatever the broker has sent, without blocking. Look at `state` and `drain` after. */
void lease_process(struct lease *lease);

/* Tells the broker that the work is done, and moves to LEASE_ENDING. */
void lease_end(struct lease *lease);
/* Ends, and waits for the closing report. */
void lease_finish(struct lease *lease);

/* Of the granted worker, or NULL. The URL ends in /v1. */
const char *lease_worker_url(const struct lease *lease);
const char *lease_worker_key(const struct lease *lease);
