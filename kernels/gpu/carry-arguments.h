/* What the host and the carry kernel agree on. Compiles as C and as HIP. */
#pragma once

#include "kernels/gpu/arguments.h"

/* carry: a block a token. */
#define CARRY_THREADS 512

struct carry_arguments {
    const struct batch_state *state;
    const float *embeddings, *hidden, *embedding_norm, *hidden_norm;
    float *ring, *out; /* `out` may be NULL */
    uint32_t width, ring_length;
    float epsilon;
};
