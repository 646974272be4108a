/* The types of tensor elements, and the blocks that GGUF files store quantised weights in.
 *
 * This header is C and freestanding C++. A row of a matrix is a whole number of blocks. A
 * uint16_t named `scale` or `offset` is an IEEE half. In a run of n bytes that holds nibbles, byte
 * i has value i in its low nibble and value n + i in its high one. */
#pragma once

#include <stdint.h>

/* The numbers are those of the file format. */
enum tensor_type {
    TENSOR_F32 = 0,
    TENSOR_F16 = 1,
    TENSOR_Q4_0 = 2,
    TENSOR_Q4_1 = 3,
    TENSOR_Q5_0 = 6,
    TENSOR_Q5_1 = 7,
    TENSOR_Q8_0 = 8,
    TENSOR_Q2_K = 10,
    TENSOR_Q3_K = 11,
    TENSOR_Q4_K = 12,
    TENSOR_Q5_K = 13,
    TENSOR_Q6_K = 14,
    TENSOR_IQ2_XXS = 16,
    TENSOR_IQ2_XS = 17,
    TENSOR_IQ3_XXS = 18,
    TENSOR_IQ1_S = 19,
    TENSOR_IQ4_NL = 20,
    TENSOR_IQ3_S = 21,
    TENSOR_IQ2_S = 22,
    TENSOR_IQ4_XS = 23,
    TENSOR_I32 = 26, /* never a weight */
    TENSOR_IQ1_M = 29,
    TENSOR_BF16 = 30,
    TENSOR_MXFP4 = 39,
};

enum {
    BLOCK_VALUES = 32,
    SUPERBLOCK_VALUES = 256,
};

/* scale * (q - 8) */
struct block_q4_0 {
    uint16_t scale;
    uint8_t nibbles[16];
};

/* scale * q + offset */
struct block_q4_1 {
    uint16_t scale;
    uint16_t offset;
    uint8_t nibbles[16];
};

/* scale * (q - 16). Bit i of `fifth_bits`, a little-endian word, belongs to value i. */
struct block_q5_0 {
    uint16_t scale;
    uint8_t fifth_bits[4];
    uint8_t nibbles[16];
};

/* scale * q + offset */
struct block_q5_1 {
    uint16_t scale;
    uint16_t offset;
    uint8_t fifth_bits[4];
    uint8_t nibbles[16];
};

/* scale * q */
struct block_q8_0 {
    uint16_t scale;
    int8_t values[32];
};

/* Sixteen groups of 16: scale * low nibble of factors[g] * q - offset * its high nibble. In each
 * half of the block, bits 2j and 2j + 1 of pairs[i] belong to value 32j + i. */
struct block_q2_k {
    uint8_t factors[16];
    uint8_t pairs[64];
    uint16_t scale;
    uint16_t offset;
};

/* Sixteen groups of 16: scale * (factor - 32) * (q - 4). `pairs` is as in Q2_K, and bit j of
 * third_bits[i] belongs to value 32j + i. Group g's factor is value g of the run `factors_low`,
 * under bits 2 * (g / 4) and the next of factors_high[g % 4]. */
struct block_q3_k {
    uint8_t third_bits[32];
    uint8_t pairs[64];
    uint8_t factors_low[8];
    uint8_t factors_high[4];
    uint16_t scale;
};

/* Eight groups of 32: scale * group scale * q - offset * group offset, with 6-bit group factors.
 * For g < 4 those are the low bits of factors[g] and factors[g + 4]. For g >= 4 they are the two
 * nibbles of factors[g + 4], under the top two bits of factors[g - 4] and factors[g]. */
struct block_q4_k {
    uint16_t scale;
    uint16_t offset;
    uint8_t factors[12];
    uint8_t nibbles[128]; /* four runs of 32 bytes */
};

/* As Q4_K. Bit g of fifth_bits[i] belongs to value i of group g. */
struct block_q5_k {
    uint16_t scale;
    uint16_t offset;
    uint8_t factors[12];
    uint8_t fifth_bits[32];
    uint8_t nibbles[128];
};

