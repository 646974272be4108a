/* POST /v1/responses. A reply is a list of items: reasoning, a message or one call each. */

#include "inference/server/responses/responses.h"

#include "common/text.h"
#include "inference/server/responses/request.h"
#include "inference/server/service/completion.h"

enum item_kind {
    ITEM_REASONING = REPLY_REASONING,
    ITEM_MESSAGE = REPLY_CONTENT,
    ITEM_FUNCTION_CALL = REPLY_ARGUMENTS,
    ITEM_CUSTOM_CALL,
};

static const struct {
    const char *type, *id_prefix;
    const char *stem;     /* of the events for its text */
    const char *text_key; /* in the last of those; a call's item has it too */
} item_kinds[] = {
    [ITEM_REASONING] = {"reasoning", "rs_", "reasoning_text", "text"},
    [ITEM_MESSAGE] = {"message", "msg_", "output_text", "text"},
    [ITEM_FUNCTION_CALL] = {"function_call", "fc_", "function_call_arguments", "arguments"},
    [ITEM_CUSTOM_CALL] = {"custom_tool_call", "ctc_", "custom_tool_call_input", "input"},
};

struct responses_reply {
    struct api_request *request;
    const struct tokenizer *tokenizer;
    const char *model_id;
    const cJSON *calls; /* from responses_read_request() */
    struct sampling sampling;
    bool stream;
    time_t created;
    size_t n_items, n_reasoning_tokens;
    cJSON *output;       /* the items that are done */
    cJSON *new_logprobs; /* for the next piece of a message; may be NULL */

    /* The open item. */
    bool is_open;
    enum item_kind kind;
    char item_id[KEY_SIZE], call_id[KEY_SIZE];
    const cJSON *call; /* a member of `calls` */
    struct buffer text;
    cJSON *logprobs;
};

static void reply_free(void *userdata) {
    struct responses_reply *reply = userdata;

    cJSON_Delete(reply->output);
    cJSON_Delete(reply->new_logprobs);
    cJSON_Delete(reply->logprobs);
    buffer_done(&reply->text);
    free(reply);
}

static bool has_parts(const struct responses_reply *reply) {
    return reply->kind == ITEM_REASONING || reply->kind == ITEM_MESSAGE;
}

static cJSON *copy_list(const cJSON *list) {
    return list ? cJSON_Duplicate(list, true) : cJSON_CreateArray();
}

/* Events */

/* Streams the event "response.STEM.STEP", with one more member. Takes the event and the item. */
static int send_event(struct responses_reply *reply, const char *stem, const char *step,
                      cJSON *event, const char *key, cJSON *item) {
    _cleanup_json_ cJSON *owned = event;
    char type[64];

    (void)snprintf(type, sizeof(type), "response.%s%s%s", stem, step ? "." : "", step ?: "");
    json_set_string(owned, "type", type);
    json_set_u64(owned, "sequence_number", reply->request->position.n_events++);
    json_set(owned, key, item);
    return reply->stream ? api_stream_json(reply->request, type, owned) : 0;
}

static cJSON *item_event(const struct responses_reply *reply) {
    cJSON *event = cJSON_CreateObject();

    json_set_u64(event, "output_index", reply->n_items);
    return event;
}

static cJSON *text_event(const struct responses_reply *reply) {
    cJSON *event = item_event(reply);

    json_set_string(event, "item_id", reply->item_id);
    if (has_parts(reply))
        json_set_int(event, "content_index", 0);
    return event;
}

/* Items */

static cJSON *make_part(const struct responses_reply *reply) {
    cJSON *part = cJSON_CreateObject();

    json_set_string(part, "type", item_kinds[reply->kind].stem);
    json_set_string(part, "text", buffer_string(&reply->text));
    if (reply->kind == ITEM_MESSAGE) {
        (void)json_set_array(part, "annotations");
        json_set(part, "logprobs", copy_list(reply->logprobs));
    }
    return part;
}

static cJSON *make_item(const struct responses_reply *reply, const char *status) {
    cJSON *item = cJSON_CreateObject();

    json_set_string(item, "id", reply->item_id);
    json_set_string(item, "type", item_kinds[reply->kind].type);
    json_set_string(item, "status", status);
    if (!has_parts(reply)) {
        json_set_string(item, "call_id", reply->call_id);
        json_set_string(item, "name", json_get_string(reply->call, "name", NULL));
        json_set_string(item, "namespace", json_get_string(reply->call, "namespace", NULL));
        json_set_string(item, item_kinds[reply->kind].text_key, buffer_string(&reply->text));
        return item;
    }

    if (reply->kind == ITEM_MESSAGE)
        json_set_string(item, "role", "assistant");
    else
        (void)json_set_array(item, "summary");
    cJSON *content = json_set_array(item, "content");
    if (reply->text.size > 0)
        json_set(content, NULL, make_part(reply));
    return item;
}

