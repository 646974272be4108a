/* What the attention kernels share: rotating a head, the cache's entries, and the output. */
#pragma once

#include "kernels/gpu/portable.h"

/* Lower than any score, yet finite, so that differences of it are never NaN. */
constexpr float NO_SCORE = -1e30F;

template <typename T>
DEVICE T *head_of(T *rows, uint32_t token, uint32_t n_heads, uint32_t head, uint32_t head_size) {
    return rows + static_cast<uint64_t>(token * n_heads + head) * head_size;
}

DEVICE float *query_of(const attention_arguments &a, uint32_t row, uint32_t head) {
    return head_of(a.queries, row, a.n_heads, head, a.head_size << a.gated);
}

/* The first and the last position that a token sees. */
DEVICE uint32_t first_visible(const attention_arguments &a, uint32_t position) {
    return position - min(position, a.reach_back);
}

DEVICE uint32_t last_visible(const attention_arguments &a, uint32_t position, uint32_t span_end) {
    return min(position + a.reach_ahead, span_end - 1);
}

DEVICE const uint32_t *pages_of(const attention_arguments &a, uint32_t slot) {
    return a.pages + static_cast<uint64_t>(slot) * a.slot_pages;
}

/* Where a KV head's part of a page starts, in bytes from the start of either cache. */
DEVICE uint64_t page_offset(const attention_arguments &a, uint32_t page, uint32_t kv_head) {
    return static_cast<uint64_t>(page * a.n_kv_heads + kv_head) * a.head_page_bytes;
}

/* An *entry* is eight cached values as they were loaded: halves, or eight bytes and their scale.
 * Expanding it is a separate step, so that nothing waits for the load until the values are used. */
using entry = u32x4;

template <bool BYTES>
DEVICE entry fetch_entry(const attention_arguments &a, const uint8_t *part, uint32_t position,
                         uint32_t column) {
    uint32_t index = position % PAGE_TOKENS * a.head_size + column;

    if constexpr (!BYTES)
        return load_at<entry>(part, index / 8);
    u32x2 levels = load_at<u32x2>(part, index / 8);
    uint32_t scale_index = PAGE_TOKENS / 2 * a.head_size + index / PAGE_GROUP_VALUES;
    return {levels.x, levels.y, load_at<uint16_t>(part, scale_index), 0};
}

template <bool BYTES>
DEVICE void store_entry(const attention_arguments &a, uint8_t *part, uint32_t position,
                        uint32_t column, entry values) {
    uint32_t index = position % PAGE_TOKENS * a.head_size + column;

    if constexpr (!BYTES) {
        store_at(part, index / 8, values);
    } else {
        store_at<u32x2>(part, index / 8, values.lo);
        if (column % PAGE_GROUP_VALUES == 0)
            store_at(part, PAGE_TOKENS / 2 * a.head_size + index / PAGE_GROUP_VALUES,
                     static_cast<uint16_t>(values.z));
    }
}

template <bool BYTES> DEVICE f16x8 expand_entry(entry values) {
    if constexpr (!BYTES)
        return bit_cast<f16x8>(values);
    /* A byte b with its sign flipped, below 0x64, is the half 1152 + b. */
    u32x4 pairs;
    UNROLL for (uint32_t i = 0; i < 4; i++) {
        pairs[i] = pick_bytes(values[i / 2] ^ 0x80808080, 0x64, i % 2 ? 0x04030402 : 0x04010400);
    }
    return (bit_cast<f16x8>(pairs) - static_cast<half>(1152)) *
           bit_cast<half>(static_cast<uint16_t>(values.z));
}

/* The whole wave calls this, and neighbouring lanes pass neighbouring values. */
template <bool BYTES> DEVICE entry make_entry(f32x8 values) {
    if constexpr (!BYTES)
        return bit_cast<entry>(convert<f16x8>(values));
    float largest = lanes_max<PAGE_GROUP_VALUES / 8>(largest_magnitude(values));
    float inverse = 127 * fast_reciprocal(max(largest, 0x1p-100F));
    vector<int8_t, 8> levels;

    UNROLL for (uint32_t i = 0; i < 8; i++) {
        levels[i] = static_cast<int8_t>(__builtin_rintf(values[i] * inverse));
    }
    u32x2 words = bit_cast<u32x2>(levels);
    return {words.x, words.y, bit_cast<uint16_t>(static_cast<half>(largest / 127)), 0};
}

