/* Attention over one page of the KV cache. */
#pragma once

#include "kernels/cpu/x86/floats.h"

/* Turns a page's scores into weights. Returns the factor by which all earlier weights fade. */
INLINE float softmax_add(struct softmax *softmax, float *scores, size_t n, float scale) {
    __m256 highest = _mm256_set1_ps(softmax->highest), total = {0};
    float before = softmax->highest, fade;

    for (size_t i = n; i % 8 != 0; i++)
        scores[i] = -INFINITY;
    for (size_t i = 0; i < n; i += 8)
        highest = _mm256_max_ps(highest, _mm256_loadu_ps(scores + i));
    softmax->highest = max_of(highest);

    for (size_t i = 0; i < n; i += 8) {
        __m256 weights = exponential((_mm256_loadu_ps(scores + i) - softmax->highest) * scale);

        _mm256_storeu_ps(scores + i, weights);
        total += weights;
    }
    fade = exponential(_mm256_set1_ps((before - softmax->highest) * scale))[0];
    softmax->total = softmax->total * fade + sum_of(total);
    return fade;
}

/* Adds a page's weighted values to n_vectors * 8 columns of each query's output. */
INLINE void blend(size_t n_queries, size_t n_vectors, const struct tile *values, size_t column,
                  float weights[][PAGE_TOKENS], const float *fades, float *out) {
    __m256 sums[ATTEND_QUERIES][2] = {0};

    for (size_t p = 0; p < values->n_rows; p++)
        UNROLL for (size_t v = 0; v < n_vectors; v++) {
            __m256 value =
                load_floats(TENSOR_F16, values->data + p * values->row_bytes, column + 8 * v);

            UNROLL for (size_t q = 0; q < n_queries; q++) sums[q][v] += value * weights[q][p];
        }
    UNROLL for (size_t q = 0; q < n_queries; q++) UNROLL for (size_t v = 0; v < n_vectors; v++) {
        float *to = out + q * values->n_columns + column + 8 * v;

        _mm256_storeu_ps(to, _mm256_loadu_ps(to) * fades[q] + sums[q][v]);
    }
}

INLINE void attend_queries(struct head_group *group, size_t first, size_t n_queries,
                           const struct tile *keys, const struct tile *values) {
    float scores[ATTEND_QUERIES][PAGE_TOKENS], fades[ATTEND_QUERIES];
    float *out = group->out + first * group->head_size;
    size_t column = 0;

    for (size_t row = 0; row < keys->n_rows; row += 4) {
        /* The values are read column by column, which the processor cannot foresee. */
        for (size_t i = 0; i < 4 * values->row_bytes; i += 64)
            __builtin_prefetch(values->data + row * values->row_bytes + i);
        dot_four_rows(TENSOR_F16, keys, row, group->queries + first, n_queries, &scores[0][0],
                      PAGE_TOKENS);
    }
    for (size_t q = 0; q < n_queries; q++)
        fades[q] = softmax_add(&group->softmaxes[first + q], scores[q], keys->n_rows, group->scale);
    for (; column + 16 <= group->head_size; column += 16)
        blend(n_queries, 2, values, column, scores, fades, out);
    if (column < group->head_size)
        blend(n_queries, 1, values, column, scores, fades, out);
}

KERNEL void attend(struct head_group *group, const uint16_t *keys, const uint16_t *values,
                   size_t n_positions) {
    struct tile key_rows = {
        .type = TENSOR_F16,
        .data = (const uint8_t *)keys,
        .row_bytes = group->head_size * sizeof(uint16_t),
        .n_rows = n_positions,
        .n_columns = group->head_size,
    };
    struct tile value_rows = key_rows;

    value_rows.data = (const uint8_t *)values;
    if (group->n_queries == 4)
        attend_queries(group, 0, 4, &key_rows, &value_rows);
    if (group->n_queries & 2)
        attend_queries(group, 0, 2, &key_rows, &value_rows);
    if (group->n_queries & 1)
        attend_queries(group, group->n_queries - 1, 1, &key_rows, &value_rows);
}

KERNEL void expand(const int8_t *levels, const uint16_t *scales, size_t n_values, uint16_t *out) {
    for (size_t first = 0; first < n_values; first += PAGE_GROUP_VALUES) {
        __m256 scale = _mm256_cvtph_ps(_mm_set1_epi16((short)scales[first / PAGE_GROUP_VALUES]));

        UNROLL for (size_t i = first; i < first + PAGE_GROUP_VALUES; i += 8) {
            __m256i wide = _mm256_cvtepi8_epi32(_mm_loadl_epi64((const __m128i *)(levels + i)));

            _mm_storeu_si128((__m128i *)(out + i), _mm256_cvtps_ph(_mm256_cvtepi32_ps(wide) * scale,
                                                                   _MM_FROUND_TO_NEAREST_INT));
        }
    }
}
