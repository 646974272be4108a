/* Ordering floats with their indices, by the keys that arguments.h describes. */
#pragma once

#include "kernels/gpu/portable.h"

/* A NaN counts as the lowest value, and -0 as 0. */
DEVICE uint64_t make_key(float value, uint32_t index) {
    auto bits = bit_cast<uint32_t>(max(value, -__builtin_inff()) + 0.0F);

    bits ^= bits >> 31 ? ~0U : 1U << 31;
    return static_cast<uint64_t>(bits) << 32 | ~index;
}

DEVICE uint32_t key_index(uint64_t key) {
    return ~static_cast<uint32_t>(key);
}

DEVICE float key_value(uint64_t key) {
    auto bits = static_cast<uint32_t>(key >> 32);

    return bit_cast<float>(bits ^ (bits >> 31 ? 1U << 31 : ~0U));
}

/* How many of the keys are higher. For a few hundred, counting is quicker than sorting: every lane
 * reads the same word of shared memory, and nobody waits for another. */
DEVICE uint32_t rank_among(uint64_t key, const uint64_t *keys, uint32_t n_keys) {
    uint32_t rank = 0;

    _Pragma("unroll 8") for (uint32_t i = 0; i < n_keys; i++) {
        rank += keys[i] > key;
    }
    return rank;
}
