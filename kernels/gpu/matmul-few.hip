/* Matrices times up to 32 vectors: a step of several sequences, a check of drafts, or one expert's
 * share of a prompt. It reads each weight once.
 *
 * Too few slots use a weight to repay a trip through shared memory. So each lane turns its own
 * groups into halves and hands them straight to the matrix units, and no wave waits for another
 * until the end. A wave takes 32 rows. Where that would leave processors idle, several waves take
 * the same rows and divide the columns among themselves. */
#include "kernels/gpu/halves.h"
#include "kernels/gpu/product.h"
#include "kernels/gpu/tile.h"

constexpr uint32_t ROW_TILES = FEW_WAVE_ROWS(false) / TILE;

template <uint32_t SLOT_TILES> struct wave_sums {
    tile_sum tiles[ROW_TILES][SLOT_TILES];
};

template <uint32_t SLOT_TILES> struct few_shared {
    alignas(16) float sums[FEW_WAVES][SLOT_TILES * TILE][ROW_TILES * TILE + 4];
};

/* What one lane reads. Past the end of the matrix or of the run, it repeats the last row or slot,
 * whose results are then dropped. */
struct sources {
    near_row rows[ROW_TILES][TILE_LANE_ROWS];
    const uint8_t *inputs;
    uint32_t input_offsets[FEW_SLOTS / TILE][TILE_LANE_ROWS];
    uint32_t n_groups;
    uint32_t column_wave, column_waves; /* the wave takes one in every so many rounds */
};

DEVICE f16x16 join_pieces(f16x8 low, f16x8 high) {
    f16x16 both;

    both.lo = low;
    both.hi = high;
    return both;
}

/* In a *round* a lane takes two neighbouring groups of each of its rows. The load of the first
 * then brings whole lines into the cache, where the second is found. */
DEVICE uint32_t group_of(uint32_t round, uint32_t second) {
    return (round * TILE_ROW_LANES + tile_row_lane()) * 2 + second;
}

/* One group of each of a lane's rows. */
template <tensor_type TYPE> struct stored_rows {
    stored_weights<TYPE> groups[ROW_TILES][TILE_LANE_ROWS];
};

/* Past the end of a row the inputs are zeros, so any of its groups will do. */
template <tensor_type TYPE>
DEVICE stored_rows<TYPE> fetch_rows(const sources &from, uint32_t index) {
    stored_rows<TYPE> rows;

    UNROLL for (uint32_t i = 0; i < ROW_TILES * TILE_LANE_ROWS; i++) {
        rows.groups[i % ROW_TILES][i / ROW_TILES] = fetch_weights<TYPE>(
            from.rows[i % ROW_TILES][i / ROW_TILES], from.n_groups, min(index, from.n_groups - 1));
    }
    return rows;
}

/* Half h of a group. */
DEVICE strip fetch_inputs(const sources &from, uint32_t slot_tile, uint32_t index, uint32_t h) {
    strip inputs;

    UNROLL for (uint32_t r = 0; r < TILE_LANE_ROWS; r++) {
        const uint8_t *pieces =
            from.inputs + (from.input_offsets[slot_tile][r] + 16 * interleaved_piece(index, 0));

        inputs.rows[r] = join_pieces(load_at<f16x8>(pieces, interleaved_piece(0, 2 * h)),
                                     load_at<f16x8>(pieces, interleaved_piece(0, 2 * h + 1)));
    }
    return inputs;
}

template <tensor_type TYPE, uint32_t SLOT_TILES>
DEVICE void multiply_group(const sources &from, const stored_rows<TYPE> &rows, uint32_t index,
                           wave_sums<SLOT_TILES> &sums) {
    UNROLL for (uint32_t h = 0; h < 2; h++) {
        strip inputs[SLOT_TILES];

        UNROLL for (uint32_t s = 0; s < SLOT_TILES; s++) {
            inputs[s] = fetch_inputs(from, s, index, h);
        }
        UNROLL for (uint32_t t = 0; t < ROW_TILES; t++) {
            strip weights;

            UNROLL for (uint32_t r = 0; r < TILE_LANE_ROWS; r++) {
                auto decoded = decode_weights(rows.groups[t][r], index);

                weights.rows[r] =
                    join_pieces(piece_halves(decoded, 2 * h), piece_halves(decoded, 2 * h + 1));
            }
            UNROLL for (uint32_t s = 0; s < SLOT_TILES; s++) {
                sums.tiles[t][s] = tile_multiply_strips(sums.tiles[t][s], weights, inputs[s]);
            }
        }
    }
}

/* Other waves cover the wait for memory. */
template <tensor_type TYPE, uint32_t SLOT_TILES>
DEVICE void multiply_in_turn(const sources &from, uint32_t n_rounds, wave_sums<SLOT_TILES> &sums) {
    NO_UNROLL for (uint32_t round = from.column_wave, second = 0; round < n_rounds; second ^= 1) {
        uint32_t index = group_of(round, second);

        multiply_group<TYPE>(from, fetch_rows<TYPE>(from, index), index, sums);
        round += second * from.column_waves;
    }
}

