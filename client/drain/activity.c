#include "client/drain/activity.h"

#include "common/json.h"
#include "common/text.h"

static enum activity_state slot_state(const cJSON *slot) {
    const cJSON *processing = json_get(slot, "is_processing"), *state = json_get(slot, "state");

    if (cJSON_IsBool(processing))
        return cJSON_IsTrue(processing) ? ACTIVITY_BUSY : ACTIVITY_IDLE;
    /* Older servers number the state, and 0 is idle. */
    if (state && cJSON_IsNumber(state))
        return state->valueint != 0 ? ACTIVITY_BUSY : ACTIVITY_IDLE;
    return ACTIVITY_UNKNOWN;
}

struct activity activity_from_slots(const struct buffer *reply) {
    _cleanup_json_ cJSON *slots = cJSON_ParseWithLength(buffer_string(reply), reply->size);
    struct activity activity = {ACTIVITY_IDLE, 0};
    const cJSON *slot;

    if (!cJSON_IsArray(slots) || cJSON_GetArraySize(slots) == 0)
        return (struct activity){ACTIVITY_UNKNOWN, 0};
    cJSON_ArrayForEach(slot, slots) {
        enum activity_state state = slot_state(slot);
        activity.state = MAX(activity.state, state);
        activity.serial += json_get_u64(slot, "id_task", UINT64_MAX) + 1;
    }
    return activity;
}

struct activity activity_from_queue(const struct buffer *reply) {
    _cleanup_json_ cJSON *queue = cJSON_ParseWithLength(buffer_string(reply), reply->size);
    const cJSON *running = json_get(queue, "queue_running");
    const cJSON *pending = json_get(queue, "queue_pending");

    if (!cJSON_IsArray(running) || !cJSON_IsArray(pending))
        return (struct activity){ACTIVITY_UNKNOWN, 0};
    bool busy = cJSON_GetArraySize(running) > 0 || cJSON_GetArraySize(pending) > 0;
    return (struct activity){busy ? ACTIVITY_BUSY : ACTIVITY_IDLE, 0};
}

/* A model that is loading has a request waiting for it. */
struct activity activity_from_router(const struct buffer *reply, cJSON *names) {
    _cleanup_json_ cJSON *list = cJSON_ParseWithLength(buffer_string(reply), reply->size);
    const cJSON *models = json_get(list, "data"), *model;
    enum activity_state state = cJSON_IsArray(models) ? ACTIVITY_IDLE : ACTIVITY_UNKNOWN;

    cJSON_ArrayForEach(model, models) {
        const char *status = json_get_string(json_get(model, "status"), "value", NULL);

        if (!status)
            state = ACTIVITY_UNKNOWN;
        else if (streq(status, "loaded"))
            json_set_string(names, NULL, json_get_string(model, "id", ""));
        else if (!streq(status, "unloaded") && !streq(status, "sleeping"))
            state = MAX(state, ACTIVITY_BUSY);
    }
    return (struct activity){state, 0};
}

/* A model's time of expiry moves with each request that it has served. */
struct activity activity_from_ollama(const struct buffer *reply, cJSON *names) {
    _cleanup_json_ cJSON *list = cJSON_ParseWithLength(buffer_string(reply), reply->size);
    const cJSON *models = json_get(list, "models"), *model;
    struct activity activity = {cJSON_IsArray(models) ? ACTIVITY_IDLE : ACTIVITY_UNKNOWN, 0};

    cJSON_ArrayForEach(model, models) {
        uint64_t hash = 0;

        json_set_string(names, NULL, json_get_string(model, "name", ""));
        for (const char *c = json_get_string(model, "expires_at", ""); *c; c++)
            hash = hash * 31 + (unsigned char)*c;
        activity.serial += hash;
    }
    return activity;
}

char *activity_url(const char *url, const char *path) {
    const char *scheme_end = strstr(url, "://");
    const char *own_path = strchrnul(scheme_end ? scheme_end + 3 : url, '/');

    if (strlen(own_path) > 1)
        return strdup(url);
    return text_format("%.*s%s", (int)(own_path - url), url, path);
}

enum sleep_state sleep_state_from_props(const struct buffer *reply) {
    _cleanup_json_ cJSON *props = cJSON_ParseWithLength(buffer_string(reply), reply->size);
    const cJSON *sleeping = json_get(props, "is_sleeping");

    if (streq(json_get_string(props, "role", ""), "router"))
        return SLEEP_BY_MODEL;
    if (!cJSON_IsBool(sleeping))
        return SLEEP_UNSUPPORTED;
    return cJSON_IsTrue(sleeping) ? SLEEP_ASLEEP : SLEEP_AWAKE;
}

char *activity_sibling_url(const char *slots_url, const char *route) {
    _cleanup_free_ char *url = activity_url(slots_url, "/slots");
    if (!url)
        return NULL;

    const char *query = strchrnul(url, '?'), *last = memrchr(url, '/', (size_t)(query - url));
    if (!last || startswith(last, "/slots") != query)
        return NULL;
    return text_format("%.*s%s%s", (int)(last - url), url, route, strchr(route, '?') ? "" : query);
}

char *activity_ollama_url(const char *url, const char *route) {
    const char *host = strstr(url, "://"), *path = strchrnul(host ? host + 3 : url, '/');
    bool is_bare = text_matches_any("/,/api,/api/,/api/ps,/v1,/v1/", path);

    return text_format("%.*s%s", (int)(is_bare ? (size_t)(path - url) : strlen(url)), url, route);
}
