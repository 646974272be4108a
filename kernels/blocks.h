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
    TENSOR_Q5_0 = 6,
    TENSOR_Q5_1 = 7,
    TENSOR_Q8_0 = 8,
    TENSOR_Q4_K = 12,
    TENSOR_Q5_K = 13,
    TENSOR_Q6_K = 14,
    TENSOR_IQ4_NL = 20,
    TENSOR_IQ4_XS = 23,
    TENSOR_I32 = 26, /* never a weight */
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

/* For the host. `type` may be any number from a file. */
static inline struct block_format block_format_of(uint32_t type) {
    switch (type) {
    case TENSOR_F32:
    case TENSOR_I32:
        return block_format_make(1, sizeof(float));
    case TENSOR_F16:
    case TENSOR_BF16:
        return block_format_make(1, sizeof(uint16_t));
    case TENSOR_Q4_0:
        return block_format_make(BLOCK_VALUES, sizeof(struct block_q4_0));
    case TENSOR_Q5_0:
        return block_format_make(BLOCK_VALUES, sizeof(struct block_q5_0));
    case TENSOR_Q5_1:
        return block_format_make(BLOCK_VALUES, sizeof(struct block_q5_1));
    case TENSOR_Q8_0:
        return block_format_make(BLOCK_VALUES, sizeof(struct block_q8_0));
    case TENSOR_IQ4_NL:
        return block_format_make(BLOCK_VALUES, sizeof(struct block_iq4_nl));
    case TENSOR_MXFP4:
        return block_format_make(BLOCK_VALUES, sizeof(struct block_mxfp4));
    case TENSOR_Q4_K:
        return block_format_make(SUPERBLOCK_VALUES, sizeof(struct block_q4_k));
    case TENSOR_Q5_K:
        return block_format_make(SUPERBLOCK_VALUES, sizeof(struct block_q5_k));
    case TENSOR_Q6_K:
        return block_format_make(SUPERBLOCK_VALUES, sizeof(struct block_q6_k));
    case TENSOR_IQ4_XS:
        return block_format_make(SUPERBLOCK_VALUES, sizeof(struct block_iq4_xs));
    default:
        return block_format_make(0, 0);
    }
}

static inline uint64_t tensor_row_bytes(enum tensor_type type, uint64_t columns) {
    struct block_format format = block_format_of(type);

    return format.values ? columns / format.values * format.bytes : 0;
}
