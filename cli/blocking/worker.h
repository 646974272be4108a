/* Sends a request to a lease's worker, and keeps processing the lease while it waits. */
#pragma once

#include "cli/blocking/lease.h"
#include "common/http/client.h"

struct worker_call {
    const char *path; /* "/v1/models" */
    const char *body; /* JSON to POST, or NULL to GET */

    /* Takes the data of each event of a streamed reply. A negative errno ends the call. */
    int (*on_event)(const char *data, void *userdata);
    /* Asked several times a second; true ends the call with -ECANCELED. May be NULL. */
    bool (*is_unwanted)(void *userdata);
    void *userdata;
};

/* Returns the HTTP status, and appends a reply that is not streamed to `body`. -EIO if the worker
 * has died or its GPU has faulted, in which case a new lease's worker may succeed. */
int worker_call(struct client_lease *lease, struct http_client *client,
                const struct worker_call *call, struct buffer *body, struct error *error);
/* The answer to GET /v1/models. */
int worker_list_models(struct client_lease *lease, struct http_client *client, cJSON **ret,
                       struct error *error);
