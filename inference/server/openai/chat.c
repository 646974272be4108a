/* POST /v1/chat/completions, and POST /apply-template, which shows the prompt for the same body. */

#include "common/text.h"
#include "inference/chat/calls/tools.h"
#include "inference/server/openai/openai.h"
#include "inference/server/openai/options.h"
#include "inference/server/openai/reply.h"

/* From JSON to a chat request */

struct chat_options {
    const cJSON *tools, *template_arguments;
    const char *reasoning_effort;
    bool parallel_tool_calls;
};

#define OPTION(name) offsetof(struct chat_options, name)

static const struct json_field chat_fields[] = {
    {"tools", JSON_FIELD_ARRAY, OPTION(tools), false},
    {"parallel_tool_calls", JSON_FIELD_BOOL, OPTION(parallel_tool_calls), false},
    {"chat_template_kwargs", JSON_FIELD_OBJECT, OPTION(template_arguments), false},
    {"reasoning_effort", JSON_FIELD_STRING, OPTION(reasoning_effort), false},
    {0},
};

static int choose_tools(const struct service *service, struct api_request *request,
                        const cJSON *tools, struct conversation *conversation) {
    const cJSON *choice = json_get(request->json, "tool_choice");
    const char *word = choice ? cJSON_GetStringValue(choice) ?: "" : "auto";
    const char *name = json_get_string(json_get(choice, "function"), "name", NULL);
    struct error error;

    if (tools_check(tools, &error) < 0)
        return api_reject(request, "tools", "%s", error.message);
    if (streq(word, "none") || (streq(word, "auto") && cJSON_GetArraySize(tools) == 0))
        return 0;

    if (cJSON_GetArraySize(tools) == 0 ||
        !(name ? tools_find(tools, name) != NULL : streq(word, "auto") || streq(word, "required")))
        return api_reject(request, "tool_choice",
                          "tool_choice must be none, auto, required or one of the tools");
    if (!chat_info(service->chat)->calls_tools)
        return api_reject_unsupported(
            request, "tools",
            "tools are not supported for %s: only Qwen's forms of a call are read",
            service->model_id);

    conversation->tools = tools;
    conversation->must_call = !streq(word, "auto");
    conversation->tool_name = name;
    return 0;
}

/* Clients have several ways to switch thinking on and off. These variables are added after those of
 * `chat_template_kwargs`, which win, because the template uses the first of two with one name. */
static int add_thinking(struct api_request *request, const char *effort, cJSON *variables) {
    const cJSON *enable = json_get(request->json, "enable_thinking");
    const cJSON *think = json_get(request->json, "think");

    if (enable && !cJSON_IsBool(enable))
        return api_reject(request, "enable_thinking", "enable_thinking must be true or false");
    if (think && !cJSON_IsBool(think) && !cJSON_IsString(think))
        return api_reject(request, "think", "think must be true, false or an effort");

    effort = effort ?: cJSON_GetStringValue(think);
    json_set_string(variables, "reasoning_effort", effort);
    if (enable || cJSON_IsBool(think))
        json_set_bool(variables, "enable_thinking", cJSON_IsTrue(enable ?: think));
    else if (effort)
        json_set_bool(variables, "enable_thinking", !streq(effort, "none"));
    return 0;
}

static int read_conversation(const struct service *service, struct api_request *request,
                             struct chat_request *chat) {
    struct chat_options options = {.parallel_tool_calls = true};
    struct conversation *conversation = &chat->conversation;

    int r = api_request_read_fields(request, chat_fields, &options)
                ?: choose_tools(service, request, options.tools, conversation);
    if (r < 0)
        return r;

    chat->is_conversation = true;
    chat->parameter = "messages";
    chat->variables = options.template_arguments ? cJSON_Duplicate(options.template_arguments, true)
                                                 : cJSON_CreateObject();
    conversation->messages = json_get(request->json, "messages");
    conversation->variables = chat->variables;
    conversation->single_call = !options.parallel_tool_calls;

    r = add_thinking(request, options.reasoning_effort, chat->variables);
    return r ?: cJSON_IsObject(chat->variables) ? 0 : -ENOMEM;
}