/* Sixteen groups of 16: scale * factors[g] * (q - 32). In each half of the block, bits 2j and
 * 2j + 1 of top_bits[i] belong to value 32j + i. */
struct block_q6_k {
    uint8_t nibbles[128]; /* two runs of 64 bytes */
    uint8_t top_bits[64];
    int8_t factors[16];
    uint16_t scale;
};

/* scale * IQ4_LEVELS[q] */
struct block_iq4_nl {
    uint16_t scale;
    uint8_t nibbles[16];
};

/* Eight groups of 32: scale * (factor - 32) * IQ4_LEVELS[q]. Group g's factor is nibble g % 2 of
 * factors_low[g / 2], under bits 2g and 2g + 1 of factors_high. */
struct block_iq4_xs {
    uint16_t scale;
    uint16_t factors_high;
    uint8_t factors_low[4];
    uint8_t nibbles[128]; /* eight runs of 16 bytes */
};

/* 2^(exponent - 128) * MXFP4_LEVELS[q]: the levels are E2M1 doubled, which makes them integers. */
struct block_mxfp4 {
    uint8_t exponent;
    uint8_t nibbles[16];
};

/* The types from here on have eight groups of 32, and store each *point* of four or eight values as
 * an index into a grid (grids.h). A factor f stands for 2f + 1. Bit i of a byte of signs negates
 * value i of eight. Where only seven signs are stored, the eighth makes their count even. */

/* scale * factor / 8 * point. A group has four indices, then a little-endian word with four times
 * seven signs under the factor. */
struct block_iq2_xxs {
    uint16_t scale;
    uint8_t groups[8][8];
};

/* scale * factor / 8 * point. A byte of factors has the first 16 values' in its low nibble. */
struct block_iq2_xs {
    uint16_t scale;
    uint16_t points[8][4]; /* a 9-bit index under seven signs */
    uint8_t factors[8];
};

/* As IQ2_XS. Bits 2k and 2k + 1 of a group's `indices_high` belong to its point k. */
struct block_iq2_s {
    uint16_t scale;
    uint8_t indices[8][4];
    uint8_t signs[8][4];
    uint8_t indices_high[8];
    uint8_t factors[8];
};

/* scale * factor / 4 * point, with signs and factor in a word as in IQ2_XXS. */
struct block_iq3_xxs {
    uint16_t scale;
    uint8_t indices[8][8];
    uint8_t signs_and_factor[8][4];
};

/* scale * factor * point. Bit k of a group's `indices_high` belongs to its point k, and group g's
 * factor is nibble g % 2 of factors[g / 2]. */
struct block_iq3_s {
    uint16_t scale;
    uint8_t indices[8][8];
    uint8_t indices_high[8];
    uint8_t signs[8][4];
    uint8_t factors[4];
};

/* scale * factor * (point + 1/8). A group's `details` has the top three bits of its four indices,
 * then a 3-bit factor, then a bit that makes it - 1/8. */
struct block_iq1_s {
    uint16_t scale;
    uint8_t indices[8][4];
    uint16_t details[8];
};

/* As IQ1_S, but each point has a nibble of `details`: its index's top three bits, under the bit
 * that makes it - 1/8. Each word of `factors` has four 3-bit factors, for 16 values each, under one
 * nibble of the scale. */
struct block_iq1_m {
    uint8_t indices[8][4];
    uint16_t details[8];
    uint16_t factors[4];
};

