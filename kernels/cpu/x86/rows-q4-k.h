/* A row of Q4_K times a few inputs. It is the commonest type, and has so few bytes to a weight that
 * the general kernel cannot keep up with memory.
 *
 * A block's nibbles are four runs of 32 bytes, each with an even group below an odd one. Gathering
 * the runs' first halves in one vector and their last halves in another puts each group in the same
 * lanes of both, which halves the conversions. The input is arranged to match. */
#pragma once

#include "kernels/cpu/x86/unpack.h"

/* A kernel multiplies a row by at most so many inputs at a time. */
#define ROW_INPUTS 4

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

INLINE void dot_row_q4_k(const struct block_q4_k *blocks, size_t n,
                         const struct rounded *const *inputs, size_t n_inputs, float *out) {
    const __m512i even_groups = _mm512_setr_epi32(0, 0, 0, 0, 2, 2, 2, 2, 4, 4, 4, 4, 6, 6, 6, 6);
    const __m256i which_half = _mm256_setr_m128i(_mm_set1_epi16(0x0100), _mm_set1_epi16(0x0302));
    __m512 sums[ROW_INPUTS][2] = {0}, offsets[ROW_INPUTS] = {0};

    for (size_t s = 0; s < n; s++) {
        __m512i a = _mm512_loadu_si512(blocks[s].nibbles),
                b = _mm512_loadu_si512(blocks[s].nibbles + 64);
        __m512i first = _mm512_shuffle_i32x4(a, b, _MM_SHUFFLE(2, 0, 2, 0));
        __m512i last = _mm512_shuffle_i32x4(a, b, _MM_SHUFFLE(3, 1, 3, 1));
        __m256i halves =
            _mm256_shuffle_epi8(_mm256_broadcastsi128_si256(load_16(&blocks[s])), which_half);
        __m512 own = _mm512_cvtepi32_ps(_mm512_cvtepu8_epi32(factor_bytes_k(&blocks[s]))) *
                     _mm512_cvtph_ps(halves);

        prefetch_passing((const uint8_t *)&blocks[s], sizeof(*blocks));
        UNROLL for (size_t i = 0; i < n_inputs; i++) {
            const struct rounded *input = &inputs[i][s];
            __m512 theirs = _mm512_loadu_ps((const char *)input + offsetof(struct rounded, scales));
            __m512 factors = own * theirs;

            offsets[i] = _mm512_fmadd_ps(own, theirs, offsets[i]);
            UNROLL for (int odd = 0; odd < 2; odd++) {
                __m512i mask = _mm512_set1_epi8(odd ? (char)0xf0 : 0x0f), products = {0};

                products = _mm512_dpbusd_epi32(products, first & mask,
                                               _mm512_loadu_si512(input->arranged[odd][0]));
                products = _mm512_dpbusd_epi32(products, last & mask,
                                               _mm512_loadu_si512(input->arranged[odd][1]));
                sums[i][odd] +=
                    _mm512_cvtepi32_ps(products) *
                    _mm512_permutexvar_ps(even_groups | _mm512_set1_epi32(odd), factors);
            }
        }
    }
    UNROLL for (size_t i = 0; i < n_inputs; i++) {
        /* The odd groups' nibbles were multiplied where they were, 16 times too large. */
        __m512 both = sums[i][0] + sums[i][1] * 0x1p-4F;

        out[i * TILE_ROWS] = sum_of(_mm512_castps512_ps256(both) + _mm512_extractf32x8_ps(both, 1) -
                                    _mm512_extractf32x8_ps(offsets[i], 1));
    }
}

#else

INLINE __m256i products_of(__m256i nibbles, const int8_t *input) {
    return _mm256_maddubs_epi16(nibbles & _mm256_set1_epi8(15), load_32(input));
}

INLINE void dot_row_q4_k(const struct block_q4_k *blocks, size_t n,
                         const struct rounded *const *inputs, size_t n_inputs, float *out) {
    __m256 sums[ROW_INPUTS][2] = {0};

    for (size_t s = 0; s < n; s++) {
        struct factors factors = factors_k(&blocks[s]);
        __m256 scales[ROW_INPUTS];

        prefetch_passing((const uint8_t *)&blocks[s], sizeof(*blocks));
        UNROLL for (size_t i = 0; i < n_inputs; i++) {
            scales[i] = factors.scales[0] * _mm256_loadu_ps(inputs[i][s].scales);
            sums[i][0] -= factors.offsets[0] * _mm256_loadu_ps(inputs[i][s].sums);
        }
        UNROLL for (size_t part = 0; part < 4; part++) {
            size_t run = part / 2;
            int odd = (int)(part % 2);
            const uint8_t *nibbles = blocks[s].nibbles + 32 * run;
            __m256i first = _mm256_setr_m128i(load_16(nibbles), load_16(nibbles + 64));
            __m256i last = _mm256_setr_m128i(load_16(nibbles + 16), load_16(nibbles + 80));

            UNROLL for (size_t i = 0; i < n_inputs; i++) {
                __m256i products =
                    _mm256_add_epi16(products_of(_mm256_srli_epi16(first, 4 * odd),
                                                 inputs[i][s].arranged[odd][0][2 * run]),
                                     products_of(_mm256_srli_epi16(last, 4 * odd),
                                                 inputs[i][s].arranged[odd][1][2 * run]));

                sums[i][odd] +=
                    _mm256_cvtepi32_ps(_mm256_madd_epi16(products, _mm256_set1_epi16(1))) *
                    _mm256_permutevar_ps(scales[i], _mm256_set1_epi32((int)part));
            }
        }
    }
    UNROLL for (size_t i = 0; i < n_inputs; i++) out[i * TILE_ROWS] =
        sum_of(sums[i][0] + sums[i][1]);
}

#endif
