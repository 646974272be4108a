#include "client/drain/idle-watch.h"

#define INTERVAL_MAX_USEC (2 * USEC_PER_SEC)
#define INTERVAL_MIN_USEC (20 * USEC_PER_MSEC)

void idle_watch_start(struct idle_watch *watch, struct client_lease *lease,
                      const struct drain_options *options, struct http_client *http) {
    if (watch->lease || lease->options->pinned || !drain_options_show_activity(options))
        return;
    *watch = (struct idle_watch){
        .lease = lease,
        .api = {.options = options, .http = http},
        .idle_since_usec = USEC_INFINITY,
    };
}

void idle_watch_stop(struct idle_watch *watch) {
    engine_api_cancel(&watch->api);
    watch->lease = NULL;
}

usec_t idle_watch_deadline(const struct idle_watch *watch) {
    return watch->lease && !watch->api.running ? watch->ask_usec : USEC_INFINITY;
}

void idle_watch_process(struct idle_watch *watch) {
    const struct activity *activity = &watch->api.activity;
    usec_t now = now_usec(CLOCK_MONOTONIC);

    if (now >= idle_watch_deadline(watch))
        engine_api_ask_activity(&watch->api);
    if (!watch->api.running || !engine_api_process(&watch->api))
        return;

    /* A new serial means that the engine served a request between two questions. */
    if (activity->state != ACTIVITY_IDLE)
        watch->idle_since_usec = USEC_INFINITY;
    else if (watch->idle_since_usec == USEC_INFINITY || activity->serial != watch->serial)
        watch->idle_since_usec = now;
    watch->serial = activity->serial;

    usec_t idle_usec = watch->api.options->idle_usec;
    watch->ask_usec = now + MAX(MIN(idle_usec / 4, INTERVAL_MAX_USEC), INTERVAL_MIN_USEC);
    client_lease_set_idle(watch->lease, now >= saturating_add(watch->idle_since_usec, idle_usec));
}
