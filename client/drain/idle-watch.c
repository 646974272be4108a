#include "client/drain/idle-watch.h"

#include "common/text.h"

#define INTERVAL_MAX_USEC (2 * USEC_PER_SEC)
#define INTERVAL_MIN_USEC (20 * USEC_PER_MSEC)

void idle_watch_start(struct idle_watch *watch, struct client_lease *lease,
                      const struct drain_options *options, struct http_client *http) {
    if (watch->lease || lease->options->pinned || !drain_options_show_activity(options))
        return;
    *watch = (struct idle_watch){
        .lease = lease,
        .api = {.options = options, .http = http},
        .queue = BROKER_QUERY_INIT,
        .idle_since_usec = USEC_INFINITY,
    };
}

void idle_watch_stop(struct idle_watch *watch) {
    if (!watch->lease)
        return;
    engine_api_cancel(&watch->api);
    broker_query_done(&watch->queue);
    watch->lease = NULL;
}

usec_t idle_watch_deadline(const struct idle_watch *watch) {
    if (!watch->lease || watch->api.running)
        return USEC_INFINITY;
    return broker_query_is_running(&watch->queue) ? broker_query_deadline(&watch->queue)
                                                  : watch->ask_usec;
}

static bool has_waiter(const cJSON *status, const char *card) {
    const cJSON *row;

    cJSON_ArrayForEach(row, json_get(status, "waiting")) {
        const char *wanted = json_get_string(row, "card", "");
        if (!*wanted || streq(wanted, card))
            return true;
    }
    return false;
}

static void start_look(struct idle_watch *watch) {
    _cleanup_json_ cJSON *request = message_new(MESSAGE_STATUS);

    if (watch->api.sleep != SLEEP_AWAKE ||
        broker_query_start(&watch->queue, watch->lease->socket_path, request, BROKER_TIMEOUT_USEC,
                           client_lease_fd(watch->lease), NULL) < 0)
        engine_api_ask_activity(&watch->api, ENGINE_LOOK_IN_PASSING);
}

static void process_queue(struct idle_watch *watch) {
    _cleanup_json_ cJSON *reply = NULL;

    if (broker_query_process(&watch->queue, &reply, NULL) == 0)
        return;
    broker_query_done(&watch->queue);
    bool is_wanted =
        has_waiter(json_get(reply, "status"), json_get_string(watch->lease->grant, "card", ""));
    engine_api_ask_activity(&watch->api,
                            is_wanted ? ENGINE_LOOK_FOR_WAITER : ENGINE_LOOK_IN_PASSING);
}

void idle_watch_process(struct idle_watch *watch) {
    const struct activity *activity = &watch->api.activity;
    usec_t now = now_usec(CLOCK_MONOTONIC);

    if (broker_query_is_running(&watch->queue))
        process_queue(watch);
    else if (now >= idle_watch_deadline(watch))
        start_look(watch);
    if (!watch->api.running || !engine_api_process(&watch->api))
        return;

    usec_t idle_usec = watch->api.options->idle_usec;
    watch->ask_usec = now + MAX(MIN(idle_usec / 4, INTERVAL_MAX_USEC), INTERVAL_MIN_USEC);
    if (watch->api.activity_skipped) {
        client_lease_set_idle(watch->lease, false);
        return;
    }

    /* A new serial means that the engine served a request between two questions. */
    if (activity->state != ACTIVITY_IDLE)
        watch->idle_since_usec = USEC_INFINITY;
    else if (watch->idle_since_usec == USEC_INFINITY || activity->serial != watch->serial)
        watch->idle_since_usec = now;
    watch->serial = activity->serial;
    client_lease_set_idle(watch->lease, now >= saturating_add(watch->idle_since_usec, idle_usec));
}
