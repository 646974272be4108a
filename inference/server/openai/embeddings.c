/* POST /v1/embeddings */

#include "common/array.h"
#include "common/text.h"
#include "inference/scheduler/embedding.h"
#include "inference/server/endpoints.h"

#define INPUTS_MAX 2048 /* as OpenAI has it */

struct embedding_job {
    struct service *service;
    struct api_request *request;
    const char *encoding;
    int n_dimensions;
    struct tokens *inputs;
    size_t n_inputs;
};

static void embedding_job_done(struct embedding_job *job) {
    for (size_t i = 0; i < job->n_inputs; i++)
        tokens_done(&job->inputs[i]);
    free(job->inputs);
}

static int read_options(struct embedding_job *job) {
    static const struct json_field fields[] = {
        {"encoding_format", JSON_FIELD_STRING, offsetof(struct embedding_job, encoding), false},
        {"dimensions", JSON_FIELD_INT, offsetof(struct embedding_job, n_dimensions), false},
        {0},
    };
    int width = (int)model_info(job->service->model)->width;

    job->encoding = "float";
    job->n_dimensions = width;
    int r = request_read_fields(job->request, fields, job);
    if (r < 0)
        return r;

    if (!streq(job->encoding, "float") && !streq(job->encoding, "base64"))
        return api_reject(job->request, "encoding_format",
                          "encoding_format must be float or base64");
    if (job->n_dimensions != width)
        return api_reply_error(job->request, MHD_HTTP_BAD_REQUEST, "unsupported_parameter",
                               "dimensions", "dimensions is not supported, other than %d", width);
    return 0;
}

static int encode(const struct service *service, const char *text, struct tokens *out) {
    const struct tokenizer_info *info = tokenizer_info(service->tokenizer);
    _cleanup_prompt_ struct prompt prompt = {0};

    prompt_add_text(&prompt, text, strlen(text));
    return service_encode(service, &prompt, out)
               ?: info->add_eos ? tokens_append(out, info->eos)
                                : 0;
}

static int read_input(struct embedding_job *job, const cJSON *input) {
    if (job->n_inputs == INPUTS_MAX)
        return api_reject(job->request, "input", "input holds more than %d items", INPUTS_MAX);
    if (!cJSON_IsArray(input) && isempty(cJSON_GetStringValue(input)))
        return api_reject(
            job->request, "input",
            "input must be a non-empty string or array of token ids, or a list of such");
    if (ARRAY_APPEND(job->inputs, job->n_inputs, (struct tokens){0}) < 0)
        return -ENOMEM;

    struct tokens *tokens = &job->inputs[job->n_inputs - 1];
    int r = cJSON_IsArray(input)
                ? request_read_tokens(job->service, job->request, "input", input, tokens)
                : encode(job->service, input->valuestring, tokens);
    return r ?: request_check_length(job->service, job->request, "input", tokens, 0);
}

static int read_inputs(struct embedding_job *job) {
    const cJSON *given = json_get(job->request->json, "input");
    int r = 0;

    if (!cJSON_IsArray(given) || !given->child || cJSON_IsNumber(given->child))
        return read_input(job, given);
    for (const cJSON *input = given->child; input && r == 0; input = input->next)
        r = read_input(job, input);
    return r;
}

static void append_base64(struct buffer *out, const uint8_t *bytes, size_t size) {
    static const char digits[] =
        "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/=";
    const unsigned padding = 64;

    for (size_t i = 0; i < size; i += 3) {
        uint8_t group[3] = {0};
        size_t n = MIN(size - i, sizeof(group));

        memcpy(group, bytes + i, n);
        unsigned bits = (unsigned)(group[0] << 16 | group[1] << 8 | group[2]);
        for (size_t k = 0; k < 4; k++)
            buffer_putc(out, digits[k <= n ? bits >> (18 - 6 * k) & 63 : padding]);
    }
}

/* As text, since a cJSON node for each number would take sixteen times the memory. */
static cJSON *format_vector(const struct embedding_job *job, const float *vector) {
    _cleanup_buffer_ struct buffer text = {0};

    if (streq(job->encoding, "base64")) {
        append_base64(&text, (const uint8_t *)vector, (size_t)job->n_dimensions * sizeof(float));
        return text.failed ? NULL : cJSON_CreateString(text.data);
    }
    for (int i = 0; i < job->n_dimensions; i++)
        buffer_printf(&text, "%c%.9g", i == 0 ? '[' : ',', vector[i]);
    buffer_putc(&text, ']');
    return text.failed ? NULL : cJSON_CreateRaw(text.data);
}

static int reply(const struct embedding_job *job) {
    struct service *service = job->service;
    _cleanup_free_ float *vector = calloc((size_t)job->n_dimensions, sizeof(float));
    _cleanup_json_ cJSON *json = cJSON_CreateObject();
    size_t n_tokens = 0;

    if (!vector)
        return -ENOMEM;
    json_set_string(json, "object", "list");
    json_set_string(json, "model", service->model_id);
    cJSON *data = json_set_array(json, "data");

    for (size_t i = 0; i < job->n_inputs && !api_request_abandoned(job->request); i++) {
        struct embedding embedding;

        embedding_init(&embedding, &job->inputs[i], vector);
        int r = request_run_task(service, job->request, &embedding.task);
        if (r < 0)
            return r;

        cJSON *item = json_set_object(data, NULL);
        json_set_string(item, "object", "embedding");
        json_set_u64(item, "index", i);
        json_set(item, "embedding", format_vector(job, vector));
        n_tokens += job->inputs[i].count;
    }

    cJSON *usage = json_set_object(json, "usage");
    json_set_u64(usage, "prompt_tokens", n_tokens);
    json_set_u64(usage, "total_tokens", n_tokens);
    return api_reply_json(job->request, json);
}

int endpoint_embeddings(struct api_request *request, void *userdata) {
    _cleanup_(embedding_job_done) struct embedding_job job = {.service = userdata,
                                                              .request = request};

    return read_options(&job) ?: read_inputs(&job) ?: reply(&job);
}
