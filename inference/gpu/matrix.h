/* For an operation that launches the projection after it too. */
#pragma once

#include "inference/gpu/multiply.h"

/* Multiplies by each of the matrices, straight into the outputs. */
void multiply_projection(struct multiplication *m, const struct project_op *op);
