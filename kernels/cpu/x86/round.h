/* Rounds activations to 8 bits. */
#pragma once

#include "kernels/cpu/x86/vector.h"

/* Sets the group's scale, and returns its values. */
INLINE __m256i round_group(const float *values, struct rounded *out, size_t group) {
    __m256 v[4], magnitudes = {0};
    __m256i q[4], bytes, sums;
    float largest, inverse;

    UNROLL for (size_t i = 0; i < 4; i++) {
        v[i] = _mm256_loadu_ps(values + 8 * i);
        magnitudes = _mm256_max_ps(magnitudes, _mm256_andnot_ps(_mm256_set1_ps(-0.0F), v[i]));
    }
    largest = max_of(magnitudes);
    inverse = largest > ROUND_SMALLEST ? 127 / largest : 0;

    UNROLL for (size_t i = 0; i < 4; i++) q[i] = _mm256_cvtps_epi32(v[i] * inverse);
    bytes = _mm256_packs_epi16(_mm256_packs_epi32(q[0], q[1]), _mm256_packs_epi32(q[2], q[3]));
    bytes = _mm256_permutevar8x32_epi32(bytes, _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7));

    /* This sums unsigned bytes, so each has 128 added for it. */
    sums = _mm256_sad_epu8(bytes ^ _mm256_set1_epi8(-128), _mm256_setzero_si256()) - 8LL * 128;
    rounded_set_scale(out, group, largest / 127, (int)(sums[0] + sums[1]),
                      (int)(sums[2] + sums[3]));
    return bytes;
}

INLINE void set_q6_k_biases(struct rounded *out) {
    UNROLL for (size_t half = 0; half < 2; half++) {
        __m256i biases = _mm256_setzero_si256();

        UNROLL for (size_t i = 0; i < 16; i += 4) {
            __m256i quads = load_32(&out->values[rounded_place(16 * half + i)]);

            biases = _mm256_sub_epi16(biases, _mm256_maddubs_epi16(_mm256_set1_epi8(32), quads));
        }
        _mm256_storeu_si256((void *)out->q6_k_biases[half], biases);
    }
}

KERNEL void round_row(const float *values, size_t n_values, struct rounded *out) {
    for (size_t first = 0; first < n_values; first += SUPERBLOCK_VALUES, out++) {
        size_t n_groups = at_most((n_values - first) / BLOCK_VALUES, SUPERBLOCK_GROUPS);
        __m256 groups[SUPERBLOCK_GROUPS];

        for (size_t g = 0; g < n_groups; g++)
            groups[g] = (__m256)round_group(values + first + g * BLOCK_VALUES, out, g);
        for (size_t g = n_groups; g < SUPERBLOCK_GROUPS; g++) {
            groups[g] = _mm256_setzero_ps();
            rounded_set_scale(out, g, 0, 0, 0);
        }
        store_transposed(groups, out->values, rounded_place(4), rounded_place(16));
        if (!HAVE_AVX512)
            set_q6_k_biases(out);
    }
}
