/* A token with its logit, and how to find the best of them. */
#pragma once

#include "common/macro.h"

/* The most tokens that a back end selects itself. A sampler that needs more reads all the logits.
 */
#define TOP_TOKENS_MAX 64

struct scored_token {
    int32_t token;
    float logit;
};

/* Fills `best` with the highest logits and their indices: best first, and the lower index on a
 * tie. n_best is between 1 and n_logits. */
void scored_tokens_select(const float *logits, size_t n_logits, struct scored_token *best,
                          size_t n_best);
