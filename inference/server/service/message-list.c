#include "inference/server/service/message-list.h"

#include "common/text.h"

cJSON *message_list_add(cJSON *messages, const char *role) {
    cJSON *message = json_set_object(messages, NULL);

    json_set_string(message, "role", role);
    (void)json_set_array(message, "content");
    return message;
}

cJSON *message_list_assistant(cJSON *messages) {
    cJSON *last = messages && messages->child ? messages->child->prev : NULL;

    if (streq(json_get_string(last, "role", ""), "assistant"))
        return last;
    return message_list_add(messages, "assistant");
}

void message_add_part(cJSON *message, const char *type, const char *text) {
    cJSON *part = json_set_object(json_get(message, "content"), NULL);

    json_set(part, "type", cJSON_CreateStringReference(type));
    if (text)
        json_set(part, "text", cJSON_CreateStringReference(text));
}

void message_add_call(cJSON *message, const char *id, const char *name, const cJSON *arguments) {
    cJSON *calls = json_get(message, "tool_calls") ?: json_set_array(message, "tool_calls");
    cJSON *call = json_set_object(calls, NULL);

    json_set_string(call, "id", id);
    cJSON *function = json_set_object(call, "function");
    json_set_string(function, "name", name);
    if (cJSON_IsObject(arguments))
        json_set(function, "arguments", cJSON_CreateObjectReference(arguments->child));
    else if (cJSON_IsString(arguments))
        json_set(function, "arguments", cJSON_CreateStringReference(arguments->valuestring));
}
