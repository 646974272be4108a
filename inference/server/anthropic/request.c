#include "inference/server/anthropic/request.h"

#include "common/text.h"
#include "inference/chat/calls/tools.h"
#include "inference/server/anthropic/tool-references.h"
#include "inference/server/service/message-list.h"

/* Claude Code's first system block. It can change with each request, and the whole prompt would
 * then be evaluated again. */
#define BILLING_HEADER "x-anthropic-billing-header:"

struct message_options {
    const cJSON *messages, *tools, *tool_choice, *thinking, *output_config;
};

#define OPTION(name) offsetof(struct message_options, name)

static const struct json_field fields[] = {
    {"messages", JSON_FIELD_ARRAY, OPTION(messages), true},
    {"tools", JSON_FIELD_ARRAY, OPTION(tools), false},
    {"tool_choice", JSON_FIELD_OBJECT, OPTION(tool_choice), false},
    {"thinking", JSON_FIELD_OBJECT, OPTION(thinking), false},
    {"output_config", JSON_FIELD_OBJECT, OPTION(output_config), false},
    {0},
};

static const char *type_of(const cJSON *block) {
    return json_get_string(block, "type", "");
}

/* A block of a type that is not supported is passed on too, to be refused by name. */
static void add_block(cJSON *message, const cJSON *block) {
    const char *type = type_of(block);
    const cJSON *source = json_get(block, "source");

    if (streq(type, "tool_use"))
        message_add_call(message, json_get_string(block, "id", NULL),
                         json_get_string(block, "name", NULL), json_get(block, "input"));
    else if (streq(type, "document") && streq(type_of(source), "text"))
        message_add_part(message, "text", json_get_string(source, "data", NULL));
    else if (streq(type, "tool_reference"))
        message_add_part(message, "text", json_get_string(block, "tool_name", NULL));
    else if (!streq(type, "redacted_thinking"))
        message_add_part(message, type, json_get_string(block, type, NULL));
}

static void add_result(cJSON *messages, const cJSON *result, cJSON *ignored) {
    cJSON *message = message_list_add(messages, "tool");
    const cJSON *content = json_get(result, "content"), *block;

    json_set_string(message, "tool_call_id", json_get_string(result, "tool_use_id", NULL));
    if (json_get_bool(result, "is_error"))
        message_add_part(message, "text", "The tool failed:");
    if (cJSON_IsString(content))
        message_add_part(message, "text", cJSON_GetStringValue(content));
    cJSON_ArrayForEach(block, content)
        if (streq(type_of(block), "image"))
            message_add_unseen_image(message, ignored);
        else
            add_block(message, block);
}

/* Tool results are blocks of a user's message here, and become messages of their own. */
static void add_message(cJSON *messages, const char *role, const cJSON *content, cJSON *ignored) {
    bool is_system = streq(role, "system");
    cJSON *message = streq(role, "assistant") ? message_list_assistant(messages) : NULL;
    const char *text = cJSON_GetStringValue(content);
    const cJSON *block;

    if (text)
        message_add_part(message ?: message_list_add(messages, role), "text", text);
    cJSON_ArrayForEach(block, content) {
        if (is_system && startswith(json_get_string(block, "text", ""), BILLING_HEADER))
            continue;
        if (streq(type_of(block), "tool_result")) {
            add_result(messages, block, ignored);
            message = NULL;
        } else {
            message = message ?: message_list_add(messages, role);
            add_block(message, block);
        }
    }
}

static int read_messages(struct api_request *request, const cJSON *given,
                         struct chat_request *chat) {
    const cJSON *system = json_get(request->json, "system"), *message;
    cJSON *messages = json_set_array(chat->scratch, NULL);
    const char *role = "";

    if (system && !cJSON_IsString(system) && !cJSON_IsArray(system))
        return api_reject(request, "system", "system must be a string or an array of text blocks");
    if (!cJSON_IsString(system) || !isempty(cJSON_GetStringValue(system)))
        add_message(messages, "system", system, chat->ignored);

    cJSON_ArrayForEach(message, given) {
        const cJSON *content = json_get(message, "content");

        role = json_get_string(message, "role", "");
        if (!cJSON_IsString(content) && !cJSON_IsArray(content))
            return api_reject(request, "messages",
                              "the content of each of the messages must be a string or an array");
        add_message(messages, role, content, chat->ignored);
    }

    chat->is_conversation = true;
    chat->parameter = "messages";
    chat->conversation.messages = messages;
    if (streq(role, "assistant") && messages && !json_get(messages->child->prev, "tool_calls"))
        chat->conversation.end = END_IN_LAST_MESSAGE;
    return 0;
}

static bool has_anthropics_search(const cJSON *tools) {
    const cJSON *tool;

    cJSON_ArrayForEach(tool, tools)
        if (startswith(type_of(tool), "tool_search_tool_"))
            return true;
    return false;
}

