/* What the gated DeltaNet kernels share: finding a head's inputs and state, and its two gates. */
#pragma once

#include "kernels/gpu/delta-arguments.h"
#include "kernels/gpu/portable.h"

/* One value head of one span. */
struct delta_head {
    uint32_t index, key_head, sharer;
    uint32_t first_row, n_tokens, position;
    float *matrix, *ring;
};

DEVICE delta_head find_head(const delta_arguments &a, uint32_t index, uint32_t span_index) {
    const auto &span = a.state->spans[span_index];
    uint32_t divisor = a.interleaved ? a.n_key_heads : a.n_sharers;
    uint32_t quotient = index / divisor, remainder = index - quotient * divisor;
    uint64_t state_row = span.slot * a.n_value_heads + index;
    uint32_t matrix_values = DELTA_MATRIX_VALUES(a.head_size);

    return {
        .index = index,
        .key_head = a.interleaved ? remainder : quotient,
        .sharer = a.interleaved ? quotient : remainder,
        .first_row = span.first_row,
        .n_tokens = span.n_tokens,
        .position = span.position,
        .matrix = a.matrices + state_row * matrix_values,
        .ring = a.rings + state_row * DELTA_RING_VALUES(a.head_size),
    };
}

/* One value of a head's inputs, token after token. */
struct delta_channel {
    const float *in_batch; /* at the span's first token */
    uint32_t row_length;
    uint32_t in_entry; /* its place in an entry of the ring */
};

/* `input` must be the same in all of a wave. */
DEVICE delta_channel find_channel(const delta_arguments &a, const delta_head &head, uint32_t input,
                                  uint32_t element) {
    const delta_source &source = a.inputs[input];
    uint32_t column =
        source.first + head.key_head * source.key_head_step + head.sharer * source.sharer_step;

    return {
        .in_batch = source.rows + static_cast<uint64_t>(head.first_row) * source.row_length +
                    column + element,
        .row_length = source.row_length,
        .in_entry =
            input <= DELTA_BETA ? input * a.head_size + element : DELTA_BETA * a.head_size + 1,
    };
}

DEVICE float read_token(const delta_channel &channel, uint32_t token) {
    return load_at<float>(channel.in_batch, token * channel.row_length);
}

DEVICE float &ring_value(const delta_arguments &a, const delta_head &head,
                         const delta_channel &channel, uint32_t position) {
    return head.ring[DELTA_ENTRY_START(a.head_size, position) + channel.in_entry];
}

/* The value `back` positions before `position`: from the batch, from the ring, or 0 if that is
 * before the sequence starts. */
DEVICE float read_position(const delta_arguments &a, const delta_head &head,
                           const delta_channel &channel, uint32_t position, uint32_t back = 0) {
    if (back > position)
        return 0;
    if (position - back < head.position)
        return ring_value(a, head, channel, position - back);
    return read_token(channel, position - back - head.position);
}

/* The convolution's weights for an element of a query, key or value. */
DEVICE f32x4 load_taps(const delta_arguments &a, const delta_head &head, uint32_t input,
                       uint32_t element) {
    uint32_t convolved =
        input * a.n_key_heads + (input == DELTA_VALUE ? head.index : head.key_head);

    static_assert(DELTA_TAPS == 4);
    return load_at<f32x4>(a.convolution, convolved * a.head_size + element);
}

DEVICE float sum_of(f32x4 values) {
    return (values.x + values.y) + (values.z + values.w);
}

DEVICE float logistic(float x) {
    return fast_reciprocal(1 + fast_exp2(-LOG2_E * x));
}

DEVICE float convolve(f32x4 window, f32x4 taps) {
    float sum = sum_of(window * taps);

    return sum * logistic(sum);
}

/* The base 2 logarithm of how much of the matrix a token leaves. Heads that remember for long have
 * a tiny softplus, which needs the series to keep its precision. */
DEVICE float log_decay(float alpha, float rate) {
    float x = fast_exp2(LOG2_E * min(alpha, 20.0F));

    if (x < 0x1p-6F)
        return rate * LOG2_E * x * (1 - x * (0.5F - x * (1.0F / 3)));
    return rate * (alpha > 20 ? alpha * LOG2_E : fast_log2(1 + x));
}

DEVICE float key_scale(float squares) {
    return fast_rsqrt(squares + DELTA_LENGTH_EPSILON);
}

DEVICE float query_scale(const delta_arguments &a, float squares) {
    return fast_rsqrt((squares + DELTA_LENGTH_EPSILON) * static_cast<float>(a.head_size));
}

/* A wave has a token's output in `values`, four in each lane and zeros past the head's end. This
 * normalises and gates it. */
DEVICE f32x4 finish_output(const delta_arguments &a, f32x4 values, f32x4 norm, f32x4 gates) {
    float squares = lanes_sum(sum_of(values * values));

    values *= norm * gates *
              fast_rsqrt(squares * fast_reciprocal(static_cast<float>(a.head_size)) + a.epsilon);
    UNROLL for (uint32_t i = 0; i < 4; i++) {
        values[i] *= logistic(gates[i]);
    }
    return values;
}

DEVICE float *output_of(const delta_arguments &a, const delta_head &head, uint32_t token) {
    return a.out + (static_cast<uint64_t>(head.first_row + token) * a.n_value_heads + head.index) *
                       a.head_size;
}
