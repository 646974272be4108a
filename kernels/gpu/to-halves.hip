/* What comes before matmul or matmul_few: the input becomes halves, and the slots are listed by
 * expert. The two are independent, and share a launch to save its cost. */
#include "kernels/gpu/halves.h"
#include "kernels/gpu/product.h"

constexpr uint32_t WAVES = HALVES_THREADS / WAVE_SIZE;
/* A thread has so many loads in flight. */
constexpr uint32_t AT_ONCE = 4;
constexpr uint32_t PASS_COLUMNS = HALVES_THREADS * 8;

/* Where the runs of an expert begin, given how many slots chose a lower one. This leaves room for
 * every expert's runs, and needs no word from another wave. */
DEVICE uint32_t first_run(const list_arguments &a, uint32_t expert, uint32_t n_lower) {
    return a.n_runs == a.n_slots ? n_lower : n_lower / a.run_slots + expert;
}

DEVICE void list_slots(const list_arguments &a, uint32_t expert) {
    uint32_t count = 0, n_lower = 0, list = expert * a.n_tokens;

    NO_UNROLL for (uint32_t first = 0; first < a.n_slots; first += 2 * AT_ONCE * WAVE_SIZE) {
        uint32_t chosen[2 * AT_ONCE];

        UNROLL for (uint32_t i = 0; i < 2 * AT_ONCE; i++) {
            uint32_t slot = first + i * WAVE_SIZE + lane_index();

            chosen[i] = slot < a.n_slots ? a.experts[slot] : UINT32_MAX;
        }
        UNROLL for (uint32_t i = 0; i < 2 * AT_ONCE; i++) {
            uint32_t votes = wave_ballot(chosen[i] == expert);
            uint32_t before = __builtin_popcount(votes & ((1U << lane_index()) - 1));

            if (chosen[i] == expert)
                a.lists.slots[list + count + before] = first + i * WAVE_SIZE + lane_index();
            count += __builtin_popcount(votes);
            n_lower += chosen[i] < expert;
        }
    }
    n_lower = lanes_sum(n_lower);

    uint32_t begin = first_run(a, expert, n_lower), end = first_run(a, expert + 1, n_lower + count);
    NO_UNROLL for (uint32_t i = lane_index(); i < end - begin; i += WAVE_SIZE) {
        uint32_t done = min(i * a.run_slots, count);

        a.lists.runs[begin + i] = {expert, list + done, min(count - done, a.run_slots), 0};
    }
}

struct input_round {
    f32x8 pieces[AT_ONCE]; /* times the norm's weights */
    float squares;         /* without them */
};

DEVICE input_round load_round(const product_input &input, uint32_t row, uint32_t column) {
    input_round round = {};

    UNROLL for (uint32_t i = 0; i < AT_ONCE; i++) {
        input_piece piece = load_input(input, row, column + i * PASS_COLUMNS);

        round.pieces[i] = piece.values * piece.norm;
        round.squares += dot(piece.values, piece.values);
    }
    return round;
}

DEVICE void convert_row(const product_input &input, const half_rows &out, uint32_t row) {
    /* A row's largest value becomes this, far from both ends of a half's range. */
    constexpr float PEAK = 1024;
    constexpr uint32_t ROUND_COLUMNS = AT_ONCE * PASS_COLUMNS;
    __shared__ f32x2 of_waves[WAVES];
    /* Neighbouring threads take the pieces that will be neighbours. */
    uint32_t t = thread_index(), own = out.interleaved ? t / 32 * 32 + t % 4 * 8 + t % 32 / 4 : t;

    /* Most rows are one round long, and are then loaded only once. */
    input_round round = {};
    float squares = 0, largest = 0x1p-100F;
    uint32_t n_rounds = divide_up(out.stride, ROUND_COLUMNS);
    NO_UNROLL for (uint32_t i = n_rounds; i-- > 0;) {
        round = load_round(input, row, i * ROUND_COLUMNS + own * 8);
        squares += round.squares;
        UNROLL for (f32x8 piece : round.pieces) {
            largest = max(largest, largest_magnitude(piece));
        }
    }
    f32x2 of_wave = {lanes_sum(squares), lanes_max(largest)};
    if (lane_index() == 0)
        of_waves[wave_index()] = of_wave;
    block_barrier();

    of_wave = of_waves[lane_index() % WAVES];
    squares = lanes_sum<WAVES, float>(of_wave.x);
    largest = lanes_max<WAVES, float>(of_wave.y);
    if (t == 0)
        out.scales[row] = largest / PEAK * norm_factor(input, squares);

    uint32_t first_piece = out.interleaved ? interleaved_row(out, row) : row * (out.stride / 8);
    float scale = PEAK * fast_reciprocal(largest);
    NO_UNROLL for (uint32_t first = 0; first < out.stride; first += ROUND_COLUMNS) {
        if (first > 0)
            round = load_round(input, row, first + own * 8);
        UNROLL for (uint32_t i = 0; i < AT_ONCE; i++) {
            f32x8 values = round.pieces[i] * scale;
            uint32_t piece = (first + i * PASS_COLUMNS) / 8 + own;
            uint32_t place = out.interleaved ? interleaved_piece(piece / 4, piece % 4) : piece;

            if (piece * 8 < out.stride)
                store_at(out.values, first_piece + place, swap_middles(convert<f16x8>(values)));
        }
    }
}

KERNEL(HALVES_THREADS, 3) to_halves(const halves_arguments a) {
    uint32_t expert = block_x() * WAVES + uniform(wave_index());

    if (block_x() >= a.n_list_blocks)
        convert_row(a.input, a.out, block_x() - a.n_list_blocks);
    else if (expert < a.list.n_experts)
        list_slots(a.list, expert);
}
