/* What a session needs from the CPU or a GPU, once that holds a program's tensors. */
#pragma once

#include "common/error.h"
#include "inference/program/program.h"
#include "inference/program/scored-token.h"

/* Tokens at consecutive positions. They are in the vocabulary, and fit the context. */
struct batch {
    const int32_t *tokens;
    uint32_t n_tokens;
    uint32_t position; /* of the first; the caches are valid below it */
};

struct backend;

/* `row` counts from the start of the last batch. A result in the back end's memory is valid until
 * the next call. Calls come from any thread, one at a time. */
struct backend_ops {
    /* Starts program.ops, and may return before they end. It keeps no pointer to the batch. */
    int (*evaluate)(struct backend *backend, const struct batch *batch, struct error *error);
    int (*wait)(struct backend *backend, struct error *error);

    /* These four wait. */
    int (*logits)(struct backend *backend, uint32_t row, const float **ret_logits,
                  struct error *error);
    /* The highest logits, best first, the lower token on a tie. n_best is at most
     * TOP_TOKENS_MAX and the vocabulary. Even from NaN logits, the tokens are in the vocabulary. */
    int (*top)(struct backend *backend, uint32_t row, struct scored_token *best, size_t n_best,
               struct error *error);
    int (*hidden)(struct backend *backend, const float **ret_rows, struct error *error);
    /* One that program.ops write, as the last batch left it. */
    int (*activation)(struct backend *backend, const struct tensor *tensor, const void **ret_rows,
                      struct error *error);

    /* Times a plain read of the weights, which is the ceiling for decoding. */
    int (*measure_read)(struct backend *backend, double *ret_bytes_per_second, struct error *error);

    void (*free)(struct backend *backend);
};

/* The first member of each back end's own struct. */
struct backend {
    const struct backend_ops *ops;
};
