#include "inference/arch/hybrid.h"

#include "inference/arch/layers.h"
#include "inference/arch/pieces.h"

/* These are far past any real model, and small enough that no size overflows. */
#define HEADS_MAX 1024
#define WIDTH_MAX (1U << 20)

/* The sections deal RoPE's pairs out among an image's time, row and column. For text all three are
 * the token's position, so the rotation is the usual one. */
const char *const hybrid_implemented_keys[] = {"rope.dimension_sections", NULL};

static struct delta_parameters read_delta(struct metadata *metadata) {
    struct delta_parameters p;

    p.n_key_heads = metadata_count(metadata, "ssm.group_count", 0, 1, HEADS_MAX);
    p.n_value_heads = metadata_count(metadata, "ssm.time_step_rank", 0, 1, HEADS_MAX);
    if (p.n_value_heads % p.n_key_heads != 0)
        metadata_fail(metadata, EBADMSG, "%u recurrent value heads cannot share %u key heads",
                      p.n_value_heads, p.n_key_heads);
    p.head_size = metadata_count(metadata, "ssm.state_size", 0, 1, DELTA_HEAD_SIZE_MAX);
    if (p.head_size % 8 != 0)
        metadata_fail(metadata, EOPNOTSUPP, "%s is %u, and only multiples of 8 are supported",
                      metadata->key, p.head_size);
    if (metadata_count(metadata, "ssm.inner_size", 0, 1, UINT32_MAX) !=
        p.n_value_heads * p.head_size)
        metadata_fail(metadata, EOPNOTSUPP,
                      "recurrent keys and values of different lengths are not supported");
    if (metadata_count(metadata, "ssm.conv_kernel", 0, 1, UINT32_MAX) != DELTA_TAPS)
        metadata_fail(metadata, EOPNOTSUPP, "%s must be %u", metadata->key, DELTA_TAPS);
    return p;
}

void hybrid_read_keys(struct metadata *metadata, struct parameters *p) {
    metadata->layer = 0;
    uint32_t interval = metadata_count(metadata, "full_attention_interval", 4, 1, UINT32_MAX);
    struct delta_parameters delta = read_delta(metadata);

    p->n_draft_layers = metadata_count(metadata, "nextn_predict_layers", 0, 0, p->n_layers - 1);
    p->n_layers -= p->n_draft_layers;
    for (uint32_t i = 0; i < p->n_layers + p->n_draft_layers; i++) {
        metadata->layer = i;
        if (i < p->n_layers &&
            metadata_layer_flag(metadata, "attention.recurrent_layers", (i + 1) % interval != 0))
            p->layers[i].delta = delta;
        if (p->layers[i].n_experts > 0)
            p->layers[i].shared_expert_width =
                metadata_count(metadata, "expert_shared_feed_forward_length",
                               p->layers[i].expert_width, 1, WIDTH_MAX);
    }
}

/* Places a run of value heads, each `size` columns wide. */
static struct head_columns value_heads(const struct delta_op *op, const struct tensor *rows,
                                       uint32_t first, uint32_t size) {
    if (op->interleaved)
        return (struct head_columns){rows, first, size, op->n_key_heads * size};
    return (struct head_columns){rows, first, op->n_value_heads / op->n_key_heads * size, size};
}

static const struct tensor *add_output(struct builder *builder, struct project_op *project,
                                       const char *matrix_name, uint32_t columns) {
    const struct tensor *output = piece_activation(builder, matrix_name, columns);

    piece_add_matrix(builder, project, matrix_name, output);
    return output;
}

/* Files have the queries, keys, values and gates in one of three arrangements. */
static void project_vectors(struct builder *builder, struct project_op *project,
                            struct delta_op *op) {
    uint32_t size = op->head_size, keys = op->n_key_heads * size, values = op->n_value_heads * size;
    struct head_columns *inputs = op->inputs;
    const struct tensor *rows;

    if (builder_has(builder, "ssm_in.weight")) {
        /* Each key head in turn has its query, its key, its values and its gates. */
        uint32_t shared = values / op->n_key_heads, step = 2 * size + 2 * shared;

        rows = add_output(builder, project, "ssm_in", 2 * keys + 2 * values);
        inputs[DELTA_QUERY] = (struct head_columns){rows, 0, step, 0};
        inputs[DELTA_KEY] = (struct head_columns){rows, size, step, 0};
        inputs[DELTA_VALUE] = (struct head_columns){rows, 2 * size, step, size};
        inputs[DELTA_GATE] = (struct head_columns){rows, 2 * size + shared, step, size};
        return;
    }
    if (builder_has(builder, "attn_qkv_gate.weight")) {
        rows = add_output(builder, project, "attn_qkv_gate", 2 * keys + 2 * values);
        inputs[DELTA_GATE] = value_heads(op, rows, 2 * keys + values, size);
    } else {
        rows = add_output(builder, project, "attn_qkv", 2 * keys + values);
        inputs[DELTA_GATE] =
            value_heads(op, add_output(builder, project, "attn_gate", values), 0, size);
    }
    inputs[DELTA_QUERY] = (struct head_columns){rows, 0, size, 0};
    inputs[DELTA_KEY] = (struct head_columns){rows, keys, size, 0};
    inputs[DELTA_VALUE] = value_heads(op, rows, 2 * keys, size);
}

