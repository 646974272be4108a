/* Quantised rows times a few inputs: decoding. Each span of a row is read from memory once, and
 * serves every input. An input's results are summed in the same order whatever other inputs there
 * are. */
#pragma once

#include "kernels/cpu/x86/pass.h"
#include "kernels/cpu/x86/span.h"
#if !HAVE_AVX512
#include "kernels/cpu/x86/interleaved.h"
#endif

INLINE struct weight_span span_read(enum tensor_type type, const struct tile *tile, size_t row,
                                    size_t index) {
    struct span_copy copy;

    return span_unpack(type, span_at(type, tile, tile->data + row * tile->row_bytes, index, &copy));
}

/* One input waits on memory, which streams best a whole row at a time. */
INLINE void sum_one_of(enum tensor_type type, const struct tile *tile, const struct rounded *input,
                       struct pass_sums *sums) {
    size_t span_bytes = tensor_row_bytes(type, SUPERBLOCK_VALUES);

    for (size_t r = 0; r < tile->n_rows; r++) {
        floats sum = {0};

        for (size_t s = 0; s * SUPERBLOCK_VALUES < tile->n_columns; s++) {
            struct weight_span span = span_read(type, tile, r, s);

            prefetch_passing(tile->data + r * tile->row_bytes + s * span_bytes, span_bytes);
            sum = span_multiply(type, &span, &input[s], sum);
        }
        sums->of[0][r] = sum;
    }
}

/* Several inputs wait on arithmetic, so they are taken a span at a time, which stays in the
 * first-level cache for all rows. Meanwhile the rows of the next pass are fetched in order. */
INLINE void sum_several_of(enum tensor_type type, const struct tile *tile,
                           const void *const *inputs, size_t n_inputs, struct pass_sums *sums) {
    size_t span_bytes = tensor_row_bytes(type, SUPERBLOCK_VALUES);
    size_t n_spans = (tile->n_columns + SUPERBLOCK_VALUES - 1) / SUPERBLOCK_VALUES;
    const uint8_t *ahead = tile->data + PASS_ROWS * tile->row_bytes;

    for (size_t s = 0; s < n_spans; s++)
        for (size_t r = 0; r < tile->n_rows; r++) {
            struct weight_span span = span_read(type, tile, r, s);

            prefetch(ahead, span_bytes);
            ahead += span_bytes;
            UNROLL_BY_FOUR for (size_t i = 0; i < n_inputs; i++) sums->of[i][r] =
                span_multiply(type, &span, (const struct rounded *)inputs[i] + s, sums->of[i][r]);
        }
}

KERNEL void sum_one(const struct tile *tile, const struct rounded *input, struct pass_sums *sums) {
    switch (tile->type) {
        QUANTIZED_CASES(sum_one_of, tile, input, sums)
    default:
        break;
    }
}

KERNEL void sum_several(const struct tile *tile, const void *const *inputs, size_t n_inputs,
                        struct pass_sums *sums) {
    switch (tile->type) {
        QUANTIZED_CASES(sum_several_of, tile, inputs, n_inputs, sums)
    default:
        break;
    }
}

INLINE __m256 eight_lanes(floats v) {
#if HAVE_AVX512
    return _mm512_castps512_ps256(v) + _mm512_extractf32x8_ps(v, 1);
#else
    return v;
#endif
}

/* Input i's results go to out + i * TILE_ROWS. The sums are zeros before and after. */
INLINE void dot_pass(const struct tile *tile, const void *const *inputs, size_t n_inputs,
                     struct pass_sums *sums, float *out) {
    if (n_inputs == 1)
        sum_one(tile, inputs[0], sums);
#if !HAVE_AVX512
    else if (suits_interleaving(tile->type, n_inputs))
        sum_interleaved(tile, inputs, n_inputs, sums);
#endif
    else
        sum_several(tile, inputs, n_inputs, sums);

    for (size_t i = 0; i < n_inputs; i++)
        UNROLL for (size_t r = 0; r < PASS_ROWS; r += 4) {
            __m256 four[4];

            UNROLL for (size_t j = 0; j < 4; j++) {
                four[j] = eight_lanes(sums->of[i][r + j]);
                sums->of[i][r + j] = (floats){0};
            }
            _mm_storeu_ps(out + i * TILE_ROWS + r, sums_of_four(four));
        }
}

KERNEL void dot_rows(const struct tile *tile, const void *const *inputs, size_t n_inputs,
                     float out[][TILE_ROWS]) {
    struct pass_sums sums;
    floats zeros = {0};

    __asm__("" : "+x"(zeros)); /* or gcc uses a string instruction, which is slow to start */
    for (size_t i = 0; i < at_most(n_inputs, PASS_INPUTS); i++)
        UNROLL for (size_t r = 0; r < PASS_ROWS; r++) sums.of[i][r] = zeros;
    for (size_t row = 0; row < tile->n_rows; row += PASS_ROWS) {
        struct tile rows = *tile;

        rows.data += row * tile->row_bytes;
        rows.n_rows = at_most(tile->n_rows - row, PASS_ROWS);
        for (size_t i = 0; i < n_inputs; i += PASS_INPUTS)
            dot_pass(&rows, inputs + i, at_most(n_inputs - i, PASS_INPUTS), &sums, &out[i][row]);
    }
}
