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

const cJSON *api_model_find(const cJSON *list, const char *id) {
    const cJSON *model;

    cJSON_ArrayForEach(model, json_get(list, "data"))
        if (streq(id, json_get_string(model, "id", "")))
            return model;
    return NULL;
}

const cJSON *api_model_facts(const cJSON *list) {
    return json_get(cJSON_GetArrayItem(json_get(list, "data"), 0), "meta");
}
