/* Turning one word into tokens, by joining the best pair of neighbours until none can be joined.
 * SentencePiece and BPE differ only in which pair is best. */
#pragma once

#include "inference/tokenizer/tokenizer.h"

/* Working memory, kept from word to word. A zeroed struct is ready. */
struct merger {
    struct symbol *symbols;
    struct pair *heap;
    size_t n_pairs, symbols_capacity, heap_capacity;
};

/* `word` is in the vocabulary's spelling. Takes time n log n in its length. */
int merger_run(struct merger *merger, const struct tokenizer *tokenizer, const char *word,
               size_t size, struct tokens *out);
void merger_done(struct merger *merger);
