/* BERT: all-MiniLM, BGE, E5, mxbai and others. */
#include "inference/arch/arch.h"
#include "inference/arch/encoder.h"
#include "inference/arch/pieces.h"

static const struct tensor *embed_positions(struct builder *builder) {
    const struct parameters *p = builder->parameters;
    struct embed_op embed = {.by_position = true};

    embed.table = builder_global_matrix(builder, "position_embd.weight",
                                        (struct shape){p->width, p->context_length, 1});
    embed.output = piece_activation(builder, "positions", p->width);
    builder_add(builder, (struct op){OP_EMBED, .embed = embed});
    return embed.output;
}

static void describe_layer(struct builder *builder) {
    struct project_op up = {.product.input.rows = builder->residual};
    const struct tensor *inner =
        piece_activation(builder, "inner", builder_layer(builder)->feed_forward_width);

    if (builder->layer == 0)
        bert_start(builder, embed_positions(builder));
    bert_attention(builder, (struct encoder_style){0});

    piece_add_matrix(builder, &up, "ffn_up", inner);
    builder_add(builder, (struct op){OP_PROJECT, .project = up});
    builder_add(builder, (struct op){OP_GELU, .gelu = {inner}});
    bert_finish_layer(builder, inner);
}

const struct architecture architecture_bert = {
    .name = "bert",
    .describe_layer = describe_layer,
    .own_keys = {encoder_implemented_keys, encoder_read_keys, .epsilon = BERT_EPSILON_KEY},
};
