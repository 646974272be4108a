#include "inference/arch/pieces.h"

const struct tensor *piece_activation(struct builder *builder, const char *name, uint32_t columns) {
    return builder_activation(builder, name, TENSOR_F32, columns);
}

const struct tensor *piece_vector(struct builder *builder, const char *name, uint32_t size) {
    return builder_vector(builder, name, size, GGUF_REQUIRED);
}

struct op_input piece_normed_residual(struct builder *builder, const char *norm_name) {
    const struct parameters *p = builder->parameters;

    return (struct op_input){builder->residual, piece_vector(builder, norm_name, p->width),
                             p->epsilon};
}

void piece_add_matrix(struct builder *builder, struct project_op *project, const char *name,
                      const struct tensor *output) {
    const struct tensor *input = project->product.input.rows, *matrix, *bias;
    char part[GGUF_TENSOR_NAME_MAX];

    if (builder->status < 0)
        return;
    (void)snprintf(part, sizeof(part), "%s.weight", name);
    matrix = builder_matrix(builder, part, (struct shape){input->columns, output->columns, 1});
    (void)snprintf(part, sizeof(part), "%s.bias", name);
    bias = builder_vector(builder, part, output->columns, GGUF_OPTIONAL);
    while (project_add_matrix(project, matrix, bias, output) < 0) {
        builder_add(builder, (struct op){OP_PROJECT, .project = *project});
        *project = (struct project_op){.product.input = project->product.input};
    }
}

void piece_add_to_residual(struct builder *builder, const char *name, const struct tensor *input) {
    struct project_op project = {.product.input.rows = input, .accumulate = true};

    piece_add_matrix(builder, &project, name, builder->residual);
    builder_add(builder, (struct op){OP_PROJECT, .project = project});
}
