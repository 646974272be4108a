/* What the attention kernels share: rotating a head, and finding it in the cache. */
#pragma once

#include "kernels/gpu/portable.h"

/* Lower than any score, yet finite, so that differences of it are never NaN. */
constexpr float NO_SCORE = -1e30F;

template <typename T>
DEVICE T *head_of(T *rows, uint32_t token, uint32_t n_heads, uint32_t head, uint32_t head_size) {
    return rows + static_cast<uint64_t>(token * n_heads + head) * head_size;
}

DEVICE half *cache_row(const attention_arguments &a, uint16_t *cache, uint32_t kv_head,
                       uint32_t position) {
    uint64_t row = static_cast<uint64_t>(kv_head) * a.context_length + position;

    return reinterpret_cast<half *>(cache) + row * a.head_size;
}

/* A wave normalises a head, if `norm` is set, and rotates its first `n_rotated` values. `out` may
 * be `in`. */
template <typename T>
DEVICE void rotate_head(const attention_arguments &a, const float *in, const float *norm,
                        uint32_t n_rotated, uint32_t position, T *out) {
    constexpr uint32_t LANE_PAIRS = ATTENTION_HEAD_SIZE_MAX / 2 / WAVE_SIZE;
    const float *rotations = a.rotations + static_cast<uint64_t>(position) * n_rotated;
    f32x2 values[LANE_PAIRS], weights[LANE_PAIRS], turns[LANE_PAIRS];
    u32x2 places[LANE_PAIRS];
    float squares = 0;

    UNROLL for (uint32_t k = 0; k < LANE_PAIRS; k++) {
        uint32_t i = k * WAVE_SIZE + lane_index();
        bool inside = 2 * i < a.head_size, rotated = 2 * i < n_rotated;
        u32x2 at =
            rotated && a.rotate_halves ? u32x2{i, i + n_rotated / 2} : u32x2{2 * i, 2 * i + 1};

        places[k] = at;
        values[k] = inside ? f32x2{in[at.x], in[at.y]} : 0;
        weights[k] = inside && norm ? f32x2{norm[at.x], norm[at.y]} : 1;
        turns[k] = rotated ? load_at<f32x2>(rotations, i) : f32x2{1, 0};
    }
    UNROLL for (f32x2 pair : values) {
        squares += pair.x * pair.x + pair.y * pair.y;
    }

    float factor = 1;
    if (norm)
        factor = fast_rsqrt(lanes_sum(squares) * fast_reciprocal(static_cast<float>(a.head_size)) +
                            a.epsilon);
    UNROLL for (uint32_t k = 0; k < LANE_PAIRS; k++) {
        f32x2 pair = values[k] * weights[k] * factor, turn = turns[k];

        if (places[k].x < a.head_size) {
            out[places[k].x] = static_cast<T>(pair.x * turn.x - pair.y * turn.y);
            out[places[k].y] = static_cast<T>(pair.x * turn.y + pair.y * turn.x);
        }
    }
}
