/* POST /v1/messages and /v1/messages/count_tokens. A reply is a list of blocks: thinking, text or
 * one call each. */

#include <string.h>

#include "inference/server/anthropic/anthropic.h"
#include "inference/server/anthropic/request.h"
#include "inference/server/service/completion.h"

static const struct block_kind {
    const char *type, *delta_type, *delta_key;
} block_kinds[] = {
    [REPLY_REASONING] = {"thinking", "thinking_delta", "thinking"},
    [REPLY_CONTENT] = {"text", "text_delta", "text"},
    [REPLY_ARGUMENTS] = {"tool_use", "input_json_delta", "partial_json"},
};

struct anthropic_reply {
    struct api_request *request;
    const char *model_id;
    bool stream;
    cJSON *blocks;
    size_t n_blocks;

    cJSON *block; /* the last of `blocks` while it is open, and else NULL */
    enum reply_part part;
    struct buffer text; /* of that block, unless it is streamed */
};

static void reply_free(void *userdata) {
    struct anthropic_reply *reply = userdata;

    cJSON_Delete(reply->blocks);
    buffer_done(&reply->text);
    free(reply);
}

/* Streams an event, which may have one more member. Takes the item. */
static int send_event(const struct anthropic_reply *reply, const char *type, const char *key,
                      cJSON *item) {
    _cleanup_json_ cJSON *event = cJSON_CreateObject();

    json_set_string(event, "type", type);
    if (reply->block)
        json_set_u64(event, "index", reply->n_blocks - 1);
    if (key)
        json_set(event, key, item);
    return api_stream_json(reply->request, type, event);
}

/* Unlike OpenAI's counts, the input and the cached tokens add up to the prompt. */
static void add_usage(const struct completion_result *result, cJSON *json) {
    cJSON *usage = json_set_object(json, "usage");

    json_set_u64(usage, "input_tokens", result->n_prompt_tokens - result->generation.n_cached);
    json_set_u64(usage, "cache_creation_input_tokens", 0);
    json_set_u64(usage, "cache_read_input_tokens", result->generation.n_cached);
    json_set_u64(usage, "output_tokens", result->generation.n_generated);
}

static void add_stop(const struct completion_result *result, cJSON *json) {
    static const char *const reasons[] = {
        [COMPLETION_STOPPED] = "end_turn",
        [COMPLETION_CALLED_TOOLS] = "tool_use",
        [COMPLETION_CUT_SHORT] = "max_tokens",
    };
    const char *stop = result->end == COMPLETION_STOPPED ? result->generation.stop : NULL;

    json_set(json, "stop_reason",
             result->is_last ? cJSON_CreateString(stop ? "stop_sequence" : reasons[result->end])
                             : cJSON_CreateNull());
    json_set(json, "stop_sequence", stop ? cJSON_CreateString(stop) : cJSON_CreateNull());
}

/* Takes the blocks. */
static cJSON *make_message(const struct anthropic_reply *reply,
                           const struct completion_result *result, cJSON *blocks) {
    _cleanup_json_ cJSON *message = cJSON_CreateObject();
    char id[KEY_SIZE] = "";

    int r = completion_make_id("msg_", id);
    json_set_string(message, "id", id);
    json_set_string(message, "type", "message");
    json_set_string(message, "role", "assistant");
    json_set_string(message, "model", reply->model_id);
    json_set(message, "content", blocks);
    add_stop(result, message);
    add_usage(result, message);
    ignored_report(result->ignored, message);
    return r < 0 ? NULL : TAKE_PTR(message);
}

static int on_begin(const struct completion_result *result, void *userdata) {
    const struct anthropic_reply *reply = userdata;

    if (!reply->stream)
        return 0;
    return send_event(reply, "message_start", "message",
                      make_message(reply, result, cJSON_CreateArray()));
}

/* Arguments stay as the model spelled them. Those of a call that was cut short are no object. */
static void add_body(enum reply_part part, const char *text, cJSON *block) {
    _cleanup_json_ cJSON *parsed = NULL;

    if (part != REPLY_ARGUMENTS)
        json_set_string(block, block_kinds[part].type, text);
    else if (json_parse_object(text, strlen(text), &parsed) < 0)
        (void)json_set_object(block, "input");
    else
        json_set(block, "input", cJSON_CreateRaw(text));
}

