/* Reads the blocks of the types that store points of a grid (see blocks.h). Value j of the k-th
 * eight in group g is
 *
 *     points_scale() * points_factor(g, k / 2) * signed byte j of points_levels(g, k),
 *
 * negated if bit 8k + j of points_signs(g) is set. A caller that passes the type as a constant gets
 * code for that type alone. */
#pragma once

#include <stddef.h>

#include "kernels/blocks.h"
#include "kernels/cpu/half.h"

#define POINTS_INLINE static inline __attribute__((always_inline))

extern const uint64_t grid_iq1[], grid_iq2_xxs[], grid_iq2_xs[], grid_iq2_s[];
extern const uint32_t grid_iq3_xxs[], grid_iq3_s[];

POINTS_INLINE uint32_t load_word(const void *bytes) {
    uint32_t word;

    memcpy(&word, bytes, sizeof(word));
    return word;
}

POINTS_INLINE float points_scale(enum tensor_type type, const void *block) {
    float unit = type == TENSOR_IQ3_S ? 1 : type == TENSOR_IQ3_XXS ? 0.25F : 0.125F;
    unsigned half = 0;

    if (type != TENSOR_IQ1_M)
        return unit * half_to_float(*(const uint16_t *)block);
    for (size_t i = 0; i < 4; i++)
        half |= (unsigned)((const struct block_iq1_m *)block)->factors[i] >> 12 << 4 * i;
    return unit * half_to_float((uint16_t)half);
}

POINTS_INLINE int points_stored_factor(enum tensor_type type, const void *block, size_t g,
                                       size_t part) {
    switch (type) {
    case TENSOR_IQ1_S:
        return ((const struct block_iq1_s *)block)->details[g] >> 12 & 7;
    case TENSOR_IQ1_M:
        return ((const struct block_iq1_m *)block)->factors[g / 2] >> 3 * (g % 2 * 2 + part) & 7;
    case TENSOR_IQ2_XXS:
        return ((const struct block_iq2_xxs *)block)->groups[g][7] >> 4;
    case TENSOR_IQ2_XS:
        return ((const struct block_iq2_xs *)block)->factors[g] >> 4 * part & 15;
    case TENSOR_IQ2_S:
        return ((const struct block_iq2_s *)block)->factors[g] >> 4 * part & 15;
    case TENSOR_IQ3_XXS:
        return ((const struct block_iq3_xxs *)block)->signs_and_factor[g][3] >> 4;
    default:
        return ((const struct block_iq3_s *)block)->factors[g / 2] >> 4 * (g % 2) & 15;
    }
}

POINTS_INLINE int points_factor(enum tensor_type type, const void *block, size_t g, size_t part) {
    return 2 * points_stored_factor(type, block, g, part) + 1;
}

/* The grid has 8 * value + 1. To make that 8 * value - 1, this takes 2 from each byte, with the top
 * bits flipped so that none borrows from the next. */
POINTS_INLINE uint64_t iq1_levels(unsigned low, unsigned high, uint64_t lower) {
    const uint64_t each = 0x0101010101010101;

    return ((grid_iq1[low | (high & 7) << 8] ^ 0x80 * each) - lower * 2 * each) ^ 0x80 * each;
}

POINTS_INLINE uint64_t points_levels(enum tensor_type type, const void *block, size_t g, size_t k) {
    const struct block_iq1_s *iq1_s = block;
    const struct block_iq1_m *iq1_m = block;
    const struct block_iq2_xxs *iq2_xxs = block;
    const struct block_iq2_xs *iq2_xs = block;
    const struct block_iq2_s *iq2_s = block;
    const struct block_iq3_xxs *iq3_xxs = block;
    const struct block_iq3_s *iq3_s = block;

    switch (type) {
    case TENSOR_IQ1_S:
        return iq1_levels(iq1_s->indices[g][k], iq1_s->details[g] >> 3 * k,
                          iq1_s->details[g] >> 15);
    case TENSOR_IQ1_M:
        return iq1_levels(iq1_m->indices[g][k], iq1_m->details[g] >> 4 * k,
                          iq1_m->details[g] >> (4 * k + 3) & 1);
    case TENSOR_IQ2_XXS:
        return grid_iq2_xxs[iq2_xxs->groups[g][k]];
    case TENSOR_IQ2_XS:
        return grid_iq2_xs[iq2_xs->points[g][k] & 511];
    case TENSOR_IQ2_S:
        return grid_iq2_s[iq2_s->indices[g][k] | (iq2_s->indices_high[g] >> 2 * k & 3) << 8];
    case TENSOR_IQ3_XXS:
        return grid_iq3_xxs[iq3_xxs->indices[g][2 * k]] |
               (uint64_t)grid_iq3_xxs[iq3_xxs->indices[g][2 * k + 1]] << 32;
    default: {
        unsigned high = iq3_s->indices_high[g] >> 2 * k;

        return grid_iq3_s[iq3_s->indices[g][2 * k] | (high & 1) << 8] |
               (uint64_t)grid_iq3_s[iq3_s->indices[g][2 * k + 1] | (high & 2) << 7] << 32;
    }
    }
}

/* Gives each byte of seven signs its eighth. */
POINTS_INLINE uint32_t complete_signs(uint32_t sevens) {
    uint32_t parity = sevens ^ sevens << 4;

    parity ^= parity << 2;
    parity ^= parity << 1;
    return sevens | (parity & 0x80808080);
}

POINTS_INLINE uint32_t signs_of_word(uint32_t word) {
    return complete_signs((word & 0x7f) | (word << 1 & 0x7f00) | (word << 2 & 0x7f0000) |
                          (word << 3 & 0x7f000000));
}

POINTS_INLINE uint32_t signs_of_points(const uint16_t points[4]) {
    uint32_t low = load_word(points), high = load_word(points + 2);

    return complete_signs((low >> 9 & 0x7f) | (low >> 17 & 0x7f00) | (high << 7 & 0x7f0000) |
                          (high >> 1 & 0x7f000000));
}

POINTS_INLINE uint32_t points_signs(enum tensor_type type, const void *block, size_t g) {
    switch (type) {
    case TENSOR_IQ2_XXS:
        return signs_of_word(load_word(((const struct block_iq2_xxs *)block)->groups[g] + 4));
    case TENSOR_IQ2_XS:
        return signs_of_points(((const struct block_iq2_xs *)block)->points[g]);
    case TENSOR_IQ2_S:
        return load_word(((const struct block_iq2_s *)block)->signs[g]);
    case TENSOR_IQ3_XXS:
        return signs_of_word(load_word(((const struct block_iq3_xxs *)block)->signs_and_factor[g]));
    case TENSOR_IQ3_S:
        return load_word(((const struct block_iq3_s *)block)->signs[g]);
    default:
        return 0;
    }
}
