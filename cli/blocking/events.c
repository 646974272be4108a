#include "cli/blocking/events.h"

#include "cli/verbs/verbs.h"

int events_read(struct wire *wire, uint64_t *since, bool watch, event_handler *handle,
                void *userdata) {
    _cleanup_json_ cJSON *request = message_new(MESSAGE_EVENTS);
    usec_t deadline_usec = watch ? USEC_INFINITY : now_usec(CLOCK_MONOTONIC) + BROKER_TIMEOUT_USEC;
    int status = 0;

    json_set_u64(request, "since", *since);
    json_set_bool(request, "watch", watch);
    (void)wire_send(wire, request); /* a failure shows in what is read */

    while (status == 0) {
        _cleanup_json_ cJSON *message = NULL;

        int r = wire_receive(wire, deadline_usec, &message);
        if (r == -ECONNRESET)
            return 0;
        if (r < 0) {
            (void)log_error_errno(r, "no answer from the broker: %m");
            return EXIT_NO_BROKER;
        }

        if (message_op(message) == MESSAGE_REFUSED) {
            log_error("%s", json_get_string(message, "reason", "refused"));
            status = EXIT_FAILURE;
        } else if (message_op(message) == MESSAGE_EVENT) {
            const cJSON *event = json_get(message, "event");
            *since = json_get_u64(event, "seq", *since);
            status = handle(event, userdata);
        }
    }
    return status;
}
