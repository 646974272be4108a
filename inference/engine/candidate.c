#include "inference/engine/candidate.h"

void candidates_select(const float *logits, size_t n_logits, struct candidate *candidates,
                       size_t n_candidates) {
    for (size_t i = 0; i < n_logits; i++) {
        size_t place = MIN(i, n_candidates - 1);

        if (i >= n_candidates && !(logits[i] > candidates[place].logit))
            continue;
        for (; place > 0 && logits[i] > candidates[place - 1].logit; place--)
            candidates[place] = candidates[place - 1];
        candidates[place] = (struct candidate){.token = (int32_t)i, .logit = logits[i]};
    }
}
