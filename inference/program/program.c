#include "inference/program/program.h"

#include "common/array.h"

struct tensor *program_add_tensor(struct program *program, const struct tensor *tensor) {
    _cleanup_free_ struct tensor *copy = malloc(sizeof(*copy));

    if (!copy)
        return NULL;
    *copy = *tensor;
    copy->index = program->n_tensors;
    copy->bytes = tensor_row_bytes(copy->type, copy->columns) * copy->rows * copy->depth;
    if (ARRAY_APPEND(program->tensors, program->n_tensors, copy) < 0)
        return NULL;
    return TAKE_PTR(copy);
}

void program_done(struct program *program) {
    for (size_t i = 0; i < program->n_tensors; i++) {
        struct tensor *tensor = program->tensors[i];

        if (tensor->compute)
            free((void *)tensor->data);
        free(tensor->source);
        free(tensor);
    }
    free((void *)program->tensors);
    free(program->ops);
    *program = (struct program){0};
}

uint64_t program_bytes(const struct program *program, enum tensor_role role) {
    uint64_t bytes = 0;

    for (size_t i = 0; i < program->n_tensors; i++)
        if (program->tensors[i]->role == role)
            bytes += program->tensors[i]->bytes;
    return bytes;
}

int program_compute_weights(struct program *program) {
    for (size_t i = 0; i < program->n_tensors; i++) {
        struct tensor *tensor = program->tensors[i];

        if (!tensor->compute)
            continue;
        void *data = malloc(tensor->bytes);
        if (!data)
            return -ENOMEM;
        tensor->compute(tensor, data);
        tensor->data = data;
    }
    return 0;
}

uint64_t program_computed_bytes(const struct program *program) {
    uint64_t bytes = 0;

    for (size_t i = 0; i < program->n_tensors; i++)
        if (program->tensors[i]->compute)
            bytes += program->tensors[i]->bytes;
    return bytes;
}

size_t op_operands(const struct op *op, struct operand operands[static OP_OPERANDS_MAX]) {
    const struct attention *attention = &op->attention;
    bool adds = op->accumulate || (op->kind == OP_PROJECT && op->experts);
    const struct operand all[] = {
        {op->input, true, op->kind == OP_ATTENTION},
        {op->norm, true, false},
        {op->experts, true, false},
        {op->expert_weights, true, false},
        {attention->keys, true, true},
        {attention->values, true, false},
        {attention->query_norm, true, false},
        {attention->key_norm, true, false},
        {attention->key_cache, true, true},
        {attention->value_cache, true, true},
        {attention->rotations, true, false},
    };
    size_t n = 0;

    for (size_t i = 0; i < ELEMENTSOF(all); i++)
        if (all[i].tensor)
            operands[n++] = all[i];
    for (size_t i = 0; i < OP_MATRICES_MAX; i++) {
        if (op->matrices[i])
            operands[n++] = (struct operand){op->matrices[i], true, false};
        if (op->biases[i])
            operands[n++] = (struct operand){op->biases[i], true, false};
        if (op->outputs[i])
            operands[n++] = (struct operand){op->outputs[i], adds, true};
    }
    return n;
}

const char *op_kind_name(enum op_kind kind) {
    static const char *const names[N_OP_KINDS] = {
        [OP_EMBED] = "embed", [OP_NORM] = "norm",           [OP_PROJECT] = "project",
        [OP_GATED] = "gated", [OP_ATTENTION] = "attention", [OP_ROUTE] = "route",
    };

    return names[kind];
}