/* The betas and alphas have three arrangements too. */
static void project_scalars(struct builder *builder, struct project_op *project,
                            struct delta_op *op) {
    uint32_t n = op->n_value_heads, n_sharers = n / op->n_key_heads;
    struct head_columns *inputs = op->inputs;

    if (builder_has(builder, "ssm_ba.weight")) {
        /* Each key head in turn has its betas and then its alphas. */
        const struct tensor *rows = add_output(builder, project, "ssm_ba", 2 * n);

        inputs[DELTA_BETA] = (struct head_columns){rows, 0, 2 * n_sharers, 1};
        inputs[DELTA_ALPHA] = (struct head_columns){rows, n_sharers, 2 * n_sharers, 1};
    } else if (builder_has(builder, "ssm_beta_alpha.weight")) {
        const struct tensor *rows = add_output(builder, project, "ssm_beta_alpha", 2 * n);

        inputs[DELTA_BETA] = value_heads(op, rows, 0, 1);
        inputs[DELTA_ALPHA] = value_heads(op, rows, n, 1);
    } else {
        inputs[DELTA_BETA] = value_heads(op, add_output(builder, project, "ssm_beta", n), 0, 1);
        inputs[DELTA_ALPHA] = value_heads(op, add_output(builder, project, "ssm_alpha", n), 0, 1);
    }
}

static void layer_delta(struct builder *builder, enum head_order order) {
    const struct delta_parameters *p = &builder_layer(builder)->delta;
    uint32_t n_heads = p->n_value_heads, size = p->head_size;
    struct project_op project = {.product.input =
                                     piece_normed_residual(builder, "attn_norm.weight")};
    struct delta_op op = {
        .n_key_heads = p->n_key_heads,
        .n_value_heads = n_heads,
        .head_size = size,
        .interleaved = order == HEADS_INTERLEAVED,
        .epsilon = builder->parameters->epsilon,
    };

    project_vectors(builder, &project, &op);
    project_scalars(builder, &project, &op);
    op.convolution =
        builder_matrix(builder, "ssm_conv1d.weight",
                       (struct shape){DELTA_TAPS, (2 * p->n_key_heads + n_heads) * size, 1});
    if (op.convolution && op.convolution->type != TENSOR_F32)
        builder_fail(builder, EOPNOTSUPP, "tensor %s has type %s, but only F32 is supported for it",
                     op.convolution->name, tensor_type_name(op.convolution->type));
    op.decay_rates = piece_vector(builder, "ssm_a", n_heads);
    op.alpha_biases = piece_vector(builder, "ssm_dt.bias", n_heads);
    op.norm = piece_vector(builder, "ssm_norm.weight", size);
    op.matrices = builder_state(builder, "delta_matrices", TENSOR_F32,
                                (struct shape){DELTA_MATRIX_VALUES(size), n_heads, 1});
    op.rings = builder_state(builder, "delta_rings", TENSOR_F32,
                             (struct shape){DELTA_RING_VALUES(size), n_heads, 1});
    op.output = piece_activation(builder, "attended", n_heads * size);

    builder_add(builder, (struct op){OP_PROJECT, .project = project});
    builder_add(builder, (struct op){OP_DELTA, .delta = op});
    piece_add_to_residual(builder, "ssm_out", op.output);
}

void layer_hybrid_mixer(struct builder *builder, enum head_order order) {
    if (builder_layer(builder)->delta.n_value_heads > 0)
        layer_delta(builder, order);
    else
        layer_attention(builder, (struct attention_style){
                                     .pairing = ROPE_HALVES, .head_norms = true, .gated = true});
}
