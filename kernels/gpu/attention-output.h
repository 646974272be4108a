/* How attention for single tokens puts the parts of a head together, and writes it. */
#pragma once

#include "kernels/gpu/half-rows.h"
#include "kernels/gpu/heads.h"

constexpr uint32_t WAVES = ATTENTION_THREADS / WAVE_SIZE;

struct merged {
    softmax_state state;
    float value;
};

/* One value of a head, from each wave's part. The parts lie `stride` apart. */
DEVICE merged merge_parts(const softmax_state *states, const float *values, uint32_t stride) {
    merged all = {{NO_SCORE, 0}, 0};

    UNROLL for (uint32_t i = 0; i < WAVES; i++) {
        all.state.highest = max(all.state.highest, states[i].highest);
    }
    UNROLL for (uint32_t i = 0; i < WAVES; i++) {
        float weight = fast_exp2(states[i].highest - all.state.highest);

        all.state.total += weight * states[i].total;
        all.value += weight * values[static_cast<uint64_t>(i) * stride];
    }
    return all;
}

/* What it takes to write one value of the output, besides its sums. */
struct output_end {
    float *out;
    uint32_t half_place;
    float sink, gate;
};

DEVICE output_end load_output_end(const attention_arguments &a, uint32_t row, uint32_t head,
                                  uint32_t column) {
    return {head_of(a.out, row, a.n_heads, head, a.head_size) + column,
            place_of_half(a.halves, row, head * a.head_size + column), load_sink(a, head),
            load_gate(a, row, head, column)};
}

DEVICE void write_output(const attention_arguments &a, uint32_t row, const output_end &end,
                         merged all) {
    float value = all.value * output_factor(all.state, end.sink) * gate_factor(end.gate);

    *end.out = value;
    /* A mean of the cache's halves fits a half, so the row needs no scaling. */
    if (a.halves.values) {
        store_at(a.halves.values, end.half_place, static_cast<half>(value));
        a.halves.scales[row] = 1;
    }
}
