#include "inference/server/service/logprobs.h"

#include <math.h>

#include "common/text.h"

/* What OpenAI reports for a token that is impossible, since JSON has no infinity. */
#define LOGPROB_MIN (-9999.0)

static cJSON *add_token(cJSON *list, const struct tokenizer *tokenizer, int32_t token,
                        double logprob) {
    struct gguf_string piece = tokenizer_piece(tokenizer, token);
    _cleanup_buffer_ struct buffer text = {0};
    cJSON *entry = json_set_object(list, NULL);

    buffer_append(&text, piece.data, piece.size);
    json_set_string(entry, "token", buffer_string(&text));
    json_set_double(entry, "logprob", fmax(logprob, LOGPROB_MIN));
    cJSON *bytes = json_set_array(entry, "bytes");
    for (size_t i = 0; i < piece.size; i++)
        json_set_int(bytes, NULL, (unsigned char)piece.data[i]);
    return entry;
}

void logprobs_add(cJSON *list, const struct service *service, int32_t token, const float *logits,
                  size_t n_top) {
    size_t n_vocabulary = model_info(service->model)->n_vocabulary;
    struct scored_token best[TOP_LOGPROBS_MAX];
    double total = 0;

    n_top = MIN(n_top, n_vocabulary);
    scored_tokens_select(logits, n_vocabulary, best, MAX(n_top, 1));
    for (size_t i = 0; i < n_vocabulary; i++)
        total += expf(logits[i] - best[0].logit);

    double offset = best[0].logit + log(total);
    cJSON *entry = add_token(list, service->tokenizer, token, logits[token] - offset);
    cJSON *top = json_set_array(entry, "top_logprobs");
    for (size_t i = 0; i < n_top; i++)
        (void)add_token(top, service->tokenizer, best[i].token, best[i].logit - offset);
}
