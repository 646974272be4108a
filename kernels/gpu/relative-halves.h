/* Weights of the common types as halves, in multiples of a *unit* that their superblock sets. The
 * caller multiplies their products by that unit, and divides them by RELATIVE_ONE.
 *
 * A small whole number is also the bits of a subnormal half, which is that number times 2^-24. So
 * one multiply-add makes two weights, where halves.h needs a subtraction first. Its factor would
 * overflow if it held the superblock's scale, which is why that stays outside. */
#pragma once

#include "kernels/gpu/halves.h"

/* A weight of one unit becomes the smallest normal half. */
constexpr float RELATIVE_ONE = 0x1p-14F, SUBNORMAL_ONE = 0x1p-24F;

/* In each of these, a *line* is the bits of two halves: a factor and an offset. */
struct relative_nibbles {
    u32x4 nibbles;
    uint32_t high_line, low_line;
};

struct relative_bytes {
    u32x8 words;
    u32x2 lines;
};

/* The scale may be zero beside an offset that is not, so the offset has a small part in the unit.
 */
DEVICE float unit_squared(const stored_weights<TENSOR_Q4_K> &stored) {
    f32x2 both = halves_to_floats(stored.shared.x);

    return both.x * both.x + (both.y * both.y * 0x1p-32F + 0x1p-120F);
}

DEVICE float superblock_unit(const stored_weights<TENSOR_Q4_K> &stored) {
    return unit_squared(stored) * fast_rsqrt(unit_squared(stored));
}

DEVICE float superblock_unit(const stored_weights<TENSOR_Q6_K> &stored) {
    return halves_to_floats(stored.scale).x;
}

DEVICE relative_nibbles decode_relative(const stored_weights<TENSOR_Q4_K> &stored, uint32_t index) {
    f32x2 shared = halves_to_floats(stored.shared.x) *
                   f32x2{RELATIVE_ONE / SUBNORMAL_ONE, -RELATIVE_ONE / 64} *
                   fast_rsqrt(unit_squared(stored));
    uint32_t line = pack_halves(shared * unpack_factors(stored.shared, index % SUPERBLOCK_GROUPS));

    return {stored.values, bit_cast<uint32_t>(bit_cast<f16x2>(line) * f16x2{1.0F / 16, 1}), line};
}

/* The bytes are four times the weights, counted from their lowest level, which is -32. */
DEVICE relative_bytes decode_relative(const stored_weights<TENSOR_Q6_K> &stored, uint32_t) {
    relative_bytes out;

    UNROLL for (uint32_t w = 0; w < 8; w++) {
        out.words[w] = decode_word<TENSOR_Q6_K>(stored.padded(), w) ^ 0x80 * EACH_BYTE;
    }
    UNROLL for (uint32_t i = 0; i < 2; i++) {
        auto factor = static_cast<float>(bit_cast<vector<int8_t, 4>>(stored.factors)[i]);

        out.lines[i] =
            pack_halves(factor * f32x2{RELATIVE_ONE / SUBNORMAL_ONE / 4, -32 * RELATIVE_ONE});
    }
    return out;
}

/* Flipping a nibble's top bit makes it unsigned again. */
DEVICE u32x4 piece_halves(const relative_nibbles &weights, uint32_t i) {
    u32x4 halves;

    UNROLL for (uint32_t k = 0; k < 4; k++) {
        uint32_t word = weights.nibbles[i % 2 * 2 + k / 2] >> 8 * (k % 2);

        halves[k] = i < 2
                        ? apply_line(mask_and_flip(word, 0x00f000f0, 0x00800080), weights.high_line)
                        : apply_line(mask_and_flip(word, 0x000f000f, 0x00080008), weights.low_line);
    }
    return halves;
}

DEVICE u32x4 piece_halves(const relative_bytes &weights, uint32_t i) {
    u32x4 halves;

    UNROLL for (uint32_t k = 0; k < 4; k++) {
        uint32_t word = weights.words[2 * i + k / 2];

        halves[k] =
            apply_line(pick_bytes(word, 0, k % 2 ? 0x04030401 : 0x04020400), weights.lines[i / 2]);
    }
    return halves;
}
