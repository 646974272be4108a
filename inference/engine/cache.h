/* The cache hands out a program's state to sequences. A sequence is the tokens of one conversation,
 * with a slot of its own and the pages that hold its keys and values.
 *
 * Sequences with a common prefix share its pages. A page is copied before a sequence appends to it,
 * if another also holds it. */
#pragma once

#include "inference/program/backend.h"

struct cache;
struct sequence;

/* The program and the back end must outlive the cache, and the cache its sequences. */
int cache_new(const struct program *program, struct backend *backend, struct cache **ret);
void cache_free(struct cache *cache);
DEFINE_CLEANUP(struct cache *, cache_free);

/* Makes an empty sequence. Returns -EBUSY if every slot is taken, or -ENOMEM. */
int cache_add_sequence(struct cache *cache, struct sequence **ret);
void sequence_free(struct sequence *sequence);
DEFINE_CLEANUP(struct sequence *, sequence_free);

size_t sequence_length(const struct sequence *sequence);
const int32_t *sequence_tokens(const struct sequence *sequence);
/* How many of the first `tokens` the sequence also starts with. */
size_t sequence_shared_length(const struct sequence *sequence, const int32_t *tokens,
                              size_t n_tokens);

/* Whether sequences can go back to any token. They cannot if the program has recurrent state, or
 * keeps only a window of some layers' keys. A copy of the sequence then serves as a checkpoint. */
bool cache_rewinds_freely(const struct cache *cache);
/* After a span of up to this many tokens, any sequence can go back to after one of them. */
#define SPAN_REVOCABLE_MAX DELTA_SHORT_SPAN_MAX
/* What sequence_rewind() would return: n_tokens, the sequence's length if that is less, or 0. */
size_t sequence_rewound_length(const struct sequence *sequence, size_t n_tokens);
/* Forgets all but the first n_tokens, and returns how many were kept. Go on from the result. */
size_t sequence_rewind(struct sequence *sequence, size_t n_tokens);

/* Takes back the last n_tokens, which only a draft block has seen. */
void sequence_drop_drafted(struct sequence *sequence, size_t n_tokens);

/* Makes `to` the same as `from`. They share their pages, so only a slot is copied. */
int sequence_copy(struct sequence *to, const struct sequence *from, struct error *error);

/* For keeping a sequence's state somewhere else. A *part* of it is one page, or the slot, in every
 * tensor of a store. Pages are counted from the sequence's start. */
uint64_t cache_part_bytes(const struct cache *cache, enum store store);
/* The index of the store's first page that a sequence of this length needs. */
size_t cache_first_page(const struct cache *cache, enum store store, size_t n_tokens);
int sequence_read_part(const struct sequence *sequence, enum store store, size_t index, void *out,
                       struct error *error);
int sequence_write_part(struct sequence *sequence, enum store store, size_t index,
                        const void *contents, struct error *error);
/* Lengthens the sequence to these tokens without evaluating them. Returns the index of the first
 * page whose contents the caller must write, with the slot. Returns -ENOSPC, and changes nothing,
 * if there are too few free pages. */
int sequence_extend(struct sequence *sequence, const int32_t *tokens, size_t n_tokens);

/* Tokens to append to a sequence in one step. A slice of a prompt is a long span, and decoding is
 * a span of one token. The last n_outputs tokens each give an output, to be read after the step. */
struct span {
    struct sequence *sequence;
    const int32_t *tokens;
    uint32_t n_tokens, n_outputs;
};

/* Appends each span to its sequence, gives it pages, and describes it for the back end. Returns
 * -ENOSPC, and appends nothing, if there are too few free pages. */
int cache_append(struct cache *cache, const struct span *spans, size_t n_spans,
                 struct batch_span *ret_spans, struct error *error);
/* Empties every sequence. */
void cache_clear(struct cache *cache);

/* The first n_kept tokens of a sequence, and its plan to grow from there to n_tokens. */
struct claim {
    const struct sequence *sequence;
    size_t n_kept, n_tokens;
};

/* Whether all of these would fit, if no other sequence held a page. Each but one must have a page
 * to spare, so a single claim always fits. */
bool cache_has_room(struct cache *cache, const struct claim *claims, size_t n_claims);
