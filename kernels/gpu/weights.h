/* Decoding a group of weights of any type to one form: signed bytes with scales and offsets. */
#pragma once

#include "kernels/gpu/points.h"

/* Weight i is scales[i / 16] * (signed byte i of `words`) + offsets[i / 16]. */
struct group {
    u32x8 words;
    f32x2 scales, offsets;
};

template <tensor_type TYPE>
constexpr bool HAS_OFFSET = TYPE == TENSOR_Q2_K || TYPE == TENSOR_Q4_K || TYPE == TENSOR_Q5_K ||
                            TYPE == TENSOR_Q4_1 || TYPE == TENSOR_Q5_1;

template <tensor_type TYPE>
constexpr bool HAS_FOUR_BITS = TYPE == TENSOR_Q4_0 || TYPE == TENSOR_Q4_1 || TYPE == TENSOR_Q4_K;

template <tensor_type TYPE>
constexpr bool HAS_FIVE_BITS = TYPE == TENSOR_Q5_0 || TYPE == TENSOR_Q5_1 || TYPE == TENSOR_Q5_K;

template <int8_t... LEVELS> DEVICE u32x2 look_up(uint32_t nibbles) {
    return look_up_nibbles(bit_cast<u32x4>(vector<int8_t, 16>{LEVELS...}), nibbles);
}

DEVICE uint32_t move_bits(uint32_t word, uint32_t from, uint32_t to) {
    return from > to ? word >> (from - to) : word << (to - from);
}

/* Weights 4w to 4w + 3 of the group. */
template <tensor_type TYPE> DEVICE uint32_t decode_word(const stored_group &stored, uint32_t w) {
    uint32_t nibbles = stored.values[w % 4], first_bit = w < 4 ? 4 : 0;
    uint32_t top = move_bits(nibbles, first_bit, 4) & 0xf0 * EACH_BYTE;

    if constexpr (TYPE == TENSOR_Q8_0)
        return w < 4 ? stored.values[w % 4] : stored.extra[w % 4];
    if constexpr (TYPE == TENSOR_IQ4_NL || TYPE == TENSOR_IQ4_XS)
        return look_up<IQ4_LEVELS>(nibbles)[w / 4];
    if constexpr (TYPE == TENSOR_MXFP4)
        return look_up<MXFP4_LEVELS>(nibbles)[w / 4];
    if constexpr (TYPE == TENSOR_Q2_K)
        return stored.values[w / 4] >> w % 4 * 2 & 3 * EACH_BYTE;
    if constexpr (TYPE == TENSOR_Q3_K)
        return (move_bits(stored.values[w / 4], w % 4 * 2, 6) & 0xc0 * EACH_BYTE) |
               (move_bits(stored.extra.x, w, 5) & 0x20 * EACH_BYTE);
    if constexpr (TYPE == TENSOR_Q6_K)
        return top | (move_bits(stored.extra[w / 4], w % 4 * 2, 2) & 0x0c * EACH_BYTE);
    if constexpr (HAS_FIVE_BITS<TYPE>)
        return top | (move_bits(stored.extra.x, w, 3) & 0x08 * EACH_BYTE);
    return top;
}

DEVICE f32x2 halves_to_floats(uint32_t word) {
    return convert<f32x2>(bit_cast<f16x2>(word));
}

/* From a struct packed_factors, group g's scale factor, and 64 times its offset factor. */
DEVICE f32x2 unpack_factors(u32x4 packed, uint32_t g) {
    uint32_t byte = pick_bytes(packed.z, packed.w, g);
    uint32_t high = __builtin_rotateright32(packed.y, 4 * g - 8);

    return convert<f32x2>(u32x2{byte & 63, (high & 0xf00) | (byte & 0xc0)});
}

/* The scales and offsets that the file means for group g of a superblock. They are for weights
 * counted from their middle level, except in Q2_K. */
