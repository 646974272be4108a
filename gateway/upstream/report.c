#include "gateway/upstream/report.h"

#include <string.h>

#include "client/lease/describe.h"
#include "common/progress.h"

void report_lease_event(const struct client_lease *lease, const struct lease_event *event,
                        _unused_ void *userdata) {
    const cJSON *message = event->message;
    _cleanup_buffer_ struct buffer sentence = {0};

    int priority = lease_event_describe(lease, event, &sentence);
    if (priority >= LOG_INFO && lease->options->quiet)
        priority = LOG_DEBUG;
    else if (event->type == LEASE_EVENT_PROGRESS)
        progress_show(basename(lease->options->model), json_get_u64(message, "done", 0),
                      json_get_u64(message, "total", 0));
    else if (event->type == LEASE_EVENT_PROGRESS_ENDED)
        progress_clear();
    else if (event->type == LEASE_EVENT_ENDED && lease->options->client.json) {
        (void)json_print(stderr, message);
        return;
    }

    if (sentence.size > 0)
        log_message(priority, 0, "%s", sentence.data);
}
