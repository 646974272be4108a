/* A row of Q4_K times one input. It is the commonest type, and has so few bytes to a weight that
 * the general kernel cannot keep up with memory.
 *
 * A block's nibbles are four runs of 32 bytes, each with an even group below an odd one. Gathering
 * the runs' first halves in one vector and their last halves in another puts each group in the same
 * lanes of both, which halves the conversions. The input is arranged to match. */
#pragma once

#include "kernels/cpu/x86/unpack.h"

/* AVX2 takes runs 0 and 2 together, then 1 and 3. */
INLINE size_t place_of_run(size_t run) {
    return HAVE_AVX512 ? run : run % 2 * 2 + run / 2;
}

INLINE void arrange(struct rounded *input) {
    UNROLL for (size_t i = 0; i < 16; i++)
        memcpy(input->arranged[i / 2 % 2][i % 2][place_of_run(i / 4)], input->values + 16 * i, 16);
}

#if HAVE_AVX512

_Static_assert(offsetof(struct rounded, sums) == offsetof(struct rounded, scales) + sizeof(__m256),
               "the scales and the sums are loaded as one vector");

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
        __m512 factors =
            _mm512_cvtepi32_ps(_mm512_cvtepu8_epi32(factor_bytes_k(&blocks[s]))) *
            (_mm512_cvtph_ps(halves) *
             _mm512_loadu_ps((const char *)&inputs[s] + offsetof(struct rounded, scales)));

        prefetch_passing((const uint8_t *)&blocks[s], sizeof(*blocks));
        offsets += factors;
        UNROLL for (int odd = 0; odd < 2; odd++) {
            __m512i mask = _mm512_set1_epi8(odd ? (char)0xf0 : 0x0f), products = {0};

            products = _mm512_dpbusd_epi32(products, first & mask,
                                           _mm512_loadu_si512(inputs[s].arranged[odd][0]));
            products = _mm512_dpbusd_epi32(products, last & mask,
                                           _mm512_loadu_si512(inputs[s].arranged[odd][1]));
            sums[odd] += _mm512_cvtepi32_ps(products) *
                         _mm512_permutexvar_ps(even_groups | _mm512_set1_epi32(odd), factors);
        }
    }
    /* The odd groups' nibbles were multiplied where they were, 16 times too large. */
    sums[0] += sums[1] * 0x1p-4F;
    return sum_of(_mm512_castps512_ps256(sums[0]) + _mm512_extractf32x8_ps(sums[0], 1) -
                  _mm512_extractf32x8_ps(offsets, 1));
}

#else

INLINE __m256i products_of(__m256i nibbles, const int8_t *input) {
    return _mm256_maddubs_epi16(nibbles & _mm256_set1_epi8(15), load_32(input));
}

INLINE float dot_row_q4_k(const struct block_q4_k *blocks, const struct rounded *inputs, size_t n) {
    __m256 sums[2] = {0}, offsets = {0};

    for (size_t s = 0; s < n; s++) {
        struct factors factors = factors_k(&blocks[s]);
        __m256 scales = factors.scales[0] * _mm256_loadu_ps(inputs[s].scales);

        prefetch_passing((const uint8_t *)&blocks[s], sizeof(*blocks));
        offsets += factors.offsets[0] * _mm256_loadu_ps(inputs[s].sums);
        UNROLL for (size_t run = 0; run < 2; run++) {
            const uint8_t *nibbles = blocks[s].nibbles + 32 * run;
            __m256i first = _mm256_setr_m128i(load_16(nibbles), load_16(nibbles + 64));
            __m256i last = _mm256_setr_m128i(load_16(nibbles + 16), load_16(nibbles + 80));

            UNROLL for (int odd = 0; odd < 2; odd++) {
                __m256i products =
                    _mm256_add_epi16(products_of(_mm256_srli_epi16(first, 4 * odd),
                                                 inputs[s].arranged[odd][0][2 * run]),
                                     products_of(_mm256_srli_epi16(last, 4 * odd),
                                                 inputs[s].arranged[odd][1][2 * run]));

                sums[odd] += _mm256_cvtepi32_ps(_mm256_madd_epi16(products, _mm256_set1_epi16(1))) *
                             _mm256_permutevar_ps(scales, _mm256_set1_epi32(2 * (int)run + odd));
            }
        }
    }
    return sum_of(sums[0] + sums[1] - offsets);
}

#endif
