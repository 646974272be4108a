#include "inference/server/service/service.h"

#include "common/api/body.h"
#include "common/api/models.h"
#include "common/array.h"
#include "inference/device/describe.h"

#define NEAR_MISS_TOKENS 1024
#define COUNTED_TOKENS_MAX 1000000U

/* Where llama-server reports the same fact, this uses its name. */
static void describe_model(const struct service *service, cJSON *meta) {
    const struct model_info *info = model_info(service->model);

    json_set_string(meta, "architecture", info->architecture);
    json_set_u64(meta, "n_ctx", engine_context_length(service->engine));
    json_set_u64(meta, "n_ctx_train", info->trained_context_length);
    json_set_u64(meta, "n_parallel", engine_n_parallel(service->engine));
    json_set_string(meta, "kv_cache", kv_cache_names[engine_kv_cache(service->engine)]);
    json_set_u64(meta, "n_vocab", info->n_vocabulary);
    json_set_u64(meta, "n_embd", info->width);
    json_set_u64(meta, "n_params", info->n_parameters);
    json_set_u64(meta, "size", info->weight_bytes);
    json_set_bool(meta, "chat_template", chat_info(service->chat)->has_template);
    json_set_bool(meta, "tools", chat_info(service->chat)->calls_tools);
}

cJSON *service_describe(const struct service *service) {
    cJSON *list = api_model_list(service->model_id);

    json_set(list, "device", device_describe(service->device));
    if (service->engine)
        describe_model(service,
                       json_set_object(cJSON_GetArrayItem(json_get(list, "data"), 0), "meta"));
    return list;
}

static int encode_at_most(const struct service *service, const struct prompt *prompt, size_t n_max,
                          struct tokens *out) {
    const struct tokenizer_info *info = tokenizer_info(service->tokenizer);

    int r = info->add_bos ? tokens_append(out, info->bos) : 0;
    r = r ?: tokenizer_encode_at_most(service->tokenizer, prompt, n_max, out);
    if (r == 0 && info->add_bos && out->count > 1 && out->ids[1] == info->bos)
        ARRAY_REMOVE(out->ids, out->count, 0);
    return r;
}

int service_encode(const struct service *service, const struct prompt *prompt, struct tokens *out) {
    return encode_at_most(service, prompt, SIZE_MAX, out);
}

/* Coding agents recognise this error by its code or its first words, and then shorten the
 * conversation. */
static int refuse_length(const struct service *service, struct api_request *request,
                         const char *parameter, const char *bound, size_t n_tokens) {
    return api_reply_error(request, HTTP_BAD_REQUEST, "context_length_exceeded", parameter,
                           "This model's maximum context length is %u tokens, and the prompt "
                           "takes %s%zu; shorten it, or start the model with a larger --context",
                           engine_context_length(service->engine), bound, n_tokens);
}

/* A near miss is counted in full, so that the client learns how much to cut. */
size_t service_prompt_limit(const struct service *service) {
    return 2 * (size_t)engine_context_length(service->engine) + NEAR_MISS_TOKENS;
}

size_t service_count_limit(const struct service *service) {
    return MAX(engine_context_length(service->engine), COUNTED_TOKENS_MAX);
}

int service_refuse_past(const struct service *service, struct api_request *request,
                        const char *parameter, size_t limit) {
    return refuse_length(service, request, parameter, "more than ", limit);
}

int service_read_prompt(const struct service *service, struct api_request *request,
                        const char *parameter, const struct prompt *prompt, struct tokens *out) {
    size_t limit = service_prompt_limit(service);

    int r = encode_at_most(service, prompt, limit, out);
    return r == -EMSGSIZE ? service_refuse_past(service, request, parameter, limit) : r;
}

int service_count(const struct service *service, struct api_request *request, const char *parameter,
                  const struct prompt *prompt, struct tokens *out) {
    size_t limit = service_count_limit(service);

    int r = encode_at_most(service, prompt, limit, out);
    return r == -EMSGSIZE ? service_refuse_past(service, request, parameter, limit) : r;
}

struct token_reader {
    uint32_t n_vocabulary;
    struct tokens *out;
};

static int on_token_id(int32_t id, void *userdata) {
    const struct token_reader *reader = userdata;
    return (uint32_t)id < reader->n_vocabulary ? tokens_append(reader->out, id) : -ERANGE;
}

int service_read_tokens(const struct service *service, struct api_request *request,
                        const char *parameter, const cJSON *ids, struct tokens *out) {
    struct token_reader reader = {model_info(service->model)->n_vocabulary, out};

    int r = api_token_list_visit(ids, on_token_id, &reader);
    if (r == -ERANGE)
        return api_reject(request, parameter, "%s must hold token ids from 0 to %u", parameter,
                          reader.n_vocabulary - 1);
    return r;
}

int service_check_length(const struct service *service, struct api_request *request,
                         const char *parameter, const struct tokens *tokens, size_t n_spare) {
    if (tokens->count == 0)
        return api_reject(request, parameter, "%s is empty", parameter);
    if (tokens->count + n_spare > engine_context_length(service->engine))
        return refuse_length(service, request, parameter, "", tokens->count);
    return 0;
}
