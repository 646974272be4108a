/* POST /v1/embeddings */

#include "common/api/body.h"
#include "common/array.h"
#include "common/text.h"
#include "inference/scheduler/embedding.h"
#include "inference/server/openai/openai.h"

#define INPUTS_MAX 2048 /* as OpenAI has it */

/* The inputs are embedded one after another, each as a task. */
struct embedding_answer {
    struct answer answer;
    const struct service *service;
    struct api_request *request;
    const char *encoding;
    int n_dimensions;
    struct tokens *inputs;
    size_t n_inputs;

    struct embedding embedding;
    float *vector;
    cJSON *reply;
    size_t n_done, n_tokens;
};

static void embedding_answer_free(struct embedding_answer *self) {
    for (size_t i = 0; i < self->n_inputs; i++)
        tokens_done(&self->inputs[i]);
    free(self->inputs);
    free(self->vector);
    cJSON_Delete(self->reply);
    free(self);
}

DEFINE_CLEANUP(struct embedding_answer *, embedding_answer_free);

static void free_answer(struct answer *answer) {
    embedding_answer_free(CONTAINER_OF(answer, struct embedding_answer, answer));
}

static int read_options(struct embedding_answer *self) {
    static const struct json_field fields[] = {
        {"encoding_format", JSON_FIELD_STRING, offsetof(struct embedding_answer, encoding), false},
        {"dimensions", JSON_FIELD_INT, offsetof(struct embedding_answer, n_dimensions), false},
        {0},
    };
    int width = (int)model_info(self->service->model)->width;

    self->encoding = "float";
    self->n_dimensions = width;
    int r = api_request_read_fields(self->request, fields, self);
    if (r < 0)
        return r;

    if (!streq(self->encoding, "float") && !streq(self->encoding, "base64"))
        return api_reject(self->request, "encoding_format",
                          "encoding_format must be float or base64");
    if (self->n_dimensions != width)
        return api_reject_unsupported(self->request, "dimensions",
                                      "dimensions is not supported, other than %d", width);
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

static int read_input(struct embedding_answer *self, const cJSON *input) {
    bool is_list = api_is_token_list(input) || cJSON_IsArray(input);

    if (self->n_inputs == INPUTS_MAX)
        return api_reject(self->request, "input", "input holds more than %d items", INPUTS_MAX);
    if (!is_list && isempty(cJSON_GetStringValue(input)))
        return api_reject(
            self->request, "input",
            "input must be a non-empty string or array of token ids, or a list of such");
    if (ARRAY_APPEND(self->inputs, self->n_inputs, (struct tokens){0}) < 0)
        return -ENOMEM;

    struct tokens *tokens = &self->inputs[self->n_inputs - 1];
    int r = is_list ? service_read_tokens(self->service, self->request, "input", input, tokens)
                    : encode(self->service, input->valuestring, tokens);
    return r ?: service_check_length(self->service, self->request, "input", tokens, 0);
}

static int read_inputs(struct embedding_answer *self) {
    const cJSON *given = json_get(self->request->json, "input");
    int r = 0;

    if (!cJSON_IsArray(given) || !given->child || api_is_token_list(given))
        return read_input(self, given);
    for (const cJSON *input = given->child; input && r == 0; input = input->next)
        r = read_input(self, input);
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

/* The numbers are written as text, because a cJSON node for each would take far more memory. */
static cJSON *format_vector(const struct embedding_answer *self, const float *vector) {
    _cleanup_buffer_ struct buffer text = {0};

    if (streq(self->encoding, "base64")) {
        append_base64(&text, (const uint8_t *)vector, (size_t)self->n_dimensions * sizeof(float));
        return text.failed ? NULL : cJSON_CreateString(text.data);
    }
    for (int i = 0; i < self->n_dimensions; i++)
        buffer_printf(&text, "%c%.9g", i == 0 ? '[' : ',', vector[i]);
    buffer_putc(&text, ']');
    return text.failed ? NULL : cJSON_CreateRaw(text.data);
}

static int on_task_done(struct answer *answer) {
    struct embedding_answer *self = CONTAINER_OF(answer, struct embedding_answer, answer);
    cJSON *item = json_set_object(json_get(self->reply, "data"), NULL);

    json_set_string(item, "object", "embedding");
    json_set_u64(item, "index", self->n_done);
    json_set(item, "embedding", format_vector(self, self->vector));
    self->n_tokens += self->inputs[self->n_done++].count;
    if (self->n_done < self->n_inputs) {
        embedding_init(&self->embedding, &self->inputs[self->n_done], self->vector);
        return 1;
    }

    cJSON *usage = json_set_object(self->reply, "usage");
    json_set_u64(usage, "prompt_tokens", self->n_tokens);
    json_set_u64(usage, "total_tokens", self->n_tokens);
    return api_reply_json(self->request, self->reply);
}

int openai_embed(const struct service *service, struct api_request *request, struct answer **ret) {
    _cleanup_(embedding_answer_freep) struct embedding_answer *self = malloc(sizeof(*self));
    if (!self)
        return -ENOMEM;

    *self = (struct embedding_answer){
        .answer = {&self->embedding.task, on_task_done, free_answer},
        .service = service,
        .request = request,
    };
    int r = read_options(self) ?: read_inputs(self);
    if (r < 0)
        return r;
    self->vector = calloc((size_t)self->n_dimensions, sizeof(float));
    if (!self->vector)
        return -ENOMEM;

    self->reply = cJSON_CreateObject();
    json_set_string(self->reply, "object", "list");
    json_set_string(self->reply, "model", service->model_id);
    (void)json_set_array(self->reply, "data");

    embedding_init(&self->embedding, &self->inputs[0], self->vector);
    *ret = &TAKE_PTR(self)->answer;
    return 0;
}
