/* The gateway's port. It checks each request's key, route and body, and stays open, with its
 * connections, while leases come and go. */
#pragma once

#include "common/http/server.h"
#include "gateway/proxy/proxy.h"

struct gateway_port {
    struct http_server *server;
    struct proxy *proxy;
    const char *key; /* NULL if none is needed */
    char authority[64];
};

/* Fills a zeroed struct, which must not move afterwards. `key` is borrowed. */
int gateway_port_open(struct gateway_port *port, const char *address, const char *key,
                      struct proxy *proxy, struct error *error);
/* Sends what is left of the replies, and closes the port. */
void gateway_port_done(struct gateway_port *port);
