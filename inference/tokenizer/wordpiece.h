/* BERT's tokenizer. It normalises text, so the text cannot be rebuilt from its tokens. */
#pragma once

#include "inference/tokenizer/tokenizer.h"

/* Returns -EMSGSIZE as soon as `out` has more than n_max tokens. */
int wordpiece_encode(const struct tokenizer *tokenizer, const char *text, size_t size, size_t n_max,
                     struct tokens *out);
