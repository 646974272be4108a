/* A listening TCP socket. */
#pragma once

#include "common/error.h"

struct http_listener {
    int fd;             /* listening, non-blocking, close-on-exec */
    char authority[64]; /* as bound, for a URL: "127.0.0.1:8080", "[::1]:8080" */
    bool loopback;
};

/* `address` is PORT, :PORT, HOST:PORT or [IPV6]:PORT. With no host it is 127.0.0.1, and port 0
 * picks a free one. */
int http_listen(const char *address, struct http_listener *ret, struct error *error);

/* Checks only the address's form, and so never blocks. */
int http_address_check(const char *address, struct error *error);
/* False too for a name that cannot be resolved. */
bool http_address_is_loopback(const char *address);
