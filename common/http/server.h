/* An HTTP server on epoll that never blocks. It reads each request whole, hands it over as an
 * exchange, and sends the reply as that is written. Any number of exchanges may be open at once.
 *
 * Call http_server_process() whenever http_server_fd() is readable or http_server_deadline() has
 * passed. A program whose own thread has long work calls http_server_start_thread() instead. */
#pragma once

#include "common/http/exchange.h"
#include "common/http/listener.h"

/* The hooks run inside http_server_process(). */
struct http_server_hooks {
    /* The headers have come. Returns the size of the largest body that is worth keeping. */
    size_t (*on_headers)(const struct http_exchange *exchange, void *userdata);
    /* The whole request has come, or a body has been announced that is too large to wait for. To
     * answer later, take a reference. */
    void (*on_request)(struct http_exchange *exchange, void *userdata);
    /* A client has hung up before its reply was complete. */
    void (*on_abandoned)(void *userdata);
    void *userdata;
};

struct http_server;

/* Takes the listener's socket. `headers` go on every reply; they are borrowed, and a NULL name ends
 * them. */
int http_server_new(struct http_listener *listener, const struct http_header *headers,
                    struct http_server_hooks hooks, struct http_server **ret, struct error *error);
/* Goes on serving for up to a second while replies are unsent, then closes every connection. */
void http_server_free(struct http_server *server);
DEFINE_CLEANUP(struct http_server *, http_server_free);

/* How many connections a server in this process can keep. */
unsigned http_server_connection_limit(void);
/* For the hooks: the announced sizes of the bodies that are still coming and will be kept. */
uint64_t http_server_incoming_bytes(const struct http_server *server);

int http_server_fd(const struct http_server *server);
usec_t http_server_deadline(const struct http_server *server); /* CLOCK_MONOTONIC */
void http_server_process(struct http_server *server);

/* Runs the server on one thread of its own, until it is freed. */
int http_server_start_thread(struct http_server *server);
