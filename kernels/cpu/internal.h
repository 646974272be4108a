/* What the sets of CPU kernels share. */
#pragma once

#include "kernels/cpu/kernels.h"

extern const struct cpu_kernels cpu_kernels_avx2, cpu_kernels_avx512;

/* A group with nothing larger rounds to zeros, since its inverse scale might be infinite. */
#define ROUND_SMALLEST 1e-30F

static inline size_t at_most(size_t value, size_t limit) {
    return value < limit ? value : limit;
}

/* Rows past the end repeat the last, so that a kernel need not know about short tiles. */
static inline const uint8_t *tile_row(const struct tile *tile, size_t row) {
    return tile->data + at_most(row, tile->n_rows - 1) * tile->row_bytes;
}

static inline void rounded_set_scale(struct rounded *out, size_t group, float scale, int first_sum,
                                     int last_sum) {
    out->scales[group] = scale;
    out->sums[group] = scale * (float)(first_sum + last_sum);
    out->half_sums[0][group] = scale * (float)first_sum;
    out->half_sums[1][group] = scale * (float)last_sum;
}
