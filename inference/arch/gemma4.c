/* Gemma 4: the dense models, the E models with their inputs for each layer, and the mixture of
 * experts. Every part's result is normalised before it is added to the residual. */
#include <math.h>

#include "inference/arch/arch.h"
#include "inference/arch/layers.h"
#include "inference/arch/pieces.h"

#define LAYER_INPUT_WIDTH_MAX 4096

/* The common keys describe the full layers. */
static void read_sliding_layer(struct metadata *metadata, struct layer_parameters *p) {
    p->window = metadata_count(metadata, "attention.sliding_window", 0, 1, UINT32_MAX);
    p->head_size = metadata_count(metadata, "attention.key_length_swa", 0, 8, HEAD_SIZE_MAX);
    (void)metadata_count(metadata, "attention.value_length_swa", p->head_size, p->head_size,
                         p->head_size);
    p->rope.n_values =
        metadata_count(metadata, "rope.dimension_count_swa", p->head_size, 2, p->head_size);
    p->rope.base = metadata_positive(metadata, "rope.freq_base_swa", 10000);
    p->rope.scaling = ROPE_SCALING_NONE;
    if (p->head_size % 8 != 0 || p->rope.n_values % 2 != 0)
        metadata_fail(metadata, EOPNOTSUPP,
                      "sliding heads of %u values, of which %u turn, are not supported",
                      p->head_size, p->rope.n_values);
}

static void read_keys(struct metadata *metadata, struct parameters *parameters) {
    const char *pattern = "attention.sliding_window_pattern";
    uint32_t n_layers = parameters->n_layers;
    uint32_t n_shared = metadata_count(metadata, "attention.shared_kv_layers", 0, 0, n_layers - 1);

    parameters->logit_cap = metadata_positive(metadata, "final_logit_softcapping", INFINITY);
    if (isinf(parameters->logit_cap))
        parameters->logit_cap = 0;
    parameters->layer_input_width =
        metadata_count(metadata, "embedding_length_per_layer_input", 0, 0, LAYER_INPUT_WIDTH_MAX);

    for (metadata->layer = 0; metadata->layer < n_layers; metadata->layer++) {
        struct layer_parameters *p = &parameters->layers[metadata->layer];
        bool slides = metadata_layer_flag(metadata, pattern, false);

        /* Only an absent key gives each caller its own fallback. */
        if (slides != metadata_layer_flag(metadata, pattern, true))
            metadata_fail(metadata, EBADMSG, "%s is missing", metadata->key);
        p->window = 0;
        p->borrows_cache = metadata->layer >= n_layers - n_shared;
        if (slides)
            read_sliding_layer(metadata, p);
    }
}

static const struct tensor *width_vector(struct builder *builder, const char *name) {
    return piece_vector(builder, name, builder->parameters->width);
}

/* Adds the operation NAME input, and returns its result. */
static const struct tensor *project(struct builder *builder, const char *name,
                                    const struct tensor *input, const struct tensor *output) {
    struct project_op op = {.product.input.rows = input};

    piece_add_matrix(builder, &op, name, output);
    builder_add(builder, (struct op){OP_PROJECT, .project = op});
    return output;
}

/* The operation that adds a part's result, NAME input, to the residual. */
static struct add_norm_op part_result(struct builder *builder, const char *name,
                                      const struct tensor *input, const char *norm_name) {
    const struct tensor *result = piece_activation(builder, "result", builder->parameters->width);

    return (struct add_norm_op){
        .terms = {project(builder, name, input, result)},
        .norm = width_vector(builder, norm_name),
        .residual = builder->residual,
        .epsilon = builder->parameters->epsilon,
    };
}

/* The layer reads the cache of the last layer of its own kind that keeps one. */
static void borrow_cache(struct builder *builder, struct attention_op *attention) {
    const struct program *program = builder->program;

    for (const struct op *op = program->ops; op < program->ops + program->n_ops; op++)
        if (op->kind == OP_ATTENTION && op->attention.keys &&
            op->attention.window == attention->window &&
            op->attention.head_size == attention->head_size) {
            attention->key_cache = op->attention.key_cache;
            attention->value_cache = op->attention.value_cache;
            attention->n_kv_heads = op->attention.n_kv_heads;
        }
    if (!attention->key_cache || attention->n_heads % attention->n_kv_heads != 0)
        builder_fail(builder, EBADMSG, "layer %u has no earlier layer whose cache it can share",
                     builder->layer);
    builder_ignore(builder, "attn_k.weight");
    builder_ignore(builder, "attn_v.weight");
    builder_ignore(builder, "attn_k_norm.weight");
}

/* A layer with no matrix for its values takes them from the keys' matrix. */
static void fill_cache(struct builder *builder, struct attention_op *attention) {
    uint32_t width = attention->n_kv_heads * attention->head_size;

    attention->keys = attention->values = piece_activation(builder, "keys", width);
    if (attention->window > 0 || builder_has(builder, "attn_v.weight") ||
        builder_has(builder, JOINED_HEADS))
        attention->values = piece_activation(builder, "values", width);
    attention->key_norm = piece_vector(builder, "attn_k_norm.weight", attention->head_size);
    attention->normalizes_values = true;
    attention->key_cache = builder_cache(builder, "key_cache");
    attention->value_cache = builder_cache(builder, "value_cache");
}

