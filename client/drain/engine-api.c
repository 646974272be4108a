#include "client/drain/engine-api.h"

#include <string.h>

struct activity_source {
    size_t url_offset; /* in struct drain_options */
    const char *path;
    activity_parser *parse;
};

enum {
    SOURCE_SLOTS,
    SOURCE_COMFYUI
};

static const struct activity_source sources[] = {
    [SOURCE_SLOTS] = {offsetof(struct drain_options, slots_url), "/slots", activity_from_slots},
    [SOURCE_COMFYUI] = {offsetof(struct drain_options, comfyui_url), "/queue", activity_from_queue},
};

void engine_api_cancel(struct engine_api *api) {
    http_transfer_free(TAKE_PTR(api->transfer));
    free(TAKE_PTR(api->url));
    buffer_done(&api->reply);
    api->source = NULL;
    api->running = api->asking_sleep = false;
}

/* Takes `url`, which is NULL if it could not be allocated. */
static void start(struct engine_api *api, char *url, const char *body, usec_t timeout_usec) {
    const struct http_request request = {
        .url = url,
        .body = body,
        .key = api->options->key,
        .timeout_usec = timeout_usec == USEC_INFINITY ? 0 : timeout_usec,
    };

    engine_api_cancel(api);
    api->url = url;
    api->running = true;
    api->result =
        url ? http_transfer_start(api->http, &request, &api->reply, &api->transfer, &api->error)
            : error_oom(&api->error);
}

/* Asks the first source from `source` on that has a URL. With none left, the activity is complete.
 */
static void ask_from(struct engine_api *api, const struct activity_source *source) {
    for (; source < sources + ELEMENTSOF(sources); source++) {
        const char *url = *(const char *const *)((const char *)api->options + source->url_offset);

        if (url) {
            start(api, activity_url(url, source->path), NULL, ENGINE_ACTIVITY_TIMEOUT_USEC);
            api->source = source;
            return;
        }
    }
    engine_api_cancel(api);
}

void engine_api_ask_activity(struct engine_api *api, bool may_keep_awake) {
    char *props_url = api->options->slots_url ? activity_props_url(api->options->slots_url) : NULL;

    api->activity = (struct activity){ACTIVITY_IDLE, 0};
    api->activity_skipped = false;
    api->may_keep_awake = may_keep_awake;
    if (props_url) {
        start(api, props_url, NULL, ENGINE_ACTIVITY_TIMEOUT_USEC);
        api->asking_sleep = true;
    } else {
        ask_from(api, sources);
    }
}

static void on_sleep_state(struct engine_api *api) {
    api->sleep = api->result < 0 ? SLEEP_UNSUPPORTED : sleep_state_from_props(&api->reply);
    api->activity_skipped = api->sleep == SLEEP_AWAKE && !api->may_keep_awake;
    ask_from(api, api->sleep == SLEEP_ASLEEP || api->activity_skipped ? &sources[SOURCE_COMFYUI]
                                                                      : sources);
}

void engine_api_call(struct engine_api *api, const struct engine_call *call) {
    start(api, strdup(call->url), call->body ?: "{}",
          drain_options_call_timeout_usec(api->options));
}

static int read_result(struct engine_api *api) {
    if (!api->transfer)
        return api->result;

    int status = http_transfer_result(api->transfer, &api->error);
    if (status >= 0 && !http_succeeded(status))
        return error_set(&api->error, EIO, "%s: HTTP status %d%s", api->url, status,
                         status == 401 ? "; put the engine's key in $BERTH_DRAIN_KEY" : "");
    return MIN(status, 0);
}

static void add_activity(struct engine_api *api) {
    struct activity found =
        api->result < 0 ? (struct activity){ACTIVITY_UNKNOWN, 0} : api->source->parse(&api->reply);

    if (api->result >= 0 && found.state == ACTIVITY_UNKNOWN)
        error_format(&api->error, 0, "%s: that is not what %s answers", api->url,
                     api->source->path);
    api->activity.state = MAX(api->activity.state, found.state);
    api->activity.serial += found.serial;
}

bool engine_api_process(struct engine_api *api) {
    while (api->running) {
        api->result = read_result(api);
        if (api->result == -EINPROGRESS)
            return false;

        if (api->asking_sleep) {
            on_sleep_state(api);
        } else if (api->source) {
            add_activity(api);
            ask_from(api, api->source + 1);
        } else {
            engine_api_cancel(api);
        }
    }
    return true;
}
