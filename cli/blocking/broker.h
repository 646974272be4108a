/* Reaching the broker, and asking it one thing. Failures are logged here. */
#pragma once

#include "common/options.h"
#include "common/protocol.h"
#include "common/wire.h"

/* A broker answers at once unless it is stopped or hung. */
#define BROKER_TIMEOUT_USEC (30 * USEC_PER_SEC)
/* Well within the time that a restarted broker keeps a place in the queue. */
#define BROKER_REDIAL_USEC (100 * USEC_PER_MSEC)

struct client_options {
    const char *socket; /* NULL for the usual search */
    bool json;
};

extern const struct option_spec client_option_specs[]; /* --json and --socket */

/* The socket that would be used now, as a path that holds in any folder. NULL if out of memory. */
char *broker_socket_path(const char *option);

/* These return 0, or the exit status that goes with the failure. */

int broker_connect(const char *socket_option, struct wire *ret);

/* The next message. `refused` is a failure. The timeout may be USEC_INFINITY. */
int broker_receive(struct wire *wire, usec_t timeout_usec, cJSON **ret);

/* Connects, sends the request and takes the first answer. */
int broker_ask(const char *socket_option, const cJSON *request, usec_t timeout_usec, cJSON **ret);

/* The bare status object. */
int broker_status(const char *socket_option, cJSON **ret);

/* False if the broker takes a connection and then stays silent: it is stopped, or hung. */
bool broker_is_responsive(const char *socket_path, usec_t timeout_usec);
