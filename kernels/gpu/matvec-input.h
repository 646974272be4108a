/* How a block of matvec turns its input into signed bytes in shared memory. */
#pragma once

#include "kernels/gpu/product.h"

constexpr uint32_t WAVES = MATVEC_THREADS / WAVE_SIZE;
constexpr uint32_t GROUPS_MAX = MATVEC_COLUMNS_MAX / GROUP_VALUES;
/* The columns that a block prepares in one pass. */
constexpr uint32_t PASS_COLUMNS = MATVEC_THREADS * 8;

struct quantised_input {
    u32x4 bytes[2][GROUPS_MAX]; /* each group's two halves */
    f32x2 scale_and_sum[GROUPS_MAX];
    float wave_squares[WAVES];
};

/* Four neighbouring lanes hold a group between them. */
DEVICE void quantise_piece(f32x8 values, uint32_t column, quantised_input &shared) {
    float largest = lanes_max<4>(largest_magnitude(values));
    float inverse = largest > 0x1p-100F ? 127 * fast_reciprocal(largest) : 0;
    /* Adding 1.5 * 2^23 rounds to the nearest even integer, and leaves it in the lowest bits. */
    u32x8 rounded = bit_cast<u32x8>(values * inverse + 0x1.8p23F);
    u32x2 bytes = bit_cast<u32x2>(convert<vector<uint8_t, 8>>(rounded));
    int sum = lanes_sum<4>(dot4(bytes.x, EACH_BYTE, dot4(bytes.y, EACH_BYTE, 0)));

    uint32_t index = column / GROUP_VALUES, piece = lane_index() % 4;
    float scale = largest * (1.0F / 127);
    reinterpret_cast<u32x2 *>(&shared.bytes[piece / 2][index])[piece % 2] = bytes;
    if (piece == 0)
        shared.scale_and_sum[index] = f32x2{scale, scale * static_cast<float>(sum)};
}

/* One thread's part in that. A load that came after a fetch of weights would queue behind it, so
 * the whole input is loaded first. The thread *holds* the first pass with its norm, or two passes
 * if there is no norm, and quantises them while the weights are in flight. */
struct input_quantiser {
    quantised_input &shared;
    product_input input{};
    f32x8 first{}, second{};
    float squares{};

    DEVICE uint32_t held_columns() const {
        return input.norm ? PASS_COLUMNS : 2 * PASS_COLUMNS;
    }

    /* Whether a wave has a part in the pass that begins at this column. */
    DEVICE bool has_columns(uint32_t wave, uint32_t pass) const {
        return pass + wave * WAVE_SIZE * 8 < input.columns;
    }

    DEVICE f32x8 apply_norm(const input_piece &piece) {
        squares += dot(piece.values, piece.values);
        return piece.values * piece.norm;
    }

    DEVICE void load_held() {
        const float *other = input.norm ? input.norm : input.rows;
        uint32_t column = thread_index() * 8;

        __builtin_assume(input.rows != nullptr);
        __builtin_assume(other != nullptr);
        first = load_columns(input.rows, column, input.columns, 0);
        second = load_columns(other, column + held_columns() - PASS_COLUMNS, input.columns, 0);
    }

    DEVICE void await_held() const {
        await_fetch(first[0] + first[4] + second[0] + second[4]);
    }

    DEVICE void quantise_rest(uint32_t wave) {
        NO_UNROLL for (uint32_t pass = held_columns(); has_columns(wave, pass);
                       pass += PASS_COLUMNS) {
            uint32_t column = pass + thread_index() * 8;

            quantise_piece(apply_norm(load_input(input, 0, column)), column, shared);
        }
    }

    /* This comes last, and a barrier must follow it. */
    DEVICE void quantise_held(uint32_t wave) {
        if (input.norm) {
            first = apply_norm({first, second});
            shared.wave_squares[wave] = lanes_sum(squares);
        }
        if (has_columns(wave, 0))
            quantise_piece(first, thread_index() * 8, shared);
        if (!input.norm && has_columns(wave, PASS_COLUMNS))
            quantise_piece(second, PASS_COLUMNS + thread_index() * 8, shared);
    }

    /* For an input that has a norm. */
    DEVICE float factor() const {
        return norm_factor(input, lanes_sum<WAVES>(shared.wave_squares[lane_index() % WAVES]));
    }
};
