/* A batch is the tokens that a back end evaluates together. They may belong to several sequences.
 */
#pragma once

#include "inference/program/tensor.h"

#define BATCH_SPANS_MAX 64

/* The rows of a batch that belong to one sequence, at consecutive positions. */
struct batch_span {
    uint32_t first_row, n_tokens;
    uint32_t position; /* of the first token; the sequence's state is valid up to there */
    uint32_t slot;     /* the sequence's layer in every tensor of STORE_SLOTS */
    /* For each paged store, the page that holds each run of PAGE_TOKENS positions, up to the span's
     * end. NULL stands for the pages 0, 1, 2 and so on. */
    const uint32_t *pages[N_PAGED_STORES];
};

/* The caller has checked that the tokens are in the vocabulary and fit the context. The spans
 * cover the rows in order, and each has a slot of its own. */
struct batch {
    const int32_t *tokens;
    uint32_t n_tokens;
    const struct batch_span *spans;
    uint32_t n_spans;
    /* The first token's row in a struct op_input. It is 0 except when program.to_logits runs on
     * some rows of the last batch. */
    uint32_t first_input_row;
    /* Nobody will ask for the outputs of this many first rows. They need only program.n_keeping_ops
     * of the operations. */
    uint32_t n_unread;
};

static inline uint32_t span_page(const struct batch_span *span, enum store store, size_t index) {
    return span->pages[store] ? span->pages[store][index] : (uint32_t)index;
}

static inline const struct batch_span *batch_span_of(const struct batch *batch, size_t row) {
    const struct batch_span *span = batch->spans;

    while (row >= span->first_row + span->n_tokens)
        span++;
    return span;
}

/* A batch of one sequence, which has the first slot and the first pages. */
#define LONE_BATCH(first_token, count, at)  \
    ((struct batch){(first_token), (count), \
                    &(struct batch_span){.n_tokens = (count), .position = (at)}, .n_spans = 1})
