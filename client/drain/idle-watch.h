/* Keeps asking an engine whether it is busy, and tells the broker when it has been idle for long
 * enough. Call idle_watch_process() after the lease and the HTTP client have been processed, and at
 * idle_watch_deadline().
 *
 * Asking would keep a llama-server from ever going to sleep. Idleness matters only to a waiter, so
 * such a server is asked only while the broker's status shows one. */
#pragma once

#include "client/drain/engine-api.h"
#include "client/lease/lease.h"

/* A zeroed struct is stopped. */
struct idle_watch {
    struct client_lease *lease; /* NULL while it is stopped */
    struct engine_api api;
    struct broker_query queue; /* its socket is in the lease's epoll set */
    usec_t ask_usec;
    usec_t idle_since_usec; /* USEC_INFINITY unless the engine was idle when last asked */
    uint64_t serial;
};

/* Does nothing if it is running, if the lease is pinned, or if the engine cannot be asked. */
void idle_watch_start(struct idle_watch *watch, struct client_lease *lease,
                      const struct drain_options *options, struct http_client *http);
void idle_watch_stop(struct idle_watch *watch);

usec_t idle_watch_deadline(const struct idle_watch *watch);
void idle_watch_process(struct idle_watch *watch);
