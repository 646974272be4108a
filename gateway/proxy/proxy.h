/* The proxy takes requests from the server's queue to the upstream, and has the upstream ask for a
 * lease when a request needs one.
 *
 * It gives the worker one request at a time. So the card can be given up between any two requests
 * and nothing is lost: the others wait in the queue for the next lease. */
#pragma once

#include "common/api/server.h"
#include "gateway/proxy/forward.h"

struct proxy {
    /* Set by the caller. */
    struct api_server *server;
    struct http_client *client;
    struct upstream *upstream;
    usec_t wait_usec; /* how long a request waits for the card */

    struct forward forward;
    struct api_pending *pending; /* the one that is being forwarded, or NULL */
    bool starting; /* the first lease, which shows whether the model loads, is undecided */
    /* The request that the lease was asked for, which is known by its time of arrival. */
    usec_t asked_for_usec;

    /* After `stop`, the worker is asked now and then whether it is alive. */
    struct forward health_check;
    usec_t health_usec; /* when that check has failed, or the next is due */

    bool stopped;
    int exit_status; /* once stopped */
};

/* Asks for the first lease, so that a model that cannot load is reported at once. */
void proxy_start(struct proxy *proxy);
/* Ends the reply that is being forwarded with an error. */
void proxy_done(struct proxy *proxy);

/* Acts on whatever has changed in the queue, the lease or the transfer. Returns the time by which
 * to call it again, which is 0 if there is more to do. */
usec_t proxy_step(struct proxy *proxy);
