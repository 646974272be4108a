/* A sampler chooses each next token of one reply. It applies the constraint, biases and penalties
 * first, then the temperature, and then top_k, top_p and min_p, each to the tokens that the last
 * one kept. */
#pragma once

#include "inference/grammar/mask.h"
#include "inference/program/scored-token.h"
#include "inference/tokenizer/tokens.h"

struct sampling {
    double temperature; /* 0 is greedy */
    int top_k;          /* 0 or less keeps all */
    double top_p, min_p;
    double repeat_penalty; /* divides the logit of each recent token, the prompt's too */
    int repeat_last_n;     /* how many are recent; all if negative */
    double presence_penalty, frequency_penalty; /* these count only the reply's tokens */
    const struct scored_token *biases;          /* added to the logits */
    size_t n_biases;
    uint64_t seed;
    const struct constraint *constraint; /* may be NULL; its grammar must allow its opening */
};

struct sampler;

/* The tokens of the prompt and of the biases are below n_vocabulary. */
int sampler_new(const struct sampling *sampling, const struct tokens *prompt, size_t n_vocabulary,
                struct sampler **ret);
void sampler_free(struct sampler *sampler);
DEFINE_CLEANUP(struct sampler *, sampler_free);

/* Returns how many of the best tokens sampler_pick_from_best() needs, or 0 if the sampler needs all
 * the logits. */
size_t sampler_n_best(const struct sampler *sampler);

/* These return the chosen token, -EDOM if the logits are not finite, -ENODATA if the constraint
 * allows no token of the vocabulary, or -ENOMEM. The first returns -EAGAIN if a token outside
 * `best` could be chosen, because of the penalties or the constraint. Call the second then.
 *
 * The chosen token becomes part of the reply, so every token of a reply must come from these. */
int32_t sampler_pick_from_best(struct sampler *sampler, struct scored_token *best, size_t n_best);
int32_t sampler_pick_from_logits(struct sampler *sampler, const float *logits);
/* Chooses this token, whatever its logit. Returns -EAGAIN if the constraint does not allow it. */
int32_t sampler_take(struct sampler *sampler, int32_t token);
