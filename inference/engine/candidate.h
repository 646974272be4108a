/* A token that may come next. */
#pragma once

#include "common/macro.h"

/* The most that a back end picks by itself; a sampler that needs more takes all the logits. */
#define CANDIDATES_MAX 64

struct candidate {
    int32_t token;
    float logit;
};

/* Fills `candidates` with the highest values and their indices: best first, the lower index on a
 * tie. n_candidates is between 1 and n_logits. */
void candidates_select(const float *logits, size_t n_logits, struct candidate *candidates,
                       size_t n_candidates);
