/* The kernels in plain C: for any processor, and the measure of the others. */
#include "kernels/cpu/dequantize.h"
#include "kernels/cpu/internal.h"

#define KERNEL static
#define INLINE static inline
#define UNROLL _Pragma("GCC unroll 8")
#define DELTA_LANES 4
#include "kernels/cpu/delta.h"

static bool supported(void) {
    return true;
}

static void round_group(const float *values, struct rounded *out, size_t group) {
    float largest = 0, inverse;
    int sums[2] = {0, 0};

    for (size_t i = 0; i < BLOCK_VALUES; i++)
        largest = fabsf(values[i]) > largest ? fabsf(values[i]) : largest;
    inverse = largest > ROUND_SMALLEST ? 127 / largest : 0;

    for (size_t i = 0; i < BLOCK_VALUES; i++) {
        int8_t value = (int8_t)lrintf(values[i] * inverse);

        out->values[rounded_place(group * BLOCK_VALUES + i)] = value;
        sums[i / 16] += value;
    }
    rounded_set_scale(out, group, largest / 127, sums[0], sums[1]);
}

static void round_row(const float *values, size_t n_values, struct rounded *out) {
    for (size_t g = 0; g < n_values / BLOCK_VALUES; g++) {
        if (g % SUPERBLOCK_GROUPS == 0)
            out[g / SUPERBLOCK_GROUPS] = (struct rounded){0};
        round_group(values + g * BLOCK_VALUES, &out[g / SUPERBLOCK_GROUPS], g % SUPERBLOCK_GROUPS);
    }
}

/* Separate sums let a compiler use whatever vectors the processor is sure to have. */
static float dot(const float *a, const float *b, size_t n) {
    float sums[8] = {0}, total = 0;
    size_t i = 0;

    for (; i + 8 <= n; i += 8)
        for (size_t j = 0; j < 8; j++)
            sums[j] += a[i + j] * b[i + j];
    for (; i < n; i++)
        total += a[i] * b[i];
    for (size_t j = 0; j < 8; j++)
        total += sums[j];
    return total;
}

static float dot_rounded(const float *weights, const struct rounded *input, size_t n) {
    float values[SUPERBLOCK_VALUES];

    for (size_t g = 0; g < SUPERBLOCK_GROUPS; g++) {
        int8_t group[BLOCK_VALUES];

        UNROLL for (size_t i = 0; i < BLOCK_VALUES; i += 4)
            memcpy(group + i, &input->values[rounded_place(g * BLOCK_VALUES + i)], 4);
        for (size_t i = 0; i < BLOCK_VALUES; i++)
            values[g * BLOCK_VALUES + i] = input->scales[g] * (float)group[i];
    }
    return dot(weights, values, n);
}

static void multiply(const struct tile *tile, const void *const *inputs, size_t n_inputs,
                     float out[TILE_INPUTS][TILE_ROWS]) {
    bool quantized = tensor_type_is_quantized(tile->type);
    float weights[SUPERBLOCK_VALUES];

    memset(out, 0, n_inputs * sizeof(out[0]));
    for (size_t r = 0; r < tile->n_rows; r++)
        for (size_t c = 0; c < tile->n_columns; c += SUPERBLOCK_VALUES) {
            size_t n = at_most(tile->n_columns - c, SUPERBLOCK_VALUES);

            dequantize(tile->type, tile_row(tile, r) + tensor_row_bytes(tile->type, c), n, weights);
            for (size_t i = 0; i < n_inputs; i++) {
                const struct rounded *rounded = inputs[i];
                const float *floats = inputs[i];

                out[i][r] += quantized ? dot_rounded(weights, rounded + c / SUPERBLOCK_VALUES, n)
                                       : dot(weights, floats + c, n);
            }
        }
}

static void gate(struct gate_curve curve, float values[TILE_ROWS], const float gates[TILE_ROWS]) {
    for (size_t i = 0; i < TILE_ROWS; i++) {
        float g = gates[i] > curve.limit ? curve.limit : gates[i];
        float u = fabsf(values[i]) > curve.limit ? copysignf(curve.limit, values[i]) : values[i];

        values[i] = g / (1 + expf(-g * (curve.linear + curve.cubic * g * g))) * (u + curve.shift);
    }
}

static void attend_one(struct head_group *group, size_t q, const uint16_t *key,
                       const uint16_t *value) {
    struct softmax *softmax = &group->softmaxes[q];
    float *out = group->out + q * group->head_size, score = 0, fade = 1, weight;

    for (size_t i = 0; i < group->head_size; i++)
        score += group->queries[q][i] * half_to_float(key[i]);
    if (score > softmax->highest) {
        fade = expf((softmax->highest - score) * group->scale);
        softmax->highest = score;
    }
    weight = expf((score - softmax->highest) * group->scale);
    softmax->total = softmax->total * fade + weight;
    for (size_t i = 0; i < group->head_size; i++)
        out[i] = out[i] * fade + weight * half_to_float(value[i]);
}

static void attend(struct head_group *group, const uint16_t *keys, const uint16_t *values,
                   size_t n_positions) {
    for (size_t q = 0; q < group->n_queries; q++)
        for (size_t p = 0; p < n_positions; p++)
            attend_one(group, q, keys + p * group->head_size, values + p * group->head_size);
}

static void expand(const int8_t *levels, const uint16_t *scales, size_t n_values, uint16_t *out) {
    for (size_t i = 0; i < n_values; i++)
        out[i] = half_from_float((float)levels[i] * half_to_float(scales[i / PAGE_GROUP_VALUES]));
}

static const struct cpu_kernels cpu_kernels_portable = {
    .name = "portable",
    .supported = supported,
    .delta = delta,
    .round = round_row,
    .multiply = multiply,
    .multiply_few = multiply,
    .gate = gate,
    .attend = attend,
    .expand = expand,
};

const struct cpu_kernels *const cpu_kernel_sets[] = {
#ifdef __x86_64__
    &cpu_kernels_avx512,
    &cpu_kernels_avx2,
#endif
    &cpu_kernels_portable,
    NULL,
};
