/* Makes weights for tests. Random bytes are a valid block of any quantised type, except for the
 * scales, which this sets. */
#pragma once

#include <stddef.h>

#include "kernels/blocks.h"
#include "kernels/cpu/half.h"

struct random_block {
    float spread; /* the root mean square of its weights when the scale is 1 */
    size_t scale_at;
    float offset; /* in scales, that centres the weights on 0. It follows the scale. 0 if none. */
};

static inline struct random_block random_block_of(enum tensor_type type) {
    static const struct random_block blocks[] = {
        [TENSOR_Q4_0] = {4.64F},
        [TENSOR_Q4_1] = {4.61F, .offset = -7.5F},
        [TENSOR_Q5_0] = {9.25F},
        [TENSOR_Q5_1] = {9.23F, .offset = -15.5F},
        [TENSOR_Q8_0] = {73.9F},
        [TENSOR_Q2_K] = {13.9F, offsetof(struct block_q2_k, scale), 1.5F},
        [TENSOR_Q3_K] = {43.4F, offsetof(struct block_q3_k, scale)},
        [TENSOR_Q4_K] = {258, .offset = 7.5F},
        [TENSOR_Q5_K] = {527, .offset = 15.5F},
        [TENSOR_Q6_K] = {1366, offsetof(struct block_q6_k, scale)},
        [TENSOR_IQ1_S] = {7.19F},
        [TENSOR_IQ1_M] = {7.19F},
        [TENSOR_IQ2_XXS] = {53.4F},
        [TENSOR_IQ2_XS] = {55.9F},
        [TENSOR_IQ2_S] = {56.4F},
        [TENSOR_IQ3_XXS] = {142},
        [TENSOR_IQ3_S] = {140},
        [TENSOR_IQ4_NL] = {67.4F},
        [TENSOR_IQ4_XS] = {1245},
        [TENSOR_MXFP4] = {5.85F},
    };

    return blocks[type];
}

/* Gives the block's weights a root mean square of about `spread`. A type that has an offset is
 * centred on 0 if `offset_factor` is 1. Any other keeps its scale's random sign, which evens out
 * levels that are not symmetric. */
static inline void block_set_spread(enum tensor_type type, void *block, float spread,
                                    float offset_factor) {
    const struct random_block random = random_block_of(type);
    float scale = spread / random.spread;
    uint16_t half = half_from_float(scale);

    if (type == TENSOR_MXFP4) {
        /* The nearest power of two. A float's exponent is biased by 127, and this one by 128. */
        *(uint8_t *)block = (uint8_t)((float_to_bits(scale * (float)M_SQRT2) >> 23) + 1);
    } else if (type == TENSOR_IQ1_M) {
        uint16_t *factors = ((struct block_iq1_m *)block)->factors;

        half |= factors[3] & 0x8000;
        for (size_t i = 0; i < 4; i++)
            factors[i] = (uint16_t)((factors[i] & 0xfff) | half >> 4 * i << 12);
    } else {
        uint16_t *halves = (uint16_t *)block + random.scale_at / sizeof(*halves);

        halves[0] = random.offset == 0 ? half | (halves[0] & 0x8000) : half;
        if (random.offset != 0)
            halves[1] = half_from_float(random.offset * offset_factor * scale);
    }
}
