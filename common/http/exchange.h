/* One HTTP request and its reply.
 *
 * The server and whoever answers each hold a reference, and they may be on different threads. A
 * reply is written into memory and the server sends it from there, so writing never blocks and a
 * slow client holds nobody up. */
#pragma once

#include <pthread.h>
#include <stdatomic.h>

#include "common/http/headers.h"
#include "common/units.h"

enum http_status {
    HTTP_OK = 200,
    HTTP_NO_CONTENT = 204,
    HTTP_BAD_REQUEST = 400,
    HTTP_UNAUTHORIZED = 401,
    HTTP_FORBIDDEN = 403,
    HTTP_NOT_FOUND = 404,
    HTTP_METHOD_NOT_ALLOWED = 405,
    HTTP_CONTENT_TOO_LARGE = 413,
    HTTP_INTERNAL_ERROR = 500,
    HTTP_NOT_IMPLEMENTED = 501,
    HTTP_BAD_GATEWAY = 502,
    HTTP_UNAVAILABLE = 503,
};

/* What the server needs to send a reply's headers. */
struct http_reply_head {
    unsigned status;
    const char *content_type; /* a string constant, or NULL to leave it to the reply's headers */
    bool streamed;            /* the body is sent as it is written, not once it is whole */
};

struct http_exchange {
    /* The request. It does not change once the server has handed the exchange over. */
    char *method, *path;
    char *target; /* the path and the query, as they were sent */
    struct buffer headers;
    int socket_fd; /* only for a server's own thread, and only until the exchange is abandoned */
    struct buffer body;
    size_t body_max_bytes;
    bool body_too_large;

    /* Whoever answers may add to these until the reply has output. */
    struct buffer reply_headers;
    size_t written_bytes; /* of the reply's body, so far; only whoever answers may read it */

    /* The rest is for exchange.c alone. */
    atomic_uint n_references;
    atomic_bool abandoned;
    int wake_fd;
    pthread_mutex_t lock; /* guards the members below */
    struct http_reply_head head;
    struct buffer output;
    size_t n_sent; /* bytes of the output */
    bool finished, cut_off;
};

/* `wake_fd` is an eventfd, which is signalled when there is more of the reply to send. */
struct http_exchange *http_exchange_new(const char *method, const char *path, int wake_fd);
struct http_exchange *http_exchange_ref(struct http_exchange *exchange);
void http_exchange_unref(struct http_exchange *exchange);

/* For whoever answers. */

/* The value of a request header, whose name may be in any letter case, or NULL. */
const char *http_exchange_header(const struct http_exchange *exchange, const char *name);
/* The request's Content-Length, or 0 if it has none. */
uint64_t http_exchange_announced_bytes(const struct http_exchange *exchange);
/* Whether the client has hung up. */
bool http_exchange_is_abandoned(const struct http_exchange *exchange);

/* Starts the reply, and drops any earlier one. Not for use once a stream has been written to. */
void http_exchange_begin(struct http_exchange *exchange, struct http_reply_head head);
/* Appends to the reply's body. Returns 0 or -ENOMEM. */
int http_exchange_write(struct http_exchange *exchange, const char *data, size_t size);
void http_exchange_finish(struct http_exchange *exchange);
/* Spoils a stream, so that the client sees it cut off and does not take it for whole. */
void http_exchange_cut_off(struct http_exchange *exchange);
/* How many bytes have been written that the client has not taken yet. */
size_t http_exchange_unsent_bytes(struct http_exchange *exchange);

/* For the server. */

/* Past `body_max_bytes` it drops the body and sets `body_too_large`. */
void http_exchange_add_body(struct http_exchange *exchange, const char *data, size_t size);
void http_exchange_abandon(struct http_exchange *exchange);

/* Whether there is something to send: more of a stream, or a reply that is finished. */
bool http_exchange_has_output(struct http_exchange *exchange);
/* Once there is output. The size is that of the whole body, unless the reply is streamed. */
struct http_reply_head http_exchange_head(struct http_exchange *exchange, size_t *ret_size);
/* Takes the next bytes of the body and returns their count: 0 at its end, -EAGAIN until more is
 * written, or another error if some of it was lost. */
ssize_t http_exchange_read(struct http_exchange *exchange, char *out, size_t capacity);
