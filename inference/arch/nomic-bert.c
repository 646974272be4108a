/* nomic-embed-text: BERT with RoPE in place of a table of positions, and a gated network. */
#include "inference/arch/arch.h"
#include "inference/arch/encoder.h"
#include "inference/arch/pieces.h"

static void describe_layer(struct builder *builder) {
    struct shape shape = {builder->parameters->width, builder_layer(builder)->feed_forward_width,
                          1};
    struct gated_op gated = {.product.input.rows = builder->residual};

    if (builder->layer == 0)
        bert_start(builder, NULL);
    bert_attention(builder, (struct encoder_style){.rotates = true});

    gated.product.matrices[0] = builder_matrix(builder, "ffn_gate.weight", shape);
    gated.product.matrices[1] = builder_matrix(builder, "ffn_up.weight", shape);
    gated.output = piece_activation(builder, "gated", shape.rows);
    builder_add(builder, (struct op){OP_GATED, .gated = gated});
    bert_finish_layer(builder, gated.output);
}

const struct architecture architecture_nomic_bert = {
    .name = "nomic-bert",
    .describe_layer = describe_layer,
    .own_keys = {encoder_implemented_keys, encoder_read_keys, .epsilon = BERT_EPSILON_KEY},
};
