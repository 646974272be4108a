#include "common/api/models.h"

#include <fnmatch.h>

#include "common/text.h"

#define DIGITS "[0-9][0-9][0-9][0-9][0-9]"

char *api_model_id(const char *path) {
    const char *name = basename(path);
    size_t size = strlen(name);

    if (fnmatch("?*-" DIGITS "-of-" DIGITS ".gguf", name, 0) == 0)
        size -= strlen("-00001-of-00002.gguf");
    else if (fnmatch("?*.gguf", name, 0) == 0)
        size -= strlen(".gguf");
    return strndup(name, size);
}

cJSON *api_model_list(const char *id) {
    cJSON *list = cJSON_CreateObject();

    json_set_string(list, "object", "list");
    cJSON *models = json_set_array(list, "data");
    if (id) {
        cJSON *model = json_set_object(models, NULL);
        json_set_string(model, "id", id);
        json_set_string(model, "object", "model");
        json_set_int(model, "created", time(NULL));
        json_set_string(model, "owned_by", "berth");
    }
    return list;
}

static const cJSON *first_model(const cJSON *list) {
    return cJSON_GetArrayItem(json_get(list, "data"), 0);
}

const cJSON *api_model_facts(const cJSON *list) {
    return json_get(first_model(list), "meta");
}

int api_reply_models(struct api_request *request, const cJSON *list) {
    const char *id = startswith(request->path, "/v1/models/");

    if (isempty(id))
        return api_reply_json(request, list);
    if (streq(id, json_get_string(first_model(list), "id", "")))
        return api_reply_json(request, first_model(list));
    return api_reply_error(request, MHD_HTTP_NOT_FOUND, "model_not_found", "model",
                           "the model \"%s\" is not served here", id);
}

int api_reply_health(struct api_request *request, _unused_ void *userdata) {
    return api_reply(request, MHD_HTTP_OK, "{\"status\":\"ok\"}");
}

int api_reply_slots(struct api_request *request, const cJSON *list) {
    size_t n_requests = api_server_queue_length(request->server);
    _cleanup_json_ cJSON *slots = cJSON_CreateArray();
    cJSON *slot = json_set_object(slots, NULL);

    json_set_int(slot, "id", 0);
    json_set_u64(slot, "n_ctx", json_get_u64(api_model_facts(list), "n_ctx", BYTES_UNKNOWN));
    json_set_bool(slot, "is_processing", n_requests > 0);
    json_set_u64(slot, "n_requests", n_requests);
    return api_reply_json(request, slots);
}
