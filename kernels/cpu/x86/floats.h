/* Kernels on floats: matrices that are not quantised, the gate, and attention. */
#pragma once

#include "kernels/cpu/x86/vector.h"

enum {
    FLOAT_INPUTS = HAVE_AVX512 ? 4 : 2, /* as many as leave four rows' sums in registers */
};

INLINE __m256 load_floats(enum tensor_type type, const void *row, size_t column) {
    if (type == TENSOR_F32)
        return _mm256_loadu_ps((const float *)row + column);

    __m128i halves = load_16((const uint16_t *)row + column);
    if (type == TENSOR_F16)
        return _mm256_cvtph_ps(halves);
    return (__m256)_mm256_slli_epi32(_mm256_cvtepu16_epi32(halves), 16);
}

/* Four rows times a few inputs, less any columns past the last multiple of 8. */
INLINE void dot_four_rows(enum tensor_type type, const struct tile *tile, size_t row,
                          const float *const *inputs, size_t n_inputs, float *out, size_t stride) {
    __m256 sums[4][4] = {0};
    const uint8_t *rows[4];

    UNROLL for (size_t r = 0; r < 4; r++) rows[r] = tile_row(tile, row + r);
    for (size_t c = 0; c + 8 <= tile->n_columns; c += 8)
        UNROLL for (size_t r = 0; r < 4; r++) {
            __m256 weights = load_floats(type, rows[r], c);

            UNROLL for (size_t i = 0; i < n_inputs; i++) sums[i][r] +=
                weights * _mm256_loadu_ps(inputs[i] + c);
        }
    UNROLL for (size_t i = 0; i < n_inputs; i++)
        _mm_storeu_ps(out + i * stride + row, sums_of_four(sums[i]));
}

/* One row at a time, because memory streams best in order. */
INLINE float dot_one_row(enum tensor_type type, const uint8_t *row, const float *input, size_t n) {
    __m256 sums[4] = {0};
    size_t c = 0;

    for (; c + 32 <= n; c += 32) {
        prefetch_ahead(row + tensor_row_bytes(type, c), tensor_row_bytes(type, 32));
        UNROLL for (size_t i = 0; i < 4; i++) sums[i] +=
            load_floats(type, row, c + 8 * i) * _mm256_loadu_ps(input + c + 8 * i);
    }
    for (; c + 8 <= n; c += 8)
        sums[0] += load_floats(type, row, c) * _mm256_loadu_ps(input + c);
    return sum_of((sums[0] + sums[1]) + (sums[2] + sums[3]));
}

INLINE void multiply_floats_of(enum tensor_type type, const struct tile *tile,
                               const void *const *inputs, size_t n_inputs, size_t n_blocked,
                               float out[][TILE_ROWS]) {
    for (size_t i = 0; i < n_blocked; i += FLOAT_INPUTS) {
        const float *some[FLOAT_INPUTS];

        UNROLL for (size_t j = 0; j < FLOAT_INPUTS; j++) some[j] = inputs[i + j];
        for (size_t row = 0; row < tile->n_rows; row += 4)
            dot_four_rows(type, tile, row, some, FLOAT_INPUTS, out[i], TILE_ROWS);
    }
    for (size_t row = 0; row < tile->n_rows; row++)
        for (size_t i = n_blocked; i < n_inputs; i++)
            out[i][row] = dot_one_row(type, tile_row(tile, row), inputs[i], tile->n_columns);
}

/* The first n_blocked inputs go FLOAT_INPUTS at a time, which is faster but sums in another order.
 */
KERNEL void multiply_floats(const struct tile *tile, const void *const *inputs, size_t n_inputs,
                            size_t n_blocked, float out[][TILE_ROWS]) {
    if (tile->type == TENSOR_F32)
        multiply_floats_of(TENSOR_F32, tile, inputs, n_inputs, n_blocked, out);
    else if (tile->type == TENSOR_F16)
        multiply_floats_of(TENSOR_F16, tile, inputs, n_inputs, n_blocked, out);
    else
        multiply_floats_of(TENSOR_BF16, tile, inputs, n_inputs, n_blocked, out);

    for (size_t c = tile->n_columns / 8 * 8; c < tile->n_columns; c++)
        for (size_t row = 0; row < tile->n_rows; row++) {
            float weight;

            dequantize(tile->type, tile_row(tile, row) + tensor_row_bytes(tile->type, c), 1,
                       &weight);
            for (size_t i = 0; i < n_inputs; i++)
                out[i][row] += weight * ((const float *)inputs[i])[c];
        }
}

/* e^x = 2^n e^r, with |r| at most ln(2) / 2 and Taylor's series for e^r: good to two units in the
 * last place. Beyond ±60 it stays level, which keeps slow subnormals out of what follows. */
INLINE __m256 exponential(__m256 x) {
    const float ln2_high = 0x1.62e4p-1F, ln2_low = 0x1.7f7d1cp-20F;
    __m256 n, r, series = _mm256_set1_ps(1.0F / 5040);

    x = _mm256_max_ps(_mm256_set1_ps(-60), _mm256_min_ps(_mm256_set1_ps(60), x));
    n = _mm256_round_ps(x * (float)M_LOG2E, _MM_FROUND_TO_NEAREST_INT | _MM_FROUND_NO_EXC);
    r = x - n * ln2_high - n * ln2_low;
    series = ((series * r + 1.0F / 720) * r + 1.0F / 120) * r + 1.0F / 24;
    series = (((series * r + 1.0F / 6) * r + 0.5F) * r + 1) * r + 1;
    return series * (__m256)_mm256_slli_epi32(_mm256_cvtps_epi32(n + 127), 23);
}

KERNEL void gate(struct gate_curve curve, float values[TILE_ROWS], const float gates[TILE_ROWS]) {
    __m256 limit = _mm256_set1_ps(curve.limit);

    UNROLL for (size_t i = 0; i < TILE_ROWS; i += 8) {
        __m256 g = _mm256_min_ps(limit, _mm256_loadu_ps(gates + i));
        __m256 u = _mm256_max_ps(-limit, _mm256_min_ps(limit, _mm256_loadu_ps(values + i)));
        __m256 steepness = curve.linear + curve.cubic * g * g;

        _mm256_storeu_ps(values + i, g / (1 + exponential(-g * steepness)) * (u + curve.shift));
    }
}
