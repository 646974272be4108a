#include "inference/server/responses/request.h"

#include "common/text.h"
#include "inference/chat/calls/tools.h"
#include "inference/server/service/message-list.h"

#define CUSTOM_SCHEMA                                                                   \
    "{\"type\":\"object\",\"properties\":{\"" CUSTOM_INPUT "\":{\"type\":\"string\"}}," \
    "\"required\":[\"" CUSTOM_INPUT "\"]}"

struct response_options {
    const char *instructions, *truncation;
    const cJSON *tools, *reasoning, *text, *include, *metadata;
    bool parallel_tool_calls, store;
    int top_logprobs;
};

#define OPTION(name) offsetof(struct response_options, name)

static const struct json_field fields[] = {
    {"instructions", JSON_FIELD_STRING, OPTION(instructions), false},
    {"tools", JSON_FIELD_ARRAY, OPTION(tools), false},
    {"reasoning", JSON_FIELD_OBJECT, OPTION(reasoning), false},
    {"text", JSON_FIELD_OBJECT, OPTION(text), false},
    {"include", JSON_FIELD_ARRAY, OPTION(include), false},
    {"parallel_tool_calls", JSON_FIELD_BOOL, OPTION(parallel_tool_calls), false},
    {"truncation", JSON_FIELD_STRING, OPTION(truncation), false},
    {"metadata", JSON_FIELD_OBJECT, OPTION(metadata), false},
    {"store", JSON_FIELD_BOOL, OPTION(store), false},
    {"top_logprobs", JSON_FIELD_INT, OPTION(top_logprobs), false},
    {0},
};

static int refuse_unsupported(struct api_request *request, const struct response_options *options) {
    static const char *const stateful[] = {"previous_response_id", "conversation", "prompt",
                                           "background"};

    for (size_t i = 0; i < ELEMENTSOF(stateful); i++) {
        const cJSON *value = json_get(request->json, stateful[i]);

        if (value && !cJSON_IsFalse(value))
            return api_reject_unsupported(request, stateful[i],
                                          "%s is not supported, because nothing is stored; send "
                                          "the whole conversation in input",
                                          stateful[i]);
    }
    if (!streq(options->truncation, "disabled"))
        return api_reject_unsupported(request, "truncation",
                                      "truncation is not supported, other than \"disabled\"");
    return 0;
}

/* The name that the model sees, or NULL if memory is short. */
static char *full_name(const char *namespace, const cJSON *named) {
    return text_format("%s%s%s", namespace ?: "", namespace ? "." : "",
                       json_get_string(named, "name", ""));
}

/* Input */

/* A part of a type that is not supported is passed on too, to be refused by name. */
static void add_content(cJSON *message, const cJSON *content, cJSON *ignored) {
    static const char *const text_types[] = {"input_text", "output_text"};
    const cJSON *part;

    if (cJSON_IsString(content))
        message_add_part(message, "text", content->valuestring);
    cJSON_ArrayForEach(part, content) {
        const char *type = json_get_string(part, "type", "text");

        if (streq(type, "input_image") && streq(json_get_string(message, "role", ""), "tool"))
            message_add_unseen_image(message, ignored);
        else
            message_add_part(message, TEXT_LOOKUP(text_types, type) >= 0 ? "text" : type,
                             json_get_string(part, "text", json_get_string(part, type, NULL)));
    }
}

static void add_reasoning(cJSON *message, const cJSON *item) {
    const cJSON *parts = json_get(item, "content"), *part;

    parts = parts && parts->child ? parts : json_get(item, "summary");
    cJSON_ArrayForEach(part, parts)
        message_add_part(message, "thinking", json_get_string(part, "text", ""));
}

static void add_call(cJSON *message, const cJSON *item, cJSON *scratch) {
    _cleanup_free_ char *name = full_name(json_get_string(item, "namespace", NULL), item);
    cJSON *arguments = json_get(item, "arguments");

    if (json_get(item, "input")) {
        arguments = json_set_object(scratch, NULL);
        json_set_string(arguments, CUSTOM_INPUT, json_get_string(item, "input", ""));
    }
    message_add_call(message, json_get_string(item, "call_id", NULL), name, arguments);
}

