#include "inference/arch/encoder.h"

#include <math.h>

#include "inference/arch/layers.h"
#include "inference/arch/pieces.h"

const char *const encoder_implemented_keys[] = {"attention.causal", NULL};

void encoder_read_keys(struct metadata *metadata, struct parameters *parameters) {
    if (metadata_flag(metadata, "attention.causal", false))
        metadata_fail(metadata, EOPNOTSUPP, "%s = true is not supported", metadata->key);
    parameters->is_encoder = true;
    parameters->pooling = parameters->pooling ?: POOLING_MEAN;
}

/* No later batch reads a layer's keys and values, so layers of one shape use the same cache. */
static void take_cache(struct builder *builder, struct attention_op *attention) {
    const struct program *program = builder->program;

    for (const struct op *op = program->ops; op < program->ops + program->n_ops; op++)
        if (op->kind == OP_ATTENTION && op->attention.head_size == attention->head_size &&
            op->attention.n_kv_heads == attention->n_kv_heads) {
            attention->key_cache = op->attention.key_cache;
            attention->value_cache = op->attention.value_cache;
            return;
        }
    attention->key_cache = builder_cache(builder, "key_cache");
    attention->value_cache = builder_cache(builder, "value_cache");
}

const struct tensor *encoder_attention(struct builder *builder, struct op_input input,
                                       struct encoder_style style) {
    const struct layer_parameters *p = builder_layer(builder);
    struct attention_op attention = {
        .rotations = style.rotates ? builder_rotations(builder, &p->rope, NULL) : NULL,
        .pairing = ROPE_HALVES,
        .n_heads = p->n_heads,
        .n_kv_heads = p->n_kv_heads,
        .head_size = p->head_size,
        .window = p->window,
        .scale = 1 / sqrtf((float)p->head_size),
        .epsilon = builder->parameters->epsilon,
        .bidirectional = true,
    };

    attention.queries = piece_activation(builder, "queries", p->n_heads * p->head_size);
    attention.keys = piece_activation(builder, "keys", p->n_kv_heads * p->head_size);
    attention.values = piece_activation(builder, "values", p->n_kv_heads * p->head_size);
    attention.output = piece_activation(builder, "attended", p->n_heads * p->head_size);
    take_cache(builder, &attention);
    if (style.head_norms) {
        attention.query_norm = piece_vector(builder, "attn_q_norm.weight", p->head_size);
        attention.key_norm = piece_vector(builder, "attn_k_norm.weight", p->head_size);
    }

    layer_project_heads(builder, input, &attention);
    builder_add(builder, (struct op){OP_ATTENTION, .attention = attention});
    return attention.output;
}

static void add_layer_norm(struct builder *builder, struct layer_norm_op norm) {
    norm.input = builder->residual;
    norm.output = norm.output ?: builder->residual;
    norm.epsilon = builder->parameters->epsilon;
    builder_add(builder, (struct op){OP_LAYER_NORM, .layer_norm = norm});
}

/* Every token has the first type. The others are for pairs of sentences. */
static const struct tensor *take_token_types(struct builder *builder) {
    const char *name = "token_types.weight";
    const struct gguf_tensor *found = gguf_find_tensor(builder->gguf, name);

    if (!found)
        return NULL;
    if (found->type != TENSOR_F32)
        builder_fail(builder, EOPNOTSUPP, "tensor %s has type %s, but only F32 is supported for it",
                     name, tensor_type_name(found->type));
    return builder_global_matrix(builder, name,
                                 (struct shape){builder->parameters->width, found->shape[1], 1});
}

void bert_start(struct builder *builder, const struct tensor *positions) {
    uint32_t width = builder->parameters->width;
    struct layer_norm_op norm = {.addend = positions};

    norm.offset = take_token_types(builder);
    norm.weights = builder_global_vector(builder, "token_embd_norm.weight", width);
    norm.bias = builder_global_vector(builder, "token_embd_norm.bias", width);
    add_layer_norm(builder, norm);
}

void bert_attention(struct builder *builder, struct encoder_style style) {
    uint32_t width = builder->parameters->width;
    struct layer_norm_op norm = {0};

    piece_add_to_residual(builder, "attn_output",
                          encoder_attention(builder, (struct op_input){builder->residual}, style));
    norm.weights = piece_vector(builder, "attn_output_norm.weight", width);
    norm.bias = piece_vector(builder, "attn_output_norm.bias", width);
    add_layer_norm(builder, norm);
}

void bert_finish_layer(struct builder *builder, const struct tensor *inner) {
    const struct parameters *p = builder->parameters;
    struct layer_norm_op norm = {0};

    piece_add_to_residual(builder, "ffn_down", inner);
    norm.weights = piece_vector(builder, "layer_output_norm.weight", p->width);
    norm.bias = piece_vector(builder, "layer_output_norm.bias", p->width);
    if (builder->layer == p->n_layers - 1)
        norm.output = piece_activation(builder, "hidden", p->width);
    add_layer_norm(builder, norm);
}
