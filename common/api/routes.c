#include "common/api/routes.h"

#include "common/api/models.h"
#include "common/text.h"

static int answer_health(struct api_request *request, _unused_ const struct api_status *status) {
    return api_reply(request, HTTP_OK, "{\"status\":\"ok\"}");
}

/* One slot, in llama-server's shape, which is what drains and dashboards read. */
static int answer_slots(struct api_request *request, const struct api_status *status) {
    const cJSON *facts = api_model_facts(status->model_list);
    _cleanup_json_ cJSON *slots = cJSON_CreateArray();
    cJSON *slot = json_set_object(slots, NULL);

    json_set_int(slot, "id", 0);
    json_set_u64(slot, "n_ctx", json_get_u64(facts, "n_ctx", BYTES_UNKNOWN));
    json_set_bool(slot, "is_processing", status->n_requests > 0);
    json_set_u64(slot, "n_requests", status->n_requests);
    return api_reply_json(request, slots);
}

static int answer_models(struct api_request *request, const struct api_status *status) {
    const char *id = startswith(request->exchange->path, "/v1/models/");
    const cJSON *json = isempty(id) ? status->model_list : api_model_find(status->model_list, id);

    if (!json)
        return api_reply_error(request, HTTP_NOT_FOUND, "model_not_found", "model",
                               "the model \"%s\" is not served here", id);
    return api_reply_json(request, json);
}

const struct api_route api_routes[] = {
    {"GET", "/health", &api_dialect_openai, .answer = answer_health, .is_public = true},
    {"GET", "/slots", &api_dialect_openai, .answer = answer_slots},
    {"GET", "/v1/models", &api_dialect_openai, .answer = answer_models},
    {"GET", "/v1/models/", &api_dialect_openai, .answer = answer_models},
    {"POST", "/v1/chat/completions", &api_dialect_openai, .action = API_ACTION_CHAT,
     .can_stream = true},
    {"POST", "/v1/completions", &api_dialect_openai, .action = API_ACTION_COMPLETE_TEXT,
     .can_stream = true},
    {"POST", "/v1/embeddings", &api_dialect_openai, .action = API_ACTION_EMBED},
    {"POST", "/v1/responses", &api_dialect_responses, .action = API_ACTION_RESPOND,
     .can_stream = true},
    {"POST", "/v1/messages", &api_dialect_anthropic, .action = API_ACTION_MESSAGE,
     .can_stream = true},
    {"POST", "/v1/messages/count_tokens", &api_dialect_anthropic,
     .action = API_ACTION_COUNT_TOKENS},
    {"POST", "/apply-template", &api_dialect_openai, .action = API_ACTION_SHOW_PROMPT},
    {"POST", "/cache/save", &api_dialect_openai, .action = API_ACTION_SAVE_CACHE},
    {0},
};

static bool route_covers(const struct api_route *route, const char *path) {
    if (route->path[strlen(route->path) - 1] == '/')
        return startswith(path, route->path);
    return streq(path, route->path);
}

bool api_route_takes(const struct api_route *route, const char *method) {
    return streq(route->method, streq(method, "HEAD") ? "GET" : method);
}

const struct api_route *api_route_find(const struct api_route *routes, const char *method,
                                       const char *path) {
    const struct api_route *other_method = NULL;

    for (const struct api_route *route = routes; route->method; route++) {
        if (!route_covers(route, path))
            continue;
        if (api_route_takes(route, method))
            return route;
        other_method = other_method ?: route;
    }
    return other_method;
}
