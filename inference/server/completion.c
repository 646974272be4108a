#include "inference/server/completion.h"

#include "inference/server/endpoints.h"

int completion_make_id(const char *prefix, char id[static KEY_SIZE]) {
    char digits[KEY_SIZE];

    int r = key_generate(digits);
    if (r < 0)
        return r;
    (void)snprintf(id, KEY_SIZE, "%s%.24s", prefix, digits);
    return 0;
}

int completion_begin(struct completion *completion, const char *id_prefix) {
    completion->created = time(NULL);
    return settings_read(completion->service, completion->request, &completion->settings)
               ?: completion_make_id(id_prefix, completion->id);
}

void completion_done(struct completion *completion) {
    settings_done(&completion->settings);
    tokens_done(&completion->prompt);
}

int completion_generate(struct completion *completion, const char *const *markers,
                        int (*on_text)(const char *text, void *userdata), void *userdata) {
    struct service *service = completion->service;
    _cleanup_(generation_done) struct generation generation;
    const struct generation_options options = {
        .tokenizer = service->tokenizer,
        .prompt = &completion->prompt,
        .sampling = completion->settings.sampling,
        .max_tokens = completion->settings.max_tokens,
        .ignore_eos = completion->settings.ignore_eos,
        .stops = completion->settings.stops,
        .markers = markers,
        .on_text = on_text,
        .userdata = userdata,
    };

    generation_init(&generation, &options);
    int r = request_run_task(service, completion->request, &generation.task);
    completion->result = generation.result;
    return r;
}

/* With no key it has no choice. */
static cJSON *envelope(const struct completion *completion, const char *key, cJSON *item,
                       const char *finish_reason) {
    cJSON *json = cJSON_CreateObject();

    json_set_string(json, "id", completion->id);
    json_set_string(json, "object", completion->object);
    json_set_int(json, "created", completion->created);
    json_set_string(json, "model", completion->service->model_id);
    cJSON *choices = json_set_array(json, "choices");
    if (key) {
        cJSON *choice = json_set_object(choices, NULL);
        json_set_int(choice, "index", 0);
        json_set(choice, key, item);
        json_set(choice, "logprobs", cJSON_CreateNull());
        json_set(choice, "finish_reason",
                 finish_reason ? cJSON_CreateString(finish_reason) : cJSON_CreateNull());
    }
    return json;
}

int completion_stream(struct completion *completion, const char *key, cJSON *item) {
    _cleanup_json_ cJSON *chunk = envelope(completion, key, item, NULL);
    return api_stream_json(completion->request, chunk);
}

static void add_usage(const struct completion *completion, cJSON *json) {
    const struct generation_result *result = &completion->result;
    cJSON *usage = json_set_object(json, "usage");

    json_set_u64(usage, "prompt_tokens", completion->prompt.count);
    json_set_u64(usage, "completion_tokens", result->n_generated);
    json_set_u64(usage, "total_tokens", completion->prompt.count + result->n_generated);
    json_set_u64(json_set_object(usage, "prompt_tokens_details"), "cached_tokens",
                 result->n_cached);
}

static double per_second(uint64_t count, usec_t usec) {
    return usec > 0 ? (double)count / usec_to_seconds(usec) : 0;
}

/* llama-server's extension, which llama-swap and Open WebUI show. */
static void add_timings(const struct completion *completion, cJSON *json) {
    const struct generation_result *result = &completion->result;
    size_t n_evaluated = completion->prompt.count - result->n_cached;
    cJSON *timings = json_set_object(json, "timings");

    json_set_u64(timings, "cache_n", result->n_cached);
    json_set_u64(timings, "prompt_n", n_evaluated);
    json_set_double(timings, "prompt_ms", (double)result->prompt_usec / USEC_PER_MSEC);
    json_set_double(timings, "prompt_per_second", per_second(n_evaluated, result->prompt_usec));
    json_set_u64(timings, "predicted_n", result->n_generated);
    json_set_double(timings, "predicted_ms", (double)result->generation_usec / USEC_PER_MSEC);
    /* The first token came with the prompt. */
    json_set_double(timings, "predicted_per_second",
                    per_second(saturating_sub(result->n_generated, 1), result->generation_usec));
}

static int stream_usage(struct completion *completion) {
    _cleanup_json_ cJSON *chunk = envelope(completion, NULL, NULL, NULL);

    add_usage(completion, chunk);
    add_timings(completion, chunk);
    return api_stream_json(completion->request, chunk);
}

int completion_finish(struct completion *completion, const char *key, cJSON *item,
                      const char *reason) {
    _cleanup_json_ cJSON *json =
        envelope(completion, key, item, completion->result.cut_short ? "length" : reason);

    add_timings(completion, json);
    if (!completion->settings.stream) {
        add_usage(completion, json);
        return api_reply_json(completion->request, json);
    }

    int r = api_stream_json(completion->request, json);
    if (r == 0 && completion->settings.include_usage)
        r = stream_usage(completion);
    return r ?: api_stream(completion->request, "[DONE]");
}
