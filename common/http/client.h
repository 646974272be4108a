/* An HTTP client. It follows no redirect, and uses no proxy for an engine on this machine. libcurl
 * is opened on first use, because loading it takes three times as long as starting berthctl. */
#pragma once

#include "common/error.h"
#include "common/http/headers.h"
#include "common/units.h"

struct http_client;

int http_client_new(struct http_client **ret, struct error *error);
void http_client_free(struct http_client *client);
DEFINE_CLEANUP(struct http_client *, http_client_free);
#define _cleanup_http_client_ _cleanup_(http_client_freep)

/* Transfers never block. Call http_client_process() whenever http_client_fd() is readable or
 * http_client_deadline() has passed, and then look at each transfer's result. */
int http_client_fd(const struct http_client *client);
usec_t http_client_deadline(const struct http_client *client); /* CLOCK_MONOTONIC */
void http_client_process(struct http_client *client);

/* A callback that returns a negative errno ends the request with it. */
struct http_request {
    const char *url;
    const char *method;           /* by default POST with a body, and GET without */
    const char *body;             /* may be NULL */
    size_t body_size;             /* 0 if the body is a string */
    const struct buffer *headers; /* if NULL, a body is sent as JSON */
    const char *key;              /* a bearer token, or NULL */
    usec_t timeout_usec;          /* for the whole request; 0 for none */
    bool remote; /* it obeys the proxy variables, and fails after a minute without data */

    /* If set, takes the body of a 2xx reply as it arrives. */
    int (*on_data)(const char *data, size_t size, void *userdata);
    /* For http_perform(): if set, is called whenever `watched_fd` is readable meanwhile. */
    int (*on_readable)(void *userdata);
    int watched_fd;
    void *userdata;
};

struct http_transfer;

/* Starts a request. What on_data() does not take is appended to `body`. Both `body` and the
 * request's own body are borrowed until the transfer is freed. */
int http_transfer_start(struct http_client *client, const struct http_request *request,
                        struct buffer *body, struct http_transfer **ret, struct error *error);
/* Hangs up if the transfer is not over. Not for use inside a callback. */
void http_transfer_free(struct http_transfer *transfer);
DEFINE_CLEANUP(struct http_transfer *, http_transfer_free);

/* The HTTP status once the whole reply has come, -EINPROGRESS before, or another negative errno. */
int http_transfer_result(const struct http_transfer *transfer, struct error *error);
/* The reply's status and headers, once they have come. */
int http_transfer_status(const struct http_transfer *transfer);
const struct buffer *http_transfer_headers(const struct http_transfer *transfer);

/* Blocks until the transfer has a result, and returns that. */
int http_transfer_wait(struct http_transfer *transfer, struct error *error);
/* Starts a transfer and blocks until it has a result. */
int http_perform(struct http_client *client, const struct http_request *request,
                 struct buffer *body, struct error *error);

static inline bool http_succeeded(int status) {
    return status >= 200 && status < 300;
}
