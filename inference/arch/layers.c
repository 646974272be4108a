#include "inference/arch/layers.h"

#include <math.h>

#include "inference/arch/pieces.h"

/* Some files join the three matrices into one, and their biases too. */
static void take_joined_heads(struct builder *builder, const struct tensor *const outputs[static 3],
                              struct project_op *project) {
    struct shape joined = {builder->parameters->width,
                           outputs[0]->columns + outputs[1]->columns + outputs[2]->columns, 1};

    for (uint32_t i = 0, row = 0; i < 3; row += outputs[i++]->columns) {
        uint32_t n_rows = outputs[i]->columns;
        const struct tensor *matrix =
            builder_matrix_rows(builder, JOINED_HEADS, joined, row, n_rows);

        (void)project_add_matrix(
            project, matrix,
            builder_vector_part(builder, "attn_qkv.bias", joined.rows, row, n_rows), outputs[i]);
    }
}

void layer_project_heads(struct builder *builder, struct op_input input,
                         const struct attention_op *attention) {
    static const char *const names[] = {"attn_q", "attn_k", "attn_v"};
    const struct tensor *outputs[] = {attention->queries, attention->keys, attention->values};
    struct project_op project = {.product.input = input};
    size_t n = !attention->keys ? 1 : attention->values == attention->keys ? 2 : 3;

    if (builder->status < 0)
        return;
    if (n == 3 && builder_has(builder, JOINED_HEADS))
        take_joined_heads(builder, outputs, &project);
    else
        for (size_t i = 0; i < n; i++)
            piece_add_matrix(builder, &project, names[i], outputs[i]);
    builder_add(builder, (struct op){OP_PROJECT, .project = project});
}

void layer_attention(struct builder *builder, struct attention_style style) {
    const struct layer_parameters *p = builder_layer(builder);
    struct attention_op attention = {
        .rotations = builder_rotations(builder, &p->rope, "rope_freqs.weight"),
        .pairing = style.pairing,
        .n_heads = p->n_heads,
        .n_kv_heads = p->n_kv_heads,
        .head_size = p->head_size,
        .window = p->window,
        .gated = style.gated,
        .scale = 1 / sqrtf((float)p->head_size),
        .epsilon = builder->parameters->epsilon,
    };

    attention.queries =
        piece_activation(builder, "queries", p->n_heads * p->head_size << style.gated);
    attention.keys = piece_activation(builder, "keys", p->n_kv_heads * p->head_size);
    attention.values = piece_activation(builder, "values", p->n_kv_heads * p->head_size);
    attention.key_cache = builder_cache(builder, "key_cache");
    attention.value_cache = builder_cache(builder, "value_cache");
    attention.output = piece_activation(builder, "attended", p->n_heads * p->head_size);

    if (style.sinks)
        attention.sinks = piece_vector(builder, "attn_sinks.weight", p->n_heads);
    if (style.head_norms) {
        attention.query_norm = piece_vector(builder, "attn_q_norm.weight", p->head_size);
        attention.key_norm = piece_vector(builder, "attn_k_norm.weight", p->head_size);
    }

    layer_project_heads(builder, piece_normed_residual(builder, "attn_norm.weight"), &attention);
    builder_add(builder, (struct op){OP_ATTENTION, .attention = attention});
    piece_add_to_residual(builder, "attn_output", attention.output);
}

struct gated_op layer_gated_op(struct builder *builder, const char *norm_name) {
    const struct layer_parameters *p = builder_layer(builder);
    struct shape shape = {builder->parameters->width, p->feed_forward_width, 1};
    struct gated_op gated = {.product.input = piece_normed_residual(builder, norm_name)};

    gated.product.matrices[0] = builder_matrix(builder, "ffn_gate.weight", shape);
    gated.product.matrices[1] = builder_matrix(builder, "ffn_up.weight", shape);
    gated.output = piece_activation(builder, "gated", shape.rows);
    return gated;
}

void layer_feed_forward(struct builder *builder, const char *norm_name) {
    struct gated_op gated = layer_gated_op(builder, norm_name);

    builder_add(builder, (struct op){OP_GATED, .gated = gated});
    piece_add_to_residual(builder, "ffn_down", gated.output);
}

