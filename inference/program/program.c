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
    free(program->draft_ops);
    *program = (struct program){0};
}

const struct tensor *program_hidden(const struct program *program) {
    struct operand_list operands = op_operands(&program->to_hidden);
    const struct operand *operand = operands.items;

    while (!(operand->use & OPERAND_WRITTEN))
        operand++;
    return operand->tensor;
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

const struct op *program_op_at(const struct program *program, size_t index) {
    if (index < program->n_ops)
        return &program->ops[index];
    index -= program->n_ops;
    if (index < program->n_draft_ops)
        return &program->draft_ops[index];
    if (index == program->n_draft_ops)
        return &program->to_logits;
    return index == program->n_draft_ops + 1 ? &program->to_hidden : NULL;
}
