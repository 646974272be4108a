/* One question to the broker, on a connection of its own. Call broker_query_process() when
 * broker_query_fd() is readable or broker_query_deadline() has passed. */
#pragma once

#include "client/broker/connection.h"

/* A broker answers at once unless it is stopped or hung. */
#define BROKER_TIMEOUT_USEC (30 * USEC_PER_SEC)

struct broker_query {
    struct broker_connection connection;
    usec_t timeout_at_usec;
    int refusal; /* after -EREMOTEIO: an enum refusal, or negative for an unknown code */
};

#define BROKER_QUERY_INIT ((struct broker_query){BROKER_CONNECTION_INIT, USEC_INFINITY, -1})
void broker_query_done(struct broker_query *query);
#define _cleanup_broker_query_ _cleanup_(broker_query_done)

/* `path` must outlive the query. The timeout may be USEC_INFINITY. If `epoll_fd` is not negative,
 * the query keeps its socket in that set, and the caller needs no broker_query_fd(). */
int broker_query_start(struct broker_query *query, const char *path, const cJSON *request,
                       usec_t timeout_usec, int epoll_fd, struct error *error);

static inline bool broker_query_is_running(const struct broker_query *query) {
    return broker_connection_is_open(&query->connection);
}

int broker_query_fd(const struct broker_query *query); /* negative until it is connected */
usec_t broker_query_deadline(const struct broker_query *query);

/* Returns 1 with the next answer, or 0 if none has arrived. The failures are -EREMOTEIO for a
 * refusal, whose reason is in `error`; -ECONNRESET once the broker has hung up; -ETIMEDOUT; and
 * those of wire_read(). */
int broker_query_process(struct broker_query *query, cJSON **ret, struct error *error);
