/* A row of Q4_K times one input, for AVX-512. It is the commonest type, and has so few bytes to a
 * weight that the general kernel cannot keep up with memory.
 *
 * A block's nibbles are four runs of 32 bytes, each with an even group below an odd one. Gathering
 * the runs' first halves in one vector and their last halves in another puts each group in the same
 * lanes of both, which halves the conversions. The input is arranged to match. */
#pragma once

#include "kernels/cpu/x86/unpack.h"

INLINE void arrange(struct rounded *input) {
    /* The odd groups' nibbles are multiplied where they are, 16 times too large. */
    const __m256 shrink = {1, 0x1p-4F, 1, 0x1p-4F, 1, 0x1p-4F, 1, 0x1p-4F};

    UNROLL for (size_t i = 0; i < 16; i++)
        memcpy(input->arranged.values[i / 2 % 2][i % 2][i / 4], input->values + 16 * i, 16);
    _mm256_storeu_ps(input->arranged.factors, _mm256_loadu_ps(input->scales) * shrink);
    memcpy(input->arranged.factors + SUPERBLOCK_GROUPS, input->sums, sizeof(input->sums));
}

INLINE float dot_row_q4_k(const struct block_q4_k *blocks, const struct rounded *inputs, size_t n) {
    const __m512i even_groups = _mm512_setr_epi32(0, 0, 0, 0, 2, 2, 2, 2, 4, 4, 4, 4, 6, 6, 6, 6);
    const __m256i which_half = _mm256_setr_m128i(_mm_set1_epi16(0x0100), _mm_set1_epi16(0x0302));
    __m512 sums[2] = {0}, offsets = {0};

    for (size_t s = 0; s < n; s++) {
        __m512i a = _mm512_loadu_si512(blocks[s].nibbles),
                b = _mm512_loadu_si512(blocks[s].nibbles + 64);
        __m512i first = _mm512_shuffle_i32x4(a, b, _MM_SHUFFLE(2, 0, 2, 0));
        __m512i last = _mm512_shuffle_i32x4(a, b, _MM_SHUFFLE(3, 1, 3, 1));
        __m256i halves =
            _mm256_shuffle_epi8(_mm256_broadcastsi128_si256(load_16(&blocks[s])), which_half);
        __m512 factors = _mm512_cvtepi32_ps(_mm512_cvtepu8_epi32(factor_bytes_k(&blocks[s]))) *
                         (_mm512_cvtph_ps(halves) * _mm512_loadu_ps(inputs[s].arranged.factors));

        prefetch_ahead((const uint8_t *)&blocks[s], sizeof(*blocks));
        offsets += factors;
        UNROLL for (int odd = 0; odd < 2; odd++) {
            __m512i mask = _mm512_set1_epi8(odd ? (char)0xf0 : 0x0f), products = {0};

            products = _mm512_dpbusd_epi32(products, first & mask,
                                           _mm512_loadu_si512(inputs[s].arranged.values[odd][0]));
            products = _mm512_dpbusd_epi32(products, last & mask,
                                           _mm512_loadu_si512(inputs[s].arranged.values[odd][1]));
            sums[odd] += _mm512_cvtepi32_ps(products) *
                         _mm512_permutexvar_ps(even_groups | _mm512_set1_epi32(odd), factors);
        }
    }
    sums[0] += sums[1];
    return sum_of(_mm512_castps512_ps256(sums[0]) + _mm512_extractf32x8_ps(sums[0], 1) -
                  _mm512_extractf32x8_ps(offsets, 1));
}
