/* Reading a group of weights of any type from the layout of layout.h.
 *
 * Fetching and decoding are apart, so that a kernel can have loads in flight while it computes. */
#pragma once

#include "kernels/gpu/portable.h"

/* Runs function<TYPE>(...) for a type that is known only at run time, and is the same in a wave. */
#define TYPE_CASE(TYPE, function, ...) \
    case TYPE:                         \
        function<TYPE>(__VA_ARGS__);   \
        break;
#define WITH_TYPE(type, ...)                  \
    switch (type) {                           \
        TYPE_CASE(TENSOR_Q4_K, __VA_ARGS__)   \
        TYPE_CASE(TENSOR_Q6_K, __VA_ARGS__)   \
        TYPE_CASE(TENSOR_Q8_0, __VA_ARGS__)   \
        TYPE_CASE(TENSOR_Q5_K, __VA_ARGS__)   \
        TYPE_CASE(TENSOR_Q4_0, __VA_ARGS__)   \
        TYPE_CASE(TENSOR_Q5_0, __VA_ARGS__)   \
        TYPE_CASE(TENSOR_Q5_1, __VA_ARGS__)   \
        TYPE_CASE(TENSOR_IQ4_NL, __VA_ARGS__) \
        TYPE_CASE(TENSOR_IQ4_XS, __VA_ARGS__) \
        TYPE_CASE(TENSOR_MXFP4, __VA_ARGS__)  \
        TYPE_CASE(TENSOR_F16, __VA_ARGS__)    \
        TYPE_CASE(TENSOR_BF16, __VA_ARGS__)   \
        TYPE_CASE(TENSOR_F32, __VA_ARGS__)    \
    default:                                  \
        __builtin_unreachable();              \
    }

constexpr uint32_t EACH_BYTE = 0x01010101;

/* As it lies in memory. What a type does not use costs no register. */
struct stored_group {
    u32x4 values, extra, scales;
};

/* Weight i is scales[i / 16] * (signed byte i of `words`) + offset. */
struct group {
    u32x8 words;
    f32x2 scales;
    float offset;
};

template <tensor_type TYPE>
constexpr bool HAS_OFFSET = TYPE == TENSOR_Q4_K || TYPE == TENSOR_Q5_K || TYPE == TENSOR_Q5_1;

template <tensor_type TYPE>
DEVICE u32x4 fetch_scales(const uint8_t *plane, uint32_t n_groups, uint32_t index) {
    uint32_t superblock = index / SUPERBLOCK_GROUPS;
    u32x4 scales = {};

    if constexpr (TYPE == TENSOR_Q4_K || TYPE == TENSOR_Q5_K) {
        scales = load_at<u32x4>(plane, superblock);
    } else if constexpr (TYPE == TENSOR_Q6_K) {
        scales.x = load_at<uint16_t>(plane, n_groups + superblock);
        scales.y = load_at<uint16_t>(plane, index);
    } else if constexpr (TYPE == TENSOR_IQ4_XS) {
        scales.xy = load_at<u32x2>(plane, superblock);
    } else if constexpr (TYPE == TENSOR_Q5_1) {
        scales.x = load_at<uint32_t>(plane, index);
    } else if constexpr (TYPE == TENSOR_MXFP4) {
        scales.x = plane[index];
    } else {
        scales.x = load_at<uint16_t>(plane, index);
    }
    return scales;
}

template <tensor_type TYPE, auto LOAD = load_at<u32x4>>
DEVICE stored_group fetch_group(const uint8_t *row, uint32_t n_groups, uint32_t index) {
    constexpr uint32_t EXTRA = EXTRA_BYTES(TYPE);
    const uint8_t *extra = row + static_cast<uint64_t>(n_groups) * GROUP_VALUE_BYTES;
    stored_group stored = {};

    stored.values = LOAD(row, index);
    if constexpr (EXTRA == 16)
        stored.extra = LOAD(extra, index);
    else if constexpr (EXTRA == 8)
        stored.extra.xy = load_at<u32x2>(extra, index);
    else if constexpr (EXTRA == 4)
        stored.extra.x = load_at<uint32_t>(extra, index);
    stored.scales =
        fetch_scales<TYPE>(extra + static_cast<uint64_t>(n_groups) * EXTRA, n_groups, index);
    return stored;
}

/* Replaces each byte, from 0 to 15, with that entry of a table. */
template <int8_t... LEVELS> DEVICE uint32_t look_up(uint32_t indices) {
    auto table = bit_cast<u32x4>(vector<int8_t, 16>{LEVELS...});
    uint32_t low = pick_bytes(table.x, table.y, indices & 7 * EACH_BYTE);
    uint32_t high = pick_bytes(table.z, table.w, indices & 7 * EACH_BYTE);

    return pick_bytes(low, high, 0x03020100 | (indices >> 1 & 4 * EACH_BYTE));
}

