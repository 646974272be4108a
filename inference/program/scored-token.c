#include "inference/program/scored-token.h"

void scored_tokens_select(const float *logits, size_t n_logits, struct scored_token *best,
                          size_t n_best) {
    for (size_t i = 0; i < n_logits; i++) {
        size_t place = MIN(i, n_best - 1);

        if (i >= n_best && !(logits[i] > best[place].logit))
            continue;
        for (; place > 0 && logits[i] > best[place - 1].logit; place--)
            best[place] = best[place - 1];
        best[place] = (struct scored_token){.token = (int32_t)i, .logit = logits[i]};
    }
}
