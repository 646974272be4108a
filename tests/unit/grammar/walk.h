/* Writes random texts of a grammar, as a model that had learnt nothing would. */
#pragma once

#include "common/buffer.h"
#include "inference/grammar/grammar.h"

/* Returns 0 for a whole text, -E2BIG if it grew too long, or -EDEADLK if it reached a state that
 * allows neither a byte nor the end. */
int grammar_walk(const struct grammar *grammar, uint64_t *seed, struct buffer *out);