/* The items of one of the assistant's turns become one message. */
static int add_item(struct api_request *request, const cJSON *item, cJSON *messages,
                    const struct chat_request *chat) {
    const char *type = json_get_string(item, "type", "message");
    const char *role = json_get_string(item, "role", "");
    const cJSON *content = json_get(item, "content");

    if (streq(type, "message")) {
        if (!cJSON_IsString(content) && !cJSON_IsArray(content))
            return api_reject(request, "input", "a message in input must have content");
        add_content(streq(role, "assistant") ? message_list_assistant(messages)
                                             : message_list_add(messages, role),
                    content, chat->ignored);
    } else if (streq(type, "reasoning")) {
        add_reasoning(message_list_assistant(messages), item);
    } else if (streq(type, "function_call") || streq(type, "custom_tool_call")) {
        add_call(message_list_assistant(messages), item, chat->scratch);
    } else if (streq(type, "function_call_output") || streq(type, "custom_tool_call_output")) {
        cJSON *message = message_list_add(messages, "tool");

        json_set_string(message, "tool_call_id", json_get_string(item, "call_id", NULL));
        add_content(message, json_get(item, "output"), chat->ignored);
    } else {
        return api_reject_unsupported(request, "input",
                                      "an input item of type \"%.100s\" is not supported", type);
    }
    return 0;
}

static int read_input(struct api_request *request, const char *instructions,
                      struct chat_request *chat) {
    const cJSON *input = json_get(request->json, "input"), *item;
    cJSON *messages = json_set_array(chat->scratch, NULL);

    if (!cJSON_IsString(input) && !cJSON_IsArray(input))
        return api_reject(request, "input", "input must be a string or an array of items");

    chat->is_conversation = true;
    chat->parameter = "input";
    chat->conversation.messages = messages;
    if (!isempty(instructions))
        message_add_part(message_list_add(messages, "system"), "text", instructions);
    if (cJSON_IsString(input))
        add_content(message_list_add(messages, "user"), input, chat->ignored);
    cJSON_ArrayForEach(item, input) {
        int r = add_item(request, item, messages, chat);
        if (r < 0)
            return r;
    }
    return 0;
}

/* Tools */

struct tool_list {
    cJSON *tools, *calls, *ignored;
    const cJSON *custom_schema;
};

/* The model is not told of a tool that OpenAI would run itself, such as web search. Codex always
 * offers one, so it cannot be refused. */
static void add_tool(const struct tool_list *list, const char *namespace, const cJSON *tool) {
    const char *type = json_get_string(tool, "type", "function");
    const char *syntax = json_get_string(json_get(tool, "format"), "definition", NULL);
    bool is_custom = streq(type, "custom");
    const cJSON *inner;

    if (streq(type, "namespace") && !namespace) {
        cJSON_ArrayForEach(inner, json_get(tool, "tools"))
            add_tool(list, json_get_string(tool, "name", ""), inner);
        return;
    }
    if (!is_custom && !streq(type, "function")) {
        ignored_add(list->ignored, "tools.", type);
        return;
    }
    /* The model is shown the grammar, but is not held to it. */
    if (syntax)
        ignored_add(list->ignored, "tools.", "custom.format");
    /* The model has no tool_search with which to find a deferred tool, so it is shown at once. */
    if (json_get_bool(tool, "defer_loading"))
        ignored_add(list->ignored, "tools.", "defer_loading");

    _cleanup_free_ char *name = full_name(namespace, tool);
    _cleanup_free_ char *description =
        text_format("%s%s%s", json_get_string(tool, "description", ""),
                    syntax ? "\n\nThe input must follow this grammar:\n" : "", syntax ?: "");
    tools_add(list->tools, name ?: "", description,
              is_custom ? list->custom_schema : json_get(tool, "parameters"),
              is_custom || json_get_bool(tool, "strict"));

    cJSON *call = json_set_object(list->calls, name ?: "");
    json_set_string(call, "type", is_custom ? "custom_tool_call" : "function_call");
    json_set_string(call, "name", json_get_string(tool, "name", ""));
    json_set_string(call, "namespace", namespace);
}

static void add_callable(cJSON *callable, const cJSON *tool) {
    _cleanup_free_ char *name = full_name(json_get_string(tool, "namespace", NULL), tool);

    json_set_string(callable, NULL, isempty(name) ? json_get_string(tool, "type", "") : name);
}

