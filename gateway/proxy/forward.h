/* One request on its way to a worker, and the reply on its way back. It never blocks, so any number
 * can be open on one HTTP client. */
#pragma once

#include "common/api/request.h"
#include "common/http/client.h"
#include "gateway/upstream/upstream.h"

/* A zeroed struct is not in use. It must not move while it is. */
struct forward {
    struct api_request *request; /* NULL if the gateway asks for itself */
    struct http_transfer *transfer;
    struct buffer reply; /* what has come and is not passed on yet */
};

/* Sends the client's request unchanged. A streamed reply is passed on as it comes. */
int forward_start(struct forward *forward, struct http_client *client,
                  const struct upstream *upstream, struct api_request *request,
                  struct error *error);
/* Sends a GET of the gateway's own. The reply stays in `reply`. */
int forward_start_query(struct forward *forward, struct http_client *client,
                        const struct upstream *upstream, const char *path, struct error *error);
/* Hangs up on the worker, if it is still answering. */
void forward_done(struct forward *forward);

/* The worker's HTTP status once it has answered, or -EINPROGRESS. Any other error means that the
 * worker has died or its GPU has faulted, so that a new worker may do better. */
int forward_result(const struct forward *forward, struct error *error);
/* Passes on a reply that was not streamed. Returns 0 or -ENOMEM. */
int forward_reply(const struct forward *forward, int status);
