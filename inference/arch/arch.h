/* Architectures. Each is one file, which lists the parts of a layer in order. */
#pragma once

#include "inference/builder/builder.h"

struct architecture {
    const char *name; /* as in general.architecture */
    void (*describe_layer)(struct builder *builder);
};

extern const struct architecture architecture_llama, architecture_qwen2, architecture_qwen3,
    architecture_qwen3moe;

/* Returns NULL for an architecture that the worker cannot run. */
const struct architecture *architecture_find(const char *name);

/* The parts. Each normalises the residual, works on it, and adds its result back. Each takes its
 * weights from the layer in hand, and a failure is remembered in the builder. */

struct attention_style {
    enum rope_pairing pairing;
    bool head_norms; /* of the queries and keys */
};

void layer_attention(struct builder *builder, struct attention_style style);
void layer_feed_forward(struct builder *builder);
/* Feed-forward networks, of which a router picks a few for each token. */
void layer_experts(struct builder *builder);
