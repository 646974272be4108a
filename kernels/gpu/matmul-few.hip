/* Matrices times up to 32 vectors: a step of several sequences, a check of drafts, or one expert's
 * share of a prompt. It reads each weight once, and is bound by that.
 *
 * Too few slots use a weight to repay a trip through shared memory. So each lane turns its own
 * groups into halves and hands them straight to the matrix units, and no wave waits for another
 * until the end. A wave takes 32 rows. Where that would leave processors idle, several waves take
 * the same rows and divide the columns among themselves. */
#include "kernels/gpu/halves.h"
#include "kernels/gpu/product.h"
#include "kernels/gpu/tile.h"

constexpr uint32_t ROW_TILES = FEW_WAVE_ROWS(false) / TILE, SLOT_TILES = FEW_SLOTS / TILE;
constexpr uint32_t STEP_GROUPS = FEW_STEP / GROUP_VALUES;

struct wave_sums {
    tile_sum tiles[ROW_TILES][SLOT_TILES];
};

struct few_shared {
    alignas(16) float sums[FEW_WAVES][FEW_SLOTS][ROW_TILES * TILE + 4];
};

/* What one lane reads. Past the end of the matrix or of the run, it repeats the last row or slot,
 * whose results are then dropped. */
struct sources {
    const uint8_t *rows[ROW_TILES][TILE_LANE_ROWS];
    const uint16_t *inputs;
    uint32_t input_offsets[SLOT_TILES][TILE_LANE_ROWS];
    uint32_t n_groups, n_slots;
    uint32_t first_group, stride_groups; /* of the wave's steps */
};

DEVICE f16x16 join_pieces(f16x8 low, f16x8 high) {
    f16x16 both;

    both.lo = low;
    both.hi = high;
    return both;
}

/* Half h of the group, from rows that are interleaved. */
DEVICE strip load_inputs(const sources &from, uint32_t slot_tile, uint32_t index, uint32_t h) {
    uint32_t column = index / STEP_GROUPS * FEW_STEP + index % STEP_GROUPS * 8;
    strip inputs;

    UNROLL for (uint32_t r = 0; r < TILE_LANE_ROWS; r++) {
        const uint16_t *pieces = from.inputs + (from.input_offsets[slot_tile][r] + column);

        inputs.rows[r] = join_pieces(load_at<f16x8>(pieces, 2 * h * STEP_GROUPS),
                                     load_at<f16x8>(pieces, (2 * h + 1) * STEP_GROUPS));
    }
    return inputs;
}

/* Past the end of a row the inputs are zeros, so any of its groups will do. */
template <tensor_type TYPE>
DEVICE void multiply_group(const sources &from, uint32_t index, wave_sums &sums) {
    uint32_t inside = min(index, from.n_groups - 1);
    stored_weights<TYPE> stored[ROW_TILES][TILE_LANE_ROWS];

    UNROLL for (uint32_t i = 0; i < ROW_TILES * TILE_LANE_ROWS; i++) {
        stored[i % ROW_TILES][i / ROW_TILES] = fetch_weights<TYPE, load_passing>(
            from.rows[i % ROW_TILES][i / ROW_TILES], from.n_groups, inside);
    }
    UNROLL for (uint32_t h = 0; h < 2; h++) {
        strip inputs = load_inputs(from, 0, index, h), weights[ROW_TILES];

        UNROLL for (uint32_t t = 0; t < ROW_TILES; t++) {
            UNROLL for (uint32_t r = 0; r < TILE_LANE_ROWS; r++) {
                auto decoded = decode_weights(stored[t][r], inside);

                weights[t].rows[r] =
                    join_pieces(piece_halves(decoded, 2 * h), piece_halves(decoded, 2 * h + 1));
            }
            sums.tiles[t][0] = tile_multiply_strips(sums.tiles[t][0], weights[t], inputs);
        }
        if (from.n_slots <= TILE)
            continue;

        inputs = load_inputs(from, 1, index, h);
        UNROLL for (uint32_t t = 0; t < ROW_TILES; t++) {
            sums.tiles[t][1] = tile_multiply_strips(sums.tiles[t][1], weights[t], inputs);
        }
    }
}

template <tensor_type TYPE> DEVICE void prefetch_step(const sources &from, uint32_t first) {
    uint32_t index = min(first + tile_row_lane(), from.n_groups - 1);

    if (first >= from.n_groups)
        return;
    UNROLL for (uint32_t i = 0; i < ROW_TILES * TILE_LANE_ROWS; i++) {
        prefetch_weights<TYPE>(from.rows[i % ROW_TILES][i / ROW_TILES], from.n_groups, index);
    }
}

