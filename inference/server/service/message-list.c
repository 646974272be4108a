#include "inference/server/service/message-list.h"

#include "common/text.h"
#include "inference/server/service/ignored.h"

cJSON *message_list_add(cJSON *messages, const char *role) {
    cJSON *message = json_set_object(messages, NULL);

    json_borrow_string(message, "role", role);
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

    json_borrow_string(part, "type", type);
    json_borrow_string(part, "text", text);
}

void message_add_call(cJSON *message, const char *id, const char *name, const cJSON *arguments) {
    cJSON *calls = json_get(message, "tool_calls") ?: json_set_array(message, "tool_calls");
    cJSON *call = json_set_object(calls, NULL);

    json_borrow_string(call, "id", id);
    cJSON *function = json_set_object(call, "function");
    json_set_string(function, "name", name);
    json_borrow(function, "arguments", arguments);
}

void message_add_unseen_image(cJSON *message, cJSON *ignored) {
    message_add_part(message, "text", "(An image, which this model cannot see.)");
    ignored_add(ignored, "", "tool_result.image");
}
