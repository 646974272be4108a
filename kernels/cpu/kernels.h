/* The CPU's inner loops, once for each instruction set. They read weights in the file's layout, so
 * a mapped model needs no loading and no second copy. Each call runs on one thread. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

#include "kernels/blocks.h"
#include "kernels/delta.h"
#include "kernels/gate.h"
#include "kernels/pages.h"

enum {
    TILE_ROWS = 32,
    TILE_INPUTS = 264, /* a batch of 256, rounded up to suit every kernel's step */
    ATTEND_QUERIES = 4,
    DELTA_CHUNK = 8,
    SUPERBLOCK_GROUPS = SUPERBLOCK_VALUES / BLOCK_VALUES,
};

/* 256 activations, rounded to 8 bits in groups of 32. A row's last one is padded with zeros. */
struct rounded {
    int8_t values[SUPERBLOCK_VALUES]; /* in the order of rounded_place() */
    float scales[SUPERBLOCK_GROUPS];
    /* Sums of scale * value, which are all that a weight's offset has to multiply. */
    float sums[SUPERBLOCK_GROUPS];
    float half_sums[2][SUPERBLOCK_GROUPS]; /* of each group's first 16, and of its last */
    /* For the AVX2 kernels: what Q6_K's bias adds to each 16-bit lane of those halves' products. */
    int16_t q6_k_biases[2][2 * SUPERBLOCK_GROUPS];
};

/* Where value i is in rounded.values. A *quad* is four values in a row, and the same quad of all
 * eight groups is stored together. So a lane of a vector always meets the same group, and can sum
 * the whole group as integers. Quads k and k + 4 are neighbours, for vectors of 16 lanes. */
static inline size_t rounded_place(size_t i) {
    size_t group = i / BLOCK_VALUES, quad = i % BLOCK_VALUES / 4;

    return ((quad % 4 * 2 + quad / 4) * SUPERBLOCK_GROUPS + group) * 4 + i % 4;
}

static inline float rounded_value(const struct rounded *rounded, size_t i) {
    return rounded->scales[i / BLOCK_VALUES] * (float)rounded->values[rounded_place(i)];
}

/* Up to TILE_ROWS consecutive rows of a matrix. */
struct tile {
    enum tensor_type type;
    const uint8_t *data;
    size_t row_bytes;
    size_t n_rows;
    size_t n_columns;
};

/* A softmax that is taken a page at a time: the highest score so far, before it is scaled, and the
 * sum of the weights relative to that. */
struct softmax {
    float highest, total;
};

/* The heads of one token that share a KV head, and their attention so far. */
struct head_group {
    const float *queries[ATTEND_QUERIES];
    struct softmax softmaxes[ATTEND_QUERIES];
    float *out; /* [n_queries][head_size]: the weighted sums, not yet divided by the totals */
    size_t n_queries;
    size_t head_size; /* a multiple of 8 */
    float scale;
};

/* Consecutive tokens of one DeltaNet head. Each vector has zeros past the head's size. */
struct delta_chunk {
    float inputs[DELTA_CHUNK][DELTA_VALUE + 1][DELTA_HEAD_SIZE_MAX]; /* convolved */
    float outputs[DELTA_CHUNK][DELTA_HEAD_SIZE_MAX];                 /* before the norm */
    float betas[DELTA_CHUNK], decays[DELTA_CHUNK];                   /* both from 0 to 1 */
    size_t n_tokens, head_size;
};

struct cpu_kernels {
    const char *name;
    bool (*supported)(void);

    /* Takes a chunk into a head's matrix, and writes the chunk's outputs. */
    void (*delta)(struct delta_chunk *chunk, float *matrix);

    /* n_values is a multiple of 32. */
    void (*round)(const float *values, size_t n_values, struct rounded *out);
    /* out[i][r] = row r times input i. Inputs are rows of `struct rounded` for a quantised tile,
     * and of float for any other. What `out` has beyond those results may be overwritten. */
    void (*multiply)(const struct tile *tile, const void *const *inputs, size_t n_inputs,
                     float out[TILE_INPUTS][TILE_ROWS]);
    /* The same, but an input's results have the same bits whatever other inputs there are. It is
     * slower for many inputs. */
    void (*multiply_few)(const struct tile *tile, const void *const *inputs, size_t n_inputs,
                         float out[TILE_INPUTS][TILE_ROWS]);
    /* Joins each value with its gate, in place. */
    void (*gate)(struct gate_curve curve, float values[TILE_ROWS], const float gates[TILE_ROWS]);
    /* Adds up to PAGE_TOKENS positions to the group's attention. */
    void (*attend)(struct head_group *group, const uint16_t *keys, const uint16_t *values,
                   size_t n_positions);
    /* Turns the first values of a page of an 8-bit cache into halves. */
    void (*expand)(const int8_t *levels, const uint16_t *scales, size_t n_values, uint16_t *out);
};

/* Fastest first. NULL ends the list, and the one before it runs everywhere. */
extern const struct cpu_kernels *const cpu_kernel_sets[];

static inline bool tensor_type_is_quantized(enum tensor_type type) {
    return block_format_of(type).values > 1;
}
