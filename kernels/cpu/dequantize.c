#include "kernels/cpu/dequantize.h"

#include "kernels/cpu/points.h"

static const int8_t iq4_levels[] = {IQ4_LEVELS};
static const int8_t mxfp4_levels[] = {MXFP4_LEVELS};

/* 2^(exponent - 128). The two smallest are subnormal. */
static float mxfp4_scale(uint8_t exponent) {
    return float_from_bits(exponent < 2 ? 0x200000U << exponent : (exponent - 1U) << 23);
}

static int iq4_xs_factor(const struct block_iq4_xs *block, int group) {
    int low = block->factors_low[group / 2] >> 4 * (group % 2) & 15;

    return (low | (block->factors_high >> 2 * group & 3) << 4) - 32;
}

/* Value i of consecutive runs of `run` bytes. */
static inline int nibble(const uint8_t *bytes, int run, int i) {
    return bytes[i / (2 * run) * run + i % run] >> 4 * (i / run % 2) & 15;
}

static inline int five_bits(const uint8_t *nibbles, const uint8_t *fifth_bits, int i) {
    return nibble(nibbles, 16, i) | (fifth_bits[i / 8] >> i % 8 & 1) << 4;
}

static void expand_q4_0(const struct block_q4_0 *block, float *out) {
    float scale = half_to_float(block->scale);

    for (int i = 0; i < BLOCK_VALUES; i++)
        out[i] = scale * (float)(nibble(block->nibbles, 16, i) - 8);
}

static void expand_q4_1(const struct block_q4_1 *block, float *out) {
    float scale = half_to_float(block->scale), offset = half_to_float(block->offset);

    for (int i = 0; i < BLOCK_VALUES; i++)
        out[i] = scale * (float)nibble(block->nibbles, 16, i) + offset;
}

static void expand_q5_0(const struct block_q5_0 *block, float *out) {
    float scale = half_to_float(block->scale);

    for (int i = 0; i < BLOCK_VALUES; i++)
        out[i] = scale * (float)(five_bits(block->nibbles, block->fifth_bits, i) - 16);
}

static void expand_q5_1(const struct block_q5_1 *block, float *out) {
    float scale = half_to_float(block->scale), offset = half_to_float(block->offset);

    for (int i = 0; i < BLOCK_VALUES; i++)
        out[i] = scale * (float)five_bits(block->nibbles, block->fifth_bits, i) + offset;
}

static void expand_q8_0(const struct block_q8_0 *block, float *out) {
    float scale = half_to_float(block->scale);

    for (int i = 0; i < BLOCK_VALUES; i++)
        out[i] = scale * (float)block->values[i];
}

static void expand_levels(const uint8_t *nibbles, const int8_t *levels, float scale, float *out) {
    for (int i = 0; i < BLOCK_VALUES; i++)
        out[i] = scale * (float)levels[nibble(nibbles, 16, i)];
}

static void expand_iq4_nl(const struct block_iq4_nl *block, float *out) {
    expand_levels(block->nibbles, iq4_levels, half_to_float(block->scale), out);
}

static void expand_mxfp4(const struct block_mxfp4 *block, float *out) {
    expand_levels(block->nibbles, mxfp4_levels, mxfp4_scale(block->exponent), out);
}

static void expand_iq4_xs(const struct block_iq4_xs *block, float *out) {
    for (size_t g = 0; g < 8; g++)
        expand_levels(block->nibbles + 16 * g, iq4_levels,
                      half_to_float(block->scale) * (float)iq4_xs_factor(block, (int)g),
                      out + BLOCK_VALUES * g);
}

/* Value i of a block that has two bits of each in 64 bytes. */
static inline int two_bits(const uint8_t *pairs, int i) {
    return pairs[i / 128 * 32 + i % 32] >> 2 * (i / 32 % 4) & 3;
}

static void expand_q2_k(const struct block_q2_k *block, float *out) {
    for (int g = 0; g < 16; g++) {
        float scale = half_to_float(block->scale) * (float)(block->factors[g] & 15);
        float offset = half_to_float(block->offset) * (float)(block->factors[g] >> 4);

        for (int i = 16 * g; i < 16 * g + 16; i++)
            out[i] = scale * (float)two_bits(block->pairs, i) - offset;
    }
}

static void expand_q3_k(const struct block_q3_k *block, float *out) {
    for (int g = 0; g < 16; g++) {
        int high = block->factors_high[g % 4] >> 2 * (g / 4) & 3;
        int factor = (nibble(block->factors_low, 8, g) | high << 4) - 32;
        float scale = half_to_float(block->scale) * (float)factor;

        for (int i = 16 * g; i < 16 * g + 16; i++) {
            int third = block->third_bits[i % 32] >> i / 32 & 1;

            out[i] = scale * (float)((two_bits(block->pairs, i) | third << 2) - 4);
        }
    }
}

