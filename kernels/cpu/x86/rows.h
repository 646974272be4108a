/* Rounding activations, and quantised rows times a few inputs: decoding, which waits on memory. An
 * input's results are summed in the same order whatever other inputs there are. */
#pragma once

#include "kernels/cpu/x86/rows-q4-k.h"

INLINE void round_group(const float *values, struct rounded *out, size_t group) {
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
    _mm256_storeu_si256((void *)(out->values + group * BLOCK_VALUES), bytes);

    /* This sums unsigned bytes, so each has 128 added for it. */
    sums = _mm256_sad_epu8(bytes ^ _mm256_set1_epi8(-128), _mm256_setzero_si256()) - 8LL * 128;
    rounded_set_scale(out, group, largest / 127, (int)(sums[0] + sums[1]),
                      (int)(sums[2] + sums[3]));
}

KERNEL void round_row(const float *values, size_t n_values, struct rounded *out) {
    if (n_values % SUPERBLOCK_VALUES != 0)
        out[n_values / SUPERBLOCK_VALUES] = (struct rounded){0};
    for (size_t g = 0; g < n_values / BLOCK_VALUES; g++)
        round_group(values + g * BLOCK_VALUES, &out[g / SUPERBLOCK_GROUPS], g % SUPERBLOCK_GROUPS);
    for (size_t s = 0; s * SUPERBLOCK_VALUES < n_values; s++)
        arrange(&out[s]);
}

/* Each lane gets the sum of its four byte products. */
INLINE __m256i dot_bytes(enum range range, __m256i q, __m256i input) {
#if HAVE_AVX512
    (void)range;
    return _mm256_dpbusd_epi32(_mm256_setzero_si256(), q, input);
#else
    if (range == RANGE_SIGNED) {
        input = _mm256_sign_epi8(input, q);
        q = _mm256_abs_epi8(q);
    }
    return _mm256_madd_epi16(_mm256_maddubs_epi16(q, input), _mm256_set1_epi16(1));
#endif
}

/* With AVX2, MXFP4 is multiplied as Q4_K is: groups g and g + 4 share two vectors, of their first
 * halves and of their last. That halves the conversions. */
INLINE void dot_span_mxfp4(const struct block_mxfp4 *blocks, size_t index,
                           const struct rounded *const *inputs, size_t n_inputs, __m256 sums[][2]) {
    const __m256i mask = _mm256_set1_epi8(15),
                  table = level_table(_mm_setr_epi8(MXFP4_LEVELS), MXFP4_BIAS);
    struct factors factors = factors_mxfp4(blocks);
    __m256 scales[ROW_INPUTS];

    UNROLL for (size_t i = 0; i < n_inputs; i++) {
        scales[i] = factors.scales[0] * _mm256_loadu_ps(inputs[i][index].scales);
        sums[i][0] -= factors.offsets[0] * _mm256_loadu_ps(inputs[i][index].sums);
    }
    UNROLL for (size_t g = 0; g < SUPERBLOCK_GROUPS / 2; g++) {
        __m256i nibbles =
            _mm256_setr_m128i(load_16(blocks[g].nibbles), load_16(blocks[g + 4].nibbles));
        __m256i first = _mm256_shuffle_epi8(table, nibbles & mask);
        __m256i last = _mm256_shuffle_epi8(table, _mm256_srli_epi16(nibbles, 4) & mask);

        UNROLL for (size_t i = 0; i < n_inputs; i++) {
            const struct rounded *input = &inputs[i][index];
            __m256i products = _mm256_add_epi16(
                _mm256_maddubs_epi16(first, load_32(input->arranged[g % 2][0][g & 2])),
                _mm256_maddubs_epi16(last, load_32(input->arranged[g % 2][1][g & 2])));

            sums[i][g % 2] +=
                _mm256_cvtepi32_ps(_mm256_madd_epi16(products, _mm256_set1_epi16(1))) *
                _mm256_permutevar_ps(scales[i], _mm256_set1_epi32((int)g));
        }
    }
}