/* While a wave multiplies one group, the loads of the next are in flight. */
template <tensor_type TYPE>
DEVICE void multiply_overlapped(const sources &from, uint32_t n_rounds, wave_sums<1> &sums) {
    auto first = fetch_rows<TYPE>(from, group_of(from.column_wave, 0));

    NO_UNROLL for (uint32_t round = from.column_wave; round < n_rounds;
                   round += from.column_waves) {
        auto second = fetch_rows<TYPE>(from, group_of(round, 1));
        uint32_t next = round + from.column_waves;

        multiply_group<TYPE>(from, first, group_of(round, 0), sums);
        first = fetch_rows<TYPE>(from, group_of(next < n_rounds ? next : round, 0));
        multiply_group<TYPE>(from, second, group_of(round, 1), sums);
    }
}

/* With 32 slots there are no registers to spare for a second group. It also doubles a type's code,
 * so only the two commonest types have it. */
template <tensor_type TYPE, uint32_t SLOT_TILES>
DEVICE void multiply_rows(const sources &from, wave_sums<SLOT_TILES> &sums) {
    uint32_t n_rounds = divide_up(from.n_groups, 2 * TILE_ROW_LANES);

    if constexpr (SLOT_TILES == 1 && (TYPE == TENSOR_Q4_K || TYPE == TENSOR_Q6_K))
        multiply_overlapped<TYPE>(from, n_rounds, sums);
    else if constexpr (TYPE != TENSOR_F32)
        multiply_in_turn<TYPE>(from, n_rounds, sums);
}

template <uint32_t SLOT_TILES>
DEVICE void stage_sums(const wave_sums<SLOT_TILES> &sums, few_shared<SLOT_TILES> &shared) {
    UNROLL for (uint32_t s = 0; s < SLOT_TILES; s++) {
        UNROLL for (uint32_t i = 0; i < ROW_TILES * 8; i++) {
            uint32_t t = i / 8, e = i % 8;

            shared.sums[wave_index()][s * TILE + tile_column(e)]
                       [t * TILE + tile_row(tile_lane_row(e))] = sums.tiles[t][s][e];
        }
    }
}

/* Four rows of one slot, summed over the waves that shared them. */
template <uint32_t SLOT_TILES>
DEVICE f32x4 total_of(const few_shared<SLOT_TILES> &shared, uint32_t first_wave, uint32_t n_waves,
                      uint32_t slot, uint32_t row) {
    f32x4 total = 0;

    NO_UNROLL for (uint32_t w = first_wave; w < first_wave + n_waves; w++) {
        total += load<f32x4>(&shared.sums[w][slot][row]);
    }
    return total;
}

template <uint32_t SLOT_TILES>
DEVICE void multiply_run(const matmul_arguments &a, few_shared<SLOT_TILES> &shared) {
    const product &p = product_of_block(a.products, block_y());
    const slot_run run = run_of_block(a, SLOT_TILES * TILE);
    if (run.count == 0)
        return;

    bool paired = a.products.finish == FINISH_GATE_PAIR;
    uint32_t wave = uniform(wave_index()), shift = __builtin_ctz(a.column_waves);
    uint32_t wave_rows = FEW_WAVE_ROWS(paired);
    uint32_t block_row = (block_y() - p.first_block) * (FEW_WAVES >> shift) * wave_rows;
    uint32_t wave_row = block_row + (wave >> shift) * wave_rows;
    const uint8_t *gate = p.weights, *up = p.up;
    uint64_t block_offset =
        run.expert * p.expert_bytes + static_cast<uint64_t>(block_row) * p.row_bytes;
    sources from;

    UNROLL for (uint32_t r = 0; r < TILE_LANE_ROWS; r++) {
        UNROLL for (uint32_t t = 0; t < ROW_TILES; t++) {
            uint32_t row = min(wave_row + (paired ? 0 : t * TILE) + tile_row(r), p.rows - 1);

            from.rows[t][r] = {(paired && t == 1 ? up : gate) + block_offset,
                               (row - block_row) * p.row_bytes};
        }
        UNROLL for (uint32_t s = 0; s < SLOT_TILES; s++) {
            uint32_t slot = slot_of_run(a, run, s * TILE + tile_row(r));

            from.input_offsets[s][r] =
                16 * interleaved_row(a.input, slot / a.products.slots_per_input);
        }
    }
    from.inputs = reinterpret_cast<const uint8_t *>(a.input.values);
    from.n_groups = divide_up(a.columns, GROUP_VALUES);
    from.column_wave = wave & (a.column_waves - 1);
    from.column_waves = a.column_waves;

    wave_sums<SLOT_TILES> sums = {};
    if (wave_row < p.rows) {
        WITH_TYPE(p.type, multiply_rows, from, sums)
    }

    /* Eight threads finish each slot. */
    uint32_t index = thread_index() / 8, quad = thread_index() % 8 * 4;
    uint32_t slot = slot_of_run(a, run, index);
    float scale = a.input.scales[slot / a.products.slots_per_input];

    stage_sums(sums, shared);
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

KERNEL(FEW_THREADS, 2) matmul_few_16(const matmul_arguments a) {
    __shared__ few_shared<1> shared;

    multiply_run(a, shared);
}

KERNEL(FEW_THREADS, 2) matmul_few_32(const matmul_arguments a) {
    __shared__ few_shared<2> shared;

    multiply_run(a, shared);
}
