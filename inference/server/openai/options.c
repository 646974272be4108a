#include "inference/server/openai/options.h"

#include <limits.h>
#include <math.h>

#include "common/array.h"
#include "common/text.h"

#define STOP_MAX_BYTES 1024
#define BIAS_MAX 100

/* Options that OpenAI, llama-server, vLLM or Ollama would act on and this server cannot. Each is
 * refused unless it is empty or has its neutral value, which by default is false or zero. Keys that
 * are in no table are ignored. */
static const struct {
    const char *key;
    const char *neutral; /* JSON */
} unsupported[] = {
    {"n", "1"},
    {"best_of", "1"},
    {"echo", NULL},
    {"suffix", NULL},
    {"logprobs", NULL},
    {"top_logprobs", NULL},
    {"response_format", "{\"type\":\"text\"}"},
    {"functions", NULL},
    {"modalities", "[\"text\"]"},
    {"audio", NULL},
    {"verbosity", "\"medium\""},
    {"web_search_options", NULL},

    {"grammar", NULL},
    {"json_schema", NULL},
    {"lora", NULL},
    {"n_cmpl", "1"},
    {"n_indent", NULL},
    {"n_probs", NULL},
    {"samplers", NULL},
    {"mirostat", NULL},
    {"typical_p", "1"},
    {"tfs_z", "1"},
    {"top_a", NULL},
    {"top_n_sigma", "-1"},
    {"dynatemp_range", NULL},
    {"dry_multiplier", NULL},
    {"xtc_probability", NULL},
    {"adaptive_target", "-1"},
    {"reasoning_budget_tokens", "-1"},
    {"thinking_budget_tokens", "-1"},

    {"min_tokens", NULL},
    {"stop_token_ids", NULL},
    {"include_stop_str_in_output", NULL},
    {"allowed_token_ids", NULL},
    {"bad_words", NULL},
    {"use_beam_search", NULL},
    {"prompt_logprobs", NULL},
    {"truncate_prompt_tokens", NULL},
    {"chat_template", NULL},
    {"documents", NULL},
    {"add_generation_prompt", "true"},
    {"continue_final_message", NULL},
    {"skip_special_tokens", "true"},
    {"structured_outputs", NULL},
    {"guided_choice", NULL},
    {"guided_grammar", NULL},
    {"guided_json", NULL},
    {"guided_regex", NULL},

    {"format", NULL},
};

/* Whether each member of `object` is null or is the same in `allowed`. Clients in typed languages
 * write null for the members that were not set. */
static bool sets_only(const cJSON *object, const cJSON *allowed) {
    const cJSON *member;

    cJSON_ArrayForEach(member, object)
        if (!cJSON_IsNull(member) &&
            !cJSON_Compare(member, json_get(allowed, member->string), true))
            return false;
    return true;
}

static bool is_neutral(const cJSON *value, const char *neutral_text) {
    if ((cJSON_IsString(value) && isempty(value->valuestring)) ||
        (cJSON_IsArray(value) && !value->child))
        return true;
    if (!neutral_text)
        return cJSON_IsFalse(value) || (cJSON_IsNumber(value) && value->valuedouble == 0);

    _cleanup_json_ cJSON *neutral = cJSON_Parse(neutral_text);
    if (cJSON_IsObject(value) && cJSON_IsObject(neutral))
        return sets_only(value, neutral);
    return cJSON_Compare(value, neutral, true);
}

static int refuse_unsupported(struct api_request *request) {
    for (size_t i = 0; i < ELEMENTSOF(unsupported); i++) {
        const char *key = unsupported[i].key, *neutral = unsupported[i].neutral;
        const cJSON *value = json_get(request->json, key);

        if (value && !is_neutral(value, neutral))
            return api_reject_unsupported(request, key, "%s is not supported%s%s", key,
                                          neutral ? ", other than " : "", neutral ?: "");
    }
    return 0;
}

#define MEMBER(name) offsetof(struct chat_request, name)

static const struct ranged {
    const char *key;
    size_t offset;
    double min, max;
} ranged[] = {
    {"temperature", MEMBER(sampling.temperature), 0, 100},
    {"top_p", MEMBER(sampling.top_p), 0, 1},
    {"min_p", MEMBER(sampling.min_p), 0, 1},
    {"repetition_penalty", MEMBER(sampling.repeat_penalty), 0.01, 100},
    {"repeat_penalty", MEMBER(sampling.repeat_penalty), 0.01, 100},
    {"presence_penalty", MEMBER(sampling.presence_penalty), -2, 2},
    {"frequency_penalty", MEMBER(sampling.frequency_penalty), -2, 2},
};

