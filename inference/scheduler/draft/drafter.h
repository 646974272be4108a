/* A drafter guesses the next tokens of one generation, so that one step can check several.
 *
 * The generation samples each position as it would have without the guesses, and goes on to the
 * next position only if it sampled the guess. So guesses change how many steps a text takes, and
 * never which tokens are chosen. The drafter's choices rest on no clock, so they are repeatable. */
#pragma once

#include "inference/engine/engine.h"
#include "inference/tokenizer/tokens.h"

#define DRAFT_TOKENS_MAX (SPAN_REVOCABLE_MAX - 1)

struct drafter;

/* Guesses as engine_speculation() says. `max_tokens` is the most that the reply will have.
 * Returns 0 or -ENOMEM. */
int drafter_new(struct engine *engine, const struct tokens *prompt, size_t max_tokens,
                struct drafter **ret);
void drafter_free(struct drafter *drafter);
DEFINE_CLEANUP(struct drafter *, drafter_free);

/* Takes each token of the reply as it is chosen. */
void drafter_append(struct drafter *drafter, int32_t token);

/* Guesses up to n_max tokens to follow the last one appended, which is the only token that the
 * sequence lacks. The step will be shared by n_sequences. Returns how many guesses are worth
 * checking, or fails as engine_draft() does. */
int drafter_guess(struct drafter *drafter, struct sequence *sequence, size_t n_sequences,
                  int32_t *guesses, size_t n_max, struct error *error);