template <tensor_type TYPE>
DEVICE void decode_scales(const stored_group &stored, uint32_t g, group &out) {
    constexpr float MIDDLE = HAS_FIVE_BITS<TYPE> ? 16 : 8;
    uint32_t factors = stored.factors.x;
    f32x2 own = halves_to_floats(factors), shared = halves_to_floats(stored.shared.x);
    float scale = halves_to_floats(stored.scale.x).x;

    out.scales = own.x;
    out.offsets = 0;
    if constexpr (TYPE == TENSOR_Q4_K || TYPE == TENSOR_Q5_K) {
        f32x2 both = unpack_factors(stored.shared, g);

        out.scales = shared.x * both.x;
        out.offsets = MIDDLE * out.scales.x - shared.y / 64 * both.y;
    } else if constexpr (TYPE == TENSOR_Q4_1 || TYPE == TENSOR_Q5_1) {
        out.offsets = MIDDLE * own.x + own.y;
    } else if constexpr (TYPE == TENSOR_Q2_K) {
        u32x2 bytes = {factors & 255, factors >> 8};

        out.scales = shared.x * convert<f32x2>(bytes & 15);
        out.offsets = -shared.y * convert<f32x2>(bytes >> 4);
    } else if constexpr (TYPE == TENSOR_Q3_K) {
        uint32_t high = stored.shared.x >> 4 * g;
        u32x2 both = u32x2{factors & 15, factors >> 4} | (u32x2{high << 4, high << 2} & 48);

        out.scales = scale * (convert<f32x2>(both) - 32);
    } else if constexpr (TYPE == TENSOR_Q6_K) {
        out.scales = scale * convert<f32x2>(bit_cast<vector<int8_t, 4>>(factors).xy);
    } else if constexpr (TYPE == TENSOR_IQ4_XS) {
        uint32_t factor =
            bit_field(stored.shared.y, 4 * g, 4) | bit_field(stored.shared.x, 16 + 2 * g, 2) << 4;

        out.scales = shared.x * (static_cast<float>(factor) - 32);
    } else if constexpr (TYPE == TENSOR_MXFP4) {
        out.scales = bit_cast<float>(factors << 23) / 2;
    } else if constexpr (HAS_POINTS(TYPE)) {
        out.scales = decode_point_scales<TYPE>(stored, g);
    }
}

/* `index` is the group's in its row, but only its place in its superblock matters. */
template <tensor_type TYPE> DEVICE group decode_group(const stored_group &stored, uint32_t index) {
    group out;

    UNROLL for (uint32_t w = 0; w < 8; w++) {
        if constexpr (HAS_POINTS(TYPE))
            out.words[w] = decode_point<TYPE>(stored, w / 2)[w % 2];
        else
            out.words[w] = decode_word<TYPE>(stored, w);
    }
    decode_scales<TYPE>(stored, index % SUPERBLOCK_GROUPS, out);

    /* These types' weights stand at the top of their bytes. */
    if constexpr (TYPE == TENSOR_Q3_K)
        out.scales /= 32;
    else if constexpr (HAS_FOUR_BITS<TYPE>)
        out.scales /= 16;
    else if constexpr (HAS_FIVE_BITS<TYPE>)
        out.scales /= 8;
    else if constexpr (TYPE == TENSOR_Q6_K)
        out.scales /= 4;
    return out;
}

/* For what is decoded already. */
template <tensor_type> DEVICE group decode_group(const group &decoded, uint32_t) {
    return decoded;
}

template <tensor_type TYPE> DEVICE f32x8 decode_piece(const stored_group &stored) {
    if constexpr (TYPE == TENSOR_F16)
        return convert<f32x8>(bit_cast<f16x8>(stored.values));
    if constexpr (TYPE == TENSOR_BF16)
        return bit_cast<f32x8>(convert<u32x8>(bit_cast<vector<uint16_t, 8>>(stored.values)) << 16);
    return bit_cast<f32x8>(join(stored.values, stored.extra));
}
