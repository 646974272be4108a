#include "inference/arch/layers.h"

#include <math.h>

static const struct tensor *activation(struct builder *builder, const char *name,
                                       uint32_t columns) {
    return builder_activation(builder, name, TENSOR_F32, columns);
}

static const struct tensor *norm(struct builder *builder, const char *name, uint32_t size) {
    return builder_vector(builder, name, size, GGUF_REQUIRED);
}

static struct op_input normed_residual(struct builder *builder, const char *norm_name) {
    const struct parameters *p = builder->parameters;

    return (struct op_input){builder->residual, norm(builder, norm_name, p->width), p->epsilon};
}

/* Gives a projection its next matrix, NAME.weight, and NAME.bias if the file has one. */
static void add_matrix(struct builder *builder, struct project_op *project, const char *name,
                       const struct tensor *output) {
    const struct tensor *input = project->product.input.rows, *matrix, *bias;
    char part[GGUF_TENSOR_NAME_MAX];

    if (builder->status < 0)
        return;
    (void)snprintf(part, sizeof(part), "%s.weight", name);
    matrix = builder_matrix(builder, part, (struct shape){input->columns, output->columns, 1});
    (void)snprintf(part, sizeof(part), "%s.bias", name);
    bias = builder_vector(builder, part, output->columns, GGUF_OPTIONAL);
    if (project_add_matrix(project, matrix, bias, output) < 0)
        builder_fail(builder, E2BIG, "%s does not fit in a projection, which takes %d matrices",
                     name, OP_MATRICES_MAX);
}

static void add_to_residual(struct builder *builder, const char *name, const struct tensor *input) {
    struct project_op project = {.product.input.rows = input, .accumulate = true};

    add_matrix(builder, &project, name, builder->residual);
    builder_add(builder, (struct op){OP_PROJECT, .project = project});
}

void layer_attention(struct builder *builder, struct attention_style style) {
    const struct layer_parameters *p = builder_layer(builder);
    struct shape cache = {p->head_size, builder->program->context_length, p->n_kv_heads};
    struct project_op project = {0};
    struct attention_op attention = {
        .rotations = builder_rotations(builder, &p->rope, "rope_freqs.weight"),
        .pairing = style.pairing,
        .n_heads = p->n_heads,
        .n_kv_heads = p->n_kv_heads,
        .head_size = p->head_size,
        .scale = 1 / sqrtf((float)p->head_size),
        .epsilon = builder->parameters->epsilon,
    };

    attention.queries = activation(builder, "queries", p->n_heads * p->head_size);
    attention.keys = activation(builder, "keys", p->n_kv_heads * p->head_size);
    attention.values = activation(builder, "values", p->n_kv_heads * p->head_size);
    attention.key_cache = builder_state(builder, "key_cache", TENSOR_F16, cache);
    attention.value_cache = builder_state(builder, "value_cache", TENSOR_F16, cache);
    attention.output = activation(builder, "attended", p->n_heads * p->head_size);

    project.product.input = normed_residual(builder, "attn_norm.weight");
    add_matrix(builder, &project, "attn_q", attention.queries);
    add_matrix(builder, &project, "attn_k", attention.keys);
    add_matrix(builder, &project, "attn_v", attention.values);
    if (style.head_norms) {
        attention.query_norm = norm(builder, "attn_q_norm.weight", p->head_size);
        attention.key_norm = norm(builder, "attn_k_norm.weight", p->head_size);
    }

    builder_add(builder, (struct op){OP_PROJECT, .project = project});
    builder_add(builder, (struct op){OP_ATTENTION, .attention = attention});
    add_to_residual(builder, "attn_output", attention.output);
}

void layer_feed_forward(struct builder *builder) {
    const struct layer_parameters *p = builder_layer(builder);
    struct shape shape = {builder->parameters->width, p->feed_forward_width, 1};
    struct gated_op gated = {.product.input = normed_residual(builder, "ffn_norm.weight")};

    gated.product.matrices[0] = builder_matrix(builder, "ffn_gate.weight", shape);
    gated.product.matrices[1] = builder_matrix(builder, "ffn_up.weight", shape);
    gated.output = activation(builder, "gated", shape.rows);
    builder_add(builder, (struct op){OP_GATED, .gated = gated});
    add_to_residual(builder, "ffn_down", gated.output);
}

void layer_experts(struct builder *builder) {
    const struct layer_parameters *p = builder_layer(builder);
    struct shape up = {builder->parameters->width, p->expert_width, p->n_experts};
    struct route_op route = {.product.input = normed_residual(builder, "ffn_norm.weight")};
    struct gated_op gated = {.product.input = route.product.input};
    struct project_op down = {.outputs = {builder->residual}, .accumulate = true};

    route.product.matrices[0] =
        builder_matrix(builder, "ffn_gate_inp.weight", (struct shape){up.columns, p->n_experts, 1});
    route.experts = builder_activation(builder, "experts", TENSOR_I32, p->n_experts_used);
    route.weights = activation(builder, "expert_weights", p->n_experts_used);

    gated.product.experts = route.experts;
    gated.product.matrices[0] = builder_matrix(builder, "ffn_gate_exps.weight", up);
    gated.product.matrices[1] = builder_matrix(builder, "ffn_up_exps.weight", up);
    gated.output = activation(builder, "gated", p->n_experts_used * up.rows);

    down.product.input.rows = gated.output;
    down.product.experts = route.experts;
    down.expert_weights = route.weights;
    down.product.matrices[0] = builder_matrix(builder, "ffn_down_exps.weight",
                                              (struct shape){up.rows, up.columns, up.depth});

    builder_add(builder, (struct op){OP_ROUTE, .route = route});
    builder_add(builder, (struct op){OP_GATED, .gated = gated});
    builder_add(builder, (struct op){OP_PROJECT, .project = down});
}
