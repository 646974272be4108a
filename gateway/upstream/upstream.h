/* An upstream is one model's worker, and the lease that it runs under. It asks for a lease when it
 * is told to, and gives the card back when a job wants it or the model has been idle. It knows
 * nothing of HTTP clients. */
#pragma once

#include "client/lease/lease.h"

struct upstream {
    char *model_id;
    struct lease_options options;
    struct client_lease lease;
    usec_t idle_usec; /* how long an unused lease is kept */

    bool ready;            /* this lease's worker has described itself */
    bool served;           /* it has been given a request */
    usec_t last_used_usec; /* when a lease was last granted, used or given up */
};

#define UPSTREAM_INIT ((struct upstream){.lease = CLIENT_LEASE_INIT})

/* Starts to check and estimate the model; the lease is CLIENT_LEASE_PREPARING meanwhile. The
 * options' strings are borrowed. The upstream must not move afterwards. */
int upstream_open(struct upstream *upstream, const struct lease_options *options, usec_t idle_usec);
void upstream_done(struct upstream *upstream);

/* Asks the broker for a lease. The broker refuses it if the card is not free within `wait_usec`,
 * which does not count the time that the model takes to load. */
void upstream_ask(struct upstream *upstream, usec_t wait_usec);
/* Leaves the broker's queue, unless the model has begun to load. Returns whether it left. */
bool upstream_withdraw(struct upstream *upstream);
/* Ends a lease that is held. */
void upstream_give_up(struct upstream *upstream);

/* The URL of one of the worker's routes, for the caller to free. */
int upstream_url(const struct upstream *upstream, const char *path, char **ret,
                 struct error *error);
void upstream_set_ready(struct upstream *upstream);

/* These are for an upstream that is ready. */

bool upstream_takes_request(const struct upstream *upstream);
void upstream_begin_request(struct upstream *upstream);
void upstream_end_request(struct upstream *upstream);
/* Call this when no request is open and none will be started. If the lease should end, it gives it
 * up and returns 0. Otherwise it reports the lease idle, and returns when to call again. */
usec_t upstream_rest(struct upstream *upstream);

/* Whether the broker has told the gateway to stop for good. If so, says why. */
bool upstream_is_stopped(const struct upstream *upstream);
