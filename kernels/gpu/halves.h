/* A group of weights of any type but F32 as halves, for the matrix units. It takes three steps:
 * fetch_weights(), decode_weights(), and piece_halves() for each eight weights. */
#pragma once

#include "kernels/gpu/weights.h"

template <tensor_type TYPE, bool FLOATS = IS_FLOAT_TYPE(TYPE)> struct stored_weights {
    stored_group stored;
};

template <tensor_type TYPE> struct stored_weights<TYPE, true> {
    u32x4 pieces[4];
};

template <tensor_type TYPE, auto LOAD = load_at<u32x4>>
DEVICE stored_weights<TYPE> fetch_weights(const uint8_t *row, uint32_t n_groups, uint32_t index) {
    if constexpr (IS_FLOAT_TYPE(TYPE)) /* a lane's loads share lines, which must stay cached */
        return {{load_at<u32x4>(row, 4 * index), load_at<u32x4>(row, 4 * index + 1),
                 load_at<u32x4>(row, 4 * index + 2), load_at<u32x4>(row, 4 * index + 3)}};
    else
        return {fetch_group<TYPE, LOAD>(row, n_groups, index)};
}

template <tensor_type TYPE>
DEVICE auto decode_weights(const stored_weights<TYPE> &weights, [[maybe_unused]] uint32_t index) {
    if constexpr (IS_FLOAT_TYPE(TYPE))
        return weights;
    else
        return decode_group<TYPE>(weights.stored, index);
}

/* Weights 8i to 8i + 7. */
template <tensor_type TYPE>
DEVICE f16x8 piece_halves(const stored_weights<TYPE, true> &weights, uint32_t i) {
    stored_group stored = {};

    stored.values = weights.pieces[i];
    return convert<f16x8>(decode_piece<TYPE>(stored));
}

/* A byte, made unsigned, under the high byte of the half 8 reads as 9 + byte / 128, which spares a
 * conversion. */
DEVICE f16x8 piece_halves(const group &weights, uint32_t i) {
    constexpr uint32_t EIGHT = 0x48;
    auto scale = static_cast<half>(weights.scales[i / 2] * 128);
    auto offset = static_cast<half>(weights.offsets[i / 2]);
    u32x4 halves;

    UNROLL for (uint32_t k = 0; k < 4; k++) {
        uint32_t word = weights.words[2 * i + k / 2] ^ 0x80 * EACH_BYTE;
        f16x2 pair = bit_cast<f16x2>(pick_bytes(word, EIGHT, k % 2 ? 0x04030402 : 0x04010400));

        halves[k] = bit_cast<uint32_t>((pair - 9) * scale + offset);
    }
    return bit_cast<f16x8>(halves);
}
