/* POST /v1/chat/completions, and POST /apply-template, which shows the prompt for the same body. */

#include "inference/server/openai/conversation.h"
#include "inference/server/openai/openai.h"
#include "inference/server/openai/options.h"
#include "inference/server/openai/reply.h"

static cJSON *object_with(const char *key, cJSON *item) {
    cJSON *object = cJSON_CreateObject();

    json_set(object, key, item);
    return object;
}

static int on_begin(_unused_ const struct completion_result *result, void *userdata) {
    struct openai_reply *reply = userdata;

    if (!reply->stream)
        return 0;

    cJSON *delta = object_with("role", cJSON_CreateString("assistant"));
    json_set_string(delta, "content", "");
    return openai_reply_stream(reply, "delta", delta);
}

/* Streams a piece of the latest call. Takes it. */
static int stream_call(struct openai_reply *reply, cJSON *call) {
    cJSON *delta = cJSON_CreateObject();

    json_set_u64(call, "index", reply->n_calls - 1);
    json_set(json_set_array(delta, "tool_calls"), NULL, call);
    return openai_reply_stream(reply, "delta", delta);
}

static int on_text(enum reply_part part, const char *text, void *userdata) {
    struct openai_reply *reply = userdata;
    const char *key = part == REPLY_CONTENT ? "content" : "reasoning_content";

    if (!reply->stream) {
        buffer_puts(&reply->parts[part], text);
        return buffer_status(&reply->parts[part]);
    }
    if (part == REPLY_ARGUMENTS)
        return stream_call(
            reply, object_with("function", object_with("arguments", cJSON_CreateString(text))));
    return openai_reply_stream(reply, "delta", object_with(key, cJSON_CreateString(text)));
}

/* Gives the latest call the arguments that have been collected. */
static void close_call(struct openai_reply *reply) {
    struct buffer *arguments = &reply->parts[REPLY_ARGUMENTS];

    if (reply->calls && reply->calls->child)
        json_set_string(json_get(reply->calls->child->prev, "function"), "arguments",
                        buffer_string(arguments));
    buffer_truncate(arguments, 0);
}

static int on_call(const char *name, void *userdata) {
    struct openai_reply *reply = userdata;
    char id[KEY_SIZE];

    int r = completion_make_id("call_", id);
    if (r < 0)
        return r;

    cJSON *call = object_with("id", cJSON_CreateString(id));
    json_set_string(call, "type", "function");
    cJSON *function = json_set_object(call, "function");
    json_set_string(function, "name", name);
    reply->n_calls++;
    if (reply->stream) {
        json_set_string(function, "arguments", "");
        return stream_call(reply, call);
    }

    close_call(reply);
    reply->calls = reply->calls ?: cJSON_CreateArray();
    json_set(reply->calls, NULL, call);
    return cJSON_IsArray(reply->calls) ? 0 : -ENOMEM;
}

static int on_logprobs(cJSON *list, void *userdata) {
    struct openai_reply *reply = userdata;

    reply->logprobs = reply->logprobs ?: cJSON_CreateArray();
    while (list->child)
        json_set(reply->logprobs, NULL, cJSON_DetachItemViaPointer(list, list->child));
    cJSON_Delete(list);
    return cJSON_IsArray(reply->logprobs) ? 0 : -ENOMEM;
}

static cJSON *take_message(struct openai_reply *reply) {
    cJSON *message = object_with("role", cJSON_CreateString("assistant"));
    const struct buffer *reasoning = &reply->parts[REPLY_REASONING];

    if (reply->calls && reply->parts[REPLY_CONTENT].size == 0)
        json_set(message, "content", cJSON_CreateNull());
    else
        json_set_string(message, "content", buffer_string(&reply->parts[REPLY_CONTENT]));
    json_set(message, "refusal", cJSON_CreateNull());
    json_set_string(message, "reasoning_content", reasoning->size > 0 ? reasoning->data : NULL);
    close_call(reply);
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

static int read_logprobs(struct api_request *request, struct chat_request *chat) {
    static const struct json_field fields[] = {
        {"logprobs", JSON_FIELD_BOOL, offsetof(struct chat_request, wants_logprobs), false},
        {"top_logprobs", JSON_FIELD_INT, offsetof(struct chat_request, n_top_logprobs), false},
        {0},
    };

    int r = api_request_read_fields(request, fields, chat);
    if (r == 0 && (chat->n_top_logprobs < 0 ||
                   chat->n_top_logprobs > (chat->wants_logprobs ? TOP_LOGPROBS_MAX : 0)))
        return api_reject(request, "top_logprobs",
                          "top_logprobs must be from 0 to %d, and needs \"logprobs\": true",
                          TOP_LOGPROBS_MAX);
    return r;
}

int openai_chat(const struct service *service, struct api_request *request, struct answer **ret) {
    static const struct openai_reply_kind kind = {"chatcmpl-", "chat.completion",
                                                  "chat.completion.chunk"};
    static const struct completion_events events = {on_begin,    on_text, on_call,
                                                    on_logprobs, on_end,  openai_reply_free};
    _cleanup_(chat_request_done) struct chat_request chat = {0};
    struct openai_reply *reply;

    int r = openai_read_options(service, request, CONVERSATION_KEYS "logprobs top_logprobs", &chat);
    r = r ?: read_logprobs(request, &chat);
    r = r ?: openai_read_conversation(request, &chat);
    r = r ?: openai_reply_new(service, request, &kind, &reply);
    if (r != 0)
        return r;
    reply->has_logprobs = chat.wants_logprobs;
    return completion_new(service, request, &chat, &events, reply, ret);
}

int openai_show_prompt(const struct service *service, struct api_request *request,
                       _unused_ struct answer **ret) {
    _cleanup_(chat_request_done) struct chat_request chat = {0};
    _cleanup_(chat_turn_done) struct chat_turn turn = {0};
    _cleanup_json_ cJSON *json = cJSON_CreateObject();

    int r = chat_request_init(&chat, service) ?: openai_read_conversation(request, &chat);
    r = r ?: chat_request_render(&chat, service, request, &turn);
    if (r < 0)
        return r;
    json_set_string(json, "prompt", buffer_string(&turn.prompt.text));
    return api_reply_json(request, json);
}