/* Calls X(the type's name, its block, the values in a block, further arguments) for each. */
#define QUANTIZED_TYPES(X, ...)                               \
    X(Q4_0, block_q4_0, BLOCK_VALUES, __VA_ARGS__)            \
    X(Q5_0, block_q5_0, BLOCK_VALUES, __VA_ARGS__)            \
    X(Q5_1, block_q5_1, BLOCK_VALUES, __VA_ARGS__)            \
    X(Q8_0, block_q8_0, BLOCK_VALUES, __VA_ARGS__)            \
    X(Q4_K, block_q4_k, SUPERBLOCK_VALUES, __VA_ARGS__)       \
    X(Q5_K, block_q5_k, SUPERBLOCK_VALUES, __VA_ARGS__)       \
    X(Q6_K, block_q6_k, SUPERBLOCK_VALUES, __VA_ARGS__)       \
    X(IQ4_NL, block_iq4_nl, BLOCK_VALUES, __VA_ARGS__)        \
    X(IQ4_XS, block_iq4_xs, SUPERBLOCK_VALUES, __VA_ARGS__)   \
    X(MXFP4, block_mxfp4, BLOCK_VALUES, __VA_ARGS__)          \
    X(Q4_1, block_q4_1, BLOCK_VALUES, __VA_ARGS__)            \
    X(Q2_K, block_q2_k, SUPERBLOCK_VALUES, __VA_ARGS__)       \
    X(Q3_K, block_q3_k, SUPERBLOCK_VALUES, __VA_ARGS__)       \
    X(IQ1_S, block_iq1_s, SUPERBLOCK_VALUES, __VA_ARGS__)     \
    X(IQ1_M, block_iq1_m, SUPERBLOCK_VALUES, __VA_ARGS__)     \
    X(IQ2_XXS, block_iq2_xxs, SUPERBLOCK_VALUES, __VA_ARGS__) \
    X(IQ2_XS, block_iq2_xs, SUPERBLOCK_VALUES, __VA_ARGS__)   \
    X(IQ2_S, block_iq2_s, SUPERBLOCK_VALUES, __VA_ARGS__)     \
    X(IQ3_XXS, block_iq3_xxs, SUPERBLOCK_VALUES, __VA_ARGS__) \
    X(IQ3_S, block_iq3_s, SUPERBLOCK_VALUES, __VA_ARGS__)
/* The same with the types of floats, so X may use only the name. */
#define WEIGHT_TYPES(X) X(F32, ) X(F16, ) X(BF16, ) QUANTIZED_TYPES(X, )

#define IS_IQ1(type) ((type) == TENSOR_IQ1_S || (type) == TENSOR_IQ1_M)
#define HAS_POINTS(type)                                                    \
    (IS_IQ1(type) || (type) == TENSOR_IQ2_XXS || (type) == TENSOR_IQ2_XS || \
     (type) == TENSOR_IQ2_S || (type) == TENSOR_IQ3_XXS || (type) == TENSOR_IQ3_S)
/* Whether each 16 values have a scale of their own, rather than each 32. */
#define HAS_TWO_SCALES(type)                                                    \
    ((type) == TENSOR_Q2_K || (type) == TENSOR_Q3_K || (type) == TENSOR_Q6_K || \
     (type) == TENSOR_IQ1_M || (type) == TENSOR_IQ2_XS || (type) == TENSOR_IQ2_S)

#define IQ4_LEVELS -127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113
#define MXFP4_LEVELS 0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12

struct block_format {
    uint32_t values; /* 0 for a type that has no kernels */
    uint32_t bytes;
};

static inline struct block_format block_format_make(uint32_t values, uint32_t bytes) {
    struct block_format format = {values, bytes};

    return format;
}

#define BLOCK_FORMAT_CASE(name, block, values, ...) \
    case TENSOR_##name:                             \
        return block_format_make(values, sizeof(struct block));

/* For the host. `type` may be any number from a file. */
static inline struct block_format block_format_of(uint32_t type) {
    switch (type) {
    case TENSOR_F32:
    case TENSOR_I32:
        return block_format_make(1, sizeof(float));
    case TENSOR_F16:
    case TENSOR_BF16:
        return block_format_make(1, sizeof(uint16_t));
        QUANTIZED_TYPES(BLOCK_FORMAT_CASE, )
    default:
        return block_format_make(0, 0);
    }
}

static inline uint64_t tensor_row_bytes(enum tensor_type type, uint64_t columns) {
    struct block_format format = block_format_of(type);

    return format.values ? columns / format.values * format.bytes : 0;
}
