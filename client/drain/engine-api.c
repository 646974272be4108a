/* A look at an engine's activity is a chain of requests: to llama-server, Ollama and ComfyUI, as
 * far as each has a URL. Each reply's handler starts the next, so this file reads from the bottom
 * up. */
#include "client/drain/engine-api.h"

#include "common/http/url.h"
#include "common/text.h"

static void drop_request(struct engine_api *api) {
    http_transfer_free(TAKE_PTR(api->transfer));
    free(TAKE_PTR(api->url));
    free(TAKE_PTR(api->body));
    buffer_done(&api->reply);
}

void engine_api_cancel(struct engine_api *api) {
    drop_request(api);
    cJSON_Delete(TAKE_PTR(api->models));
    api->running = false;
}

/* Takes `url` and `body`. The URL is NULL if it could not be allocated. */
static void start(struct engine_api *api, char *url, char *body, usec_t timeout_usec,
                  void (*on_reply)(struct engine_api *api)) {
    const struct http_request request = {
        .url = url,
        .body = body,
        .key = api->options->key,
        .timeout_usec = timeout_usec == USEC_INFINITY ? 0 : timeout_usec,
    };

    drop_request(api);
    api->url = url;
    api->body = body;
    api->on_reply = on_reply;
    api->running = true;
    api->result =
        url ? http_transfer_start(api->http, &request, &api->reply, &api->transfer, &api->error)
            : error_oom(&api->error);
}

static void ask(struct engine_api *api, char *url, void (*on_reply)(struct engine_api *api)) {
    start(api, url, NULL, ENGINE_ACTIVITY_TIMEOUT_USEC, on_reply);
}

static void add_activity(struct engine_api *api, struct activity found, const char *route) {
    if (api->result < 0)
        found = (struct activity){ACTIVITY_UNKNOWN, 0};
    else if (found.state == ACTIVITY_UNKNOWN)
        error_format(&api->error, 0, "%s: that is not what %s answers", api->url, route);
    api->activity.state = MAX(api->activity.state, found.state);
    api->activity.serial += found.serial;
}

static cJSON *renew_models(struct engine_api *api) {
    cJSON_Delete(api->models);
    api->models = cJSON_CreateArray();
    return api->models;
}

/* ComfyUI */

static void on_queue(struct engine_api *api) {
    add_activity(api, activity_from_queue(&api->reply), "/queue");
    engine_api_cancel(api);
}

static void ask_comfyui(struct engine_api *api) {
    if (api->options->comfyui_url)
        ask(api, activity_url(api->options->comfyui_url, "/queue"), on_queue);
    else
        engine_api_cancel(api);
}

/* Ollama does not say whether it is busy. But it puts off unloading a model until that model's
 * requests have ended, so a drain asks it to unload each, and waits until it lists none. */

static void unload_next_model(struct engine_api *api) {
    _cleanup_json_ cJSON *name = cJSON_DetachItemFromArray(api->models, 0);
    _cleanup_json_ cJSON *body = cJSON_CreateObject();

    if (!name || api->result < 0) {
        add_activity(api, (struct activity){ACTIVITY_BUSY, 0}, NULL);
        ask_comfyui(api);
        return;
    }
    json_set_string(body, "model", name->valuestring);
    json_set_int(body, "keep_alive", 0);
    start(api, activity_ollama_url(api->options->ollama_url, "/api/generate"), json_format(body),
          ENGINE_ACTIVITY_TIMEOUT_USEC, unload_next_model);
}

static void on_ollama_models(struct engine_api *api) {
    add_activity(api, activity_from_ollama(&api->reply, renew_models(api)), "/api/ps");
    if (api->purpose == ENGINE_LOOK_TO_DRAIN && cJSON_GetArraySize(api->models) > 0)
        unload_next_model(api);
    else
        ask_comfyui(api);
}

static void ask_ollama(struct engine_api *api) {
    if (api->options->ollama_url)
        ask(api, activity_ollama_url(api->options->ollama_url, "/api/ps"), on_ollama_models);
    else
        ask_comfyui(api);
}

/* llama-server. Its router has no slots of its own, so each of its loaded models is asked. */

/* Takes the next name off the list. NULL after the last. */
static char *next_slots_url(struct engine_api *api) {
    _cleanup_json_ cJSON *name = cJSON_DetachItemFromArray(api->models, 0);
    _cleanup_buffer_ struct buffer route = {0};

    if (!name)
        return NULL;
    buffer_puts(&route, "/slots?autoload=false&model=");
    url_append_path(&route, name->valuestring);
    return activity_sibling_url(api->options->slots_url, buffer_string(&route));
}

static void on_slots(struct engine_api *api) {
    char *url = next_slots_url(api);

    add_activity(api, activity_from_slots(&api->reply), "/slots");
    if (url)
        ask(api, url, on_slots);
    else
        ask_ollama(api);
}

/* Asks for the slots unless that would wake the server, or needlessly keep it awake. */
static void ask_slots(struct engine_api *api) {
    api->activity_skipped = api->sleep == SLEEP_AWAKE && api->purpose == ENGINE_LOOK_IN_PASSING;
    if (api->sleep == SLEEP_ASLEEP || api->activity_skipped)
        ask_ollama(api);
    else
        ask(api, next_slots_url(api) ?: activity_url(api->options->slots_url, "/slots"), on_slots);
}

static void on_router_models(struct engine_api *api) {
    add_activity(api, activity_from_router(&api->reply, renew_models(api)), "/models");
    api->sleep = cJSON_GetArraySize(api->models) > 0 ? SLEEP_AWAKE : SLEEP_ASLEEP;
    ask_slots(api);
}

static void on_props(struct engine_api *api) {
    api->sleep = api->result < 0 ? SLEEP_UNSUPPORTED : sleep_state_from_props(&api->reply);
    if (api->sleep == SLEEP_BY_MODEL)
        ask(api, activity_sibling_url(api->options->slots_url, "/models"), on_router_models);
    else
        ask_slots(api);
}

void engine_api_ask_activity(struct engine_api *api, enum engine_look_purpose purpose) {
    const char *slots_url = api->options->slots_url;
    char *props_url = slots_url ? activity_sibling_url(slots_url, "/props") : NULL;

    engine_api_cancel(api);
    api->activity = (struct activity){ACTIVITY_IDLE, 0};
    api->activity_skipped = false;
    api->purpose = purpose;
    if (props_url)
        ask(api, props_url, on_props);
    else if (slots_url)
        ask_slots(api);
    else
        ask_ollama(api);
}

void engine_api_call(struct engine_api *api, const struct engine_call *call) {
    char *body = strdup(call->body ?: "{}");

    start(api, body ? strdup(call->url) : NULL, body, drain_options_call_timeout_usec(api->options),
          engine_api_cancel);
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

bool engine_api_process(struct engine_api *api) {
    while (api->running) {
        api->result = read_result(api);
        if (api->result == -EINPROGRESS)
            return false;
        api->on_reply(api);
    }
    return true;
}
