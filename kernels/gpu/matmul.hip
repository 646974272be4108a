/* Matrices times a batch of vectors, which is nearly all of prefill and is bound by arithmetic.
 *
 * A block makes 128 slots by 128 rows of the output. In each step it turns 64 columns of its
 * weights into halves in shared memory and multiplies them on the matrix units, while the next
 * step's loads are in flight. Halves serve every type with one loop, and RDNA3 multiplies them as
 * fast as it does bytes. */
#include "kernels/gpu/halves.h"
#include "kernels/gpu/product.h"
#include "kernels/gpu/tile.h"

constexpr uint32_t STRIDE = MATMUL_STEP + TILE_PADDING;
/* Waves stand two by four, so half of them can rest when a block has few slots. */
constexpr uint32_t WAVE_SLOTS = 64, WAVE_ROWS = 32;
constexpr uint32_t WAVES_ACROSS = MATMUL_TILE / WAVE_ROWS;
/* A thread moves eight columns of so many slots in each step. */
constexpr uint32_t STEP_PIECES = MATMUL_STEP / 8;
constexpr uint32_t PASS_SLOTS = MATMUL_THREADS / STEP_PIECES;
constexpr uint32_t PASSES = MATMUL_TILE / PASS_SLOTS;

struct matmul_shared {
    union {
        struct {
            alignas(16) half inputs[MATMUL_TILE][STRIDE], weights[MATMUL_TILE][STRIDE];
        } step;
        alignas(16) float sums[WAVE_SLOTS][MATMUL_TILE + 4];
    };
    uint32_t slots[MATMUL_TILE];
    float scales[MATMUL_TILE];
};

struct wave_sums {
    tile_sum tiles[WAVE_SLOTS / TILE][WAVE_ROWS / TILE];
};

/* What one thread moves into shared memory. Where the block overhangs the matrix or the batch, it
 * repeats the last row or slot, whose results are then dropped. */
struct sources {
    const uint8_t *row;
    const uint16_t *inputs;
    uint32_t input_offsets[PASSES];
    uint32_t n_groups, n_slots;
};

template <tensor_type TYPE> struct stored_step {
    stored_weights<TYPE> weights;
    u32x4 inputs[PASSES];
};

template <tensor_type TYPE>
DEVICE stored_step<TYPE> fetch_step(const sources &from, uint32_t step) {
    uint32_t index = min(2 * step + thread_index() % 2, from.n_groups - 1);
    stored_step<TYPE> stored;

    stored.weights = fetch_weights<TYPE>(from.row, from.n_groups, index);
    UNROLL for (uint32_t i = 0; i < PASSES; i++) {
        stored.inputs[i] = load<u32x4>(from.inputs + (from.input_offsets[i] + step * MATMUL_STEP));
    }
    return stored;
}

template <tensor_type TYPE>
DEVICE void stage_step(const stored_step<TYPE> &stored, uint32_t step, matmul_shared &shared) {
    uint32_t t = thread_index();
    uint32_t column = t % 2 * GROUP_VALUES;
    half *weights = &shared.step.weights[t / 2][column];
    auto decoded = decode_weights(stored.weights, 2 * step + t % 2);

    UNROLL for (uint32_t i = 0; i < 4; i++) {
        store_at(weights, i, piece_halves(decoded, i));
    }
    UNROLL for (uint32_t i = 0; i < PASSES; i++) {
        store_at(shared.step.inputs[i * PASS_SLOTS + t / STEP_PIECES], t % STEP_PIECES,
                 stored.inputs[i]);
    }
}

DEVICE uint32_t wave_first_slot() {
    return wave_index() / WAVES_ACROSS * WAVE_SLOTS;
}

DEVICE uint32_t wave_first_row() {
    return wave_index() % WAVES_ACROSS * WAVE_ROWS;
}

DEVICE void multiply_step(const matmul_shared &shared, wave_sums &sums) {
    UNROLL for (uint32_t k = 0; k < MATMUL_STEP; k += TILE) {
        tile weights[WAVE_ROWS / TILE];

        UNROLL for (uint32_t j = 0; j < WAVE_ROWS / TILE; j++) {
            weights[j] =
                tile_load_right(&shared.step.weights[wave_first_row() + j * TILE][k], STRIDE);
        }
        UNROLL for (uint32_t i = 0; i < WAVE_SLOTS / TILE; i++) {
            tile inputs =
                tile_load_left(&shared.step.inputs[wave_first_slot() + i * TILE][k], STRIDE);

            UNROLL for (uint32_t j = 0; j < WAVE_ROWS / TILE; j++) {
                sums.tiles[i][j] = tile_multiply(sums.tiles[i][j], inputs, weights[j]);
            }
        }
    }
}

template <tensor_type TYPE>
DEVICE void multiply_block(const sources &from, matmul_shared &shared, wave_sums &sums) {
    if constexpr (TYPE != TENSOR_F32) {
        uint32_t n_steps = divide_up(from.n_groups, MATMUL_STEP / GROUP_VALUES);
        auto stored = fetch_step<TYPE>(from, 0);

        NO_UNROLL for (uint32_t step = 0; step < n_steps; step++) {
            stage_step<TYPE>(stored, step, shared);
            block_barrier(); /* the step is staged */
            stored = fetch_step<TYPE>(from, min(step + 1, n_steps - 1));
            if (wave_first_slot() < from.n_slots)
                multiply_step(shared, sums);
            block_barrier(); /* the step is used up */
        }
    }
}

