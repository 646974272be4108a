/* A group of weights of any type but F32 as halves, for the matrix units. It takes three steps:
 * fetch_weights(), decode_weights(), and piece_halves() for each eight weights. A piece comes in
 * the order of half-rows.h. */
#pragma once

#include "kernels/gpu/half-rows.h"
#include "kernels/gpu/weights.h"

/* The words of a plane's entry that are loaded, without the zeros after them. */
template <tensor_type TYPE, plane PLANE> DEVICE auto trim_entry(u32x4 entry) {
    constexpr uint32_t BYTES = PLANE_BYTES<TYPE>[PLANE];

    if constexpr (BYTES == 16)
        return entry;
    else if constexpr (BYTES == 8)
        return u32x2{entry.x, entry.y};
    else
        return uint32_t{entry.x};
}

template <typename Words> DEVICE u32x4 pad_entry(Words words) {
    if constexpr (sizeof(words) == 16)
        return words;
    else if constexpr (sizeof(words) == 8)
        return {words.x, words.y, 0, 0};
    else
        return {words, 0, 0, 0};
}

/* The entries are trimmed, because AMD's compiler copies a padded one as soon as it is fetched, and
 * waits for the load to do so. */
template <tensor_type TYPE, bool FLOATS = IS_FLOAT_TYPE(TYPE)> struct stored_weights {
    template <plane PLANE> using trimmed = decltype(trim_entry<TYPE, PLANE>({}));

    trimmed<PLANE_VALUES> values;
    trimmed<PLANE_EXTRA> extra;
    trimmed<PLANE_FACTORS> factors;
    trimmed<PLANE_SHARED> shared;
    trimmed<PLANE_SCALE> scale;

    DEVICE static stored_weights of(const stored_group &stored) {
        return {trim_entry<TYPE, PLANE_VALUES>(stored.values),
                trim_entry<TYPE, PLANE_EXTRA>(stored.extra),
                trim_entry<TYPE, PLANE_FACTORS>(stored.factors),
                trim_entry<TYPE, PLANE_SHARED>(stored.shared),
                trim_entry<TYPE, PLANE_SCALE>(stored.scale)};
    }

    DEVICE stored_group padded() const {
        return {pad_entry(values), pad_entry(extra), pad_entry(factors), pad_entry(shared),
                pad_entry(scale)};
    }
};

template <tensor_type TYPE> struct stored_weights<TYPE, true> {
    u32x4 pieces[4];
};

template <tensor_type TYPE, bool PASSING = false, typename Row>
DEVICE stored_weights<TYPE> fetch_weights(Row row, uint32_t n_groups, uint32_t index) {
    if constexpr (IS_FLOAT_TYPE(TYPE)) /* a lane's loads share lines, which must stay cached */
        return {{load<u32x4>(row + index * 64), load<u32x4>(row + (index * 64 + 16)),
                 load<u32x4>(row + (index * 64 + 32)), load<u32x4>(row + (index * 64 + 48))}};
    else
        return stored_weights<TYPE>::of(fetch_group<TYPE, PASSING>(row, n_groups, index));
}

/* A group of a four-bit type, whose nibbles can become halves without first becoming bytes. */
struct nibble_group {
    u32x4 nibbles;
    half scale, offset;
};

template <tensor_type TYPE>
DEVICE auto decode_weights(const stored_weights<TYPE> &weights, [[maybe_unused]] uint32_t index) {
    if constexpr (IS_FLOAT_TYPE(TYPE)) {
        return weights;
    } else if constexpr (HAS_FOUR_BITS<TYPE>) {
        group scaled;

        decode_scales<TYPE>(weights.padded(), index % SUPERBLOCK_GROUPS, scaled);
        return nibble_group{weights.values, static_cast<half>(scaled.scales.x),
                            static_cast<half>(scaled.offsets.x)};
    } else {
        return decode_group<TYPE>(weights.padded(), index);
    }
}

/* For what is decoded already. */
DEVICE group decode_weights(const group &decoded, uint32_t) {
    return decoded;
}

/* The bits of weights 8i to 8i + 7. */
template <tensor_type TYPE>
DEVICE u32x4 piece_halves(const stored_weights<TYPE, true> &weights, uint32_t i) {
    stored_group stored = {};

    stored.values = weights.pieces[i];
    if constexpr (TYPE == TENSOR_F16)
        return bit_cast<u32x4>(swap_middles(bit_cast<f16x8>(stored.values)));
    return bit_cast<u32x4>(swap_middles(convert<f16x8>(decode_piece<TYPE>(stored))));
}

/* Bits 4 to 7 of the half 64 count ones, and so do bits 0 to 3 of the half 1024. Flipping a
 * nibble's top bit makes it unsigned, which adds 8. */
DEVICE u32x4 piece_halves(const nibble_group &weights, uint32_t i) {
    u32x4 halves;

    UNROLL for (uint32_t k = 0; k < 4; k++) {
        uint32_t word = weights.nibbles[i % 2 * 2 + k / 2] >> 8 * (k % 2);
        uint32_t pair = i < 2 ? mask_and_flip(word, 0x00f000f0, 0x54805480)
                              : mask_and_flip(word, 0x000f000f, 0x64086408);

        halves[k] = scale_halves(pair, i < 2 ? 72 : 1032, weights.scale, weights.offset);
    }
    return halves;
}

/* A byte, made unsigned, under the high byte of the half 8 reads as 9 + byte / 128, which spares a
 * conversion. */
DEVICE u32x4 piece_halves(const group &weights, uint32_t i) {
    constexpr uint32_t EIGHT = 0x48;
    auto scale = static_cast<half>(weights.scales[i / 2] * 128);
    auto offset = static_cast<half>(weights.offsets[i / 2]);
    u32x4 halves;

    UNROLL for (uint32_t k = 0; k < 4; k++) {
        uint32_t word = weights.words[2 * i + k / 2] ^ 0x80 * EACH_BYTE;
        uint32_t pair = pick_bytes(word, EIGHT, k % 2 ? 0x04030401 : 0x04020400);

        halves[k] = scale_halves(pair, 9, scale, offset);
    }
    return halves;
}
