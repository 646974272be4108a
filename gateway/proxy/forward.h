/* One request on its way to an engine, and the reply on its way back. It never blocks, so any
 * number can be open on one HTTP client. */
#pragma once

#include "gateway/relay/relay.h"
#include "gateway/upstream/upstream.h"

/* What is sent. Its members are borrowed for as long as the forward is open. */
struct forward_order {
    struct api_request *request;
    struct relay *relay;
    const char *target;
    const struct buffer *body;
    bool body_is_json; /* whatever the client called it */
    bool is_opaque;    /* the reply is in no dialect that the gateway knows */
};

/* A zeroed struct is not in use. It must not move while it is. */
struct forward {
    struct forward_order order;
    struct http_transfer *transfer;
    struct buffer headers; /* for the engine */
    struct buffer reply;   /* what has come and is not passed on yet */

    bool has_output; /* the client has had part of the engine's reply */
    bool is_raw;     /* and that was not events, so no error can follow it */
    usec_t started_usec;
    double n_tokens, tokens_per_second; /* as the reply says; 0 if it does not */
};

int forward_start(struct forward *forward, const struct upstream *upstream,
                  struct forward_order order, struct error *error);
/* Hangs up on the engine, if it is still answering. */
void forward_done(struct forward *forward);

/* Once the engine has answered, passes on the rest of the reply and returns 0. Before that it
 * returns -EINPROGRESS. -EPIPE means that the engine broke off, so that another may do better. */
int forward_finish(struct forward *forward, struct error *error);
