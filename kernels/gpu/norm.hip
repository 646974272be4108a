/* RMS normalisation on its own. */
#include "kernels/gpu/portable.h"

constexpr uint32_t WAVES = NORM_THREADS / WAVE_SIZE;

KERNEL(NORM_THREADS, 1) rms_norm(const norm_arguments a) {
    __shared__ float wave_squares[WAVES];
    const float *in = a.in + static_cast<uint64_t>(block_x()) * a.width;
    float *out = a.out + static_cast<uint64_t>(block_x()) * a.width;

    float squares = 0;
    for (uint32_t i = thread_index(); i < a.width; i += NORM_THREADS)
        squares += in[i] * in[i];
    squares = lanes_sum(squares);
    if (lane_index() == 0)
        wave_squares[wave_index()] = squares;
    block_barrier();

    squares = lanes_sum<WAVES>(wave_squares[lane_index() % WAVES]);
    float scale = fast_rsqrt(squares / static_cast<float>(a.width) + a.epsilon);
    for (uint32_t i = thread_index(); i < a.width; i += NORM_THREADS)
        out[i] = in[i] * scale * a.weight[i];
}
