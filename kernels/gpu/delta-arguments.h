/* What the host and the gated DeltaNet kernels agree on. Compiles as C and as HIP. */
#pragma once

#include "kernels/delta.h"
#include "kernels/gpu/arguments.h"

#define DELTA_STEP_THREADS 512
#define DELTA_PREPARE_THREADS 384
#define DELTA_SCAN_THREADS 128
#define DELTA_FINISH_THREADS 128
#define DELTA_CHUNK_TOKENS 16

/* As struct head_columns. */
struct delta_source {
    const float *rows;
    uint32_t row_length, first, key_head_step, sharer_step;
};

/* What every strip of a head needs to take in a chunk. The queries and keys are padded with zeros,
 * and the factors include their scaling to length. A token past the span's end changes nothing. */
struct delta_shared_terms {
    float queries[DELTA_CHUNK_TOKENS][DELTA_HEAD_SIZE_MAX];
    float keys[DELTA_CHUNK_TOKENS][DELTA_HEAD_SIZE_MAX];
    /* [t][s]: how much of token s's change goes into token t's change, and into its output. */
    float on_change[DELTA_CHUNK_TOKENS][DELTA_CHUNK_TOKENS];
    float on_output[DELTA_CHUNK_TOKENS][DELTA_CHUNK_TOKENS];
    float betas[DELTA_CHUNK_TOKENS];
    /* Factors for the products of each key and query with the matrix as the chunk finds it. */
    float of_key[DELTA_CHUNK_TOKENS], of_query[DELTA_CHUNK_TOKENS];
    float on_matrix[DELTA_CHUNK_TOKENS]; /* how much of each change is left at the chunk's end */
    float decays[DELTA_CHUNK_TOKENS];    /* how much of the matrix is left after each token */
};

struct delta_terms {
    struct delta_shared_terms shared;
    float values[DELTA_CHUNK_TOKENS][DELTA_HEAD_SIZE_MAX];
};

/* The four kernels take the same arguments, and their grids are described beside them. */
struct delta_arguments {
    const struct batch_state *state;
    struct delta_source inputs[N_DELTA_INPUTS];
    const float *convolution, *decay_rates, *alpha_biases, *norm;
    float *matrices, *rings, *out;
    struct delta_terms *terms; /* [chunk][value head] */
    uint32_t n_key_heads, n_value_heads, n_sharers, head_size, interleaved;
    uint32_t span; /* for the kernels that take one long span */
    float epsilon;
};