/* What is done to a head before it is used. */
struct head_source {
    const float *values, *norm;
    bool normalized; /* even if `norm` is NULL */
    uint32_t n_rotated;
};

DEVICE head_source query_source(const attention_arguments &a, uint32_t row, uint32_t head) {
    return {query_of(a, row, head), a.query_norm, a.query_norm != nullptr, a.n_rotated};
}

DEVICE head_source key_or_value_source(const attention_arguments &a, bool key, uint32_t row,
                                       uint32_t kv_head) {
    return {head_of(key ? a.keys : a.values, row, a.n_kv_heads, kv_head, a.head_size),
            key ? a.key_norm : nullptr, key ? a.key_norm != nullptr : a.normalizes_values != 0,
            key ? a.n_rotated : 0};
}

/* A wave normalises and rotates a head of at most SIZE values. `out` may be the source. */
template <uint32_t SIZE>
DEVICE void rotate_head(const attention_arguments &a, head_source in, uint32_t position,
                        float *out) {
    constexpr uint32_t LANE_PAIRS = SIZE / 2 / WAVE_SIZE;
    const float *rotations = a.rotations + static_cast<uint64_t>(position) * in.n_rotated;
    f32x2 values[LANE_PAIRS], weights[LANE_PAIRS], turns[LANE_PAIRS];
    u32x2 places[LANE_PAIRS];
    float squares = 0;

    UNROLL for (uint32_t k = 0; k < LANE_PAIRS; k++) {
        uint32_t i = k * WAVE_SIZE + lane_index();
        bool inside = 2 * i < a.head_size, rotated = 2 * i < in.n_rotated;
        u32x2 at =
            rotated && a.rotate_halves ? u32x2{i, i + in.n_rotated / 2} : u32x2{2 * i, 2 * i + 1};

        places[k] = at;
        values[k] = inside ? f32x2{in.values[at.x], in.values[at.y]} : 0;
        weights[k] = inside && in.norm ? f32x2{in.norm[at.x], in.norm[at.y]} : 1;
        turns[k] = rotated ? load_at<f32x2>(rotations, i) : f32x2{1, 0};
    }
    UNROLL for (f32x2 pair : values) {
        squares += pair.x * pair.x + pair.y * pair.y;
    }

    float factor = 1;
    if (in.normalized)
        factor = fast_rsqrt(lanes_sum(squares) * fast_reciprocal(static_cast<float>(a.head_size)) +
                            a.epsilon);
    UNROLL for (uint32_t k = 0; k < LANE_PAIRS; k++) {
        f32x2 pair = values[k] * weights[k] * factor, turn = turns[k];

        if (places[k].x < a.head_size) {
            out[places[k].x] = pair.x * turn.x - pair.y * turn.y;
            out[places[k].y] = pair.x * turn.y + pair.y * turn.x;
        }
    }
}

/* The factor that turns a head's weighted sum into its result. The sink joins the softmax here,
 * once, however many parts the positions were split into. */
DEVICE float output_factor(const attention_arguments &a, uint32_t head, softmax_state state) {
    if (a.sinks)
        state.total += fast_exp2(a.sinks[head] * LOG2_E - state.highest);
    return fast_reciprocal(state.total);
}

DEVICE float output_gate(const attention_arguments &a, uint32_t row, uint32_t head,
                         uint32_t column) {
    if (!a.gated)
        return 1;
    return fast_reciprocal(1 + fast_exp2(-LOG2_E * query_of(a, row, head)[a.head_size + column]));
}

/* The index of one split of a head, in split_states and split_values. */
DEVICE uint32_t split_index(const attention_arguments &a, uint32_t row, uint32_t head,
                            uint32_t split) {
    return ((row - a.first_row) * a.n_heads + head) * a.n_splits + split;
}
