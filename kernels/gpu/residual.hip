/* The operations with which Gemma 4 joins its parts. Both take a block a token. */
#include "kernels/gpu/portable.h"

constexpr uint32_t WAVES = ADD_NORM_THREADS / WAVE_SIZE;
constexpr uint32_t PIECES = ADD_NORM_WIDTH_MAX / 4 / ADD_NORM_THREADS;

DEVICE float dot(f32x4 a, f32x4 b) {
    return a.x * b.x + a.y * b.y + a.z * b.z + a.w * b.w;
}

/* With terms p and q, and their weighted forms P and Q, these are the sums of p², q², P², PQ and
 * Q². They give the norm of the terms' normalised sum without a second round through the block. */
constexpr uint32_t SUMS = 5;

DEVICE void sum_over_block(float (&sums)[SUMS]) {
    __shared__ float of_waves[SUMS][WAVES];

    UNROLL for (uint32_t i = 0; i < SUMS; i++) {
        float of_wave = lanes_sum(sums[i]);

        if (lane_index() == 0)
            of_waves[i][wave_index()] = of_wave;
    }
    block_barrier();
    UNROLL for (uint32_t i = 0; i < SUMS; i++) {
        sums[i] = lanes_sum<WAVES>(of_waves[i][lane_index() % WAVES]);
    }
}

/* Everything is loaded at the start, so the launch waits for memory only once. */
KERNEL(ADD_NORM_THREADS, 1) add_norm(const add_norm_arguments a) {
    uint64_t row = static_cast<uint64_t>(block_x()) * a.width;
    f32x4 terms[2][PIECES], term_norms[2][PIECES], norms[PIECES], residuals[PIECES];
    float sums[SUMS] = {}, scale = a.scale ? *a.scale : 1;

    UNROLL for (uint32_t k = 0; k < PIECES; k++) {
        uint32_t i = k * ADD_NORM_THREADS + thread_index();
        bool inside = 4 * i < a.width, paired = inside && a.terms[1];

        terms[0][k] = inside ? load_at<f32x4>(a.terms[0] + row, i) : 0;
        terms[1][k] = paired ? load_at<f32x4>(a.terms[1] + row, i) : 0;
        term_norms[0][k] = paired ? load_at<f32x4>(a.term_norms[0], i) : 1;
        term_norms[1][k] = paired ? load_at<f32x4>(a.term_norms[1], i) : 1;
        norms[k] = inside ? load_at<f32x4>(a.norm, i) : 0;
        residuals[k] = inside ? load_at<f32x4>(a.residual + row, i) : 0;
    }
    UNROLL for (uint32_t k = 0; k < PIECES; k++) {
        UNROLL for (uint32_t j = 0; j < 2; j++) {
            sums[j] += dot(terms[j][k], terms[j][k]);
            terms[j][k] *= term_norms[j][k];
        }
        sums[2] += dot(terms[0][k], terms[0][k]);
        sums[3] += dot(terms[0][k], terms[1][k]);
        sums[4] += dot(terms[1][k], terms[1][k]);
    }
    sum_over_block(sums);

    float share = fast_reciprocal(static_cast<float>(a.width));
    float p = a.terms[1] ? fast_rsqrt(sums[0] * share + a.epsilon) : 1;
    float q = a.terms[1] ? fast_rsqrt(sums[1] * share + a.epsilon) : 0;
    float squares = max(p * p * sums[2] + 2 * p * q * sums[3] + q * q * sums[4], 0.0F);
    float factor = fast_rsqrt(squares * share + a.epsilon);

    UNROLL for (uint32_t k = 0; k < PIECES; k++) {
        uint32_t i = k * ADD_NORM_THREADS + thread_index();
        f32x4 sum = p * terms[0][k] + q * terms[1][k];

        if (4 * i < a.width)
            store_at<f32x4>(a.residual + row, i, scale * (residuals[k] + sum * factor * norms[k]));
    }
}

/* A row is so short that each wave sums all of it. */
KERNEL(LAYER_INPUT_THREADS, 1) layer_input(const layer_input_arguments a) {
    constexpr float SQRT_HALF = 0.70710678F;
    uint64_t row = static_cast<uint64_t>(block_x()) * a.stride;
    float *gates = a.gates + static_cast<uint64_t>(block_x()) * a.width, squares = 0;

    _Pragma("unroll 8") for (uint32_t i = lane_index(); i < a.width; i += WAVE_SIZE) {
        squares += a.projected[row + i] * a.projected[row + i];
    }
    float factor =
        fast_rsqrt(lanes_sum(squares) * fast_reciprocal(static_cast<float>(a.width)) + a.epsilon);

    for (uint32_t i = thread_index(); i < a.width; i += LAYER_INPUT_THREADS) {
        float g = gates[i], input = a.projected[row + i] * factor * a.norm[i] + a.embedded[row + i];

        gates[i] = g * fast_reciprocal(1 + fast_exp2(-LOG2_E * g * (a.linear + a.cubic * g * g))) *
                   input * SQRT_HALF;
    }
}
