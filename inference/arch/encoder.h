/* What the encoders share. They attend in both directions, and serve only for embeddings. */
#pragma once

#include "inference/builder/builder.h"

extern const char *const encoder_implemented_keys[];
void encoder_read_keys(struct metadata *metadata, struct parameters *parameters);

struct encoder_style {
    bool rotates, head_norms;
};

/* Adds attention over `input`, and returns the heads' results. */
const struct tensor *encoder_attention(struct builder *builder, struct op_input input,
                                       struct encoder_style style);

/* The rest is for models like BERT, which normalise the residual after each part has added to it.
 */

#define BERT_EPSILON_KEY "attention.layer_norm_epsilon"

/* Adds the token's type, and `positions` unless it is NULL, to the embedding, and normalises it. */
void bert_start(struct builder *builder, const struct tensor *positions);
void bert_attention(struct builder *builder, struct encoder_style style);
/* Ends the layer with the down matrix of a feed-forward network. */
void bert_finish_layer(struct builder *builder, const struct tensor *inner);
