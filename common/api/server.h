/* The HTTP side of an OpenAI-style server, for the worker and for `berthctl serve`: the key, the
 * limits, JSON bodies, the shape of errors, and a queue of requests that need the model.
 *
 * Each connection has a thread, which does all of its reading and writing. The server's owner takes
 * queued requests in order and answers into memory, so a slow client never holds the model up. */
#pragma once

#include "common/buffer.h"
#include "common/http/httpd.h"
#include "common/json.h"

#define API_BODY_MAX_BYTES (16 * MIB) /* several times the text of the longest context */

struct api_request {
    struct api_server *server;
    const struct api_route *route;
    char *path;
    struct buffer body;
    cJSON *json; /* the body of a POST, which is an object */
    usec_t arrived_usec;
};

struct api_route {
    const char *method; /* NULL ends the table */
    const char *path;   /* one that ends in a slash takes everything below it */
    enum {
        API_PUBLIC,  /* needs no key, and is handled on the connection's thread */
        API_AT_ONCE, /* handled on the connection's thread */
        API_QUEUED,  /* waits for api_server_next() */
    } kind;
    /* Its result goes to api_request_finish(). That of a queued route is the owner's to call. */
    int (*handle)(struct api_request *request, void *userdata);
};

/* Takes the listener's socket and starts answering. The key and the routes are borrowed. */
int api_server_new(struct http_listener *listener, const char *key, const struct api_route *routes,
                   void *userdata, struct api_server **ret, struct error *error);
/* Refuses what is still queued, and gives the last replies a moment to leave. */
void api_server_free(struct api_server *server);
DEFINE_CLEANUP(struct api_server *, api_server_free);

/* Becomes readable when a request joins the queue or is abandoned. */
int api_server_fd(const struct api_server *server);
/* Clears that descriptor. */
void api_server_acknowledge(struct api_server *server);
/* The oldest request that is still wanted, or NULL. It stays queued until it is finished. */
struct api_request *api_server_next(struct api_server *server);
size_t api_server_queue_length(struct api_server *server);

/* Whether the client has hung up. */
bool api_request_abandoned(const struct api_request *request);
/* Ends the reply, and with it the request's life. A negative `result` with no error reply yet
 * becomes a 500. */
void api_request_finish(struct api_request *request, int result);

/* A reply is either one JSON document or a stream of events. These return 0 or -ENOMEM. */
int api_reply(struct api_request *request, unsigned status, const char *json_text);
int api_reply_json(struct api_request *request, const cJSON *json);
int api_stream(struct api_request *request, const char *data); /* one line */
int api_stream_json(struct api_request *request, const cJSON *json);

/* An error in OpenAI's shape, or the last event of a stream that has begun. `code` and `parameter`
 * may be NULL. Returns -ECANCELED. */
int api_reply_error(struct api_request *request, unsigned status, const char *code,
                    const char *parameter, const char *format, ...) _printf_(5, 6);
#define api_reject(request, parameter, ...) \
    api_reply_error(request, MHD_HTTP_BAD_REQUEST, NULL, parameter, __VA_ARGS__)
