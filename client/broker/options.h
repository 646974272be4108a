/* The options that every client takes, and the socket that they lead to. */
#pragma once

#include "common/options.h"

struct client_options {
    const char *socket; /* NULL for the usual search */
    bool json;
};

extern const struct option_spec client_option_specs[]; /* --json and --socket */

/* The socket that would be used now. The path is absolute where that fits a socket address, so that
 * a job can use it from another folder. NULL if out of memory. */
char *broker_socket_path(const char *option);
