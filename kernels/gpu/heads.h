/* What the attention kernels share: finding a head, the cache's entries, and the output. */
#pragma once

#include "kernels/gpu/portable.h"

/* Lower than any score, yet finite, so that differences of it are never NaN. */
constexpr float NO_SCORE = -1e30F;

template <typename T>
DEVICE T *head_of(T *rows, uint32_t token, uint32_t n_heads, uint32_t head, uint32_t head_size) {
    return rows + static_cast<uint64_t>(token * n_heads + head) * head_size;
}

DEVICE float *head_of(const head_rows &heads, uint32_t row, uint32_t head) {
    return heads.values + (row * heads.row_values + head * heads.head_values);
}

DEVICE float *query_of(const attention_arguments &a, uint32_t row, uint32_t head) {
    return head_of(a.heads[HEAD_QUERY], row, head);
}

DEVICE bool has_new_keys(const attention_arguments &a) {
    return a.heads[HEAD_KEY].values != nullptr;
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

/* Where a model has no sinks or no gates, these give the logits that change nothing. */
DEVICE float load_sink(const attention_arguments &a, uint32_t head) {
    return a.sinks ? a.sinks[head] : -__builtin_inff();
}

DEVICE float load_gate(const attention_arguments &a, uint32_t row, uint32_t head, uint32_t column) {
    return a.gated ? query_of(a, row, head)[a.head_size + column] : __builtin_inff();
}

/* The factor that turns a head's weighted sum into its result. The sink joins the softmax here,
 * once, however many parts the positions were split into. */
DEVICE float output_factor(softmax_state state, float sink) {
    return fast_reciprocal(state.total + fast_exp2(sink * LOG2_E - state.highest));
}

DEVICE float gate_factor(float gate) {
    return fast_reciprocal(1 + fast_exp2(-LOG2_E * gate));
}

/* The index of one split of a head, in split_states and split_values. */
DEVICE uint32_t split_index(const attention_arguments &a, uint32_t row, uint32_t head,
                            uint32_t split) {
    return ((row - a.first_row) * a.n_heads + head) * a.n_splits + split;
}
