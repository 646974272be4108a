/* Decoding the types that store points of a grid, whose fields blocks.h describes. */
#pragma once

#include "kernels/gpu/stored.h"
#include "kernels/grids.h"

/* These are not const, because NVIDIA would then keep them in a memory that serves one address at a
 * time. */
static __device__ uint64_t grid_iq1[] = {GRID_IQ1};
static __device__ uint64_t grid_iq2_xxs[] = {GRID_IQ2_XXS};
static __device__ uint64_t grid_iq2_xs[] = {GRID_IQ2_XS};
static __device__ uint64_t grid_iq2_s[] = {GRID_IQ2_S};
static __device__ uint32_t grid_iq3_xxs[] = {GRID_IQ3_XXS};
static __device__ uint32_t grid_iq3_s[] = {GRID_IQ3_S};

constexpr uint32_t EACH_BYTE = 0x01010101;

DEVICE uint32_t bit_field(uint32_t word, uint32_t first, uint32_t n_bits) {
    return word >> first & ((1U << n_bits) - 1);
}

/* Negates byte i if bit i of four is set. No byte is 0, so none carries into the next. */
DEVICE uint32_t negate_bytes(uint32_t bytes, uint32_t signs) {
    uint32_t ones = signs * 0x00204081 & EACH_BYTE;

    return (bytes ^ ((ones << 8) - ones)) + ones;
}

DEVICE u32x2 with_signs(u32x2 levels, uint32_t signs) {
    return {negate_bytes(levels.x, signs & 15), negate_bytes(levels.y, signs >> 4)};
}

DEVICE u32x2 with_seven_signs(u32x2 levels, uint32_t signs) {
    return with_signs(levels, signs | (__builtin_popcount(signs) & 1) << 7);
}

/* The grid has 8 * value + 1. To make that 8 * value - 1, this takes 2 from each byte, with the top
 * bits flipped so that none borrows from the next. */
DEVICE u32x2 iq1_point(uint32_t index, uint32_t lower) {
    u32x2 levels = bit_cast<u32x2>(grid_iq1[index]);

    return ((levels ^ 0x80 * EACH_BYTE) - lower * 2 * EACH_BYTE) ^ 0x80 * EACH_BYTE;
}

/* Weights 8k to 8k + 7 of the group, as signed bytes. */
template <tensor_type TYPE> DEVICE u32x2 decode_point(const stored_group &stored, uint32_t k) {
    uint32_t byte = bit_field(stored.values.x, 8 * k, 8), factors = stored.factors.x;
    uint32_t pair = bit_field(stored.values[k / 2], 16 * (k % 2), 16);

    if constexpr (TYPE == TENSOR_IQ1_S)
        return iq1_point(byte | bit_field(factors, 3 * k, 3) << 8, factors >> 15);
    if constexpr (TYPE == TENSOR_IQ1_M)
        return iq1_point(byte | bit_field(factors, 4 * k, 3) << 8,
                         bit_field(factors, 4 * k + 3, 1));
    if constexpr (TYPE == TENSOR_IQ2_XXS)
        return with_seven_signs(bit_cast<u32x2>(grid_iq2_xxs[byte]),
                                bit_field(stored.values.y, 7 * k, 7));
    if constexpr (TYPE == TENSOR_IQ2_XS)
        return with_seven_signs(bit_cast<u32x2>(grid_iq2_xs[pair & 511]), pair >> 9);
    if constexpr (TYPE == TENSOR_IQ2_S)
        return with_signs(bit_cast<u32x2>(grid_iq2_s[byte | bit_field(factors, 2 * k, 2) << 8]),
                          bit_field(stored.extra.x, 8 * k, 8));
    if constexpr (TYPE == TENSOR_IQ3_XXS)
        return with_seven_signs(u32x2{grid_iq3_xxs[pair & 255], grid_iq3_xxs[pair >> 8]},
                                bit_field(stored.extra.x, 7 * k, 7));
    return with_signs(u32x2{grid_iq3_s[(pair & 255) | bit_field(factors, 2 * k, 1) << 8],
                            grid_iq3_s[pair >> 8 | bit_field(factors, 2 * k + 1, 1) << 8]},
                      bit_field(stored.extra.x, 8 * k, 8));
}

/* The scales of the two halves of group g of a superblock. */
template <tensor_type TYPE>
DEVICE f32x2 decode_point_scales(const stored_group &stored, uint32_t g) {
    constexpr float UNIT = TYPE == TENSOR_IQ3_S ? 1 : TYPE == TENSOR_IQ3_XXS ? 0.25F : 0.125F;
    uint32_t scale = stored.scale.x, shared = g < 4 ? stored.shared.x : stored.shared.y;
    u32x2 factors;

    if constexpr (TYPE == TENSOR_IQ1_S) {
        factors = bit_field(stored.factors.x, 12, 3);
    } else if constexpr (TYPE == TENSOR_IQ1_M) {
        u32x2 nibbles = (stored.shared.xy >> 12 & 0x0f) | (stored.shared.xy >> 24 & 0xf0);

        scale = nibbles.x | nibbles.y << 8;
        factors = u32x2{shared, shared >> 3} >> (g / 2 % 2 * 16 + g % 2 * 6) & 7;
    } else if constexpr (TYPE == TENSOR_IQ2_XXS) {
        factors = stored.values.y >> 28;
    } else if constexpr (TYPE == TENSOR_IQ2_XS) {
        factors = u32x2{stored.factors.x & 15, stored.factors.x >> 4};
    } else if constexpr (TYPE == TENSOR_IQ2_S) {
        factors = u32x2{shared, shared >> 4} >> g % 4 * 8 & 15;
    } else if constexpr (TYPE == TENSOR_IQ3_XXS) {
        factors = stored.extra.x >> 28;
    } else {
        factors = bit_field(stored.shared.x, 4 * g, 4);
    }
    return convert<f32x2>(2 * factors + 1) * (static_cast<float>(bit_cast<f16x2>(scale).x) * UNIT);
}
