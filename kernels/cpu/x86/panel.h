/* A quantised tile times many inputs: prefill, which waits on arithmetic. A stretch of the tile is
 * unpacked once into a panel with a row in each lane, and then serves every input. */
#pragma once

#include "kernels/cpu/x86/products.h"
#include "kernels/cpu/x86/unpack.h"

enum {
    /* The block of results that the registers hold. */
    STEP_VECTORS = 2,
    STEP_INPUTS = HAVE_AVX512 ? 6 : 3,
    /* So that a panel stays in a 32 KiB first-level cache. */
    PANEL_SPANS = 2,
};

_Static_assert(TILE_INPUTS % STEP_INPUTS == 0, "the last step must fit the output");

struct panel_group {
    int32_t quads[QUADS][TILE_ROWS]; /* four bytes of each row */
    float scales[2][TILE_ROWS];
    float offsets[2][TILE_ROWS];
};

struct panel {
    _Alignas(64) struct panel_group groups[PANEL_SPANS * SUPERBLOCK_GROUPS];
    size_t n_groups;
    size_t first_span;
};

/* One span of eight rows. */
struct unpacked {
    __m256 halves[4][2][8]; /* by the arguments of unpack_halves(), and then by row */
    __m256 scales[2][8], offsets[2][8];
};

INLINE void unpack_rows_of(enum tensor_type type, const struct tile *tile, size_t first_row,
                           size_t index, struct unpacked *out) {
    size_t span_bytes = tensor_row_bytes(type, SUPERBLOCK_VALUES);
    /* Memory is slow to read down a column of spans, so the next tile is fetched in order. */
    const uint8_t *ahead =
        tile->data + TILE_ROWS * tile->row_bytes + (index * TILE_ROWS + first_row) * span_bytes;

    for (size_t r = 0; r < 8; r++) {
        struct span_copy copy;
        const void *span = span_at(type, tile, tile_row(tile, first_row + r), index, &copy);
        struct factors factors = unpack_factors(type, span);

        prefetch(ahead + r * span_bytes, span_bytes);
        UNROLL for (size_t i = 0; i < 8; i++) out->halves[i / 2][i % 2][r] =
            (__m256)unpack_halves(type, span, i / 2, i % 2);
        UNROLL for (size_t p = 0; p < parts_of(type); p++) {
            out->scales[p][r] = factors.scales[p];
            out->offsets[p][r] = factors.offsets[p];
        }
    }
}

KERNEL void unpack_span(const struct tile *tile, size_t index, struct panel_group *groups) {
    for (size_t row = 0; row < TILE_ROWS; row += 8) {
        struct unpacked unpacked;

        switch (tile->type) {
            QUANTIZED_CASES(unpack_rows_of, tile, row, index, &unpacked)
        default:
            return;
        }

        for (size_t g = 0; g < 4; g++)
            for (size_t half = 0; half < 2; half++)
                store_transposed(unpacked.halves[g][half], &groups[g].quads[4 * half][row],
                                 sizeof(groups->quads[0]), 4 * sizeof(*groups));
        for (size_t p = 0; p < parts_of(tile->type); p++) {
            store_transposed(unpacked.scales[p], &groups->scales[p][row], sizeof(*groups),
                             4 * sizeof(*groups));
            store_transposed(unpacked.offsets[p], &groups->offsets[p][row], sizeof(*groups),
                             4 * sizeof(*groups));
        }
    }
}

/* Adds one part of group g of the inputs' spans to the results. */
INLINE void multiply_part(enum range range, size_t n_parts, size_t part,
                          const struct panel_group *group, size_t row,
                          const struct rounded *const spans[STEP_INPUTS], size_t g,
                          floats results[STEP_INPUTS][STEP_VECTORS]) {
    struct byte_sum sums[STEP_INPUTS][STEP_VECTORS] = {0};
    size_t n_quads = QUADS / n_parts;

    UNROLL for (size_t k = 0; k < n_quads; k++) {
        size_t quad = part * n_quads + k;
        const ints *q = (const ints *)&group->quads[quad][row];

        UNROLL for (size_t i = 0; i < STEP_INPUTS; i++) {
            const int8_t *values =
                spans[i]->values + rounded_place(4 * quad) + g * rounded_place(BLOCK_VALUES);
            ints input = (ints){0} + (int32_t)load_word(values);

            UNROLL for (size_t v = 0; v < STEP_VECTORS; v++)
                byte_sum_add(&sums[i][v], range, k, n_quads, q[v], input);
        }
    }

    const floats *scales = (const floats *)&group->scales[part][row];
    const floats *offsets = (const floats *)&group->offsets[part][row];

    UNROLL for (size_t i = 0; i < STEP_INPUTS; i++) {
        float input_sum = n_parts == 2 ? spans[i]->half_sums[part][g] : spans[i]->sums[g];

        UNROLL for (size_t v = 0; v < STEP_VECTORS; v++) {
            results[i][v] += byte_sum_floats(&sums[i][v]) * (scales[v] * spans[i]->scales[g]);
            results[i][v] -= offsets[v] * input_sum;
        }
    }
}