template <tensor_type TYPE> DEVICE void multiply_rows(const sources &from, wave_sums &sums) {
    if constexpr (TYPE != TENSOR_F32) {
        NO_UNROLL for (uint32_t first = from.first_group; first < from.n_groups;
                       first += from.stride_groups) {
            prefetch_step<TYPE>(from, first + from.stride_groups);
            NO_UNROLL for (uint32_t g = 0; g < STEP_GROUPS; g += TILE_ROW_LANES) {
                multiply_group<TYPE>(from, first + g + tile_row_lane(), sums);
            }
        }
    }
}

DEVICE void stage_sums(const wave_sums &sums, uint32_t n_slots, few_shared &shared) {
    UNROLL for (uint32_t s = 0; s < SLOT_TILES; s++) {
        if (s * TILE >= n_slots)
            break;
        UNROLL for (uint32_t i = 0; i < ROW_TILES * 8; i++) {
            uint32_t t = i / 8, e = i % 8;

            shared.sums[wave_index()][s * TILE + tile_column(e)]
                       [t * TILE + tile_row(tile_lane_row(e))] = sums.tiles[t][s][e];
        }
    }
}

/* Four rows of one slot, summed over the waves that shared them. */
DEVICE f32x4 total_of(const few_shared &shared, uint32_t first_wave, uint32_t n_waves,
                      uint32_t slot, uint32_t row) {
    f32x4 total = 0;

    NO_UNROLL for (uint32_t w = first_wave; w < first_wave + n_waves; w++) {
        total += load<f32x4>(&shared.sums[w][slot][row]);
    }
    return total;
}

KERNEL(FEW_THREADS, 2) matmul_few(const matmul_arguments a) {
    __shared__ few_shared shared;
    const product &p = product_of_block(a.products, block_y());
    const slot_run run = run_of_block(a, FEW_SLOTS);
    if (run.count == 0)
        return;

    bool paired = a.products.finish == FINISH_GATE_PAIR;
    uint32_t wave = uniform(wave_index()), shift = __builtin_ctz(a.column_waves);
    uint32_t wave_rows = FEW_WAVE_ROWS(paired);
    uint32_t block_row = (block_y() - p.first_block) * (FEW_WAVES >> shift) * wave_rows;
    uint32_t wave_row = block_row + (wave >> shift) * wave_rows;
    const uint8_t *gate = p.weights, *up = p.up;
    sources from;

    UNROLL for (uint32_t r = 0; r < TILE_LANE_ROWS; r++) {
        UNROLL for (uint32_t t = 0; t < ROW_TILES; t++) {
            uint32_t row = min(wave_row + (paired ? 0 : t * TILE) + tile_row(r), p.rows - 1);

            from.rows[t][r] = (paired && t == 1 ? up : gate) + run.expert * p.expert_bytes +
                              static_cast<uint64_t>(row) * p.row_bytes;
        }
        UNROLL for (uint32_t s = 0; s < SLOT_TILES; s++) {
            uint32_t slot = slot_of_run(a, run, s * TILE + tile_row(r));

            from.input_offsets[s][r] = slot / a.products.slots_per_input * a.input.stride;
        }
    }
    from.inputs = a.input.values;
    from.n_groups = divide_up(a.columns, GROUP_VALUES);
    from.n_slots = run.count;
    from.first_group = (wave & (a.column_waves - 1)) * STEP_GROUPS;
    from.stride_groups = a.column_waves * STEP_GROUPS;

    /* At the end, eight threads finish each slot. What they need for that is loaded now. */
    uint32_t index = thread_index() / 8, quad = thread_index() % 8 * 4;
    uint32_t slot = slot_of_run(a, run, index);
    float scale = a.input.scales[slot / a.products.slots_per_input];

    wave_sums sums = {};
    if (wave_row < p.rows) {
        WITH_TYPE(p.type, multiply_rows, from, sums)
    }
    stage_sums(sums, run.count, shared);
    block_barrier(); /* the sums are staged */
    if (index >= run.count || quad >= wave_rows)
        return;

    NO_UNROLL for (uint32_t w = 0, row = block_row + quad; w < FEW_WAVES && row < p.rows;
                   w += a.column_waves, row += wave_rows) {
        float *out = p.out + static_cast<uint64_t>(slot) * p.rows + row;
        f32x4 previous = finish_reads_output(a.products.finish) ? load<f32x4>(out) : 0;
        f32x4 values = total_of(shared, w, a.column_waves, index, quad) * scale +
                       load_bias(p.bias, run.expert * p.rows + row);

        if (paired) {
            previous = values;
            values = total_of(shared, w, a.column_waves, index, TILE + quad) * scale +
                     load_bias(p.up_bias, run.expert * p.rows + row);
        }
        UNROLL for (uint32_t e = 0; e < 4; e++) {
            values[e] = finish_value(a.products, values[e], previous[e]);
        }
        store(out, values);
    }
}
