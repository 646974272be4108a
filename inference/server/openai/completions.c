/* POST /v1/completions */

#include "inference/server/completion.h"
#include "inference/server/endpoints.h"

struct text_completion {
    struct completion completion;
    struct buffer text; /* unless it is streamed */
};

static void text_completion_done(struct text_completion *self) {
    completion_done(&self->completion);
    buffer_done(&self->text);
}

/* Whoever sends a raw prompt writes the markers too, so all of it is markup. */
static int read_prompt(struct completion *completion) {
    struct api_request *request = completion->request;
    const cJSON *given = json_get(request->json, "prompt");
    _cleanup_prompt_ struct prompt prompt = {0};

    if (cJSON_IsArray(given) && given->child && !cJSON_IsNumber(given->child)) {
        if (given->child->next)
            return api_reply_error(request, MHD_HTTP_BAD_REQUEST, "unsupported_parameter", "prompt",
                                   "more than one prompt is not supported");
        given = given->child;
    }
    if (cJSON_IsArray(given))
        return request_read_tokens(completion->service, request, "prompt", given,
                                   &completion->prompt);
    if (!cJSON_IsString(given))
        return api_reject(request, "prompt", "prompt must be a string or an array of token ids");

    prompt_add_markup(&prompt, given->valuestring);
    return service_encode(completion->service, &prompt, &completion->prompt);
}

static int on_text(const char *text, void *userdata) {
    struct text_completion *self = userdata;

    if (self->completion.settings.stream)
        return completion_stream(&self->completion, "text", cJSON_CreateString(text));
    buffer_puts(&self->text, text);
    return buffer_status(&self->text);
}

int endpoint_completions(struct api_request *request, void *userdata) {
    _cleanup_(text_completion_done) struct text_completion self = {
        .completion = {.service = userdata, .request = request, .object = "text_completion"},
    };
    struct completion *completion = &self.completion;

    int r = completion_begin(completion, "cmpl-") ?: read_prompt(completion);
    r = r ?: request_check_length(userdata, request, "prompt", &completion->prompt, 1);
    r = r ?: completion_generate(completion, NULL, on_text, &self);
    return r
               ?: completion_finish(completion, "text",
                                    cJSON_CreateString(buffer_string(&self.text)), "stop");
}
