#include "inference/program/scored-token.h"

/* Puts the token at `place`, or as far before it as its logit deserves. */
static void insert(struct scored_token *best, size_t place, size_t token, float logit) {
    for (; place > 0 && logit > best[place - 1].logit; place--)
        best[place] = best[place - 1];
    best[place] = (struct scored_token){.token = (int32_t)token, .logit = logit};
}

void scored_tokens_select(const float *logits, size_t n_logits, struct scored_token *best,
                          size_t n_best) {
    for (size_t i = 0; i < MIN(n_logits, n_best); i++)
        insert(best, i, i, logits[i]);
    for (size_t i = n_best; i < n_logits; i++)
        if (logits[i] > best[n_best - 1].logit)
            insert(best, n_best - 1, i, logits[i]);
}
