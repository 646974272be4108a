/* The parts that architectures make their layers of. Each part normalises the residual, computes
 * something from it, and adds the result back. It takes its weights and parameters from the
 * builder's current layer, and leaves any failure in the builder. */
#pragma once

#include "inference/builder/builder.h"

struct attention_style {
    enum rope_pairing pairing;
    bool head_norms; /* each head of the queries and keys is normalised before it turns */
    bool gated;      /* the queries come with gates, as in struct attention_op */
    bool sinks;
};

void layer_attention(struct builder *builder, struct attention_style style);
#define JOINED_HEADS "attn_qkv.weight"
/* Adds only the projection that fills an attention's queries, and its keys and values where it has
 * tensors of their own for them. */
void layer_project_heads(struct builder *builder, struct op_input input,
                         const struct attention_op *attention);
void layer_feed_forward(struct builder *builder, const char *norm_name);
/* A set of feed-forward networks, from which a router picks a few for each token. */
void layer_experts(struct builder *builder, const char *norm_name);
/* Gives a product the experts' gate and up matrices, which some files join into one. */
void layer_take_experts(struct builder *builder, struct op_product *product);

/* For architectures that change these parts: their operations, not yet added to the program. */
struct expert_ops {
    struct route_op route;
    struct gated_op gated;
    struct project_op down;
};

struct gated_op layer_gated_op(struct builder *builder, const char *norm_name);
struct expert_ops layer_expert_ops(struct builder *builder, struct op_input input);
void layer_add_experts(struct builder *builder, const struct expert_ops *experts);