static int send_delta(struct responses_reply *reply, const char *text) {
    _cleanup_json_ cJSON *logprobs = TAKE_PTR(reply->new_logprobs);
    cJSON *event = text_event(reply);

    if (reply->kind == ITEM_MESSAGE)
        json_set(event, "logprobs", copy_list(logprobs));
    while (logprobs && logprobs->child) {
        reply->logprobs = reply->logprobs ?: cJSON_CreateArray();
        json_set(reply->logprobs, NULL, cJSON_DetachItemViaPointer(logprobs, logprobs->child));
    }
    return send_event(reply, item_kinds[reply->kind].stem, "delta", event, "delta",
                      cJSON_CreateString(text));
}

/* The model wrote a custom tool's text as the one string in a function's arguments. */
static int unwrap_custom_input(struct responses_reply *reply) {
    _cleanup_json_ cJSON *arguments = cJSON_Parse(buffer_string(&reply->text));

    buffer_truncate(&reply->text, 0);
    buffer_puts(&reply->text, json_get_string(arguments, CUSTOM_INPUT, ""));
    return buffer_status(&reply->text) ?: send_delta(reply, reply->text.data);
}

/* The reply tells thinking apart as text, so its tokens are counted from that. */
static int count_reasoning(struct responses_reply *reply) {
    _cleanup_tokens_ struct tokens tokens = {0};

    int r = tokenizer_encode(reply->tokenizer, reply->text.data, reply->text.size, &tokens);
    reply->n_reasoning_tokens += tokens.count;
    return r;
}

static int close_item(struct responses_reply *reply, const char *status) {
    if (!reply->is_open)
        return 0;

    int r = reply->kind == ITEM_CUSTOM_CALL ? unwrap_custom_input(reply)
            : reply->kind == ITEM_REASONING ? count_reasoning(reply)
                                            : 0;
    if (r < 0)
        return r;

    cJSON *event = text_event(reply);
    if (reply->kind == ITEM_MESSAGE)
        json_set(event, "logprobs", copy_list(reply->logprobs));
    if (reply->kind == ITEM_FUNCTION_CALL)
        json_set_string(event, "name", json_get_string(reply->call, "name", NULL));
    r = send_event(reply, item_kinds[reply->kind].stem, "done", event,
                   item_kinds[reply->kind].text_key,
                   cJSON_CreateString(buffer_string(&reply->text)));
    if (r == 0 && has_parts(reply))
        r = send_event(reply, "content_part", "done", text_event(reply), "part", make_part(reply));
    r = r
            ?: send_event(reply, "output_item", "done", item_event(reply), "item",
                          make_item(reply, status));

    json_set(reply->output, NULL, make_item(reply, status));
    reply->n_items++;
    reply->is_open = false;
    buffer_truncate(&reply->text, 0);
    cJSON_Delete(TAKE_PTR(reply->logprobs));
    return r;
}

static int open_item(struct responses_reply *reply, enum item_kind kind, const cJSON *call) {
    int r = close_item(reply, "completed")
                ?: completion_make_id(item_kinds[kind].id_prefix, reply->item_id)
                ?: completion_make_id("call_", reply->call_id);
    if (r < 0)
        return r;

    reply->is_open = true;
    reply->kind = kind;
    reply->call = call;
    r = send_event(reply, "output_item", "added", item_event(reply), "item",
                   make_item(reply, "in_progress"));
    if (r == 0 && has_parts(reply))
        r = send_event(reply, "content_part", "added", text_event(reply), "part", make_part(reply));
    return r;
}

/* The response */

static void add_usage(const struct responses_reply *reply, const struct completion_result *result,
                      cJSON *json) {
    size_t n_output = result->generation.n_generated;
    cJSON *usage = json_set_object(json, "usage");

    json_set_u64(usage, "input_tokens", result->n_prompt_tokens);
    cJSON *details = json_set_object(usage, "input_tokens_details");
    json_set_u64(details, "cached_tokens", result->generation.n_cached);
    json_set_u64(details, "cache_write_tokens", 0);
    json_set_u64(usage, "output_tokens", n_output);
    json_set_u64(json_set_object(usage, "output_tokens_details"), "reasoning_tokens",
                 MIN(reply->n_reasoning_tokens, n_output));
    json_set_u64(usage, "total_tokens", result->n_prompt_tokens + n_output);
}

/* In a response, a function always has these two members. */
static void echo_tools(const cJSON *tools, cJSON *json) {
    cJSON *echoes = json_set_array(json, "tools");
    const cJSON *tool, *member;

    cJSON_ArrayForEach(tool, tools) {
        cJSON *echo = json_set_object(echoes, NULL);

        cJSON_ArrayForEach(member, tool)
            json_borrow(echo, member->string, member);
        if (!streq(json_get_string(tool, "type", ""), "function"))
            continue;
        if (!cJSON_GetObjectItemCaseSensitive(tool, "strict"))
            json_set_bool(echo, "strict", false);
        if (!cJSON_GetObjectItemCaseSensitive(tool, "parameters"))
            json_set(echo, "parameters", cJSON_CreateNull());
    }
}

