/* POST /v1/chat/completions, and POST /apply-template, which shows the prompt for the same body. */

#include "common/text.h"
#include "inference/chat/messages.h"
#include "inference/server/completion.h"
#include "inference/server/endpoints.h"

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
        return api_reply_error(
            request, MHD_HTTP_BAD_REQUEST, "unsupported_parameter", "tools",
            "tools are not supported for %s: only Qwen's forms of a call are read",
            service->model_id);

    conversation->tools = tools;
    conversation->must_call = !streq(word, "auto");
    conversation->tool_name = name;
    return 0;
}

/* Clients have several ways to switch thinking. Of two variables with one name, the first counts.
 */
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

static int read_turn(const struct service *service, struct api_request *request,
                     struct chat_turn *turn) {
    struct chat_options options = {.parallel_tool_calls = true};
    struct conversation conversation = {.messages = json_get(request->json, "messages")};
    struct error error;

    int r = request_read_fields(request, chat_fields, &options)
                ?: choose_tools(service, request, options.tools, &conversation);
    if (r < 0)
        return r;

    _cleanup_json_ cJSON *variables = options.template_arguments
                                          ? cJSON_Duplicate(options.template_arguments, true)
                                          : cJSON_CreateObject();
    r = add_thinking(request, options.reasoning_effort, variables);
    if (r < 0)
        return r;

    conversation.variables = variables;
    r = cJSON_IsObject(variables) ? chat_render(service->chat, &conversation, turn, &error)
                                  : -ENOMEM;
    if (r == -EINVAL || r == -EOPNOTSUPP)
        return api_reply_error(request, MHD_HTTP_BAD_REQUEST,
                               r == -EINVAL ? NULL : "unsupported_template", "messages", "%s",
                               error.message);

    turn->format.single_call |= !options.parallel_tool_calls;
    return r;
}

int endpoint_apply_template(struct api_request *request, void *userdata) {
    _cleanup_(chat_turn_done) struct chat_turn turn = {0};
    _cleanup_json_ cJSON *json = cJSON_CreateObject();

    int r = read_turn(userdata, request, &turn);
    if (r < 0)
        return r;
    json_set_string(json, "prompt", buffer_string(&turn.prompt.text));
    return api_reply_json(request, json);
}

struct chat_completion {
    struct completion completion;
    struct chat_turn turn;
    struct reply_parser parser;
    size_t n_calls;
    bool role_sent;

    /* Unless they are streamed. */
    struct buffer parts[REPLY_CONTENT + 1];
    cJSON *calls;
};

static void chat_completion_done(struct chat_completion *self) {
    completion_done(&self->completion);
    chat_turn_done(&self->turn);
    reply_parser_done(&self->parser);
    for (size_t i = 0; i < ELEMENTSOF(self->parts); i++)
        buffer_done(&self->parts[i]);
    cJSON_Delete(self->calls);
}

static cJSON *object_with(const char *key, cJSON *item) {
    cJSON *object = cJSON_CreateObject();

    json_set(object, key, item);
    return object;
}

/* A stream begins only when there is something to say, so that a failure in the prompt can still
 * have a status of its own. */
static int send_role(struct chat_completion *self) {
    if (!self->completion.settings.stream || self->role_sent)
        return 0;
    self->role_sent = true;

    cJSON *delta = object_with("role", cJSON_CreateString("assistant"));
    json_set_string(delta, "content", "");
    return completion_stream(&self->completion, "delta", delta);
}

static int on_part(enum reply_part part, const char *text, void *userdata) {
    struct chat_completion *self = userdata;
    const char *key = part == REPLY_CONTENT ? "content" : "reasoning_content";

    if (self->completion.settings.stream)
        return completion_stream(&self->completion, "delta",
                                 object_with(key, cJSON_CreateString(text)));
    buffer_puts(&self->parts[part], text);
    return buffer_status(&self->parts[part]);
}

static int on_call(const struct tool_call *call, void *userdata) {
    struct chat_completion *self = userdata;
    size_t index = self->n_calls++;
    char id[KEY_SIZE];

    int r = completion_make_id("call_", id);
    if (r < 0)
        return r;

    self->calls = self->calls ?: cJSON_CreateArray();
    cJSON *json = json_set_object(self->calls, NULL);
    json_set_string(json, "id", id);
    json_set_string(json, "type", "function");
    cJSON *function = json_set_object(json, "function");
    json_set_string(function, "name", call->name);
    json_set_string(function, "arguments", call->arguments);
    if (!self->completion.settings.stream)
        return json ? 0 : -ENOMEM;

    json_set_u64(json, "index", index);
    return completion_stream(&self->completion, "delta",
                             object_with("tool_calls", TAKE_PTR(self->calls)));
}

static int on_text(const char *text, void *userdata) {
    struct chat_completion *self = userdata;
    return send_role(self) ?: reply_parser_feed(&self->parser, text);
}

static cJSON *take_message(struct chat_completion *self) {
    cJSON *message = object_with("role", cJSON_CreateString("assistant"));

    if (self->calls && self->parts[REPLY_CONTENT].size == 0)
        json_set(message, "content", cJSON_CreateNull());
    else
        json_set_string(message, "content", buffer_string(&self->parts[REPLY_CONTENT]));
    json_set_string(message, "reasoning_content", self->parts[REPLY_REASONING].data);
    if (self->calls)
        json_set(message, "tool_calls", TAKE_PTR(self->calls));
    return message;
}

static int reply(struct chat_completion *self) {
    struct completion *completion = &self->completion;
    const struct reply_format *format = &self->turn.format;
    const char *const markers[] = {format->thought_open, format->thought_close, TOOL_CALL_OPEN,
                                   TOOL_CALL_CLOSE, NULL};
    bool stream = completion->settings.stream;

    completion->object = stream ? "chat.completion.chunk" : "chat.completion";
    self->parser = (struct reply_parser){
        .format = *format, .on_text = on_part, .on_call = on_call, .userdata = self};

    int r = reply_parser_feed(&self->parser, buffer_string(&self->turn.opening));
    r = r ?: completion_generate(completion, markers, on_text, self);
    r = r ?: send_role(self);
    r = r ?: reply_parser_finish(&self->parser);
    if (r < 0)
        return r;

    return completion_finish(completion, stream ? "delta" : "message",
                             stream ? cJSON_CreateObject() : take_message(self),
                             self->n_calls > 0 ? "tool_calls" : "stop");
}

int endpoint_chat(struct api_request *request, void *userdata) {
    _cleanup_(chat_completion_done) struct chat_completion self = {
        .completion = {.service = userdata, .request = request},
    };
    struct completion *completion = &self.completion;

    int r = completion_begin(completion, "chatcmpl-") ?: read_turn(userdata, request, &self.turn);
    r = r ?: service_encode(userdata, &self.turn.prompt, &completion->prompt);
    r = r ?: request_check_length(userdata, request, "messages", &completion->prompt, 1);
    return r ?: reply(&self);
}
