#include "inference/arch/draft.h"

#include "common/array.h"
#include "inference/arch/pieces.h"

/* A draft block may have a matrix of its own in place of one of the model's. */
static const struct tensor *own_or(struct builder *builder, const char *name,
                                   const struct tensor *of_model) {
    if (!builder_has(builder, name))
        return of_model;
    return builder_matrix(builder, name, (struct shape){of_model->columns, of_model->rows, 1});
}

/* Makes the block's residual, and returns the carry that does it. */
static struct carry_op add_input(struct builder *builder) {
    uint32_t width = builder->parameters->width;
    struct embed_op embed = builder->program->ops[0].embed;
    struct project_op project = {0};
    struct carry_op carry = {.epsilon = builder->parameters->epsilon};

    embed.table = own_or(builder, "nextn.embed_tokens.weight", embed.table);
    embed.output = carry.embeddings = piece_activation(builder, "draft_embeddings", width);
    carry.hidden = piece_activation(builder, "draft_hidden", width);
    carry.embedding_norm = piece_vector(builder, "nextn.enorm.weight", width);
    carry.hidden_norm = piece_vector(builder, "nextn.hnorm.weight", width);
    carry.ring = builder_state(builder, "hidden_ring", TENSOR_F32,
                               (struct shape){width, DELTA_SHORT_SPAN_MAX, 1});
    carry.output = project.product.input.rows = piece_activation(builder, "draft_input", 2 * width);
    builder->residual = piece_activation(builder, "draft_residual", width);
    piece_add_matrix(builder, &project, "nextn.eh_proj", builder->residual);

    builder_add(builder, (struct op){OP_EMBED, .embed = embed});
    builder_add(builder, (struct op){OP_CARRY, .carry = carry});
    builder_add(builder, (struct op){OP_PROJECT, .project = project});
    return carry;
}

/* The block's own hidden values stand in for the model's when it guesses further. */
static void add_output(struct builder *builder, struct carry_op carry) {
    const char *norm_name = "nextn.shared_head_norm.weight";
    struct project_op logits = builder->program->to_logits.project;
    struct op_input *input = &logits.product.input;

    input->rows = builder->residual;
    if (builder_has(builder, norm_name))
        *input = piece_normed_residual(builder, norm_name);
    logits.product.matrices[0] =
        own_or(builder, "nextn.shared_head_head.weight", logits.product.matrices[0]);
    carry.output = NULL;

    builder_add(builder, (struct op){OP_NORM, .norm = {*input, carry.hidden}});
    builder_add(builder, (struct op){OP_CARRY, .carry = carry});
    builder_add(builder, (struct op){OP_PROJECT, .project = logits});
}

/* Moves the operations from `first` on to program.draft_ops. */
static void set_aside(struct builder *builder, size_t first) {
    struct program *program = builder->program;

    for (size_t i = first; builder->status >= 0 && i < program->n_ops; i++)
        if (ARRAY_APPEND(program->draft_ops, program->n_draft_ops, program->ops[i]) < 0)
            builder->status = error_oom(builder->error);
    program->n_ops = first;
}

/* Every token of a sequence goes through the block as far as its keys and values. */
static void add_upkeep(struct builder *builder, const struct tensor *hidden) {
    const struct program *program = builder->program;
    const struct op *op = program->draft_ops;

    builder_add(builder, (struct op){OP_NORM, .norm = {program->to_hidden.norm.input, hidden}});
    for (; op->kind != OP_ATTENTION; op++)
        builder_add(builder, *op);

    struct op store = *op;
    store.attention.output = NULL;
    builder_add(builder, store);
}

void add_draft_block(struct builder *builder, const struct architecture *architecture) {
    size_t first = builder->program->n_ops;

    /* Some files count a draft block whose tensors were left out. */
    if (builder->status < 0 || builder->parameters->n_draft_layers == 0 ||
        !builder_has(builder, "nextn.eh_proj.weight"))
        return;

    struct carry_op carry = add_input(builder);
    architecture->describe_layer(builder);
    add_output(builder, carry);
    set_aside(builder, first);
    if (builder->status >= 0)
        add_upkeep(builder, carry.hidden);
}
