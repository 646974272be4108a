#include "client/broker/connection.h"

#include <sys/epoll.h>
#include <sys/socket.h>

#include "client/broker/trust.h"
#include "common/socket.h"

static int explain_unreachable(const char *path, int r, struct error *error) {
    if (r == -ENOENT || r == -ECONNREFUSED)
        return error_set(error, r,
                         "no broker is listening at %s; start one with \"berthd\", or as a service "
                         "with \"berthctl service install\"",
                         path);
    if (r == -EACCES)
        return error_set(error, r,
                         "you may not use the broker at %s; join the group that owns that socket, "
                         "then log in again",
                         path);
    return error_set(error, r, "cannot reach the broker at %s: %m", path);
}

static int dial(struct broker_connection *connection, struct error *error) {
    struct epoll_event readable = {.events = EPOLLIN};

    _cleanup_close_ int fd = socket_connect_nonblocking(connection->path);
    if (fd < 0)
        return explain_unreachable(connection->path, fd, error);
    int r = connection->needs_trust ? broker_check_trust(fd, connection->path, error) : 0;
    if (r < 0)
        return r;
    if (connection->epoll_fd >= 0 &&
        epoll_ctl(connection->epoll_fd, EPOLL_CTL_ADD, fd, &readable) < 0)
        return explain_unreachable(connection->path, negative_errno(), error);
    connection->wire.fd = TAKE_FD(fd);
    return 0;
}

/* A full backlog means that a crowd is connecting, so each further try waits longer. */
static usec_t next_retry_usec(struct broker_connection *connection) {
    usec_t pause_usec = connection->wire.fd < 0 ? BROKER_REDIAL_USEC * ++connection->n_retries : 0;

    return now_usec(CLOCK_MONOTONIC) +
           MIN(MAX(pause_usec, BROKER_REDIAL_USEC), BROKER_REDIAL_MAX_USEC / 4);
}

/* Connects if that is still to do, and sends what the socket will take. */
static int flush(struct broker_connection *connection, struct error *error) {
    int r = connection->wire.fd < 0 ? dial(connection, error) : 0;
    if (r >= 0)
        r = wire_flush_with_fds(&connection->wire, connection->unsent_fds,
                                &connection->n_unsent_fds);

    bool later = r == 0 || r == -EAGAIN;
    connection->retry_usec = later ? next_retry_usec(connection) : USEC_INFINITY;
    if (later || r > 0)
        return 0;

    /* A broker that is over a limit refuses and hangs up, maybe before anything was written. This
     * lets the reader see that refusal, and then the end of the stream. */
    if (connection->wire.fd >= 0)
        (void)shutdown(connection->wire.fd, SHUT_RDWR);
    return r;
}

int broker_connection_open(struct broker_connection *connection, const char *path, int epoll_fd,
                           const cJSON *message, const int *fds, size_t n_fds,
                           struct error *error) {
    enum message_op op = message_op(message);

    broker_connection_close(connection);
    connection->path = path;
    connection->epoll_fd = epoll_fd;
    connection->unsent_fds = fds;
    connection->n_unsent_fds = n_fds;
    connection->needs_trust = op == MESSAGE_ACQUIRE || op == MESSAGE_REATTACH || op == MESSAGE_JOIN;

    int r =
        wire_queue(&connection->wire, message) < 0 ? error_oom(error) : flush(connection, error);
    if (r >= 0 || connection->wire.fd >= 0)
        return 0;
    broker_connection_close(connection);
    return r;
}

void broker_connection_close(struct broker_connection *connection) {
    /* A child that has forked but not yet exec'd holds a copy of the socket, so close() alone would
     * neither hang up nor take the socket out of the epoll set. */
    if (connection->wire.fd >= 0) {
        if (connection->epoll_fd >= 0)
            (void)epoll_ctl(connection->epoll_fd, EPOLL_CTL_DEL, connection->wire.fd, NULL);
        (void)shutdown(connection->wire.fd, SHUT_RDWR);
    }
    wire_done(&connection->wire);
    *connection = BROKER_CONNECTION_INIT;
}

int broker_connection_send(struct broker_connection *connection, const cJSON *message) {
    if (!broker_connection_is_open(connection))
        return -ENOTCONN;
    return wire_queue(&connection->wire, message) ?: flush(connection, NULL);
}

int broker_connection_read(struct broker_connection *connection, cJSON **ret) {
    int r = connection->retry_usec == USEC_INFINITY ? 0 : flush(connection, NULL);

    return connection->wire.fd < 0 ? r : wire_read(&connection->wire, ret);
}
