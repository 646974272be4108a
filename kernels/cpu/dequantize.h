/* What the blocks of each weight type mean, in plain C. */
#pragma once

#include <stddef.h>

#include "kernels/blocks.h"
#include "kernels/cpu/half.h"

/* n_values is a whole number of blocks. */
void dequantize(enum tensor_type type, const void *blocks, size_t n_values, float *out);

/* 2^(exponent - 128). The two smallest are subnormal. */
static inline float mxfp4_scale(uint8_t exponent) {
    return float_from_bits(exponent < 2 ? 0x200000U << exponent : (exponent - 1U) << 23);
}

static inline int iq4_xs_factor(const struct block_iq4_xs *block, int group) {
    int low = block->factors_low[group / 2] >> 4 * (group % 2) & 15;

    return (low | (block->factors_high >> 2 * group & 3) << 4) - 32;
}
