#include "inference/server/openai/reply.h"

int openai_reply_new(const struct service *service, struct api_request *request,
                     const struct openai_reply_kind *kind, struct openai_reply **ret) {
    static const struct json_field fields[] = {
        {"stream", JSON_FIELD_BOOL, offsetof(struct openai_reply, stream), false},
        {0},
    };
    const cJSON *options = json_get(request->json, "stream_options");

    if (options && !cJSON_IsObject(options))
        return api_reject(request, "stream_options", "stream_options must be an object");

    _cleanup_free_ struct openai_reply *reply = malloc(sizeof(*reply));
    if (!reply)
        return -ENOMEM;
    *reply = (struct openai_reply){
        .request = request,
        .model_id = service->model_id,
        .created = time(NULL),
        .include_usage = json_get_bool(options, "include_usage"),
    };

    int r = api_request_read_fields(request, fields, reply)
                ?: completion_make_id(kind->id_prefix, reply->id);
    if (r < 0)
        return r;
    reply->object = reply->stream ? kind->chunk_object : kind->object;
    *ret = TAKE_PTR(reply);
    return 0;
}

void openai_reply_free(void *userdata) {
    struct openai_reply *reply = userdata;

    for (size_t i = 0; i < ELEMENTSOF(reply->parts); i++)
        buffer_done(&reply->parts[i]);
    cJSON_Delete(reply->calls);
    cJSON_Delete(reply->logprobs);
    cJSON_Delete(reply->choices);
    free(reply);
}

/* Takes the choices that have been added. */
static cJSON *envelope(struct openai_reply *reply) {
    cJSON *json = cJSON_CreateObject();

    json_set_string(json, "id", reply->id);
    json_set_string(json, "object", reply->object);
    json_set_int(json, "created", reply->created);
    json_set_string(json, "model", reply->model_id);
    json_set(json, "choices", TAKE_PTR(reply->choices) ?: cJSON_CreateArray());
    return json;
}

/* Takes the item, and the log-probabilities that have been collected. */
static int add_choice(struct openai_reply *reply, const char *key, cJSON *item,
                      const char *finish_reason) {
    reply->choices = reply->choices ?: cJSON_CreateArray();
    cJSON *choice = json_set_object(reply->choices, NULL);

    json_set_u64(choice, "index", reply->index);
    json_set(choice, key, item);
    if (reply->logprobs || (reply->has_logprobs && !reply->stream)) {
        cJSON *logprobs = json_set_object(choice, "logprobs");

        json_set(logprobs, "content", TAKE_PTR(reply->logprobs) ?: cJSON_CreateArray());
        json_set(logprobs, "refusal", cJSON_CreateNull());
    } else {
        json_set(choice, "logprobs", cJSON_CreateNull());
    }
    json_set(choice, "finish_reason",
             finish_reason ? cJSON_CreateString(finish_reason) : cJSON_CreateNull());
    return choice ? 0 : -ENOMEM;
}

int openai_reply_stream(struct openai_reply *reply, const char *key, cJSON *item) {
    int r = add_choice(reply, key, item, NULL);
    _cleanup_json_ cJSON *chunk = envelope(reply);

    return r ?: api_stream_json(reply->request, NULL, chunk);
}

static void add_usage(const struct completion_result *result, cJSON *json) {
    cJSON *usage = json_set_object(json, "usage");

    json_set_u64(usage, "prompt_tokens", result->n_prompt_tokens);
    json_set_u64(usage, "completion_tokens", result->generation.n_generated);
    json_set_u64(usage, "total_tokens", result->n_prompt_tokens + result->generation.n_generated);
    json_set_u64(json_set_object(usage, "prompt_tokens_details"), "cached_tokens",
                 result->generation.n_cached);
}

static double per_second(uint64_t count, usec_t usec) {
    return usec > 0 ? (double)count / usec_to_seconds(usec) : 0;
}

/* llama-server's extension, which llama-swap and Open WebUI show. */
static void add_timings(const struct completion_result *completion, cJSON *json) {
    const struct generation_result *result = &completion->generation;
    size_t n_evaluated = completion->n_prompt_tokens - result->n_cached;
    cJSON *timings = json_set_object(json, "timings");

    json_set_u64(timings, "cache_n", result->n_cached);
    json_set_u64(timings, "prompt_n", n_evaluated);
    json_set_double(timings, "prompt_ms", (double)result->prompt_usec / USEC_PER_MSEC);
    json_set_double(timings, "prompt_per_second", per_second(n_evaluated, result->prompt_usec));
    json_set_u64(timings, "draft_n", result->n_guessed);
    json_set_u64(timings, "draft_n_accepted", result->n_guessed_right);
    json_set_u64(timings, "predicted_n", result->n_generated);
    json_set_double(timings, "predicted_ms", (double)result->generation_usec / USEC_PER_MSEC);
    /* The time for the first token is counted with the prompt. */
    json_set_double(timings, "predicted_per_second",
                    per_second(saturating_sub(result->n_generated, 1), result->generation_usec));
}

static int stream_usage(struct openai_reply *reply, const struct completion_result *result) {
    _cleanup_json_ cJSON *chunk = envelope(reply);

    add_usage(result, chunk);
    add_timings(result, chunk);
    return api_stream_json(reply->request, NULL, chunk);
}

int openai_reply_finish(struct openai_reply *reply, const char *key, cJSON *item,
                        const struct completion_result *result) {
    static const char *const reasons[] = {
        [COMPLETION_STOPPED] = "stop",
        [COMPLETION_CALLED_TOOLS] = "tool_calls",
        [COMPLETION_CUT_SHORT] = "length",
    };

    int r = add_choice(reply, key, item, reasons[result->end]);
    reply->index++;
    reply->n_calls = 0;
    for (size_t i = 0; i < ELEMENTSOF(reply->parts); i++)
        buffer_truncate(&reply->parts[i], 0);
    if (r < 0 || (!reply->stream && !result->is_last))
        return r;

    _cleanup_json_ cJSON *json = envelope(reply);
    add_timings(result, json);
    ignored_report(result->ignored, json);
    if (!reply->stream) {
        add_usage(result, json);
        return api_reply_json(reply->request, json);
    }

    r = api_stream_json(reply->request, NULL, json);
    if (r < 0 || !result->is_last)
        return r;
    if (reply->include_usage)
        r = stream_usage(reply, result);
    return r ?: api_stream(reply->request, NULL, "[DONE]");
}
