/* POST /v1/completions */

#include "common/api/body.h"
#include "inference/server/openai/openai.h"
#include "inference/server/openai/options.h"
#include "inference/server/openai/reply.h"

/* A client that sends a raw prompt writes the markers itself, so all of the text is markup. */
static int read_prompt(const struct service *service, struct api_request *request,
                       struct tokens *out) {
    const cJSON *given = json_get(request->json, "prompt");
    _cleanup_prompt_ struct prompt prompt = {0};

    if (!api_is_token_list(given) && cJSON_IsArray(given) && given->child) {
        if (given->child->next)
            return api_reject_unsupported(request, "prompt",
                                          "more than one prompt is not supported");
        given = given->child;
    }
    if (api_is_token_list(given) || cJSON_IsArray(given))
        return service_read_tokens(service, request, "prompt", given, out);
    if (!cJSON_IsString(given))
        return api_reject(request, "prompt", "prompt must be a string or an array of token ids");

    prompt_add_markup(&prompt, given->valuestring);
    return service_read_prompt(service, request, "prompt", &prompt, out);
}

/* A text completion has log-probabilities of another shape than a chat's, and no tools. */
static int refuse_chat_options(struct api_request *request) {
    static const char *const keys[] = {"logprobs", "top_logprobs", "tools"};

    for (size_t i = 0; i < ELEMENTSOF(keys); i++) {
        const cJSON *value = json_get(request->json, keys[i]);

        if (value && (value->child || value->valueint != 0 || cJSON_IsTrue(value)))
            return api_reject_unsupported(request, keys[i],
                                          "%s is supported only by /v1/chat/completions", keys[i]);
    }
    return 0;
}

static int on_text(enum reply_part part, const char *text, void *userdata) {
    struct openai_reply *reply = userdata;

    if (reply->stream)
        return openai_reply_stream(reply, "text", cJSON_CreateString(text));
    buffer_puts(&reply->parts[part], text);
    return buffer_status(&reply->parts[part]);
}

static int on_end(const struct completion_result *result, void *userdata) {
    struct openai_reply *reply = userdata;
    const char *text = buffer_string(&reply->parts[REPLY_CONTENT]);

    return openai_reply_finish(reply, "text", cJSON_CreateString(text), result);
}

int openai_complete_text(const struct service *service, struct api_request *request,
                         struct answer **ret) {
    static const struct openai_reply_kind kind = {"cmpl-", "text_completion", "text_completion"};
    static const struct completion_events events = {
        .on_text = on_text, .on_end = on_end, .free = openai_reply_free};
    _cleanup_(chat_request_done) struct chat_request chat = {0};
    struct openai_reply *reply;

    int r = openai_read_options(service, request, "prompt logprobs top_logprobs tools", &chat);
    r = r ?: refuse_chat_options(request);
    chat.parameter = "prompt";
    r = r ?: read_prompt(service, request, &chat.prompt);
    r = r ?: openai_reply_new(service, request, &kind, &reply);
    return r ?: completion_new(service, request, &chat, &events, reply, ret);
}
