#include "inference/chat/calls/tools.h"

#include "common/text.h"

#define NAME_MAX_BYTES 256

int tools_check(const cJSON *tools, struct error *error) {
    const cJSON *tool;

    cJSON_ArrayForEach(tool, tools) {
        if (!streq(json_get_string(tool, "type", "function"), "function") ||
            isempty(tool_name(tool)) || strlen(tool_name(tool)) > NAME_MAX_BYTES)
            return error_set(error, EINVAL,
                             "each of the tools must be a function with a name of up to %d bytes",
                             NAME_MAX_BYTES);
    }
    return 0;
}

const cJSON *tools_find(const cJSON *tools, const char *name) {
    const cJSON *tool;

    cJSON_ArrayForEach(tool, tools)
        if (streq(tool_name(tool), name))
            return tool;
    return NULL;
}

const char *tool_name(const cJSON *tool) {
    return json_get_string(json_get(tool, "function"), "name", "");
}

const cJSON *tool_parameters(const cJSON *tool) {
    return json_get(json_get(tool, "function"), "parameters");
}

bool tool_is_strict(const cJSON *tool) {
    return json_get_bool(json_get(tool, "function"), "strict");
}

void tools_add(cJSON *tools, const char *name, const char *description, const cJSON *parameters,
               bool is_strict) {
    cJSON *tool = json_set_object(tools, NULL);

    json_set_string(tool, "type", "function");
    cJSON *function = json_set_object(tool, "function");
    json_set_string(function, "name", name);
    json_set_string(function, "description", description);
    if (cJSON_IsObject(parameters))
        json_set(function, "parameters", cJSON_CreateObjectReference(parameters->child));
    if (is_strict)
        json_set_bool(function, "strict", true);
}
