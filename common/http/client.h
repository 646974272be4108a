/* A small blocking HTTP client. libcurl is opened on first use, since loading it takes three times
 * as long as starting berthctl. */
#pragma once

#include "common/buffer.h"
#include "common/error.h"
#include "common/units.h"

struct http_client;

int http_client_new(struct http_client **ret, struct error *error);
void http_client_free(struct http_client *client);
DEFINE_CLEANUP(struct http_client *, http_client_free);
#define _cleanup_http_client_ _cleanup_(http_client_freep)

/* A callback that returns a negative errno ends the request with it. */
struct http_request {
    const char *url;
    const char *body;    /* JSON to POST, or NULL to GET */
    const char *key;     /* a bearer token, or NULL */
    usec_t timeout_usec; /* for the whole request; 0 for none */

    /* If set, takes the body of a 2xx reply as it arrives. */
    int (*on_data)(const char *data, size_t size, void *userdata);
    /* If set, is called whenever `watched_fd` is readable meanwhile. */
    int (*on_readable)(void *userdata);
    int watched_fd;
    void *userdata;
};

/* Returns the HTTP status, and appends to `body` what on_data() did not take. It follows no
 * redirect and uses no proxy: the other end is an engine on this machine. */
int http_perform(struct http_client *client, const struct http_request *request,
                 struct buffer *body, struct error *error);

static inline bool http_succeeded(int status) {
    return status >= 200 && status < 300;
}
