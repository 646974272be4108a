/* Joins each token's embedding with the hidden values of the token before, for a draft block. */
#include "kernels/gpu/carry-arguments.h"
#include "kernels/gpu/portable.h"

constexpr uint32_t WAVES = CARRY_THREADS / WAVE_SIZE;

DEVICE float *ring_row(const carry_arguments &a, const span_state &span, uint32_t position) {
    return a.ring +
           static_cast<uint64_t>(span.slot * a.ring_length + position % a.ring_length) * a.width;
}

DEVICE void join_row(const carry_arguments &a, const span_state &span, uint32_t row) {
    __shared__ f32x2 of_waves[WAVES];
    uint64_t start = static_cast<uint64_t>(row) * a.width;
    const float *embedding = a.embeddings + start;
    const float *before =
        row > span.first_row ? a.hidden + (start - a.width) : ring_row(a, span, span.position - 1);
    bool is_first = row == span.first_row && span.position == 0;
    float *out = a.out + 2 * start;
    f32x2 squares = 0;

    for (uint32_t i = thread_index(); i < a.width; i += CARRY_THREADS)
        squares += f32x2{embedding[i] * embedding[i], before[i] * before[i]};
    squares = f32x2{lanes_sum<WAVE_SIZE, float>(squares.x), lanes_sum<WAVE_SIZE, float>(squares.y)};
    if (lane_index() == 0)
        of_waves[wave_index()] = squares;
    block_barrier();

    squares = of_waves[lane_index() % WAVES] * fast_reciprocal(static_cast<float>(a.width));
    float of_embedding = fast_rsqrt(lanes_sum<WAVES, float>(squares.x) + a.epsilon);
    float of_before = fast_rsqrt(lanes_sum<WAVES, float>(squares.y) + a.epsilon);
    for (uint32_t i = thread_index(); i < a.width; i += CARRY_THREADS) {
        out[i] = is_first ? 0 : embedding[i] * of_embedding * a.embedding_norm[i];
        out[a.width + i] = is_first ? 0 : before[i] * of_before * a.hidden_norm[i];
    }
}

/* The block of a span's first row is the only one that reads the ring, so it also writes it. */
KERNEL(CARRY_THREADS, 1) carry(const carry_arguments a) {
    uint32_t row = block_x(), index = 0;

    while (row >= a.state->spans[index].first_row + a.state->spans[index].n_tokens)
        index++;

    const span_state span = a.state->spans[index];
    if (a.out)
        join_row(a, span, row);
    if (row != span.first_row)
        return;
    for (uint32_t t = span.n_tokens - min(span.n_tokens, a.ring_length); t < span.n_tokens; t++) {
        const float *from = a.hidden + static_cast<uint64_t>(row + t) * a.width;
        float *to = ring_row(a, span, span.position + t);

        for (uint32_t i = thread_index(); i < a.width; i += CARRY_THREADS)
            to[i] = from[i];
    }
}
