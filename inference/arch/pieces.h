/* The small pieces that the parts of a layer are built from. Each works on the builder's current
 * layer, and leaves any failure in the builder. */
#pragma once

#include "inference/builder/builder.h"

/* An F32 activation. */
const struct tensor *piece_activation(struct builder *builder, const char *name, uint32_t columns);
/* A vector that the file must have. */
const struct tensor *piece_vector(struct builder *builder, const char *name, uint32_t size);
struct op_input piece_normed_residual(struct builder *builder, const char *norm_name);

/* Gives a projection its next matrix, NAME.weight, and NAME.bias if the file has one. If the
 * projection is full, it is first added to the program and starts again with the same input. */
void piece_add_matrix(struct builder *builder, struct project_op *project, const char *name,
                      const struct tensor *output);
/* Adds the operation residual += NAME input. */
void piece_add_to_residual(struct builder *builder, const char *name, const struct tensor *input);
