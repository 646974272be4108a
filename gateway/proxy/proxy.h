/* The proxy holds every request that needs a model, from when it is accepted until its reply ends.
 * A request waits until its upstream takes it, and waits again if the engine is lost before the
 * client has had any of the reply. */
#pragma once

#include "gateway/relay/relay.h"
#include "gateway/upstream/upstreams.h"

enum proxy_action {
    PROXY_FORWARD,
    PROXY_LOAD,   /* the reply comes once the model is loaded */
    PROXY_UNLOAD, /* the reply comes once its memory is back */
};

/* What a route wants done. */
struct proxy_order {
    enum proxy_action action;
    struct upstream *upstream;
    struct relay *relay;
    const char *target;           /* for the engine; a constant, or part of the exchange */
    char *body;                   /* JSON to send in place of the client's body, or NULL */
    bool body_is_json, is_opaque; /* as in struct forward_order */
    bool streams;                 /* the client expects a stream, so it can be sent heartbeats */
    bool sets_idle;               /* afterwards, the model stays for `idle_usec` */
    usec_t idle_usec;
};

struct proxy {
    struct upstreams *upstreams;
    struct list requests; /* oldest first */
    size_t n_requests, n_requests_max;
    uint64_t held_bytes; /* in their bodies */
};

void proxy_init(struct proxy *proxy, struct upstreams *upstreams);
/* Ends every request with the error `stopping`. */
void proxy_done(struct proxy *proxy);

/* Whether a request with a body of this size would be accepted. */
bool proxy_has_room(const struct proxy *proxy, uint64_t body_bytes);
/* Replies that there is no room. */
int proxy_refuse_crowd(const struct proxy *proxy, struct api_request *request);
/* Takes the order's relay and body. If it succeeds it takes the request's exchange too. */
int proxy_accept(struct proxy *proxy, struct api_request *api, struct proxy_order order);

/* Acts on whatever has changed. Returns the time by which to call it again. */
usec_t proxy_step(struct proxy *proxy);
