#include "inference/program/op.h"

#include <assert.h>

static void add(struct operand_list *list, const struct tensor *tensor, unsigned use) {
    if (!tensor)
        return;
    assert(list->count < OP_OPERANDS_MAX);
    list->items[list->count++] = (struct operand){tensor, use};
}

static void add_input(struct operand_list *list, const struct op_input *input) {
    add(list, input->rows, OPERAND_READ);
    add(list, input->norm, OPERAND_READ);
}

static void add_product(struct operand_list *list, const struct op_product *product) {
    add_input(list, &product->input);
    add(list, product->experts, OPERAND_READ);
    for (size_t i = 0; i < OP_MATRICES_MAX; i++)
        add(list, product->matrices[i], OPERAND_READ | OPERAND_MATRIX);
}

static void list_embed(const struct op *op, struct operand_list *list) {
    add(list, op->embed.table, OPERAND_READ | OPERAND_MATRIX);
    add(list, op->embed.output, OPERAND_WRITTEN);
}

static void list_norm(const struct op *op, struct operand_list *list) {
    add_input(list, &op->norm.input);
    add(list, op->norm.output, OPERAND_WRITTEN);
}

static void list_project(const struct op *op, struct operand_list *list) {
    const struct project_op *project = &op->project;

    add_product(list, &project->product);
    add(list, project->expert_weights, OPERAND_READ);
    for (size_t i = 0; i < OP_MATRICES_MAX; i++) {
        add(list, project->biases[i], OPERAND_READ);
        add(list, project->outputs[i], OPERAND_WRITTEN | (project->accumulate ? OPERAND_READ : 0));
    }
}

static void list_gated(const struct op *op, struct operand_list *list) {
    add_product(list, &op->gated.product);
    add(list, op->gated.biases[0], OPERAND_READ);
    add(list, op->gated.biases[1], OPERAND_READ);
    add(list, op->gated.output, OPERAND_WRITTEN);
}

static void list_attention(const struct op *op, struct operand_list *list) {
    const struct attention_op *attention = &op->attention;
    unsigned cache_use = OPERAND_READ | (attention->keys ? OPERAND_WRITTEN : 0);

    add(list, attention->queries, OPERAND_READ | OPERAND_SPOILED);
    add(list, attention->keys, OPERAND_READ);
    add(list, attention->values, OPERAND_READ);
    add(list, attention->query_norm, OPERAND_READ);
    add(list, attention->key_norm, OPERAND_READ);
    add(list, attention->sinks, OPERAND_READ);
    add(list, attention->rotations, OPERAND_READ);
    add(list, attention->key_cache, cache_use);
    add(list, attention->value_cache, cache_use);
    add(list, attention->output, OPERAND_WRITTEN);
}

static void list_route(const struct op *op, struct operand_list *list) {
    add_product(list, &op->route.product);
    add(list, op->route.bias, OPERAND_READ);
    add(list, op->route.scales, OPERAND_READ);
    add(list, op->route.experts, OPERAND_WRITTEN);
    add(list, op->route.weights, OPERAND_WRITTEN);
}

static void list_add_norm(const struct op *op, struct operand_list *list) {
    for (size_t i = 0; i < ELEMENTSOF(op->add_norm.terms); i++) {
        add(list, op->add_norm.terms[i], OPERAND_READ | OPERAND_SPOILED);
        add(list, op->add_norm.term_norms[i], OPERAND_READ);
    }
    add(list, op->add_norm.norm, OPERAND_READ);
    add(list, op->add_norm.scale, OPERAND_READ);
    add(list, op->add_norm.residual, OPERAND_READ | OPERAND_WRITTEN);
}

static void list_layer_input(const struct op *op, struct operand_list *list) {
    add(list, op->layer_input.projected, OPERAND_READ);
    add(list, op->layer_input.embedded, OPERAND_READ);
    add(list, op->layer_input.norm, OPERAND_READ);
    add(list, op->layer_input.gates, OPERAND_READ | OPERAND_WRITTEN);
}

static void list_layer_norm(const struct op *op, struct operand_list *list) {
    const struct layer_norm_op *norm = &op->layer_norm;

    add(list, norm->input, OPERAND_READ);
    add(list, norm->addend, OPERAND_READ);
    add(list, norm->offset, OPERAND_READ);
    add(list, norm->weights, OPERAND_READ);
    add(list, norm->bias, OPERAND_READ);
    add(list, norm->output, OPERAND_WRITTEN);
}

