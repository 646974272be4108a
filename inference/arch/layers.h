/* The parts that architectures make their layers of. Each part normalises the residual, computes
 * something from it, and adds the result back. It takes its weights and parameters from the
 * builder's current layer, and leaves any failure in the builder. */
#pragma once

#include "inference/builder/builder.h"

struct attention_style {
    enum rope_pairing pairing;
    bool head_norms; /* each head of the queries and keys is normalised before it turns */
    bool gated;      /* the queries come with gates, as in struct attention_op */
};

void layer_attention(struct builder *builder, struct attention_style style);
void layer_feed_forward(struct builder *builder, const char *norm_name);
/* A set of feed-forward networks, from which a router picks a few for each token. */
void layer_experts(struct builder *builder, const char *norm_name);
/* Gives a product the experts' gate and up matrices, which some files join into one. */
void layer_take_experts(struct builder *builder, struct op_product *product);