/* A response repeats these members of its request. */
static void add_echoes(const cJSON *body, cJSON *json) {
    static const char *const echoes[][2] = {
        {"instructions", "null"},
        {"max_output_tokens", "null"},
        {"metadata", "{}"},
        {"tool_choice", "\"auto\""},
        {"parallel_tool_calls", "true"},
        {"reasoning", "null"},
        {"text", "{\"format\":{\"type\":\"text\"}}"},
    };

    for (size_t i = 0; i < ELEMENTSOF(echoes); i++) {
        const cJSON *given = json_get(body, echoes[i][0]);

        if (given)
            json_borrow(json, echoes[i][0], given);
        else
            json_set(json, echoes[i][0], cJSON_CreateRaw(echoes[i][1]));
    }
}

static const char *status_of(const struct completion_result *result) {
    if (!result->is_last)
        return "in_progress";
    return result->end == COMPLETION_CUT_SHORT ? "incomplete" : "completed";
}

static cJSON *make_response(const struct responses_reply *reply,
                            const struct completion_result *result) {
    cJSON *json = cJSON_CreateObject();

    json_set_string(json, "id", reply->request->position.reply_id);
    json_set_string(json, "object", "response");
    json_set_int(json, "created_at", reply->created);
    json_set_string(json, "model", reply->model_id);
    json_set_string(json, "status", status_of(result));
    json_set(json, "error", cJSON_CreateNull());
    json_set(json, "incomplete_details",
             cJSON_CreateRaw(result->end == COMPLETION_CUT_SHORT
                                 ? "{\"reason\":\"max_output_tokens\"}"
                                 : "null"));
    json_set(json, "output", copy_list(reply->output));
    json_set_double(json, "temperature", reply->sampling.temperature);
    json_set_double(json, "top_p", reply->sampling.top_p);
    json_set_bool(json, "store", false);
    add_echoes(reply->request->json, json);
    echo_tools(json_get(reply->request->json, "tools"), json);
    ignored_report(result->ignored, json);
    if (result->is_last)
        add_usage(reply, result, json);
    return json;
}

static int send_response(struct responses_reply *reply, const char *stem,
                         const struct completion_result *result) {
    return send_event(reply, stem, NULL, cJSON_CreateObject(), "response",
                      make_response(reply, result));
}

/* This is also the sign of life, because Codex counts only events as one. */
static int announce(const struct completion_result *result, void *userdata) {
    struct responses_reply *reply = userdata;

    int r = reply->request->position.n_events == 0 ? send_response(reply, "created", result) : 0;
    return r ?: send_response(reply, "in_progress", result);
}

static int on_text(enum reply_part part, const char *text, void *userdata) {
    struct responses_reply *reply = userdata;
    enum item_kind kind = (enum item_kind)part;

    bool goes_on = part == REPLY_ARGUMENTS || (reply->is_open && reply->kind == kind);
    int r = goes_on ? 0 : open_item(reply, kind, NULL);
    if (r < 0)
        return r;

    buffer_puts(&reply->text, text);
    return buffer_status(&reply->text)
               ?: reply->kind == ITEM_CUSTOM_CALL ? 0
                                                  : send_delta(reply, text);
}

static int on_call(const char *name, void *userdata) {
    struct responses_reply *reply = userdata;
    const cJSON *call = json_get(reply->calls, name);
    bool is_custom = streq(json_get_string(call, "type", ""), item_kinds[ITEM_CUSTOM_CALL].type);

    return open_item(reply, is_custom ? ITEM_CUSTOM_CALL : ITEM_FUNCTION_CALL, call);
}

static int on_logprobs(cJSON *list, void *userdata) {
    struct responses_reply *reply = userdata;

    cJSON_Delete(reply->new_logprobs);
    reply->new_logprobs = list;
    return 0;
}

static int on_end(const struct completion_result *result, void *userdata) {
    struct responses_reply *reply = userdata;

    int r = close_item(reply, status_of(result));
    if (r < 0 || reply->stream)
        return r ?: send_response(reply, status_of(result), result);

    _cleanup_json_ cJSON *json = make_response(reply, result);
    return api_reply_json(reply->request, json);
}

int responses_create(const struct service *service, struct api_request *request,
                     struct answer **ret) {
    static const struct completion_events events = {announce, on_text,    on_call, on_logprobs,
                                                    on_end,   reply_free, announce};
    static const struct json_field fields[] = {
        {"stream", JSON_FIELD_BOOL, offsetof(struct responses_reply, stream), false},
        {0},
    };
    _cleanup_(chat_request_done) struct chat_request chat = {0};
    _cleanup_free_ struct responses_reply *reply = malloc(sizeof(*reply));
    if (!reply)
        return -ENOMEM;

    *reply = (struct responses_reply){request, service->tokenizer, service->model_id,
                                      .created = time(NULL)};
    int r = responses_read_request(service, request, &chat, &reply->calls);
    r = r ?: api_request_read_fields(request, fields, reply);
    r = r ?: completion_make_id("resp_", request->position.reply_id);
    if (r < 0)
        return r;

    reply->sampling = chat.sampling;
    reply->output = cJSON_CreateArray();
    return completion_new(service, request, &chat, &events, TAKE_PTR(reply), ret);
}
