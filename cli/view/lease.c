#include "cli/view/lease.h"

#include <string.h>

#include "client/lease/describe.h"
#include "common/progress.h"

void view_lease_event(const struct client_lease *lease, const struct lease_event *event,
                      _unused_ void *userdata) {
    const struct lease_options *options = lease->options;
    _cleanup_buffer_ struct buffer sentence = {0};

    int priority = lease_event_describe(lease, event, &sentence);
    bool wanted = priority < LOG_INFO || !options->quiet;

    if (event->type == LEASE_EVENT_PROGRESS && wanted)
        progress_show(basename(options->model ?: "model"), json_get_u64(event->message, "done", 0),
                      json_get_u64(event->message, "total", 0));
    else if (event->type == LEASE_EVENT_PROGRESS_ENDED && wanted)
        progress_clear();
    else if (event->type == LEASE_EVENT_ENDED && wanted && options->client.json)
        (void)json_print(stderr, event->message);
    else if (sentence.size > 0)
        lease_log(lease, priority, "%s", sentence.data);
}
