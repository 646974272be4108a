/* Takes the front's requests to a worker, one at a time, and holds a lease while that is useful.
 *
 * Since only the request in hand has reached the worker, giving the card up between two requests
 * loses nothing: the others wait in the front's queue for the next lease. */
#pragma once

#include "cli/blocking/worker.h"
#include "gateway/routes/port.h"

struct relay {
    /* The caller's. */
    struct front *front;
    struct client_lease *lease;          /* prepared */
    struct lease_options *lease_options; /* its own */
    struct http_client *client;
    int stop_fd;      /* readable when it is time to stop */
    usec_t wait_usec; /* how long a request waits for the card */
    usec_t idle_usec; /* how long an unused lease is kept */

    bool starting;         /* the first lease, which shows that the model loads, is undecided */
    bool greeted;          /* this lease's worker has described itself */
    bool served;           /* it has been given a request */
    usec_t last_used_usec; /* when a lease was last granted, used or given up */
    /* Requests are known by their time of arrival. */
    usec_t asked_for_usec; /* the one that the lease was asked for */
    usec_t retried_usec;   /* the last one that lost its worker */
};

/* Returns the exit status, with the lease perhaps still held. */
int relay_run(struct relay *relay);
