#include "client/broker/query.h"

void broker_query_done(struct broker_query *query) {
    broker_connection_close(&query->connection);
    query->timeout_at_usec = USEC_INFINITY;
}

int broker_query_start(struct broker_query *query, const char *path, const cJSON *request,
                       usec_t timeout_usec, int epoll_fd, struct error *error) {
    int r = broker_connection_open(&query->connection, path, epoll_fd, request, NULL, 0, error);

    query->timeout_at_usec =
        r < 0 ? USEC_INFINITY : saturating_add(now_usec(CLOCK_MONOTONIC), timeout_usec);
    return r;
}

int broker_query_fd(const struct broker_query *query) {
    return query->connection.wire.fd;
}

usec_t broker_query_deadline(const struct broker_query *query) {
    return MIN(query->timeout_at_usec, query->connection.retry_usec);
}

int broker_query_process(struct broker_query *query, cJSON **ret, struct error *error) {
    _cleanup_json_ cJSON *message = NULL;

    int r = broker_connection_read(&query->connection, &message);
    if (r == 0 && now_usec(CLOCK_MONOTONIC) < query->timeout_at_usec)
        return 0;
    if (r == -ECONNRESET)
        return error_set(error, r, "the broker closed the connection without an answer");
    if (r <= 0)
        return error_set(error, r ?: -ETIMEDOUT, "no answer from the broker: %m");
    if (message_op(message) == MESSAGE_REFUSED) {
        query->refusal = refusal_from_string(json_get_string(message, "code", ""));
        return error_set(error, EREMOTEIO, "%s", json_get_string(message, "reason", "refused"));
    }

    *ret = TAKE_PTR(message);
    return 1;
}
