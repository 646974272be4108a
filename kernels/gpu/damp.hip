/* Scales each row by a gate that is computed from another row, as for a shared expert. */
#include "kernels/blocks.h"
#include "kernels/gpu/portable.h"

constexpr uint32_t WAVES = DAMP_THREADS / WAVE_SIZE;

DEVICE float weight_at(const damp_arguments &a, uint32_t i) {
    if (a.type == TENSOR_F32)
        return load_at<float>(a.weights, i);

    auto bits = load_at<uint16_t>(a.weights, i);
    return a.type == TENSOR_F16 ? static_cast<float>(bit_cast<half>(bits))
                                : bit_cast<float>(static_cast<uint32_t>(bits) << 16);
}

KERNEL(DAMP_THREADS, 1) damp(const damp_arguments a) {
    __shared__ f32x2 of_waves[WAVES];
    const float *in = a.in + static_cast<uint64_t>(block_x()) * a.columns;
    float *out = a.out + static_cast<uint64_t>(block_x()) * a.width;
    float squares = 0, score = 0;

    _Pragma("unroll 2") for (uint32_t i = thread_index(); i < a.columns; i += DAMP_THREADS) {
        squares += in[i] * in[i];
        score += in[i] * a.norm[i] * weight_at(a, i);
    }
    f32x2 of_wave = {lanes_sum(squares), lanes_sum(score)};
    if (lane_index() == 0)
        of_waves[wave_index()] = of_wave;
    block_barrier();

    of_wave = of_waves[lane_index() % WAVES];
    squares = lanes_sum<WAVES, float>(of_wave.x);
    score = lanes_sum<WAVES, float>(of_wave.y) *
            fast_rsqrt(squares * fast_reciprocal(static_cast<float>(a.columns)) + a.epsilon);
    float gate = fast_reciprocal(1 + fast_exp2(-LOG2_E * score));
    for (uint32_t i = thread_index(); i < a.width; i += DAMP_THREADS)
        out[i] *= gate;
}
