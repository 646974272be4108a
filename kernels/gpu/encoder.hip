/* The operations that only encoders such as BERT have. */
#include "kernels/gpu/portable.h"

KERNEL(WAVE_SIZE, 1) layer_norm(const layer_norm_arguments a) {
    uint64_t first = static_cast<uint64_t>(block_x()) * a.width;
    float *out = a.out + first;
    float share = fast_reciprocal(static_cast<float>(a.width)), sum = 0, squares = 0;

    NO_UNROLL for (uint32_t i = thread_index(); i < a.width; i += WAVE_SIZE) {
        float value = a.in[first + i];

        if (a.addend)
            value += a.addend[first + i];
        if (a.offset)
            value += a.offset[i];
        out[i] = value;
        sum += value;
    }
    float mean = lanes_sum(sum) * share;
    NO_UNROLL for (uint32_t i = thread_index(); i < a.width; i += WAVE_SIZE) squares +=
        (out[i] - mean) * (out[i] - mean);

    float scale = fast_rsqrt(lanes_sum(squares) * share + a.epsilon);
    NO_UNROLL for (uint32_t i = thread_index(); i < a.width; i += WAVE_SIZE) out[i] =
        (out[i] - mean) * scale * a.weights[i] + a.bias[i];
}

/* 1 - erf(z) for z >= 0, to within 1.5e-7: formula 7.1.26 of Abramowitz and Stegun. */
DEVICE float erf_complement(float z) {
    float t = fast_reciprocal(1 + 0.3275911F * z);
    float sum = 1.421413741F + t * (-1.453152027F + t * 1.061405429F);

    return t * (0.254829592F + t * (-0.284496736F + t * sum)) * fast_exp2(-LOG2_E * z * z);
}

KERNEL(GELU_THREADS, 1) exact_gelu(const gelu_arguments a) {
    float *row = a.rows + static_cast<uint64_t>(block_x()) * a.width;

    NO_UNROLL for (uint32_t i = thread_index(); i < a.width; i += GELU_THREADS) {
        float x = row[i], size = max(x, -x);

        row[i] = max(x, 0.0F) - 0.5F * size * erf_complement(size * __builtin_sqrtf(0.5F));
    }
}
