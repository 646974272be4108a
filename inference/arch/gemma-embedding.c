/* EmbeddingGemma: Gemma 3's layers, attending in both directions, and two matrices after them. */
#include <math.h>

#include "inference/arch/arch.h"
#include "inference/arch/encoder.h"
#include "inference/arch/layers.h"
#include "inference/arch/pieces.h"

#define FIRST_DENSE "dense_2.weight"
#define SECOND_DENSE "dense_3.weight"

static void read_keys(struct metadata *metadata, struct parameters *parameters) {
    metadata->layer = 0;
    uint32_t period =
        metadata_count(metadata, "attention.sliding_window_pattern", 6, 1, UINT32_MAX);
    float sliding_base = metadata_positive(metadata, "rope.freq_base_swa", 10000);

    encoder_read_keys(metadata, parameters);
    for (uint32_t i = 0; i < parameters->n_layers; i++) {
        struct layer_parameters *p = &parameters->layers[i];

        if ((i + 1) % period == 0) {
            p->window = 0;
        } else {
            p->rope.base = sliding_base;
            p->rope.scaling = ROPE_SCALING_NONE;
        }
    }
    if (!gguf_find_tensor(metadata->gguf, FIRST_DENSE))
        parameters->caveat = "the model's file lacks EmbeddingGemma's last two matrices, so its "
                             "vectors cannot be compared with those of the published model";
}

/* Adds the operations residual += norm(NAME input). */
static void add_result(struct builder *builder, const char *name, const struct tensor *input,
                       const char *norm_name) {
    const struct parameters *p = builder->parameters;
    struct project_op project = {.product.input.rows = input};
    struct add_norm_op add = {.residual = builder->residual, .epsilon = p->epsilon};

    add.terms[0] = piece_activation(builder, "result", p->width);
    add.norm = piece_vector(builder, norm_name, p->width);
    piece_add_matrix(builder, &project, name, add.terms[0]);
    builder_add(builder, (struct op){OP_PROJECT, .project = project});
    builder_add(builder, (struct op){OP_ADD_NORM, .add_norm = add});
}

static void add_dense(struct builder *builder, const char *name, struct op_input input,
                      const struct tensor *output) {
    if (builder->status < 0)
        return;

    const struct tensor *matrix = builder_global_matrix(
        builder, name, (struct shape){input.rows->columns, output->columns, 1});
    builder_add(builder, (struct op){OP_PROJECT, .project = {.product = {input, {matrix}},
                                                             .outputs = {output}}});
}

/* The published model applies its two matrices after the mean. They are linear, so applying them to
 * each token gives the same. */
static void finish_model(struct builder *builder) {
    const struct parameters *p = builder->parameters;
    const struct gguf_tensor *dense = gguf_find_tensor(builder->gguf, FIRST_DENSE);
    const struct tensor *hidden = piece_activation(builder, "hidden", p->width);
    struct op_input input = {builder->residual,
                             builder_global_vector(builder, "output_norm.weight", p->width),
                             p->epsilon};

    if (!dense) {
        builder_add(builder, (struct op){OP_NORM, .norm = {input, hidden}});
        return;
    }
    const struct tensor *inner = piece_activation(builder, "dense", dense->shape[1]);
    add_dense(builder, FIRST_DENSE, input, inner);
    add_dense(builder, SECOND_DENSE, (struct op_input){inner}, hidden);
}

static void describe_layer(struct builder *builder) {
    const struct encoder_style style = {.rotates = true, .head_norms = true};

    if (builder->layer == 0)
        builder->program->ops[0].embed.scale = sqrtf((float)builder->parameters->width);
    add_result(
        builder, "attn_output",
        encoder_attention(builder, piece_normed_residual(builder, "attn_norm.weight"), style),
        "post_attention_norm.weight");

    struct gated_op gated = layer_gated_op(builder, "ffn_norm.weight");
    gated.activation = ACTIVATION_GELU;
    builder_add(builder, (struct op){OP_GATED, .gated = gated});
    add_result(builder, "ffn_down", gated.output, "post_ffw_norm.weight");

    if (builder->layer == builder->parameters->n_layers - 1)
        finish_model(builder);
}

const struct architecture architecture_gemma_embedding = {
    .name = "gemma-embedding",
    .describe_layer = describe_layer,
    .own_keys = {encoder_implemented_keys, read_keys},
};
