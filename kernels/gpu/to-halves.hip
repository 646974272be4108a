/* What comes before matmul or matmul_few: the input becomes halves, and the slots are listed by
 * expert. The two are independent, and share a launch to save its cost. */
#include "kernels/gpu/half-rows.h"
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

/* A row's largest value becomes this, far from both ends of a half's range. */
constexpr float PEAK = 1024;

/* What a thread has seen of a row. */
struct row_size {
    float squares = 0, largest = 0x1p-100F;

    /* Returns the piece times the norm's weights. */
    DEVICE f32x8 take(const input_piece &piece) {
        f32x8 values = piece.values * piece.norm;

        squares += dot(piece.values, piece.values);
        largest = max(largest, largest_magnitude(values));
        return values;
    }
};

/* The bits of floats that are not negative order as they do. */
DEVICE float wave_largest(float size) {
    return bit_cast<float>(wave_max(bit_cast<uint32_t>(size)));
}

/* Stores the row's scale, and returns the factor for its values. One wave sums the squares, so that
 * the others need not wait for that. */
DEVICE float scale_row(const product_input &input, const half_rows &out, uint32_t row,
                       row_size own) {
    __shared__ float of_waves[WAVES];
    __shared__ f32x8 of_threads[2][WAVE_SIZE];
    static_assert(sizeof(of_threads) == HALVES_THREADS * sizeof(float));

    of_waves[wave_index()] = wave_largest(own.largest);
    store_at(of_threads, thread_index(), own.squares);
    block_barrier();

    float largest = wave_largest(of_waves[lane_index() % WAVES]);
    if (uniform(wave_index()) == WAVES - 1) {
        f32x8 squares = of_threads[0][lane_index()] + of_threads[1][lane_index()];
        float factor = input.norm ? norm_factor(input, lanes_sum(dot(squares, 1))) : 1;

        if (lane_index() == 0)
            out.scales[row] = largest / PEAK * factor;
    }
    return PEAK * fast_reciprocal(largest);
}

/* The first N passes stay in registers, and any others are loaded twice. */
template <uint32_t N>
DEVICE void convert_row(const product_input &input, const half_rows &out, uint32_t row) {
    f32x8 kept[N];
    row_size size;

    UNROLL for (uint32_t i = 0; i < N; i++) {
        kept[i] = size.take(load_input(input, row, i * PASS_COLUMNS + thread_index() * 8));
    }
    NO_UNROLL for (uint32_t first = N * PASS_COLUMNS; first < input.columns;
                   first += PASS_COLUMNS) {
        size.take(load_input(input, row, first + thread_index() * 8));
    }

    float scale = scale_row(input, out, row, size);
    UNROLL for (uint32_t i = 0; i < N; i++) {
        store_piece(out, row, i * HALVES_THREADS + thread_index(), kept[i] * scale);
    }
    NO_UNROLL for (uint32_t first = N * PASS_COLUMNS; first < out.stride; first += PASS_COLUMNS) {
        input_piece piece = load_input(input, row, first + thread_index() * 8);

        store_piece(out, row, first / 8 + thread_index(), piece.values * piece.norm * scale);
    }
}

KERNEL(HALVES_THREADS, 2) to_halves(const halves_arguments a) {
    uint32_t row = block_x() - a.n_list_blocks;
    bool converts = block_x() >= a.n_list_blocks;

    if (converts && (a.input.norm || a.out.stride <= PASS_COLUMNS)) {
        convert_row<1>(a.input, a.out, row);
    } else if (converts) { /* the longest rows have no norm, which leaves room for more passes */
        convert_row<AT_ONCE>({a.input.rows, nullptr, a.input.columns, 0}, a.out, row);
    } else {
        uint32_t expert = block_x() * WAVES + uniform(wave_index());

        if (expert < a.list.n_experts)
            list_slots(a.list, expert);
    }
}
