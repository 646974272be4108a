/* Ordering floats with their indices, by the keys that arguments.h describes. */
#pragma once

#include "kernels/gpu/portable.h"

/* A word that orders as the float does. A NaN counts as the lowest value, and -0 as 0. */
DEVICE uint32_t ordered_bits(float value) {
    auto bits = bit_cast<int32_t>(max(value, -__builtin_inff()) + 0.0F);

    return bits ^ (bits >> 31 | INT32_MIN);
}

DEVICE uint64_t make_key(float value, uint32_t index) {
    return static_cast<uint64_t>(ordered_bits(value)) << 32 | ~index;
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