static void add_attention(struct builder *builder) {
    const struct layer_parameters *p = builder_layer(builder);
    struct attention_op attention = {
        .rotations = builder_rotations(builder, &p->rope, p->window ? NULL : "rope_freqs.weight"),
        .pairing = ROPE_HALVES,
        .n_heads = p->n_heads,
        .n_kv_heads = p->n_kv_heads,
        .head_size = p->head_size,
        .window = p->window,
        .scale = 1,
        .epsilon = builder->parameters->epsilon,
    };

    attention.queries = piece_activation(builder, "queries", p->n_heads * p->head_size);
    attention.output = piece_activation(builder, "attended", p->n_heads * p->head_size);
    attention.query_norm = piece_vector(builder, "attn_q_norm.weight", p->head_size);
    if (p->borrows_cache)
        borrow_cache(builder, &attention);
    else
        fill_cache(builder, &attention);

    layer_project_heads(builder, piece_normed_residual(builder, "attn_norm.weight"), &attention);
    builder_add(builder, (struct op){OP_ATTENTION, .attention = attention});
    builder_add(builder, (struct op){OP_ADD_NORM, .add_norm = part_result(
                                                      builder, "attn_output", attention.output,
                                                      "post_attention_norm.weight")});
}

/* Returns the weighted sum of the experts' results. */
static const struct tensor *add_experts(struct builder *builder) {
    uint32_t width = builder->parameters->width;
    struct expert_ops experts =
        layer_expert_ops(builder, piece_normed_residual(builder, "pre_ffw_norm_2.weight"));

    experts.route.product.input.norm =
        builder_scaled_vector(builder, "ffn_gate_inp.scale", width, 1 / sqrtf((float)width));
    experts.route.scales =
        piece_vector(builder, "ffn_down_exps.scale", builder_layer(builder)->n_experts);
    experts.gated.activation = ACTIVATION_GELU;
    experts.down.outputs[0] = piece_activation(builder, "experts_result", width);
    experts.down.accumulate = false;
    layer_add_experts(builder, &experts);
    return experts.down.outputs[0];
}

static struct add_norm_op feed_forward_result(struct builder *builder) {
    struct gated_op gated = layer_gated_op(builder, "ffn_norm.weight");

    gated.activation = ACTIVATION_GELU;
    builder_add(builder, (struct op){OP_GATED, .gated = gated});

    struct add_norm_op result =
        part_result(builder, "ffn_down", gated.output, "post_ffw_norm.weight");
    if (builder_layer(builder)->n_experts > 0) {
        result.terms[1] = add_experts(builder);
        result.term_norms[0] = width_vector(builder, "post_ffw_norm_1.weight");
        result.term_norms[1] = width_vector(builder, "post_ffw_norm_2.weight");
    }
    return result;
}

/* The inputs of all layers, side by side: those from the token's table, or from its embedding. */
static const struct tensor *layer_inputs(struct builder *builder, const char *name) {
    const struct parameters *p = builder->parameters;

    return piece_activation(builder, name, p->n_layers * p->layer_input_width);
}

static void start_model(struct builder *builder) {
    const struct parameters *p = builder->parameters;
    struct embed_op *tokens = &builder->program->ops[0].embed;
    uint32_t width = p->n_layers * p->layer_input_width;

    tokens->scale = sqrtf((float)p->width);
    if (width == 0)
        return;

    struct embed_op embed = {
        .table = builder_global_matrix(builder, "per_layer_token_embd.weight",
                                       (struct shape){width, tokens->table->rows, 1}),
        .output = layer_inputs(builder, "embedded_inputs"),
        .scale = sqrtf((float)p->layer_input_width),
    };
    struct project_op project = {
        .product.input.rows = builder->residual,
        .product.matrices = {builder_global_matrix(builder, "per_layer_model_proj.weight",
                                                   (struct shape){p->width, width, 1})},
        .outputs = {layer_inputs(builder, "projected_inputs")},
    };
    builder_add(builder, (struct op){OP_EMBED, .embed = embed});
    builder_add(builder, (struct op){OP_PROJECT, .project = project});
}

static struct add_norm_op layer_input_result(struct builder *builder) {
    const struct parameters *p = builder->parameters;
    const struct tensor *gates = piece_activation(builder, "input_gates", p->layer_input_width);
    struct layer_input_op input = {
        .gates = project(builder, "inp_gate", builder->residual, gates),
        .projected = layer_inputs(builder, "projected_inputs"),
        .embedded = layer_inputs(builder, "embedded_inputs"),
        .norm = builder_global_vector(builder, "per_layer_proj_norm.weight", p->layer_input_width),
        .first_column = builder->layer * p->layer_input_width,
        /* The model divides the projection by sqrt(width) before the norm. Only epsilon notices. */
        .epsilon = p->epsilon * (float)p->width,
    };

    builder_add(builder, (struct op){OP_LAYER_INPUT, .layer_input = input});
    return part_result(builder, "proj", gates, "post_norm.weight");
}

static void describe_layer(struct builder *builder) {
    if (builder->layer == 0)
        start_model(builder);
    add_attention(builder);

    struct add_norm_op last = feed_forward_result(builder);
    if (builder->parameters->layer_input_width > 0) {
        builder_add(builder, (struct op){OP_ADD_NORM, .add_norm = last});
        last = layer_input_result(builder);
    }
    last.scale = builder_vector(builder, "layer_output_scale.weight", 1, GGUF_OPTIONAL);
    builder_add(builder, (struct op){OP_ADD_NORM, .add_norm = last});
}

const struct architecture architecture_gemma4 = {
    "gemma4",
    describe_layer,
    {(const char *const[]){"final_logit_softcapping", NULL}, read_keys},
};
