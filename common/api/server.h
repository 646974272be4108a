/* The worker's API on one port. The server checks each request's key, route and body, answers what
 * needs no model, and queues the rest. Its owner takes requests from the queue, as many at a time
 * as it likes, and finishes each one.
 *
 * The owner also runs the HTTP server underneath, in its own loop or on a thread. The functions
 * here are safe either way. */
#pragma once

#include "common/api/routes.h"
#include "common/http/server.h"
#include "common/list.h"

struct api_server;

/* A request that needs the model. Its body has been checked, but it waits as text, which is far
 * smaller than the parsed form: call api_request_parse() to get that. */
struct api_pending {
    struct api_request request;
    const struct api_route *route;
    usec_t arrived_usec;

    /* For server.c alone. */
    struct api_server *server;
    struct list link; /* in the queue, until it is taken */
    bool wants_stream;
    size_t body_bytes;
};

struct api_server_options {
    const char *key;                /* borrowed */
    const struct api_route *routes; /* borrowed */
    cJSON *model_list;              /* taken */
};

/* Takes the listener's socket. */
int api_server_new(struct http_listener *listener, struct api_server_options options,
                   struct api_server **ret, struct error *error);
/* Refuses what is still queued. Finish every request that was taken first. */
void api_server_free(struct api_server *server);
DEFINE_CLEANUP(struct api_server *, api_server_free);

struct http_server *api_server_http(const struct api_server *server);

/* Blocks until a request is queued. For an owner that runs the HTTP server on a thread. */
void api_server_wait(struct api_server *server);
/* Removes the oldest request from the queue and returns it, or NULL. */
struct api_pending *api_server_take(struct api_server *server);

/* Clients give up on a stream that is silent for minutes. This sends a heartbeat to each queued
 * stream that is due one. Call it every few seconds while requests wait. */
void api_server_beat(struct api_server *server, usec_t now);
/* For a request that has been taken: whether its stream is due a heartbeat. */
bool api_pending_needs_beat(const struct api_pending *pending, usec_t now);

/* Ends the reply as api_request_end() does, and frees the request. */
void api_pending_finish(struct api_pending *pending, int result);
/* Finishes the request with the error that says that the server is stopping. */
void api_pending_refuse_stopping(struct api_pending *pending);
