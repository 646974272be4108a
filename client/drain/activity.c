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

    if (!cJSON_IsBool(sleeping))
        return SLEEP_UNSUPPORTED;
    return cJSON_IsTrue(sleeping) ? SLEEP_ASLEEP : SLEEP_AWAKE;
}

char *activity_props_url(const char *slots_url) {
    _cleanup_free_ char *url = activity_url(slots_url, "/slots");
    if (!url)
        return NULL;

    const char *query = strchrnul(url, '?'), *last = memrchr(url, '/', (size_t)(query - url));
    if (!last || startswith(last, "/slots") != query)
        return NULL;
    return text_format("%.*s/props%s", (int)(last - url), url, query);
}
