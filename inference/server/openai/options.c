#include "inference/server/openai/options.h"

#include <math.h>

#include "common/array.h"
#include "common/text.h"

#define BIAS_MAX 100

/* Options that OpenAI, llama-server, vLLM or Ollama would act on and this server cannot. Each is
 * refused unless it is empty or has its neutral value, which by default is false or zero. */
static const struct {
    const char *key;
    const char *neutral; /* JSON */
} unsupported[] = {
    {"best_of", "1"},
    {"echo", NULL},
    {"suffix", NULL},
    {"functions", NULL},
    {"modalities", "[\"text\"]"},
    {"audio", NULL},
    {"moderation", NULL},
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
    {"skip_special_tokens", "true"},
    {"structured_outputs", NULL},
    {"guided_choice", NULL},
    {"guided_grammar", NULL},
    {"guided_json", NULL},
    {"guided_regex", NULL},

    {"format", NULL},
};

static bool is_neutral(const cJSON *value, const char *neutral_text) {
    if ((cJSON_IsString(value) && isempty(value->valuestring)) ||
        (cJSON_IsArray(value) && !value->child))
        return true;
    if (!neutral_text)
        return cJSON_IsFalse(value) || (cJSON_IsNumber(value) && value->valuedouble == 0);

    _cleanup_json_ cJSON *neutral = cJSON_Parse(neutral_text);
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

static int read_fields(struct api_request *request, struct chat_request *chat) {
    static const struct json_field fields[] = {
        {"n", JSON_FIELD_INT, offsetof(struct chat_request, n_choices), false},
        {"ignore_eos", JSON_FIELD_BOOL, offsetof(struct chat_request, ignore_eos), false},
        {0},
    };

    int r = api_request_read_fields(request, fields, chat);
    if (r == 0 && (chat->n_choices < 1 || chat->n_choices > CHAT_CHOICES_MAX))
        return api_reject(request, "n", "n must be from 1 to %d", CHAT_CHOICES_MAX);
    return r;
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

static int note_ignored(const cJSON *body, const char *route_keys, struct chat_request *chat) {
    _cleanup_buffer_ struct buffer known = {0};

    buffer_printf(&known,
                  CHAT_COMMON_KEYS "n ignore_eos n_predict max_tokens max_completion_tokens stop "
                                   "response_format logit_bias stream_options %s%s",
                  cJSON_IsFalse(json_get(body, "store")) ? "store " : "", route_keys);
    for (size_t i = 0; i < ELEMENTSOF(unsupported); i++)
        buffer_printf(&known, " %s", unsupported[i].key);
    ignored_add_unknown(chat->ignored, "", body, buffer_string(&known));
    ignored_add_unknown(chat->ignored, "stream_options.", json_get(body, "stream_options"),
                        "include_usage");
    return buffer_status(&known);
}

int openai_read_options(const struct service *service, struct api_request *request,
                        const char *route_keys, struct chat_request *chat) {
    static const char *const limits[] = {"n_predict", "max_tokens", "max_completion_tokens"};
    int r = chat_request_init(chat, service) ?: refuse_unsupported(request);

    r = r ?: note_ignored(request->json, route_keys, chat);
    r = r ?: read_fields(request, chat);
    r = r ?: chat_request_read_sampling(chat, request);
    for (size_t i = 0; r == 0 && i < ELEMENTSOF(limits); i++)
        r = chat_request_read_max_tokens(chat, request, limits[i]);
    r = r ?: chat_request_read_stops(chat, request, "stop");
    r = r
            ?: chat_request_read_format(chat, request, "response_format",
                                        json_get(request->json, "response_format"));
    return r ?: read_biases(service, request, chat);
}
