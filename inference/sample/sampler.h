/* Choosing the next token. Biases and penalties come first, then the temperature, then top_k, top_p
 * and min_p, each on what the one before left. */
#pragma once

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
};

struct sampler;

/* The tokens of the prompt and of the biases are below n_vocabulary. */
int sampler_new(const struct sampling *sampling, const struct tokens *prompt, size_t n_vocabulary,
                struct sampler **ret);
void sampler_free(struct sampler *sampler);
DEFINE_CLEANUP(struct sampler *, sampler_free);

/* How many of the best tokens should decide the choice, or 0 if that takes all the logits. */
size_t sampler_n_best(const struct sampler *sampler);

/* These return the token; or -EDOM if the logits are not numbers, or -ENOMEM. The first returns
 * -EAGAIN if penalties leave it undecided: then call the second. */
int32_t sampler_pick_from_best(struct sampler *sampler, struct scored_token *best, size_t n_best);
int32_t sampler_pick_from_logits(struct sampler *sampler, const float *logits);
