#include "gateway/ollama/reply.h"

#include "common/array.h"
#include "common/text.h"

#define NSEC_PER_USEC 1000
#define TOOL_CALLS_MAX 1024

/* OpenAI streams a call in pieces, and Ollama sends it whole. */
struct joined_call {
    struct buffer id, name, arguments;
};

struct ollama_relay {
    struct relay base;
    enum ollama_route route;
    char *model;
    bool unloads;

    usec_t began_usec, first_token_usec;
    struct joined_call *calls;
    size_t n_calls;
    const char *done_reason; /* NULL until the engine has given one */
    cJSON *usage, *timings;
};

static struct ollama_relay *relay_of(struct relay *base) {
    return CONTAINER_OF(base, struct ollama_relay, base);
}

/* Reading the engine's reply */

static int join_calls(struct ollama_relay *relay, const cJSON *pieces) {
    const cJSON *piece;

    cJSON_ArrayForEach(piece, pieces) {
        const cJSON *function = json_get(piece, "function");
        size_t index = json_get_u64(piece, "index", relay->n_calls);

        index = MIN(index, relay->n_calls);
        if (index == TOOL_CALLS_MAX ||
            (index == relay->n_calls &&
             ARRAY_APPEND(relay->calls, relay->n_calls, (struct joined_call){0}) < 0))
            return -ENOMEM;

        struct joined_call *call = &relay->calls[index];
        if (call->id.size == 0)
            buffer_puts(&call->id, json_get_string(piece, "id", ""));
        if (call->name.size == 0)
            buffer_puts(&call->name, json_get_string(function, "name", ""));
        buffer_puts(&call->arguments, json_get_string(function, "arguments", ""));
    }
    return 0;
}

static void keep_member(cJSON **kept, const cJSON *value) {
    if (!value)
        return;
    cJSON_Delete(*kept);
    *kept = cJSON_Duplicate(value, true);
}

struct reply_text {
    const char *content, *thinking;
};

/* Takes a whole reply or one chunk of a stream. */
static int read_choice(struct ollama_relay *relay, const cJSON *json, struct reply_text *ret) {
    const cJSON *choice = cJSON_GetArrayItem(json_get(json, "choices"), 0);
    const cJSON *message = json_get(choice, "delta") ?: json_get(choice, "message");
    const char *reason = json_get_string(choice, "finish_reason", NULL);

    *ret = (struct reply_text){
        json_get_string(message, "content", json_get_string(choice, "text", "")),
        json_get_string(message, "reasoning_content", json_get_string(message, "reasoning", "")),
    };
    if (reason)
        relay->done_reason = streq(reason, "length") ? "length" : "stop";
    keep_member(&relay->usage, json_get(json, "usage"));
    keep_member(&relay->timings, json_get(json, "timings"));
    return join_calls(relay, json_get(message, "tool_calls"));
}

/* Writing Ollama's */

static cJSON *new_line(const struct ollama_relay *relay, struct reply_text text, bool done) {
    cJSON *line = cJSON_CreateObject(), *holder = line;

    json_set_string(line, "model", relay->model);
    json_set_string(line, "created_at", FORMAT_TIMESTAMP(now_usec(CLOCK_REALTIME)));
    if (relay->route == OLLAMA_CHAT) {
        holder = json_set_object(line, "message");
        json_set_string(holder, "role", "assistant");
    }
    json_set_string(holder, relay->route == OLLAMA_CHAT ? "content" : "response",
                    text.content ?: "");
    json_set_string(holder, "thinking", isempty(text.thinking) ? NULL : text.thinking);
    json_set_bool(line, "done", done);
    return line;
}

/* Ollama's arguments are an object, so a call that was cut short cannot be passed on. */
static int add_calls(const struct ollama_relay *relay, struct api_request *request, cJSON *line) {
    cJSON *list =
        relay->n_calls > 0 ? json_set_array(json_get(line, "message"), "tool_calls") : NULL;

    for (size_t i = 0; i < relay->n_calls; i++) {
        const struct joined_call *call = &relay->calls[i];
        const char *text = call->arguments.size > 0 ? call->arguments.data : "{}";
        cJSON *arguments = NULL;

        if (json_parse_object(text, strlen(text), &arguments) < 0)
            return api_reply_error(
                request, HTTP_INTERNAL_ERROR, NULL, NULL,
                "the model's call of %s has arguments that are not a JSON object: %s",
                buffer_string(&call->name), text);

        cJSON *out = json_set_object(list, NULL);
        json_set_string(out, "id", call->id.size > 0 ? call->id.data : NULL);
        out = json_set_object(out, "function");
        json_set_u64(out, "index", i);
        json_set_string(out, "name", buffer_string(&call->name));
        json_set(out, "arguments", arguments);
    }
    return 0;
}

static void set_duration(cJSON *line, const char *key, const cJSON *timings, const char *msec_key,
                         usec_t measured_usec) {
    double msec = json_get_double(timings, msec_key, -1);

    json_set_u64(line, key,
                 (msec >= 0 && msec < 1e9 ? (usec_t)(msec * USEC_PER_MSEC) : measured_usec) *
                     NSEC_PER_USEC);
}

static void set_count(cJSON *line, const char *key, uint64_t count) {
    if (count != UINT64_MAX)
        json_set_u64(line, key, count);
}