void layer_take_experts(struct builder *builder, struct op_product *product) {
    const struct layer_parameters *p = builder_layer(builder);
    static const char *const names[] = {"ffn_gate_exps.weight", "ffn_up_exps.weight"};
    const char *joined_name = "ffn_gate_up_exps.weight";
    struct shape shape = {builder->parameters->width, p->expert_width, p->n_experts};
    struct shape joined = {shape.columns, 2 * shape.rows, shape.depth};

    for (uint32_t i = 0; i < ELEMENTSOF(names); i++)
        product->matrices[i] =
            builder_has(builder, joined_name)
                ? builder_matrix_rows(builder, joined_name, joined, i * shape.rows, shape.rows)
                : builder_matrix(builder, names[i], shape);
}

/* An expert that every token uses, weighted by a gate of its own. */
static void add_shared_expert(struct builder *builder, struct op_input input) {
    struct shape shape = {builder->parameters->width, builder_layer(builder)->shared_expert_width,
                          1};
    struct gated_op gated = {.product.input = input};
    struct damp_op damp = {.input = input};

    gated.product.matrices[0] = builder_matrix(builder, "ffn_gate_shexp.weight", shape);
    gated.product.matrices[1] = builder_matrix(builder, "ffn_up_shexp.weight", shape);
    gated.output = damp.output = piece_activation(builder, "shared_gated", shape.rows);
    damp.weights =
        builder_matrix(builder, "ffn_gate_inp_shexp.weight", (struct shape){shape.columns, 1, 1});
    if (damp.weights && block_format_of(damp.weights->type).values > 1)
        builder_fail(builder, EOPNOTSUPP, "tensor %s has type %s, but must not be quantised",
                     damp.weights->name, tensor_type_name(damp.weights->type));

    builder_add(builder, (struct op){OP_GATED, .gated = gated});
    builder_add(builder, (struct op){OP_DAMP, .damp = damp});
    piece_add_to_residual(builder, "ffn_down_shexp", gated.output);
}

struct expert_ops layer_expert_ops(struct builder *builder, struct op_input input) {
    const struct layer_parameters *p = builder_layer(builder);
    struct shape up = {builder->parameters->width, p->expert_width, p->n_experts};
    struct route_op route = {.product.input = input};
    struct gated_op gated = {.product.input = route.product.input};
    struct project_op down = {.outputs = {builder->residual}, .accumulate = true};

    route.product.matrices[0] =
        builder_matrix(builder, "ffn_gate_inp.weight", (struct shape){up.columns, p->n_experts, 1});
    /* Most files keep the router in floats, because a small error can choose another expert. */
    route.product.precise =
        route.product.matrices[0] && block_format_of(route.product.matrices[0]->type).values > 1;
    route.experts = builder_activation(builder, "experts", TENSOR_I32, p->n_experts_used);
    route.weights = piece_activation(builder, "expert_weights", p->n_experts_used);

    gated.product.experts = route.experts;
    layer_take_experts(builder, &gated.product);
    gated.output = piece_activation(builder, "gated", p->n_experts_used * up.rows);

    down.product.input.rows = gated.output;
    down.product.experts = route.experts;
    down.expert_weights = route.weights;
    down.product.matrices[0] = builder_matrix(builder, "ffn_down_exps.weight",
                                              (struct shape){up.rows, up.columns, up.depth});
    return (struct expert_ops){route, gated, down};
}

void layer_add_experts(struct builder *builder, const struct expert_ops *experts) {
    builder_add(builder, (struct op){OP_ROUTE, .route = experts->route});
    builder_add(builder, (struct op){OP_GATED, .gated = experts->gated});
    /* This comes between, because it must read the residual before anything is added to it. */
    if (builder_layer(builder)->shared_expert_width > 0)
        add_shared_expert(builder, experts->route.product.input);
    builder_add(builder, (struct op){OP_PROJECT, .project = experts->down});
}

void layer_experts(struct builder *builder, const char *norm_name) {
    struct expert_ops experts =
        layer_expert_ops(builder, piece_normed_residual(builder, norm_name));

    layer_add_experts(builder, &experts);
}