static int read_tools(struct api_request *request, const cJSON *given, struct chat_request *chat,
                      const cJSON **ret_calls) {
    static const char *const modes[] = {
        [TOOLS_NONE] = "none", [TOOLS_AUTO] = "auto", [TOOLS_REQUIRED] = "required"};
    const cJSON *choice = json_get(request->json, "tool_choice"), *tool;
    const char *word = choice ? cJSON_GetStringValue(choice) ?: "" : "auto";
    cJSON *callable = cJSON_IsObject(choice) ? json_set_array(chat->scratch, NULL) : NULL;
    cJSON *custom_schema = cJSON_Parse(CUSTOM_SCHEMA);

    json_set(chat->scratch, NULL, custom_schema);
    const struct tool_list list = {json_set_array(chat->scratch, NULL),
                                   json_set_object(chat->scratch, NULL), chat->ignored,
                                   custom_schema};
    if (!cJSON_IsArray(chat->scratch))
        return -ENOMEM;
    cJSON_ArrayForEach(tool, given)
        add_tool(&list, NULL, tool);
    *ret_calls = list.calls;

    if (streq(json_get_string(choice, "type", ""), "allowed_tools")) {
        word = json_get_string(choice, "mode", "auto");
        cJSON_ArrayForEach(tool, json_get(choice, "tools"))
            add_callable(callable, tool);
    } else if (callable) {
        word = "required";
        chat->rules.single_call = true;
        add_callable(callable, choice);
    }

    int mode = TEXT_LOOKUP(modes, word);
    if (mode < 0)
        return api_reject(request, "tool_choice",
                          "tool_choice must be none, auto, required, a tool or allowed_tools");
    return chat_request_offer_tools(chat, request, list.tools, mode, callable);
}

static int read_logprobs(struct api_request *request, const struct response_options *options,
                         struct chat_request *chat) {
    const cJSON *item;

    if (options->top_logprobs < 0 || options->top_logprobs > TOP_LOGPROBS_MAX)
        return api_reject(request, "top_logprobs", "top_logprobs must be from 0 to %d",
                          TOP_LOGPROBS_MAX);
    chat->n_top_logprobs = options->top_logprobs;
    chat->wants_logprobs = options->top_logprobs > 0;
    cJSON_ArrayForEach(item, options->include) {
        const char *name = cJSON_GetStringValue(item);

        if (!name)
            return api_reject(request, "include", "include must be an array of strings");
        if (streq(name, "message.output_text.logprobs"))
            chat->wants_logprobs = true;
        else
            ignored_add(chat->ignored, "include.", name);
    }
    return 0;
}

static void note_ignored(const cJSON *body, const struct response_options *options,
                         cJSON *ignored) {
    ignored_add_unknown(ignored, "", body,
                        CHAT_COMMON_KEYS
                        "input instructions tools tool_choice parallel_tool_calls reasoning text "
                        "include top_logprobs max_output_tokens metadata store truncation "
                        "previous_response_id conversation prompt background");
    if (options->store)
        ignored_add(ignored, "", "store");
    ignored_add_unknown(ignored, "reasoning.", options->reasoning, "effort");
    ignored_add_unknown(ignored, "text.", options->text, "format");
}

int responses_read_request(const struct service *service, struct api_request *request,
                           struct chat_request *chat, const cJSON **ret_calls) {
    struct response_options options = {.truncation = "disabled", .parallel_tool_calls = true};

    int r = chat_request_init(chat, service) ?: api_request_read_fields(request, fields, &options);
    r = r ?: refuse_unsupported(request, &options);
    if (r < 0)
        return r;

    note_ignored(request->json, &options, chat->ignored);
    chat->rules.single_call = !options.parallel_tool_calls;
    chat_request_set_effort(chat, json_get_string(options.reasoning, "effort", NULL));
    r = chat_request_read_sampling(chat, request);
    r = r ?: chat_request_read_max_tokens(chat, request, "max_output_tokens");
    r = r ?: read_logprobs(request, &options, chat);
    r = r ?: read_input(request, options.instructions, chat);
    r = r ?: read_tools(request, options.tools, chat, ret_calls);
    return r
               ?: chat_request_read_format(chat, request, "text.format",
                                           json_get(options.text, "format"));
}
