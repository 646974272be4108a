/* A model's hyperparameters: read from its metadata, and checked against each other. */
#pragma once

#include "inference/gguf/gguf.h"

/* As numbered in the file. */
enum pooling {
    POOLING_NONE,
    POOLING_MEAN,
    POOLING_FIRST,
    POOLING_LAST,
};

enum rope_scaling {
    ROPE_SCALING_NONE,
    ROPE_SCALING_LINEAR,
    ROPE_SCALING_YARN,
};

struct rope {
    uint32_t n_values; /* of each head that rotate */
    float base;
    enum rope_scaling scaling;
    float factor; /* by which the context was stretched */
    float magnitude;
    uint32_t original_context_length;
    float beta_fast, beta_slow;
};

struct parameters {
    uint32_t n_layers, width, feed_forward_width;
    uint32_t n_heads, n_kv_heads, head_size;
    uint32_t n_experts, n_experts_used, expert_width; /* no experts is 0 */
    uint32_t context_length;
    uint32_t window; /* how far back attention looks; 0 for no limit */
    uint32_t pooling;
    float epsilon;
    struct rope rope;
};

/* Far past any real model, and small enough that no size overflows. */
#define CONTEXT_LENGTH_MAX (1U << 24)

/* -EOPNOTSUPP if the file asks for something that would change the answer and is not implemented.
 */
int parameters_read(const struct gguf *gguf, const char *architecture, struct parameters *ret,
                    struct error *error);