/* From events to JSON */

static cJSON *object_with(const char *key, cJSON *item) {
    cJSON *object = cJSON_CreateObject();

    json_set(object, key, item);
    return object;
}

static int on_begin(void *userdata) {
    const struct openai_reply *reply = userdata;

    if (!reply->stream)
        return 0;

    cJSON *delta = object_with("role", cJSON_CreateString("assistant"));
    json_set_string(delta, "content", "");
    return openai_reply_stream(reply, "delta", delta);
}

static int on_text(enum reply_part part, const char *text, void *userdata) {
    struct openai_reply *reply = userdata;
    const char *key = part == REPLY_CONTENT ? "content" : "reasoning_content";

    if (reply->stream)
        return openai_reply_stream(reply, "delta", object_with(key, cJSON_CreateString(text)));
    buffer_puts(&reply->parts[part], text);
    return buffer_status(&reply->parts[part]);
}

static int on_call(const struct tool_call *call, size_t index, void *userdata) {
    struct openai_reply *reply = userdata;
    char id[KEY_SIZE];

    int r = openai_make_id("call_", id);
    if (r < 0)
        return r;

    reply->calls = reply->calls ?: cJSON_CreateArray();
    cJSON *json = json_set_object(reply->calls, NULL);
    json_set_string(json, "id", id);
    json_set_string(json, "type", "function");
    cJSON *function = json_set_object(json, "function");
    json_set_string(function, "name", call->name);
    json_set_string(function, "arguments", call->arguments);
    if (!reply->stream)
        return json ? 0 : -ENOMEM;

    json_set_u64(json, "index", index);
    return openai_reply_stream(reply, "delta", object_with("tool_calls", TAKE_PTR(reply->calls)));
}

static cJSON *take_message(struct openai_reply *reply) {
    cJSON *message = object_with("role", cJSON_CreateString("assistant"));

    if (reply->calls && reply->parts[REPLY_CONTENT].size == 0)
        json_set(message, "content", cJSON_CreateNull());
    else
        json_set_string(message, "content", buffer_string(&reply->parts[REPLY_CONTENT]));
    json_set_string(message, "reasoning_content", reply->parts[REPLY_REASONING].data);
    if (reply->calls)
        json_set(message, "tool_calls", TAKE_PTR(reply->calls));
    return message;
}

static int on_end(const struct completion_result *result, void *userdata) {
    struct openai_reply *reply = userdata;

    if (reply->stream)
        return openai_reply_finish(reply, "delta", cJSON_CreateObject(), result);
    return openai_reply_finish(reply, "message", take_message(reply), result);
}

/* The handlers */

int openai_chat(const struct service *service, struct api_request *request, struct answer **ret) {
    static const struct openai_reply_kind kind = {"chatcmpl-", "chat.completion",
                                                  "chat.completion.chunk"};
    static const struct completion_events events = {on_begin, on_text, on_call, on_end,
                                                    openai_reply_free};
    _cleanup_(chat_request_done) struct chat_request chat = {0};
    struct openai_reply *reply;

    int r = openai_read_options(service, request, &chat);
    r = r ?: read_conversation(service, request, &chat);
    r = r ?: openai_reply_new(service, request, &kind, &reply);
    return r ?: completion_new(service, request, &chat, &events, reply, ret);
}

int openai_show_prompt(const struct service *service, struct api_request *request,
                       _unused_ struct answer **ret) {
    _cleanup_(chat_request_done) struct chat_request chat = {0};
    _cleanup_(chat_turn_done) struct chat_turn turn = {0};
    _cleanup_json_ cJSON *json = cJSON_CreateObject();

    int r = read_conversation(service, request, &chat)
                ?: chat_request_render(&chat, service, request, &turn);
    if (r < 0)
        return r;
    json_set_string(json, "prompt", buffer_string(&turn.prompt.text));
    return api_reply_json(request, json);
}