DEVICE uint32_t move_bits(uint32_t word, uint32_t from, uint32_t to) {
    return from > to ? word >> (from - to) : word << (to - from);
}

/* Weights 4w to 4w + 3 of the group. */
template <tensor_type TYPE> DEVICE uint32_t decode_word(const stored_group &stored, uint32_t w) {
    uint32_t nibbles = stored.values[w % 4], first_bit = w < 4 ? 4 : 0;
    uint32_t top = move_bits(nibbles, first_bit, 4) & 0xf0 * EACH_BYTE;
    uint32_t indices = nibbles >> first_bit & 0x0f * EACH_BYTE;

    if constexpr (TYPE == TENSOR_Q8_0)
        return w < 4 ? stored.values[w % 4] : stored.extra[w % 4];
    if constexpr (TYPE == TENSOR_IQ4_NL || TYPE == TENSOR_IQ4_XS)
        return look_up<IQ4_LEVELS>(indices);
    if constexpr (TYPE == TENSOR_MXFP4)
        return look_up<MXFP4_LEVELS>(indices);
    if constexpr (EXTRA_BYTES(TYPE) == 8)
        return top | (move_bits(stored.extra[w / 4], w % 4 * 2, 2) & 0x0c * EACH_BYTE);
    if constexpr (EXTRA_BYTES(TYPE) == 4)
        return top | (move_bits(stored.extra.x, w, 3) & 0x08 * EACH_BYTE);
    return top;
}

/* The scales and the offset that the file means, for weights counted from their middle level. */
template <tensor_type TYPE> DEVICE void decode_scales(u32x4 stored, uint32_t index, group &out) {
    constexpr float MIDDLE = EXTRA_BYTES(TYPE) == 4 ? 16 : 8;
    f32x2 halves = convert<f32x2>(bit_cast<f16x2>(stored.x));
    uint32_t g = index % SUPERBLOCK_GROUPS;

    out.scales = halves.x;
    out.offset = 0;
    if constexpr (TYPE == TENSOR_Q4_K || TYPE == TENSOR_Q5_K) {
        uint32_t factors = (g < 4 ? stored.z : stored.w) >> g % 4 * 8;
        uint32_t offset_factor = (stored.y >> g * 4 & 15) << 2 | (factors >> 6 & 3);

        out.scales *= static_cast<float>(factors & 63);
        out.offset = MIDDLE * out.scales.x - halves.y * static_cast<float>(offset_factor);
    } else if constexpr (TYPE == TENSOR_Q5_1) {
        out.offset = MIDDLE * halves.x + halves.y;
    } else if constexpr (TYPE == TENSOR_Q6_K) {
        out.scales *= convert<f32x2>(bit_cast<vector<int8_t, 4>>(stored.y).xy);
    } else if constexpr (TYPE == TENSOR_IQ4_XS) {
        uint32_t factor = (stored.y >> g * 4 & 15) | (stored.x >> (16 + g * 2) & 3) << 4;

        out.scales *= static_cast<float>(factor) - 32;
    } else if constexpr (TYPE == TENSOR_MXFP4) {
        out.scales = bit_cast<float>(stored.x << 23) / 2;
    }
}

template <tensor_type TYPE> DEVICE group decode_group(const stored_group &stored, uint32_t index) {
    group out;

    UNROLL for (uint32_t w = 0; w < 8; w++) {
        out.words[w] = decode_word<TYPE>(stored, w);
    }
    decode_scales<TYPE>(stored.scales, index, out);

    /* Weights of fewer than eight bits stand at the top of their bytes. */
    if constexpr (TYPE == TENSOR_Q4_0 || TYPE == TENSOR_Q4_K)
        out.scales /= 16;
    else if constexpr (EXTRA_BYTES(TYPE) == 4)
        out.scales /= 8;
    else if constexpr (TYPE == TENSOR_Q6_K)
        out.scales /= 4;
    return out;
}

/* Rows of floats are read in *pieces* of eight values. */
template <tensor_type TYPE, auto LOAD = load_at<u32x4>>
DEVICE stored_group fetch_piece(const uint8_t *row, uint32_t index) {
    if constexpr (TYPE == TENSOR_F32)
        return {LOAD(row, 2 * index), LOAD(row, 2 * index + 1), {}};
    return {LOAD(row, index), {}, {}};
}

template <tensor_type TYPE> DEVICE f32x8 decode_piece(const stored_group &stored) {
    if constexpr (TYPE == TENSOR_F16)
        return convert<f32x8>(bit_cast<f16x8>(stored.values));
    if constexpr (TYPE == TENSOR_BF16)
        return bit_cast<f32x8>(convert<u32x8>(bit_cast<vector<uint16_t, 8>>(stored.values)) << 16);
    return bit_cast<f32x8>(join(stored.values, stored.extra));
}
