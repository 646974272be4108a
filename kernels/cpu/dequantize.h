/* What the blocks of each weight type mean, in plain C. */
#pragma once

#include <stddef.h>

#include "kernels/blocks.h"
#include "kernels/cpu/half.h"

/* n_values is a whole number of blocks. */
void dequantize(enum tensor_type type, const void *blocks, size_t n_values, float *out);
