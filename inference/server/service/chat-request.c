#include "inference/server/service/chat-request.h"

#include <limits.h>
#include <sys/random.h>

static double recommended(const struct gguf *gguf, const char *key, double max, double fallback) {
    float value;

    if (gguf_get_float(gguf, key, GGUF_OPTIONAL, &value, NULL) > 0 && value >= 0 && value <= max)
        return value;
    return fallback;
}

/* The fallbacks are llama.cpp's, because people know their models' behaviour under those. */
int chat_request_init(struct chat_request *chat, const struct service *service) {
    const struct gguf *gguf = service->gguf;
    uint32_t top_k = 40;

    (void)gguf_get_u32(gguf, "general.sampling.top_k", GGUF_OPTIONAL, &top_k, NULL);
    *chat = (struct chat_request){.max_tokens = -1};
    chat->sampling = (struct sampling){
        .temperature = recommended(gguf, "general.sampling.temp", 100, 0.8),
        .top_k = (int)MIN(top_k, INT_MAX),
        .top_p = recommended(gguf, "general.sampling.top_p", 1, 0.95),
        .min_p = recommended(gguf, "general.sampling.min_p", 1, 0.05),
        .repeat_penalty = 1,
        .repeat_last_n = 64,
    };
    return getrandom(&chat->sampling.seed, sizeof(uint64_t), 0) < 0 ? negative_errno() : 0;
}

void chat_request_done(struct chat_request *chat) {
    cJSON_Delete(chat->variables);
    tokens_done(&chat->prompt);
    free(chat->biases);
}

int chat_request_render(const struct chat_request *chat, const struct service *service,
                        struct api_request *request, struct chat_turn *turn) {
    struct error error;

    int r = chat_render(service->chat, &chat->conversation, turn, &error);
    if (r != -EINVAL && r != -EOPNOTSUPP)
        return r;
    return api_reply_error(request, HTTP_BAD_REQUEST, r == -EINVAL ? NULL : "unsupported_template",
                           chat->parameter, "%s", error.message);
}