static void list_gelu(const struct op *op, struct operand_list *list) {
    add(list, op->gelu.rows, OPERAND_READ | OPERAND_WRITTEN);
}

static void list_damp(const struct op *op, struct operand_list *list) {
    add_input(list, &op->damp.input);
    add(list, op->damp.weights, OPERAND_READ);
    add(list, op->damp.output, OPERAND_READ | OPERAND_WRITTEN);
}

static void list_carry(const struct op *op, struct operand_list *list) {
    add(list, op->carry.embeddings, OPERAND_READ);
    add(list, op->carry.hidden, OPERAND_READ);
    add(list, op->carry.embedding_norm, OPERAND_READ);
    add(list, op->carry.hidden_norm, OPERAND_READ);
    add(list, op->carry.ring, OPERAND_READ | OPERAND_WRITTEN);
    add(list, op->carry.output, OPERAND_WRITTEN);
}

static void list_delta(const struct op *op, struct operand_list *list) {
    const struct delta_op *delta = &op->delta;

    for (size_t i = 0; i < N_DELTA_INPUTS; i++)
        add(list, delta->inputs[i].rows, OPERAND_READ);
    add(list, delta->convolution, OPERAND_READ);
    add(list, delta->decay_rates, OPERAND_READ);
    add(list, delta->alpha_biases, OPERAND_READ);
    add(list, delta->norm, OPERAND_READ);
    add(list, delta->matrices, OPERAND_READ | OPERAND_WRITTEN);
    add(list, delta->rings, OPERAND_READ | OPERAND_WRITTEN);
    add(list, delta->output, OPERAND_WRITTEN);
}

static const struct {
    const char *name;
    void (*list_operands)(const struct op *op, struct operand_list *list);
} kinds[] = {
    [OP_EMBED] = {"embed", list_embed},
    [OP_NORM] = {"norm", list_norm},
    [OP_PROJECT] = {"project", list_project},
    [OP_GATED] = {"gated", list_gated},
    [OP_ATTENTION] = {"attention", list_attention},
    [OP_ROUTE] = {"route", list_route},
    [OP_ADD_NORM] = {"add_norm", list_add_norm},
    [OP_LAYER_INPUT] = {"layer_input", list_layer_input},
    [OP_DAMP] = {"damp", list_damp},
    [OP_LAYER_NORM] = {"layer_norm", list_layer_norm},
    [OP_GELU] = {"gelu", list_gelu},
    [OP_DELTA] = {"delta", list_delta},
    [OP_CARRY] = {"carry", list_carry},
};
static_assert(ELEMENTSOF(kinds) == N_OP_KINDS, "every kind of operation needs a row");

const char *op_kind_name(enum op_kind kind) {
    return kinds[kind].name;
}

struct operand_list op_operands(const struct op *op) {
    struct operand_list list = {0};

    kinds[op->kind].list_operands(op, &list);
    return list;
}

const struct op_product *op_product(const struct op *op) {
    switch (op->kind) {
    case OP_PROJECT:
        return &op->project.product;
    case OP_GATED:
        return &op->gated.product;
    case OP_ROUTE:
        return &op->route.product;
    default:
        return NULL;
    }
}

size_t product_n_matrices(const struct op_product *product) {
    size_t n = 0;

    while (n < OP_MATRICES_MAX && product->matrices[n])
        n++;
    return n;
}

int project_add_matrix(struct project_op *project, const struct tensor *matrix,
                       const struct tensor *bias, const struct tensor *output) {
    size_t i = product_n_matrices(&project->product);

    if (i == OP_MATRICES_MAX)
        return -E2BIG;
    project->product.matrices[i] = matrix;
    project->biases[i] = bias;
    project->outputs[i] = output;
    return 0;
}

bool op_writes_state(const struct op *op) {
    struct operand_list operands = op_operands(op);

    for (size_t i = 0; i < operands.count; i++)
        if (operands.items[i].tensor->role == ROLE_STATE &&
            (operands.items[i].use & OPERAND_WRITTEN))
            return true;
    return false;
}
