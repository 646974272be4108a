/* The parts that layers are made of, as operations. */
#include <math.h>

#include "inference/arch/arch.h"

static const struct tensor *activation(struct builder *builder, const char *name,
                                       uint32_t columns) {
    return builder_activation(builder, name, TENSOR_F32, columns);
}

static const struct tensor *norm(struct builder *builder, const char *name, uint32_t size) {
    return builder_vector(builder, name, size, GGUF_REQUIRED);
}

/* Gives a projection its next matrix, NAME.weight, and NAME.bias if the file has one. */
static void add_matrix(struct builder *builder, struct op *op, const char *name,
                       const struct tensor *output) {
    char part[GGUF_TENSOR_NAME_MAX];
    size_t i = 0;

    if (builder->status < 0)
        return;
    while (op->matrices[i])
        i++;
    snprintf(part, sizeof(part), "%s.weight", name);
    op->matrices[i] =
        builder_matrix(builder, part, (struct shape){op->input->columns, output->columns, 1});
    snprintf(part, sizeof(part), "%s.bias", name);
    op->biases[i] = builder_vector(builder, part, output->columns, GGUF_OPTIONAL);
    op->outputs[i] = output;
}

static void add_to_residual(struct builder *builder, const char *name, const struct tensor *input) {
    struct op op = {.kind = OP_PROJECT, .input = input, .accumulate = true};

    add_matrix(builder, &op, name, builder->residual);
    builder_add(builder, op);
}

void layer_attention(struct builder *builder, struct attention_style style) {
    const struct parameters *p = builder->parameters;
    struct shape cache = {p->head_size, builder->program->context_length, p->n_kv_heads};
    struct op project = {.kind = OP_PROJECT, .input = builder->residual};
    struct op attend = {.kind = OP_ATTENTION};
    struct attention *attention = &attend.attention;

    *attention = (struct attention){
        .rotations = builder_rotations(builder, &p->rope, "rope_freqs.weight"),
        .pairing = style.pairing,
        .n_heads = p->n_heads,
        .n_kv_heads = p->n_kv_heads,
        .head_size = p->head_size,
        .scale = 1 / sqrtf((float)p->head_size),
    };
    attend.input = activation(builder, "queries", p->n_heads * p->head_size);
    attention->keys = activation(builder, "keys", p->n_kv_heads * p->head_size);
    attention->values = activation(builder, "values", p->n_kv_heads * p->head_size);
    attention->key_cache = builder_state(builder, "key_cache", TENSOR_F16, cache);
    attention->value_cache = builder_state(builder, "value_cache", TENSOR_F16, cache);
    attend.outputs[0] = activation(builder, "attended", p->n_heads * p->head_size);

    project.norm = norm(builder, "attn_norm.weight", p->width);
    add_matrix(builder, &project, "attn_q", attend.input);
    add_matrix(builder, &project, "attn_k", attention->keys);
    add_matrix(builder, &project, "attn_v", attention->values);
    if (style.head_norms) {
        attention->query_norm = norm(builder, "attn_q_norm.weight", p->head_size);
        attention->key_norm = norm(builder, "attn_k_norm.weight", p->head_size);
    }

    builder_add(builder, project);
    builder_add(builder, attend);
    add_to_residual(builder, "attn_output", attend.outputs[0]);
}

void layer_feed_forward(struct builder *builder) {
    const struct parameters *p = builder->parameters;
    struct shape shape = {p->width, p->feed_forward_width, 1};
    struct op gated = {.kind = OP_GATED, .input = builder->residual};

    gated.norm = norm(builder, "ffn_norm.weight", p->width);
    gated.matrices[0] = builder_matrix(builder, "ffn_gate.weight", shape);
    gated.matrices[1] = builder_matrix(builder, "ffn_up.weight", shape);
    gated.outputs[0] = activation(builder, "gated", shape.rows);
    builder_add(builder, gated);
    add_to_residual(builder, "ffn_down", gated.outputs[0]);
}

void layer_experts(struct builder *builder) {
    const struct parameters *p = builder->parameters;
    struct shape up = {p->width, p->expert_width, p->n_experts};
    struct op route = {.kind = OP_ROUTE, .input = builder->residual};
    struct op gated = {.kind = OP_GATED, .input = builder->residual};
    struct op down = {.kind = OP_PROJECT, .outputs = {builder->residual}, .accumulate = true};

    route.norm = gated.norm = norm(builder, "ffn_norm.weight", p->width);
    route.matrices[0] =
        builder_matrix(builder, "ffn_gate_inp.weight", (struct shape){p->width, p->n_experts, 1});
    route.outputs[0] = gated.experts = down.experts =
        builder_activation(builder, "experts", TENSOR_I32, p->n_experts_used);
    route.outputs[1] = down.expert_weights =
        activation(builder, "expert_weights", p->n_experts_used);

    gated.matrices[0] = builder_matrix(builder, "ffn_gate_exps.weight", up);
    gated.matrices[1] = builder_matrix(builder, "ffn_up_exps.weight", up);
    gated.outputs[0] = down.input = activation(builder, "gated", p->n_experts_used * up.rows);
    down.matrices[0] = builder_matrix(builder, "ffn_down_exps.weight",
                                      (struct shape){up.rows, up.columns, up.depth});

    builder_add(builder, route);
    builder_add(builder, gated);
    builder_add(builder, down);
}