/* A group's scale factor if `which` is 0, and its offset factor if 1. */
static float k_factor(const uint8_t *factors, int group, int which) {
    if (group < 4)
        return (float)(factors[group + 4 * which] & 63);
    return (float)((factors[group + 4] >> 4 * which & 15) |
                   factors[group - 4 + 4 * which] >> 6 << 4);
}

static void expand_q4_k(const struct block_q4_k *block, float *out) {
    for (int g = 0; g < 8; g++) {
        float scale = half_to_float(block->scale) * k_factor(block->factors, g, 0);
        float offset = half_to_float(block->offset) * k_factor(block->factors, g, 1);

        for (int i = 32 * g; i < 32 * g + 32; i++)
            out[i] = scale * (float)nibble(block->nibbles, 32, i) - offset;
    }
}

static void expand_q5_k(const struct block_q5_k *block, float *out) {
    for (int g = 0; g < 8; g++) {
        float scale = half_to_float(block->scale) * k_factor(block->factors, g, 0);
        float offset = half_to_float(block->offset) * k_factor(block->factors, g, 1);

        for (int i = 32 * g; i < 32 * g + 32; i++) {
            int q = nibble(block->nibbles, 32, i) | (block->fifth_bits[i % 32] >> g & 1) << 4;

            out[i] = scale * (float)q - offset;
        }
    }
}

static void expand_q6_k(const struct block_q6_k *block, float *out) {
    for (int g = 0; g < 16; g++) {
        float scale = half_to_float(block->scale) * (float)block->factors[g];

        for (int i = 16 * g; i < 16 * g + 16; i++) {
            int top = two_bits(block->top_bits, i);

            out[i] = scale * (float)((nibble(block->nibbles, 64, i) | top << 4) - 32);
        }
    }
}

static void expand_points(enum tensor_type type, const void *block, float *out) {
    for (size_t i = 0; i < SUPERBLOCK_VALUES; i += 8) {
        size_t g = i / BLOCK_VALUES, k = i / 8 % 4;
        float scale = points_scale(type, block) * (float)points_factor(type, block, g, k / 2);
        uint64_t levels = points_levels(type, block, g, k);
        unsigned signs = points_signs(type, block, g) >> 8 * k;

        for (size_t j = 0; j < 8; j++)
            out[i + j] = (signs >> j & 1 ? -scale : scale) * (float)(int8_t)(levels >> 8 * j);
    }
}

static inline void expand(enum tensor_type type, const void *block, float *out) {
    switch (type) {
    case TENSOR_F16:
        *out = half_to_float(*(const uint16_t *)block);
        break;
    case TENSOR_BF16:
        *out = bfloat_to_float(*(const uint16_t *)block);
        break;
    case TENSOR_F32:
    case TENSOR_I32:
        memcpy(out, block, sizeof(*out));
        break;
    case TENSOR_Q4_0:
        expand_q4_0(block, out);
        break;
    case TENSOR_Q5_0:
        expand_q5_0(block, out);
        break;
    case TENSOR_Q5_1:
        expand_q5_1(block, out);
        break;
    case TENSOR_Q8_0:
        expand_q8_0(block, out);
        break;
    case TENSOR_IQ4_NL:
        expand_iq4_nl(block, out);
        break;
    case TENSOR_MXFP4:
        expand_mxfp4(block, out);
        break;
    case TENSOR_IQ4_XS:
        expand_iq4_xs(block, out);
        break;
    case TENSOR_Q4_K:
        expand_q4_k(block, out);
        break;
    case TENSOR_Q5_K:
        expand_q5_k(block, out);
        break;
    case TENSOR_Q6_K:
        expand_q6_k(block, out);
        break;
    case TENSOR_Q4_1:
        expand_q4_1(block, out);
        break;
    case TENSOR_Q2_K:
        expand_q2_k(block, out);
        break;
    case TENSOR_Q3_K:
        expand_q3_k(block, out);
        break;
    default:
        expand_points(type, block, out);
    }
}

void dequantize(enum tensor_type type, const void *blocks, size_t n_values, float *out) {
    struct block_format format = block_format_of(type);
    const uint8_t *block = blocks;

    for (size_t i = 0; i < n_values; i += format.values, block += format.bytes)
        expand(type, block, out + i);
}
