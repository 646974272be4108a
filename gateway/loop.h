/* The gateway's event loop. One thread serves the clients, the worker and the broker. */
#pragma once

#include "gateway/proxy/proxy.h"

/* Runs until the proxy stops or `stop_fd` is readable, and returns the exit status. The lease may
 * still be held then. */
int gateway_run(struct proxy *proxy, int stop_fd);
