/* The gateway's event loop. One thread serves the clients, the worker and the broker. */
#pragma once

#include "gateway/proxy/proxy.h"

/* Runs until the proxy stops or `stop_fd` is readable, and returns the exit status. The lease may
 * still be held then. */
int gateway_run(struct proxy *proxy, int stop_fd);

/* Blocks while the lease is in this state. For the times before the port opens and after it has
 * closed, when there are no clients to serve. */
void gateway_wait_while(struct client_lease *lease, enum client_lease_state state);