/* The engine's own timings are used where it gives them, and the gateway's clock where not. */
static void add_figures(const struct ollama_relay *relay, cJSON *line) {
    usec_t now = now_usec(CLOCK_MONOTONIC), sent_usec = relay->began_usec + relay->base.waited_usec;
    usec_t first_token_usec = relay->first_token_usec ?: sent_usec;

    json_set_u64(line, "total_duration", (now - relay->began_usec) * NSEC_PER_USEC);
    json_set_u64(line, "load_duration", relay->base.waited_usec * NSEC_PER_USEC);
    set_count(line, "prompt_eval_count",
              json_get_u64(relay->usage, "prompt_tokens",
                           json_get_u64(relay->timings, "prompt_n", UINT64_MAX)));
    if (relay->route == OLLAMA_EMBED)
        return;
    set_duration(line, "prompt_eval_duration", relay->timings, "prompt_ms",
                 saturating_sub(first_token_usec, sent_usec));
    set_count(line, "eval_count",
              json_get_u64(relay->usage, "completion_tokens",
                           json_get_u64(relay->timings, "predicted_n", UINT64_MAX)));
    set_duration(line, "eval_duration", relay->timings, "predicted_ms",
                 saturating_sub(now, first_token_usec));
}

static cJSON *new_last_line(const struct ollama_relay *relay, struct reply_text text) {
    cJSON *line = new_line(relay, text, true);

    json_set_string(line, "done_reason", relay->done_reason ?: "stop");
    add_figures(relay, line);
    return line;
}

static int beat(struct relay *base, struct api_request *request) {
    _cleanup_json_ cJSON *line = new_line(relay_of(base), (struct reply_text){0}, false);

    return api_stream_json(request, NULL, line);
}

static int take_event(struct relay *base, struct api_request *request, const char *event,
                      size_t size) {
    struct ollama_relay *relay = relay_of(base);
    _cleanup_json_ cJSON *chunk = event_parse(event, size);
    struct reply_text text;

    if (request->failed)
        return 0;
    if (json_get(chunk, "error")) {
        (void)relay_error(request, HTTP_INTERNAL_ERROR, chunk, NULL);
        return 0;
    }
    if (!chunk && memmem(event, size, "[DONE]", strlen("[DONE]")))
        relay->done_reason = relay->done_reason ?: "stop";

    int r = read_choice(relay, chunk, &text);
    if (r < 0 || (!*text.content && !*text.thinking))
        return r;
    relay->first_token_usec = relay->first_token_usec ?: now_usec(CLOCK_MONOTONIC);

    _cleanup_json_ cJSON *line = new_line(relay, text, false);
    return api_stream_json(request, NULL, line);
}

static int end_events(struct relay *base, struct api_request *request) {
    const struct ollama_relay *relay = relay_of(base);
    int r = 0;

    if (request->failed)
        return 0;
    if (!relay->done_reason)
        return -EPIPE;
    if (relay->n_calls > 0) {
        _cleanup_json_ cJSON *calls = new_line(relay, (struct reply_text){0}, false);
        r = add_calls(relay, request, calls) ?: api_stream_json(request, NULL, calls);
    }

    _cleanup_json_ cJSON *line = new_last_line(relay, (struct reply_text){0});
    return r ?: api_stream_json(request, NULL, line);
}

static int reply_embeddings(struct ollama_relay *relay, struct api_request *request,
                            const cJSON *document) {
    const cJSON *data = json_get(document, "data"), *item;
    _cleanup_json_ cJSON *reply = cJSON_CreateObject();

    if (relay->route == OLLAMA_EMBEDDINGS) {
        item = json_get(cJSON_GetArrayItem(data, 0), "embedding");
        json_set(reply, "embedding",
                 item ? cJSON_CreateArrayReference(item->child) : cJSON_CreateArray());
        return api_reply_json(request, reply);
    }

    json_set_string(reply, "model", relay->model);
    cJSON *embeddings = json_set_array(reply, "embeddings");
    cJSON_ArrayForEach(item, data)
        json_set(embeddings, NULL,
                 cJSON_CreateArrayReference(cJSON_GetArrayItem(json_get(item, "embedding"), 0)));
    keep_member(&relay->usage, json_get(document, "usage"));
    add_figures(relay, reply);
    return api_reply_json(request, reply);
}

static int take_document(struct relay *base, struct api_request *request, const cJSON *document) {
    struct ollama_relay *relay = relay_of(base);
    struct reply_text text;

    if (relay->route == OLLAMA_EMBED || relay->route == OLLAMA_EMBEDDINGS)
        return reply_embeddings(relay, request, document);
    if (!document)
        relay->done_reason = relay->unloads ? "unload" : "load";

    int r = read_choice(relay, document, &text);
    _cleanup_json_ cJSON *line = new_last_line(relay, text);
    r = r ?: add_calls(relay, request, line);
    if (r < 0)
        return r;
    return request->streaming ? api_stream_json(request, NULL, line)
                              : api_reply_json(request, line);
}

static void done(struct relay *base) {
    struct ollama_relay *relay = relay_of(base);

    for (size_t i = 0; i < relay->n_calls; i++) {
        buffer_done(&relay->calls[i].id);
        buffer_done(&relay->calls[i].name);
        buffer_done(&relay->calls[i].arguments);
    }
    free(relay->calls);
    free(relay->model);
    cJSON_Delete(relay->usage);
    cJSON_Delete(relay->timings);
}

struct relay *ollama_relay_new(enum ollama_route route, const char *model, bool unloads) {
    static const struct relay_kind kind = {beat, take_event, end_events, take_document, done};
    struct relay *base = relay_new(&kind, sizeof(struct ollama_relay));

    if (base)
        *relay_of(base) = (struct ollama_relay){
            .base = *base,
            .route = route,
            .model = strdup(model),
            .unloads = unloads,
            .began_usec = now_usec(CLOCK_MONOTONIC),
        };
    return base;
}
