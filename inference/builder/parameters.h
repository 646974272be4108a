/* A model's hyperparameters: read from its metadata, and checked against each other. */
#pragma once

#include "inference/builder/metadata.h"

/* How the tokens' outputs become one embedding. The numbers are those of the file's pooling_type.
 */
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
    uint32_t n_values; /* how many of each head's values turn */
    float base;
    enum rope_scaling scaling;
    float factor;    /* by which the context was stretched after training */
    float magnitude; /* multiplies every cosine and sine */
    uint32_t original_context_length;
    float beta_fast, beta_slow; /* where YaRN's ramp starts and ends, in turns */
    bool truncates_ramp;        /* those two are widened to whole pairs */
};

/* The heads of a gated DeltaNet layer. */
struct delta_parameters {
    uint32_t n_key_heads, n_value_heads, head_size;
};

/* What may differ from one layer to the next. */
struct layer_parameters {
    uint32_t n_heads, n_kv_heads, head_size;
    uint32_t window;    /* how many positions attention sees; 0 for no limit */
    bool borrows_cache; /* it keeps no keys and values, and reads those of an earlier layer */
    struct rope rope;
    struct delta_parameters delta; /* all 0 in a layer that has attention instead */
    uint32_t feed_forward_width;
    uint32_t n_experts, n_experts_used, expert_width; /* all 0 in a layer with no experts */
    uint32_t shared_expert_width; /* 0 if there is no expert that every token uses */
};

struct parameters {
    uint32_t width;          /* of an embedding */
    uint32_t context_length; /* that the model was trained on */
    enum pooling pooling;
    /* An encoder attends in both directions, so it takes each text whole, and cannot generate. Its
     * last operation gives the values that are pooled. */
    bool is_encoder;
    const char *text_end; /* the marker that must follow a text to be embedded, or NULL */
    const char *caveat;   /* for the user, about a file that runs but lacks something */
    float epsilon;
    float logit_cap;            /* as in struct program */
    uint32_t layer_input_width; /* of the embedding that a token has for each layer, or 0 */
    struct layer_parameters *layers;
    uint32_t n_layers;
    uint32_t n_draft_layers; /* blocks after the layers, which only guess later tokens */
};

/* This is far past any real model, and small enough that no size overflows. */
#define CONTEXT_LENGTH_MAX (1U << 24)

/* What an architecture reads beyond the keys that all have. A zeroed struct adds nothing. */
struct own_keys {
    /* Keys that other architectures refuse, and that this one implements. NULL ends the list. */
    const char *const *implemented;
    /* Called after the common keys have been read, to add to them or change them. Per-layer arrays
     * are read at metadata.layer, which the function sets. */
    void (*read)(struct metadata *metadata, struct parameters *parameters);
    const char *epsilon; /* the key of the norms' epsilon, if they are not RMS norms */
};

/* Returns -EOPNOTSUPP if the file has a setting that would change its answers and that the worker
 * does not implement. */
int parameters_read(const struct gguf *gguf, const char *architecture, const struct own_keys *own,
                    struct parameters *ret, struct error *error);
void parameters_done(struct parameters *parameters);
