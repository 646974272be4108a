/* The CPU's kernel for gated DeltaNet, written once with the compiler's vectors. The file that
 * includes this defines KERNEL, INLINE and UNROLL, and DELTA_LANES as the floats in a register. */
#pragma once

#include "kernels/cpu/internal.h"

typedef float delta_vector __attribute__((vector_size(DELTA_LANES * sizeof(float)), aligned(4)));

#define STRIP_VECTORS (DELTA_STRIP / DELTA_LANES)

/* One value for each of a strip's columns. */
struct strip_row {
    delta_vector parts[STRIP_VECTORS];
};

INLINE void strip_add(struct strip_row *sum, const struct strip_row *row, float weight) {
    UNROLL for (size_t i = 0; i < STRIP_VECTORS; i++) sum->parts[i] += row->parts[i] * weight;
}

INLINE struct strip_row strip_scaled(const struct strip_row *row, float weight) {
    struct strip_row scaled;

    UNROLL for (size_t i = 0; i < STRIP_VECTORS; i++) scaled.parts[i] = row->parts[i] * weight;
    return scaled;
}

INLINE float delta_dot(const float *a, const float *b, size_t n) {
    delta_vector sums = {0};
    float total = 0;

    for (size_t i = 0; i < n; i += DELTA_LANES)
        sums += *(const delta_vector *)(a + i) * *(const delta_vector *)(b + i);
    UNROLL for (size_t i = 0; i < DELTA_LANES; i++) total += sums[i];
    return total;
}

/* How the tokens of a chunk act on each other. These factors include the scaling of the queries and
 * keys to their lengths. */
struct delta_weights {
    float of_key[DELTA_CHUNK], of_query[DELTA_CHUNK]; /* for their products with the old matrix */
    /* [t][s]: how much of token s's change goes into token t's change, and into its output. */
    float on_change[DELTA_CHUNK][DELTA_CHUNK], on_output[DELTA_CHUNK][DELTA_CHUNK];
    float on_matrix[DELTA_CHUNK]; /* how much of each change is left at the chunk's end */
    float decay;                  /* and how much of the old matrix */
};

INLINE void delta_weigh(const struct delta_chunk *chunk, struct delta_weights *w) {
    size_t size = DELTA_STRIPS(chunk->head_size) * DELTA_STRIP; /* the rest is zeros */

    w->decay = 1;
    for (size_t t = 0; t < chunk->n_tokens; t++) {
        const float *query = chunk->inputs[t][DELTA_QUERY], *key = chunk->inputs[t][DELTA_KEY];
        float key_scale = 1 / sqrtf(delta_dot(key, key, size) + DELTA_LENGTH_EPSILON);
        float query_scale = 1 / sqrtf((delta_dot(query, query, size) + DELTA_LENGTH_EPSILON) *
                                      (float)chunk->head_size);

        w->decay *= chunk->decays[t];
        w->of_key[t] = -chunk->betas[t] * key_scale * w->decay;
        w->of_query[t] = query_scale * w->decay;
        for (size_t s = 0; s <= t; s++) {
            const float *earlier = chunk->inputs[s][DELTA_KEY];

            w->on_matrix[s] = s < t ? w->on_matrix[s] * chunk->decays[t] : key_scale;
            w->on_change[t][s] =
                -chunk->betas[t] * key_scale * w->on_matrix[s] * delta_dot(key, earlier, size);
            w->on_output[t][s] = query_scale * w->on_matrix[s] * delta_dot(query, earlier, size);
        }
    }
}

/* Computes one token's change and output, from the old strip and the changes before it. */
INLINE void delta_solve(struct delta_chunk *chunk, const struct delta_weights *w, size_t t,
                        size_t column, const struct strip_row *strip, struct strip_row *changes) {
    const float *query = chunk->inputs[t][DELTA_QUERY], *key = chunk->inputs[t][DELTA_KEY];
    struct strip_row change = {0}, output = {0};

    for (size_t i = 0; i < chunk->head_size; i++) {
        strip_add(&change, &strip[i], key[i]);
        strip_add(&output, &strip[i], query[i]);
    }
    change = strip_scaled(&change, w->of_key[t]);
    output = strip_scaled(&output, w->of_query[t]);
    strip_add(&change, (const struct strip_row *)&chunk->inputs[t][DELTA_VALUE][column],
              chunk->betas[t]);
    for (size_t s = 0; s < t; s++) {
        strip_add(&change, &changes[s], w->on_change[t][s]);
        strip_add(&output, &changes[s], w->on_output[t][s]);
    }
    strip_add(&output, &change, w->on_output[t][t]);
    changes[t] = change;
    *(struct strip_row *)&chunk->outputs[t][column] = output;
}

/* Two rows at a time share the loads of the changes. */
INLINE void delta_update(const struct delta_chunk *chunk, float decay,
                         const struct strip_row *changes, struct strip_row *strip) {
    for (size_t i = 0; i < chunk->head_size; i += 2) {
        struct strip_row first = strip_scaled(&strip[i], decay);
        struct strip_row second = strip_scaled(&strip[i + 1], decay);

        for (size_t t = 0; t < chunk->n_tokens; t++) {
            strip_add(&first, &changes[t], chunk->inputs[t][DELTA_KEY][i]);
            strip_add(&second, &changes[t], chunk->inputs[t][DELTA_KEY][i + 1]);
        }
        UNROLL for (size_t j = 0; j < STRIP_VECTORS; j++) {
            strip[i].parts[j] = first.parts[j];
            strip[i + 1].parts[j] = second.parts[j];
        }
    }
}

KERNEL void delta(struct delta_chunk *chunk, float *matrix) {
    struct strip_row *strip = (struct strip_row *)matrix, changes[DELTA_CHUNK];
    struct delta_weights weights;

    delta_weigh(chunk, &weights);
    for (size_t column = 0; column < chunk->head_size; column += DELTA_STRIP) {
        for (size_t t = 0; t < chunk->n_tokens; t++)
            delta_solve(chunk, &weights, t, column, strip, changes);
        for (size_t t = 0; t < chunk->n_tokens; t++)
            changes[t] = strip_scaled(&changes[t], weights.on_matrix[t]);
        delta_update(chunk, weights.decay, changes, strip);
        strip += chunk->head_size;
    }
}
