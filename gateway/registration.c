#include "gateway/registration.h"

#include "common/protocol.h"
#include "common/text.h"

#define ANSWER_PATIENCE_MSEC 3000
#define REDIAL_USEC (250 * USEC_PER_MSEC)
/* The broker takes lines of 64 KiB. A row is at most its names and this much. */
#define REPORT_MAX_BYTES (56 * KIB)
#define ROW_OVERHEAD_BYTES 160

void registration_done(struct registration *registration) {
    broker_connection_close(&registration->connection);
    free(registration->socket_path);
    cJSON_Delete(registration->request);
}

static int dial(struct registration *registration, struct error *error) {
    int r = broker_connection_open(&registration->connection, registration->socket_path, -EBADF,
                                   registration->request, NULL, 0, error);

    registration->redial_usec = r < 0 ? now_usec(CLOCK_MONOTONIC) + REDIAL_USEC : USEC_INFINITY;
    registration->is_fresh = true;
    return r;
}

int registration_open(struct registration *registration, const struct lease_options *options,
                      const char *url, struct error *error) {
    registration->socket_path = broker_socket_path(options->client.socket);
    if (!registration->socket_path)
        return error_oom(error);

    registration->request = message_new(MESSAGE_REGISTER);
    json_set_string(registration->request, "engine", options->name);
    json_set_string(registration->request, "url", url);
    int r = dial(registration, error);
    if (r < 0)
        return r;

    /* Whoever is given the URL may run `berthctl stop` or `berthctl models` at once. */
    (void)poll(&(struct pollfd){registration->connection.wire.fd, POLLIN, 0}, 1,
               ANSWER_PATIENCE_MSEC);
    return 0;
}

usec_t registration_deadline(const struct registration *registration) {
    return MIN(registration->redial_usec, registration->connection.retry_usec);
}

void registration_process(struct registration *registration) {
    if (now_usec(CLOCK_MONOTONIC) >= registration->redial_usec)
        (void)dial(registration, NULL);

    while (broker_connection_is_open(&registration->connection)) {
        _cleanup_json_ cJSON *message = NULL;

        int r = broker_connection_read(&registration->connection, &message);
        if (r == 0)
            return;
        if (r < 0) {
            broker_connection_close(&registration->connection);
            registration->redial_usec = now_usec(CLOCK_MONOTONIC) + REDIAL_USEC;
        } else if (message_op(message) == MESSAGE_REFUSED) {
            log_warning("the broker will not show this server or stop it: %s",
                        json_get_string(message, "reason", ""));
            broker_connection_close(&registration->connection);
        } else if (message_op(message) == MESSAGE_DRAIN) {
            log_info("stopping: %s", json_get_string(message, "reason", "asked by the broker"));
            registration->stop_asked = true;
        }
    }
}

static bool take_changes(struct upstreams *upstreams) {
    bool changed = upstreams->changed;

    upstreams->changed = false;
    LIST_FOREACH(struct upstream, upstream, &upstreams->all, link) {
        changed |= upstream->changed;
        upstream->changed = false;
    }
    return changed;
}

static size_t row_bytes(const struct upstream *upstream) {
    return ROW_OVERHEAD_BYTES + 2 * (strlen(upstream->entry->name) + strlen(upstream->lease.id));
}

/* Once the line is full, models that have never been asked for are left out. */
void registration_report(struct registration *registration, struct upstreams *upstreams) {
    struct broker_connection *connection = &registration->connection;
    size_t size = 0;

    /* Each report replaces the last, so none is queued behind one that a stopped broker has not
     * read. */
    if (!broker_connection_is_open(connection) || connection->wire.output.size > 0 ||
        !(take_changes(upstreams) || registration->is_fresh))
        return;
    registration->is_fresh = false;

    LIST_FOREACH(struct upstream, upstream, &upstreams->all, link)
        size += upstream->n_asks > 0 ? row_bytes(upstream) : 0;

    _cleanup_json_ cJSON *message = message_new(MESSAGE_ENGINES);
    cJSON *models = json_set_array(message, "models");
    LIST_FOREACH(struct upstream, upstream, &upstreams->all, link)
        if (upstream->n_asks > 0 || (size += row_bytes(upstream)) <= REPORT_MAX_BYTES)
            upstream_describe(upstream, json_set_object(models, NULL));
    (void)broker_connection_send(connection, message);
}
