/* Guesses the next tokens of a text by lookup: if its last tokens occurred before, what followed
 * them then may follow again. That is common when a reply quotes or edits its prompt.
 *
 * A lookup scores its guess against every token that is appended, whether or not the guess was
 * used. So it learns how often it is right at no cost to the model. */
#pragma once

#include "inference/tokenizer/tokens.h"

struct lookup;

/* `max_tokens` is the most that the text will have, the prompt included. Returns 0 or -ENOMEM. */
int lookup_new(const struct tokens *prompt, size_t max_tokens, struct lookup **ret);
void lookup_free(struct lookup *lookup);
DEFINE_CLEANUP(struct lookup *, lookup_free);

/* Takes a bounded time, however long the text is. */
void lookup_append(struct lookup *lookup, int32_t token);

/* Writes n guesses, and for each the chance that it is right if those before it are. Returns false
 * if the text's end has not occurred before. */
bool lookup_guess(const struct lookup *lookup, size_t n, int32_t *guesses, float *chances);