INLINE void multiply_step(enum range range, size_t n_parts, const struct panel *panel, size_t row,
                          const void *const *inputs, size_t n_inputs, float out[][TILE_ROWS]) {
    floats results[STEP_INPUTS][STEP_VECTORS];
    const struct rounded *spans[STEP_INPUTS];

    UNROLL for (size_t i = 0; i < STEP_INPUTS; i++) {
        spans[i] = (const struct rounded *)inputs[at_most(i, n_inputs - 1)] + panel->first_span;
        UNROLL for (size_t v = 0; v < STEP_VECTORS; v++) results[i][v] =
            panel->first_span > 0 ? ((floats *)&out[i][row])[v] : (floats){0};
    }
    for (size_t first = 0; first < panel->n_groups; first += SUPERBLOCK_GROUPS) {
        for (size_t g = 0; g < at_most(panel->n_groups - first, SUPERBLOCK_GROUPS); g++)
            for (size_t part = 0; part < n_parts; part++)
                multiply_part(range, n_parts, part, &panel->groups[first + g], row, spans, g,
                              results);
        UNROLL for (size_t i = 0; i < STEP_INPUTS; i++) spans[i]++;
    }
    UNROLL for (size_t i = 0; i < STEP_INPUTS; i++)
        UNROLL for (size_t v = 0; v < STEP_VECTORS; v++)((floats *)&out[i][row])[v] = results[i][v];
}

INLINE void multiply_panel_of(enum range range, enum tensor_type type, const struct panel *panel,
                              const void *const *inputs, size_t n_inputs, float out[][TILE_ROWS]) {
    for (size_t i = 0; i < n_inputs; i += STEP_INPUTS)
        for (size_t row = 0; row < TILE_ROWS; row += (size_t)STEP_VECTORS * LANES) {
            if (parts_of(type) == 2)
                multiply_step(range, 2, panel, row, inputs + i, n_inputs - i, out + i);
            else
                multiply_step(range, 1, panel, row, inputs + i, n_inputs - i, out + i);
        }
}

KERNEL void multiply_panel(enum tensor_type type, const struct panel *panel,
                           const void *const *inputs, size_t n_inputs, float out[][TILE_ROWS]) {
    enum range range = range_of(type);

    if (range == RANGE_4_BITS)
        multiply_panel_of(RANGE_4_BITS, type, panel, inputs, n_inputs, out);
    else if (range == RANGE_5_BITS)
        multiply_panel_of(RANGE_5_BITS, type, panel, inputs, n_inputs, out);
    else if (range == RANGE_6_BITS)
        multiply_panel_of(RANGE_6_BITS, type, panel, inputs, n_inputs, out);
    else if (range == RANGE_UNSIGNED)
        multiply_panel_of(RANGE_UNSIGNED, type, panel, inputs, n_inputs, out);
    else
        multiply_panel_of(RANGE_SIGNED, type, panel, inputs, n_inputs, out);
}

KERNEL void multiply_panels(const struct tile *tile, const void *const *inputs, size_t n_inputs,
                            float out[][TILE_ROWS]) {
    size_t n_groups = tile->n_columns / BLOCK_VALUES;
    struct panel panel;

    for (size_t done = 0; done < n_groups; done += panel.n_groups) {
        panel.first_span = done / SUPERBLOCK_GROUPS;
        panel.n_groups = at_most(n_groups - done, (size_t)PANEL_SPANS * SUPERBLOCK_GROUPS);
        for (size_t g = 0; g < panel.n_groups; g += SUPERBLOCK_GROUPS)
            unpack_span(tile, (done + g) / SUPERBLOCK_GROUPS, &panel.groups[g]);
        multiply_panel(tile->type, &panel, inputs, n_inputs, out);
    }
}
