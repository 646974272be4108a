/* Asks an engine's own HTTP API one thing at a time. The HTTP client is the caller's, and so is
 * calling http_client_process(). */
#pragma once

#include "client/drain/activity.h"
#include "client/drain/options.h"
#include "common/http/client.h"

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

    bool running, asking_sleep, may_keep_awake;
    const struct activity_source *source; /* NULL for a call */
    char *url;
    struct buffer reply;
    struct http_transfer *transfer;
};

/* Each replaces any request that is under way. An engine that sleeps is idle, and is not woken. */
void engine_api_ask_activity(struct engine_api *api, bool may_keep_awake);
void engine_api_call(struct engine_api *api, const struct engine_call *call);
void engine_api_cancel(struct engine_api *api);

/* Returns whether the result is there. */
bool engine_api_process(struct engine_api *api);
