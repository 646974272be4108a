#include "inference/chat/calls/tools.h"

#include "common/text.h"

int tools_check(const cJSON *tools, struct error *error) {
    const cJSON *tool;

    cJSON_ArrayForEach(tool, tools)
        if (!streq(json_get_string(tool, "type", "function"), "function") ||
            isempty(json_get_string(json_get(tool, "function"), "name", NULL)))
            return error_set(error, EINVAL, "each of the tools must be a function with a name");
    return 0;
}

const cJSON *tools_find(const cJSON *tools, const char *name) {
    const cJSON *tool;

    cJSON_ArrayForEach(tool, tools)
        if (streq(json_get_string(json_get(tool, "function"), "name", ""), name))
            return json_get(tool, "function");
    return NULL;
}
