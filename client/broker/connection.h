/* One connection to the broker. Nothing here blocks: what cannot be connected or sent at once is
 * tried again by broker_connection_read(), which is due when `wire.fd` is readable or `retry_usec`
 * has passed. */
#pragma once

#include "common/error.h"
#include "common/protocol.h"
#include "common/wire.h"

/* How often to try a broker that is away. A restarted broker keeps a place in the queue for much
 * longer than either. */
#define BROKER_REDIAL_USEC (100 * USEC_PER_MSEC)
#define BROKER_REDIAL_MAX_USEC (2 * USEC_PER_SEC)

struct broker_connection {
    const char *path;   /* the caller's; NULL while the connection is closed */
    struct wire wire;   /* it has no socket yet while the broker's backlog is full */
    int epoll_fd;       /* the caller's set, which holds the socket while there is one; or -EBADF */
    usec_t retry_usec;  /* CLOCK_MONOTONIC, or USEC_INFINITY if nothing is left to try again */
    unsigned n_retries; /* while the backlog is full */
    bool needs_trust;   /* it asks for a grant */
    const int *unsent_fds;
    size_t n_unsent_fds;
};

#define BROKER_CONNECTION_INIT   \
    ((struct broker_connection){ \
        .wire = WIRE_INIT(-EBADF), .epoll_fd = -EBADF, .retry_usec = USEC_INFINITY})

/* Opens the connection and sends its first message, with `n_fds` descriptors that the caller keeps
 * open. A request for a grant is sent only to a broker that passes broker_check_trust(). `error`
 * says what the user can do about a failure. */
int broker_connection_open(struct broker_connection *connection, const char *path, int epoll_fd,
                           const cJSON *message, const int *fds, size_t n_fds, struct error *error);
void broker_connection_close(struct broker_connection *connection);

static inline bool broker_connection_is_open(const struct broker_connection *connection) {
    return connection->path;
}

int broker_connection_send(struct broker_connection *connection, const cJSON *message);
/* As wire_read(): 1 with a message, 0 if none has arrived, -ECONNRESET at the end of the stream. */
int broker_connection_read(struct broker_connection *connection, cJSON **ret);
