#include "cli/blocking/events.h"

int events_ask(struct broker_query *query, const char *socket_path, uint64_t since, bool watch,
               struct error *error) {
    _cleanup_json_ cJSON *request = message_new(MESSAGE_EVENTS);

    json_set_u64(request, "since", since);
    json_set_bool(request, "watch", watch);
    return broker_query_start(query, socket_path, request,
                              watch ? USEC_INFINITY : BROKER_TIMEOUT_USEC, -EBADF, error);
}

int events_read(struct broker_query *query, uint64_t *since, event_handler *handle,
                void *userdata) {
    int status = 0;

    while (status == 0) {
        _cleanup_json_ cJSON *message = NULL;
        struct error error;

        int r = broker_await(query, &message, &error);
        if (r < 0)
            return r == -ECONNRESET ? 0 : broker_failure(r, &error);

        if (message_op(message) == MESSAGE_EVENT) {
            const cJSON *event = json_get(message, "event");
            *since = json_get_u64(event, "seq", *since);
            status = handle(event, userdata);
        }
    }
    return status;
}
