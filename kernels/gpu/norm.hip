/* RMS normalisation on its own, and as the first step of a batch's matrix product. */
#include "kernels/gpu/product.h"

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

KERNEL(NORM_THREADS, 1) to_halves(const halves_arguments a) {
    /* A row's largest value becomes this, far from both ends of a half's range. */
    constexpr float PEAK = 1024;
    __shared__ f32x2 of_waves[WAVES];
    uint32_t row = block_x();

    float squares = 0, largest = 0x1p-100F;
    for (uint32_t c = thread_index() * 8; c < a.input.columns; c += NORM_THREADS * 8) {
        input_piece piece = load_input(a.input, row, c);

        squares += dot(piece.values, piece.values);
        largest = max(largest, largest_magnitude(piece.values * piece.norm));
    }
    f32x2 of_wave = {lanes_sum(squares), lanes_max(largest)};
    if (lane_index() == 0)
        of_waves[wave_index()] = of_wave;
    block_barrier();

    of_wave = of_waves[lane_index() % WAVES];
    squares = lanes_sum<WAVES, float>(of_wave.x);
    largest = lanes_max<WAVES, float>(of_wave.y);
    if (thread_index() == 0)
        a.out.scales[row] = largest / PEAK * norm_factor(a.input, squares);

    uint16_t *out = a.out.values + static_cast<uint64_t>(row) * a.out.stride;
    float scale = PEAK * fast_reciprocal(largest);
    for (uint32_t c = thread_index() * 8; c < a.out.stride; c += NORM_THREADS * 8) {
        input_piece piece = load_input(a.input, row, c);

        store(out + c, convert<f16x8>(piece.values * piece.norm * scale));
    }
}