static const struct json_field fields[] = {
    {"top_k", JSON_FIELD_INT, MEMBER(sampling.top_k), false},
    {"repeat_last_n", JSON_FIELD_INT, MEMBER(sampling.repeat_last_n), false},
    {"ignore_eos", JSON_FIELD_BOOL, MEMBER(ignore_eos), false},
    {0},
};

static int read_ranged(struct api_request *request, const struct ranged *row,
                       struct chat_request *chat) {
    double *member = (double *)((char *)chat + row->offset);

    if (!json_get(request->json, row->key))
        return 0;

    *member = json_get_double(request->json, row->key, NAN);
    if (*member >= row->min && *member <= row->max)
        return 0;
    return api_reject(request, row->key, "%s must be a number from %g to %g", row->key, row->min,
                      row->max);
}

static int read_max_tokens(struct api_request *request, struct chat_request *chat) {
    static const char *const keys[] = {"n_predict", "max_tokens", "max_completion_tokens"};

    for (size_t i = 0; i < ELEMENTSOF(keys); i++) {
        if (!json_get(request->json, keys[i]) || json_get_double(request->json, keys[i], 0) == -1)
            continue;

        uint64_t count = json_get_u64(request->json, keys[i], UINT64_MAX);
        if (count == UINT64_MAX)
            return api_reject(request, keys[i], "%s must be a whole number, or -1", keys[i]);
        chat->max_tokens = (int)MIN(count, INT_MAX);
    }
    return 0;
}

static int read_seed(struct api_request *request, struct chat_request *chat) {
    double seed =
        json_get(request->json, "seed") ? json_get_double(request->json, "seed", NAN) : -1;

    if (seed != trunc(seed))
        return api_reject(request, "seed", "seed must be an integer");
    if (seed != -1)
        memcpy(&chat->sampling.seed, &seed, sizeof(seed));
    return 0;
}

static int read_stops(struct api_request *request, struct chat_request *chat) {
    const cJSON *stop = json_get(request->json, "stop");
    bool several = cJSON_IsArray(stop);
    size_t count = 0;

    for (stop = several ? stop->child : stop; stop; stop = several ? stop->next : NULL) {
        if (!cJSON_IsString(stop) || strlen(stop->valuestring) > STOP_MAX_BYTES ||
            count == CHAT_STOPS_MAX)
            return api_reject(request, "stop", "stop must be up to %d strings of up to %d bytes",
                              CHAT_STOPS_MAX, STOP_MAX_BYTES);
        if (!isempty(stop->valuestring))
            chat->stops[count++] = stop->valuestring;
    }
    return 0;
}

static int read_biases(const struct service *service, struct api_request *request,
                       struct chat_request *chat) {
    const cJSON *biases = json_get(request->json, "logit_bias"), *bias;
    uint32_t n_vocabulary = model_info(service->model)->n_vocabulary;
    uint64_t token;

    if (biases && !cJSON_IsObject(biases) && !is_neutral(biases, NULL))
        return api_reject(request, "logit_bias", "logit_bias must be an object");

    cJSON_ArrayForEach(bias, biases) {
        if (parse_u64(bias->string, &token) < 0 || token >= n_vocabulary ||
            !(fabs(cJSON_GetNumberValue(bias)) <= BIAS_MAX))
            return api_reject(request, "logit_bias",
                              "logit_bias must map token ids below %u to numbers from %d to %d",
                              n_vocabulary, -BIAS_MAX, BIAS_MAX);
        if (ARRAY_APPEND(chat->biases, chat->sampling.n_biases,
                         (struct scored_token){(int32_t)token, (float)bias->valuedouble}) < 0)
            return -ENOMEM;
    }
    chat->sampling.biases = chat->biases;
    return 0;
}

int openai_read_options(const struct service *service, struct api_request *request,
                        struct chat_request *chat) {
    int r = chat_request_init(chat, service) ?: refuse_unsupported(request);

    r = r ?: api_request_read_fields(request, fields, chat);
    for (size_t i = 0; r == 0 && i < ELEMENTSOF(ranged); i++)
        r = read_ranged(request, &ranged[i], chat);
    r = r ?: read_max_tokens(request, chat);
    r = r ?: read_seed(request, chat);
    r = r ?: read_stops(request, chat);
    return r ?: read_biases(service, request, chat);
}
