/* A token that may come next. */
#pragma once

#include "common/macro.h"

/* The most that a back end picks by itself; a sampler that needs more takes all the logits. */
#define TOP_TOKENS_MAX 64

struct scored_token {
    int32_t token;
    float logit;
};

/* Fills `best` with the highest values and their indices: best first, the lower index on a
 * tie. n_best is between 1 and n_logits. */
void scored_tokens_select(const float *logits, size_t n_logits, struct scored_token *best,
                          size_t n_best);