static int close_block(struct anthropic_reply *reply) {
    int r = 0;

    if (reply->block && reply->stream)
        r = send_event(reply, "content_block_stop", NULL, NULL);
    else if (reply->block)
        add_body(reply->part, buffer_string(&reply->text), reply->block);
    reply->block = NULL;
    buffer_truncate(&reply->text, 0);
    return r;
}

static int open_block(struct anthropic_reply *reply, enum reply_part part, const char *tool_name) {
    char id[KEY_SIZE];

    int r = close_block(reply) ?: completion_make_id("toolu_", id);
    if (r < 0)
        return r;

    reply->part = part;
    reply->n_blocks++;
    reply->block = json_set_object(reply->blocks, NULL);
    json_set_string(reply->block, "type", block_kinds[part].type);
    json_set_string(reply->block, "id", tool_name ? id : NULL);
    json_set_string(reply->block, "name", tool_name);
    json_set_string(reply->block, "signature", part == REPLY_REASONING ? "" : NULL);
    if (!reply->stream)
        return reply->block ? 0 : -ENOMEM;

    add_body(part, "", reply->block);
    return send_event(reply, "content_block_start", "content_block",
                      cJSON_Duplicate(reply->block, true));
}

static int on_text(enum reply_part part, const char *text, void *userdata) {
    struct anthropic_reply *reply = userdata;

    int r = reply->block && reply->part == part ? 0 : open_block(reply, part, NULL);
    if (r < 0)
        return r;
    if (!reply->stream) {
        buffer_puts(&reply->text, text);
        return buffer_status(&reply->text);
    }

    cJSON *delta = cJSON_CreateObject();
    json_set_string(delta, "type", block_kinds[part].delta_type);
    json_set_string(delta, block_kinds[part].delta_key, text);
    return send_event(reply, "content_block_delta", "delta", delta);
}

static int on_call(const char *name, void *userdata) {
    return open_block(userdata, REPLY_ARGUMENTS, name);
}

static int on_end(const struct completion_result *result, void *userdata) {
    struct anthropic_reply *reply = userdata;
    _cleanup_json_ cJSON *json = NULL;

    int r = close_block(reply);
    if (r < 0)
        return r;
    if (!reply->stream) {
        json = make_message(reply, result, TAKE_PTR(reply->blocks));
        return api_reply_json(reply->request, json);
    }

    json = cJSON_CreateObject();
    json_set_string(json, "type", "message_delta");
    add_stop(result, json_set_object(json, "delta"));
    add_usage(result, json);
    return api_stream_json(reply->request, "message_delta", json)
               ?: send_event(reply, "message_stop", NULL, NULL);
}

int anthropic_message(const struct service *service, struct api_request *request,
                      struct answer **ret) {
    static const struct completion_events events = {on_begin, on_text, on_call, .on_end = on_end,
                                                    .free = reply_free};
    static const struct json_field fields[] = {{"stream", JSON_FIELD_BOOL, 0, false}, {0}};
    _cleanup_(chat_request_done) struct chat_request chat = {0};
    bool stream = false;

    int r = anthropic_read_request(service, request, &chat)
                ?: api_request_read_fields(request, fields, &stream);
    if (r < 0)
        return r;

    struct anthropic_reply *reply = malloc(sizeof(*reply));
    if (!reply)
        return -ENOMEM;
    *reply = (struct anthropic_reply){request, service->model_id, stream, cJSON_CreateArray()};
    return completion_new(service, request, &chat, &events, reply, ret);
}

int anthropic_count_tokens(const struct service *service, struct api_request *request,
                           _unused_ struct answer **ret) {
    _cleanup_(chat_request_done) struct chat_request chat = {0};
    _cleanup_(chat_turn_done) struct chat_turn turn = {0};
    _cleanup_json_ cJSON *json = cJSON_CreateObject();

    int r = anthropic_read_request(service, request, &chat);
    r = r ?: chat_request_render(&chat, service, request, &turn);
    r = r ?: service_count(service, request, chat.parameter, &turn.prompt, &chat.prompt);
    if (r < 0)
        return r;
    json_set_u64(json, "input_tokens", chat.prompt.count);
    return api_reply_json(request, json);
}
