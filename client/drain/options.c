#include "client/drain/options.h"

/* Parking or resuming moves a whole model across the bus. */
#define CALL_TIMEOUT_MIN_USEC (10 * USEC_PER_SEC)
#define ACTIVITY_REQUESTS_MAX 6 /* for one look, as at a router with its usual four models */

usec_t drain_options_call_timeout_usec(const struct drain_options *options) {
    return MAX(options->grace_usec, CALL_TIMEOUT_MIN_USEC);
}

/* The longest that the steps before the stop signal can take. */
static usec_t preparation_max_usec(const struct drain_options *options) {
    const struct engine_call *calls[] = {&options->unload, &options->park, &options->resume};
    usec_t usec = 0;

    if (drain_options_show_activity(options))
        usec = saturating_add(options->boundary_max_usec,
                              ACTIVITY_REQUESTS_MAX * ENGINE_ACTIVITY_TIMEOUT_USEC);
    for (size_t i = 0; i < ELEMENTSOF(calls); i++)
        if (calls[i]->url)
            usec = saturating_add(usec, drain_options_call_timeout_usec(options));
    return usec;
}

void drain_options_announce(const struct drain_options *options, cJSON *request) {
    json_set_seconds(request, "grace", options->grace_usec);
    json_set_seconds(request, "drain_max", preparation_max_usec(options));
    json_set_int(request, "stop_signal", options->stop_signal);
}
