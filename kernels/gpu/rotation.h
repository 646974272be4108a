/* Normalising and rotating a head, before attention uses it. */
#pragma once

#include "kernels/gpu/heads.h"

/* A wave takes a head of at most SIZE values, and each lane some of the pairs that turn together.
 * Neither step has a branch, so that a caller's other loads can be in flight between them. */
template <uint32_t SIZE> struct rotating_head {
    static constexpr uint32_t PAIRS = SIZE / 2 / WAVE_SIZE;

    const attention_arguments &a;
    const head_rows heads;
    f32x2 values[PAIRS]{}, weights[PAIRS]{}, turns[PAIRS]{};
    u32x2 places[PAIRS]{};

    DEVICE bool is_inside(uint32_t k) const {
        return 2 * (k * WAVE_SIZE + lane_index()) < a.head_size;
    }

    /* What is missing, a norm or a pair past the head's end, is read from the head instead. */
    DEVICE void fetch(uint32_t row, uint32_t head, uint32_t position) {
        const float *rotations =
            in_global(a.rotations) + static_cast<uint64_t>(position) * heads.n_rotated;
        const float *own = in_global(head_of(heads, row, head));
        const float *norm = heads.norm ? in_global(heads.norm) : own;
        uint32_t apart = a.rotate_halves ? heads.n_rotated / 2 : 0;

        UNROLL for (uint32_t k = 0; k < PAIRS; k++) {
            uint32_t i = k * WAVE_SIZE + lane_index();

            places[k] = i < apart ? u32x2{i, i + apart} : u32x2{2 * i, 2 * i + 1};
            u32x2 at = is_inside(k) ? places[k] : 0;
            values[k] = f32x2{own[at.x], own[at.y]};
            weights[k] = f32x2{norm[at.x], norm[at.y]};
            turns[k] = 2 * i < heads.n_rotated ? load_at<f32x2>(rotations, i) : f32x2{1, 0};
        }
    }

    /* `out` may be where the head came from. If it is PADDED, it has room for SIZE values. */
    template <bool PADDED> DEVICE void rotate_to(float *out) const {
        float squares = 0;

        UNROLL for (uint32_t k = 0; k < PAIRS; k++) {
            squares += is_inside(k) ? values[k].x * values[k].x + values[k].y * values[k].y : 0;
        }
        float factor = fast_rsqrt(
            lanes_sum(squares) * fast_reciprocal(static_cast<float>(a.head_size)) + a.epsilon);
        UNROLL for (uint32_t k = 0; k < PAIRS; k++) {
            f32x2 pair =
                values[k] * (heads.norm ? weights[k] : 1) * (heads.normalized ? factor : 1);

            if (PADDED || is_inside(k)) {
                out[places[k].x] = pair.x * turns[k].x - pair.y * turns[k].y;
                out[places[k].y] = pair.x * turns[k].y + pair.y * turns[k].x;
            }
        }
    }
};