/* A tool with no schema is one that Anthropic runs or defines, such as web search. The model is not
 * told of it. If that is the search for deferred tools, none could be found, so all are shown. */
static int list_tools(const struct message_options *options, cJSON *tools, cJSON *ignored) {
    _cleanup_(tool_references_done) struct tool_references references = {0};
    bool shows_all = has_anthropics_search(options->tools);
    const cJSON *tool;

    int r = tool_references_collect(&references, options->messages, options->tool_choice);
    if (r < 0)
        return r;

    cJSON_ArrayForEach(tool, options->tools) {
        const char *name = json_get_string(tool, "name", "");
        const cJSON *schema = json_get(tool, "input_schema");

        if (!schema && !streq(json_get_string(tool, "type", "custom"), "custom")) {
            ignored_add(ignored, "tools.", type_of(tool));
            continue;
        }
        if (json_get_bool(tool, "defer_loading") && !tool_references_contain(&references, name)) {
            if (!shows_all)
                continue;
            ignored_add(ignored, "tools.", "defer_loading");
        }
        tools_add(tools, name, json_get_string(tool, "description", NULL), schema,
                  json_get_bool(tool, "strict"));
    }
    return 0;
}

static int read_tools(struct api_request *request, const struct message_options *options,
                      struct chat_request *chat) {
    static const char *const modes[] = {
        [TOOLS_NONE] = "none", [TOOLS_AUTO] = "auto", [TOOLS_REQUIRED] = "any"};
    const char *word = json_get_string(options->tool_choice, "type", "auto");
    cJSON *tools = json_set_array(chat->scratch, NULL), *callable = NULL;

    int r = list_tools(options, tools, chat->ignored);
    if (r < 0)
        return r;

    chat->rules.single_call = json_get_bool(options->tool_choice, "disable_parallel_tool_use");
    if (streq(word, "tool")) {
        word = "any";
        chat->rules.single_call = true;
        callable = json_set_array(chat->scratch, NULL);
        json_set_string(callable, NULL, json_get_string(options->tool_choice, "name", ""));
    }

    int mode = TEXT_LOOKUP(modes, word);
    if (mode < 0)
        return api_reject(request, "tool_choice",
                          "tool_choice.type must be auto, any, tool or none");
    return chat_request_offer_tools(chat, request, tools, mode, callable);
}

/* A client that does not ask for thinking expects its text in the first block. */
static int read_thinking(struct api_request *request, const struct message_options *options,
                         struct chat_request *chat) {
    static const char *const types[] = {"disabled", "enabled", "adaptive", "between_tools"};

    int type = TEXT_LOOKUP(types, json_get_string(options->thinking, "type", "disabled"));
    if (type < 0)
        return api_reject(request, "thinking",
                          "thinking.type must be enabled, adaptive, between_tools or disabled");
    json_set_bool(chat->variables, "enable_thinking", type > 0);
    chat_request_set_effort(chat, json_get_string(options->output_config, "effort", NULL));
    return chat_request_read_limit(request, "thinking.budget_tokens",
                                   json_get(options->thinking, "budget_tokens"),
                                   &chat->max_thinking_tokens);
}

static void note_ignored(const cJSON *body, const struct message_options *options, cJSON *ignored) {
    ignored_add_unknown(ignored, "", body,
                        CHAT_COMMON_KEYS "messages system tools tool_choice thinking max_tokens "
                                         "stop_sequences output_config output_format mcp_servers");
    ignored_add_unknown(ignored, "thinking.", options->thinking, "type budget_tokens");
    ignored_add_unknown(ignored, "output_config.", options->output_config, "effort format");
}

int anthropic_read_request(const struct service *service, struct api_request *request,
                           struct chat_request *chat) {
    const cJSON *servers = json_get(request->json, "mcp_servers");
    struct message_options options = {0};

    if (servers && servers->child)
        return api_reject_unsupported(request, "mcp_servers", "mcp_servers is not supported");

    int r = chat_request_init(chat, service) ?: api_request_read_fields(request, fields, &options);
    if (r < 0)
        return r;

    note_ignored(request->json, &options, chat->ignored);
    r = chat_request_read_sampling(chat, request);
    r = r ?: chat_request_read_max_tokens(chat, request, "max_tokens");
    r = r ?: chat_request_read_stops(chat, request, "stop_sequences");
    r = r ?: read_messages(request, options.messages, chat);
    r = r ?: read_tools(request, &options, chat);
    r = r ?: read_thinking(request, &options, chat);
    r = r
            ?: chat_request_read_format(chat, request, "output_format",
                                        json_get(request->json, "output_format"));
    return r
               ?: chat_request_read_format(chat, request, "output_config.format",
                                           json_get(options.output_config, "format"));
}
