/* The interface between an engine and the back end, CPU or GPU, that runs its program. */
#pragma once

#include "common/error.h"
#include "inference/program/batch.h"
#include "inference/program/program.h"
#include "inference/program/scored-token.h"

/* A zeroed struct holds the defaults. */
struct backend_options {
    unsigned n_threads; /* for work on the CPU; 0 means one for each core */

    /* Optional. Called on the caller's thread while weights load. Returning a negative errno stops
     * the loading. */
    int (*on_progress)(uint64_t done_bytes, uint64_t total_bytes, void *userdata);
    void *userdata;
};

/* The first member of each back end's own struct. */
struct backend {
    const struct backend_ops *ops;
};

/* A result in the back end's memory is valid until
 * the next call. Calls may come from any thread, but only one at a time. */
struct backend_ops {
    /* Starts program.ops, and may return before they end. Keeps no pointer to the batch. */
    int (*evaluate)(struct backend *backend, const struct batch *batch, struct error *error);
    int (*wait)(struct backend *backend, struct error *error);

    /* Starts program.to_logits on at most program.n_logit_rows rows of the last batch. */
    int (*project)(struct backend *backend, uint32_t first_row, uint32_t n_rows,
                   struct error *error);

    /* Starts program.draft_ops on a batch of one token. Their logits count as one projected row. */
    int (*draft)(struct backend *backend, const struct batch *batch, struct error *error);

    /* The next four calls wait for the work that was started. */

    /* Gives the logits of one of the projected rows, which count from 0. */
    int (*logits)(struct backend *backend, uint32_t row, const float **ret_logits,
                  struct error *error);
    /* Gives the n_best highest logits of each projected row, best first, and the lower token on a
     * tie. n_best is at most TOP_TOKENS_MAX and the vocabulary. The tokens are in the vocabulary
     * even if logits are NaN. */
    int (*top)(struct backend *backend, struct scored_token *best, size_t n_best,
               struct error *error);
    /* Gives the last layer's output, normalised, for every row. */
    int (*hidden)(struct backend *backend, const float **ret_rows, struct error *error);
    /* Gives an activation that program.ops write, as the last batch left it. */
    int (*activation)(struct backend *backend, const struct tensor *tensor, const void **ret_rows,
                      struct error *error);

    /* These copy one layer of a state tensor's depth, after the work that was started: to another
     * layer, to the host, and from the host. */
    int (*copy_state)(struct backend *backend, const struct tensor *tensor, uint32_t from,
                      uint32_t to, struct error *error);
    int (*read_state)(struct backend *backend, const struct tensor *tensor, uint32_t layer,
                      void *out, struct error *error);
    int (*write_state)(struct backend *backend, const struct tensor *tensor, uint32_t layer,
                       const void *contents, struct error *error);

    /* Times a plain read of the weights. Decoding cannot be faster than that. */
    int (*measure_read)(struct backend *backend, double *ret_bytes_per_second, struct error *error);

    void (*free)(struct backend *backend);
};
