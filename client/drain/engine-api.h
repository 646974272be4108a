/* Asks an engine's own HTTP API one thing at a time. The HTTP client is the caller's, and so is
 * calling http_client_process(). */
#pragma once

#include "client/drain/activity.h"
#include "client/drain/options.h"
#include "common/http/client.h"

enum engine_look_purpose {
    ENGINE_LOOK_IN_PASSING, /* nobody waits, so the look must not keep the engine from sleeping */
    ENGINE_LOOK_FOR_WAITER,
    ENGINE_LOOK_TO_DRAIN, /* the engine may be told to unload what it is not using */
};

/* Set the first two, and zero the rest. */
struct engine_api {
    const struct drain_options *options;
    struct http_client *http;

    /* The result, once engine_api_process() has returned true. */
    struct activity activity; /* of engine_api_ask_activity() */
    int result;               /* of engine_api_call(): negative unless the engine answered 2xx */
    struct error error;       /* why the call failed, or the activity is unknown */

    enum sleep_state sleep; /* also of engine_api_ask_activity() */
    bool activity_skipped;  /* the question was left out, so as not to keep the engine awake */

    bool running;
    enum engine_look_purpose purpose;
    void (*on_reply)(struct engine_api *api);
    cJSON *models; /* the names of those that are still to be asked about, or NULL */
    char *url, *body;
    struct buffer reply;
    struct http_transfer *transfer;
};

/* Each replaces any request that is under way. An engine that sleeps is idle, and is not woken. */
void engine_api_ask_activity(struct engine_api *api, enum engine_look_purpose purpose);
void engine_api_call(struct engine_api *api, const struct engine_call *call);
void engine_api_cancel(struct engine_api *api);

/* Returns whether the result is there. */
bool engine_api_process(struct engine_api *api);