/* Adds a span's share of a row's products to two sums each, which keep additions from queueing. */
INLINE void dot_span(enum tensor_type type, const void *span, size_t index,
                     const struct rounded *const *inputs, size_t n_inputs, __m256 sums[][2]) {
    struct factors factors = unpack_factors(type, span);
    __m256 scales[ROW_INPUTS][2];

    UNROLL for (size_t i = 0; i < n_inputs; i++) {
        const struct rounded *input = &inputs[i][index];
        __m256 first = factors.scales[0] * _mm256_loadu_ps(input->scales), last = first;

        if (parts_of(type) == 2) {
            last = factors.scales[1] * _mm256_loadu_ps(input->scales);
            sums[i][0] -= factors.offsets[0] * _mm256_loadu_ps(input->half_sums[0]);
            sums[i][1] -= factors.offsets[1] * _mm256_loadu_ps(input->half_sums[1]);
        } else
            sums[i][0] -= factors.offsets[0] * _mm256_loadu_ps(input->sums);

        /* The scales of groups 0 to 3, then of 4 to 7, beside the lanes that they multiply. */
        scales[i][0] = _mm256_permute2f128_ps(first, last, 0x20);
        scales[i][1] = _mm256_permute2f128_ps(first, last, 0x31);
    }
    UNROLL for (size_t g = 0; g < SUPERBLOCK_GROUPS; g++) {
        __m256i q = unpack_group(type, span, g);

        UNROLL for (size_t i = 0; i < n_inputs; i++) {
            __m256i products =
                dot_bytes(range_of(type), q, load_32(inputs[i][index].values + g * BLOCK_VALUES));
            __m256 scale = _mm256_permutevar_ps(scales[i][g / 4], _mm256_set1_epi32((int)g % 4));

            sums[i][g % 2] += _mm256_cvtepi32_ps(products) * scale;
        }
    }
}

/* Input i's result goes to out[i * TILE_ROWS]. */
INLINE void dot_row(enum tensor_type type, const struct tile *tile, const uint8_t *row,
                    const struct rounded *const *inputs, size_t n_inputs, float *out) {
    size_t span_bytes = tensor_row_bytes(type, SUPERBLOCK_VALUES);
    struct span_copy copy;
    __m256 sums[ROW_INPUTS][2] = {0};

    if (type == TENSOR_Q4_K) {
        dot_row_q4_k((const void *)row, tile->n_columns / SUPERBLOCK_VALUES, inputs, n_inputs, out);
        return;
    }
    for (size_t s = 0; s * SUPERBLOCK_VALUES < tile->n_columns; s++) {
        const void *span = span_at(type, tile, row, s, &copy);

        prefetch_passing(row + s * span_bytes, span_bytes);
        if (type == TENSOR_MXFP4 && !HAVE_AVX512)
            dot_span_mxfp4(span, s, inputs, n_inputs, sums);
        else
            dot_span(type, span, s, inputs, n_inputs, sums);
    }
    UNROLL for (size_t i = 0; i < n_inputs; i++) out[i * TILE_ROWS] =
        sum_of(sums[i][0] + sums[i][1]);
}

INLINE void dot_rows_of(enum tensor_type type, const struct tile *tile, const void *const *inputs,
                        size_t n_inputs, float *out) {
    const struct rounded *rounded[ROW_INPUTS];

    UNROLL for (size_t i = 0; i < n_inputs; i++) rounded[i] = inputs[i];
    for (size_t r = 0; r < tile->n_rows; r++)
        dot_row(type, tile, tile->data + r * tile->row_bytes, rounded, n_inputs, out + r);
}

#define DEFINE_DOT_ROWS(N)                                                                     \
    KERNEL void dot_rows_##N(const struct tile *tile, const void *const *inputs, float *out) { \
        switch (tile->type) {                                                                  \
            QUANTIZED_CASES(dot_rows_of, tile, inputs, N, out)                                 \
        default:                                                                               \
            break;                                                                             \
        }                                                                                      \
    }
DEFINE_DOT_ROWS(1)
DEFINE_DOT_ROWS(2)
DEFINE_DOT_ROWS(4)

/* A few rows at a time serve all the inputs, so that they are still in the first cache. */
static void dot_rows(const struct tile *tile, const void *const *inputs, size_t n_inputs,
                     float out[][TILE_ROWS]) {
    size_t step = n_inputs == 1 ? TILE_ROWS : 4;

    for (size_t row = 0; row < tile->n_rows; row += step) {
        struct tile rows = *tile;
        size_t i = 0;

        rows.data += row * tile->row_bytes;
        rows.n_rows = at_most(tile->n_rows - row, step);
        for (; i + 4 <= n_inputs; i += 4)
            dot_rows_4(&rows, inputs + i, &out[i][row]);
        if (n_inputs & 2)
            dot_rows_2(&rows, inputs + i, &out[i][row]);
        if (n_inputs & 1)
            dot_rows_1(&rows, inputs + n_inputs - 1, &out[n_inputs - 1][row]);
    }
}
