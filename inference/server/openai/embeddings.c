/* POST /v1/embeddings */

#include "common/api/body.h"
#include "common/array.h"
#include "common/text.h"
#include "inference/scheduler/embedding.h"
#include "inference/server/openai/openai.h"

#define INPUTS_MAX 2048 /* as OpenAI has it */

/* Each input is a task. As many are in the scheduler as one step can take, and their vectors are
 * written out in order. */
struct embedding_answer {
    struct answer answer;
    const struct service *service;
    struct api_request *request;
    const char *encoding;
    int n_dimensions;
    struct tokens *inputs;
    size_t n_inputs;

    struct embedding *lanes; /* input i uses lane i % n_lanes */
    float *vectors;
    size_t n_lanes;
    cJSON *reply;
    size_t n_started, n_done, n_tokens;
};

static void embedding_answer_free(struct embedding_answer *self) {
    for (size_t i = self->n_done; i < self->n_started; i++)
        scheduler_cancel(self->service->scheduler, &self->lanes[i % self->n_lanes].task);
    for (size_t i = 0; i < self->n_inputs; i++)
        tokens_done(&self->inputs[i]);
    free(self->inputs);
    free(self->lanes);
    free(self->vectors);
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

/* Returns the token that follows each text, or TOKEN_NONE. */
static int32_t text_end(const struct service *service) {
    const struct tokenizer_info *info = tokenizer_info(service->tokenizer);
    const char *spelling = model_info(service->model)->text_end;
    int32_t marker = spelling ? tokenizer_find_marker(service->tokenizer, spelling) : TOKEN_NONE;

    return marker == TOKEN_NONE && info->add_eos ? info->eos : marker;
}

static int encode(const struct embedding_answer *self, const char *text, struct tokens *out) {
    _cleanup_prompt_ struct prompt prompt = {0};
    int32_t end = text_end(self->service);

    prompt_add_text(&prompt, text, strlen(text));
    int r = service_read_prompt(self->service, self->request, "input", &prompt, out);
    return r < 0 || end == TOKEN_NONE ? r : tokens_append(out, end);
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
                    : encode(self, input->valuestring, tokens);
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

static struct task *start_input(struct embedding_answer *self) {
    size_t lane = self->n_started % self->n_lanes;

    embedding_init(&self->lanes[lane], &self->inputs[self->n_started++],
                   self->vectors + lane * (size_t)self->n_dimensions);
    return &self->lanes[lane].task;
}

static void fill_lanes(struct embedding_answer *self) {
    while (self->n_started < MIN(self->n_inputs, self->n_done + self->n_lanes))
        scheduler_submit(self->service->scheduler, start_input(self));
}

static void add_result(struct embedding_answer *self, const struct embedding *embedding) {
    cJSON *item = json_set_object(json_get(self->reply, "data"), NULL);

    json_set_string(item, "object", "embedding");
    json_set_u64(item, "index", self->n_done++);
    json_set(item, "embedding", format_vector(self, embedding->vector));
    self->n_tokens += embedding->input->count;
}

static int on_task_done(struct answer *answer) {
    struct embedding_answer *self = CONTAINER_OF(answer, struct embedding_answer, answer);

    while (self->n_done < self->n_inputs) {
        struct embedding *oldest = &self->lanes[self->n_done % self->n_lanes];

        answer->task = &oldest->task;
        if (!oldest->task.ended)
            return ANSWER_WAITS;
        if (oldest->task.status < 0)
            return api_reply_error(self->request, HTTP_INTERNAL_ERROR, NULL, NULL, "%s",
                                   oldest->task.error.message);
        add_result(self, oldest);
        fill_lanes(self);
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
        .answer = {NULL, on_task_done, free_answer},
        .service = service,
        .request = request,
    };
    int r = read_options(self) ?: read_inputs(self);
    if (r < 0)
        return r;
    self->n_lanes = MIN(self->n_inputs, engine_n_parallel(service->engine));
    self->lanes = calloc(self->n_lanes, sizeof(*self->lanes));
    self->vectors = calloc(self->n_lanes * (size_t)self->n_dimensions, sizeof(float));
    if (!self->lanes || !self->vectors)
        return -ENOMEM;

    self->reply = cJSON_CreateObject();
    json_set_string(self->reply, "object", "list");
    json_set_string(self->reply, "model", service->model_id);
    (void)json_set_array(self->reply, "data");

    self->answer.task = start_input(self);
    fill_lanes(self);
    *ret = &TAKE_PTR(self)->answer;
    return 0;
}