DEVICE void stage_sums(const wave_sums &sums, matmul_shared &shared) {
    UNROLL for (uint32_t i = 0; i < WAVE_SLOTS / TILE; i++) {
        UNROLL for (uint32_t j = 0; j < WAVE_ROWS / TILE; j++) {
            UNROLL for (uint32_t e = 0; e < 8; e++) {
                shared.sums[i * TILE + tile_row(tile_lane_row(e))]
                           [wave_first_row() + j * TILE + tile_column(e)] = sums.tiles[i][j][e];
            }
        }
    }
}

/* Writes the staged sums: a wave takes a slot at a time, and a lane four of its rows. */
DEVICE void write_sums(const products &all, const product &p, uint32_t expert, uint32_t first_row,
                       uint32_t first, uint32_t n_slots, const matmul_shared &shared) {
    constexpr uint32_t WAVES = MATMUL_THREADS / WAVE_SIZE, AT_ONCE = 4;
    uint32_t row = first_row + lane_index() * 4;
    bool paired = all.finish == FINISH_GATE_PAIR;
    if (row >= min(p.rows, first_row + MATMUL_BLOCK_ROWS(paired)))
        return;

    f32x4 bias = load_bias(p.bias, expert * p.rows + row);
    f32x4 up_bias = load_bias(p.up_bias, expert * p.rows + row);
    NO_UNROLL for (uint32_t s = wave_index(); s < WAVE_SLOTS; s += AT_ONCE * WAVES) {
        float *out[AT_ONCE];
        f32x4 previous[AT_ONCE] = {};

        UNROLL for (uint32_t i = 0; i < AT_ONCE; i++) {
            uint32_t index = first + s + i * WAVES;

            out[i] = p.out + static_cast<uint64_t>(shared.slots[index]) * p.rows + row;
            if (index < n_slots && finish_reads_output(all.finish))
                previous[i] = load<f32x4>(out[i]);
        }
        UNROLL for (uint32_t i = 0; i < AT_ONCE; i++) {
            uint32_t index = first + s + i * WAVES;
            const float *sums = shared.sums[s + i * WAVES];
            f32x4 values = load_at<f32x4>(sums, lane_index()) * shared.scales[index] + bias;

            if (paired) {
                previous[i] = values;
                values =
                    load_at<f32x4>(sums + MATMUL_TILE / 2, lane_index()) * shared.scales[index] +
                    up_bias;
            }
            UNROLL for (uint32_t e = 0; e < 4; e++) {
                values[e] = finish_value(all, values[e], previous[i][e]);
            }
            if (index < n_slots)
                store(out[i], values);
        }
    }
}

KERNEL(MATMUL_THREADS, 2) matmul(const matmul_arguments a) {
    __shared__ matmul_shared shared;
    const product &p = product_of_block(a.products, block_y());
    const slot_run run = run_of_block(a, MATMUL_TILE);
    uint32_t t = thread_index(), expert = run.expert;
    uint32_t block_rows = MATMUL_BLOCK_ROWS(a.products.finish == FINISH_GATE_PAIR);
    uint32_t first_row = (block_y() - p.first_block) * block_rows;
    if (run.count == 0)
        return;

    if (t < MATMUL_TILE) {
        uint32_t slot = slot_of_run(a, run, t);

        shared.slots[t] = slot;
        shared.scales[t] = a.input.scales[input_of_slot(a, slot)];
    }
    block_barrier(); /* the slots are listed */

    /* Two threads take a row of weights. A paired block has rows to spare for `up`. */
    sources from;
    const uint8_t *gate = p.weights, *up = p.up;
    uint32_t row = min(first_row + t / 2 % block_rows, p.rows - 1);
    from.row = (t / 2 < block_rows ? gate : up) + expert * p.expert_bytes +
               static_cast<uint64_t>(row) * p.row_bytes;
    from.inputs = a.input.values;
    from.n_groups = divide_up(a.columns, GROUP_VALUES);
    from.n_slots = run.count;
    UNROLL for (uint32_t i = 0; i < PASSES; i++) {
        uint32_t input = input_of_slot(a, shared.slots[i * PASS_SLOTS + t / STEP_PIECES]);
        from.input_offsets[i] = input * a.input.stride + t % STEP_PIECES * 8;
    }

    wave_sums sums = {};
    WITH_TYPE(p.type, multiply_block, from, shared, sums)

    /* Through shared memory, since no GPU's tiles lie in the lanes as the output wants them. */
    NO_UNROLL for (uint32_t first = 0; first < from.n_slots; first += WAVE_SLOTS) {
        if (wave_first_slot() == first)
            stage_sums(sums, shared);
        block_barrier(); /* the sums are staged */
        write_sums(a.products, p, expert, first_row, first, from.n_slots, shared);
        block_barrier(); /* the sums are written */
    }
}
