/* Matrices times up to 32 vectors: a step of several sequences, a check of drafts, or one expert's
 * share of a prompt. It reads each weight once.
 *
 * Too few slots use a weight to repay a trip through shared memory. So each lane turns its own
 * groups into halves and hands them straight to the matrix units. A *team* of waves takes two tiles
 * of rows in each *pass*, and its waves divide the columns among themselves in *rounds*. A wave
 * that has only one round keeps its inputs in registers from pass to pass. */
#include "kernels/gpu/product.h"
#include "kernels/gpu/relative-halves.h"
#include "kernels/gpu/tile.h"

constexpr uint32_t ROW_TILES = FEW_PASS_ROWS(false) / TILE;
static_assert(ROW_TILES == 2, "a wave multiplies one tile while it fetches the other");
constexpr uint32_t TOUCHING_WAVES = 8;

template <uint32_t SLOTS> struct few_shared {
    /* Where a second buffer fits, it saves a barrier in each pass. */
    static constexpr uint32_t BUFFERS = SLOTS == 8 ? 2 : 1;

    alignas(16) float sums[BUFFERS][FEW_WAVES(SLOTS)][SLOTS][ROW_TILES * TILE + 4];
    uint32_t slots[SLOTS];
    float scales[SLOTS];
};

/* One thread's part in a block. Rows are counted from the block's first. The arguments are copies,
 * for the reason that matvec.hip gives. The kernel for the COMMON types alone takes its weights
 * from relative-halves.h, for which the others have too few registers. */
template <uint32_t SLOTS, bool COMMON> struct few_block {
    static constexpr uint32_t WAVES = FEW_WAVES(SLOTS), SLOT_TILES = (SLOTS + TILE - 1) / TILE;

    /* How many groups of each of its rows a lane takes in a round. Two of the types with four to
     * six bits fit the registers, and keep enough bytes in flight. */
    template <tensor_type TYPE>
    static constexpr uint32_t GROUPS =
        PLANE_BYTES<TYPE>[PLANE_VALUES] == 16 && TYPE != TENSOR_Q8_0 ? 2 : 1;

    template <tensor_type TYPE, typename Form = stored_weights<TYPE>> struct round_weights {
        Form groups[GROUPS<TYPE>][TILE_LANE_ROWS];
    };

    template <tensor_type TYPE> struct round_inputs {
        strip halves[GROUPS<TYPE>][2][SLOT_TILES];
    };

    const matmul_arguments a;
    const product p;
    few_shared<SLOTS> &shared;
    slot_run run;
    bool paired{};
    uint32_t first_row{}, n_rows{}, row_bytes{}, n_groups{};
    uint32_t team_row{}, column_wave{}; /* the team's first row, and the wave's place in the team */
    const uint8_t *first_matrix{}, *second_matrix{};
    u32x4 input_offsets{}; /* for each tile of slots, those of the lane's one or two rows */

    template <tensor_type TYPE> DEVICE static uint32_t group_of(uint32_t round, uint32_t g) {
        return round * (GROUPS<TYPE> * TILE_ROW_LANES) + (g * TILE_ROW_LANES + tile_row_lane());
    }

    DEVICE uint32_t tile_start(uint32_t pass_row, uint32_t t) const {
        return pass_row + team_row + (paired ? 0 : t * TILE);
    }

    /* A lane's groups of a row lie in one superblock, whose entries only the first one holds. */
    template <tensor_type TYPE>
    DEVICE static void set_superblock(stored_weights<TYPE> &stored, stored_weights<TYPE> from) {
        stored.shared = from.shared;
        stored.scale = from.scale;
    }

    /* Past the block's rows this repeats the last, whose results are then dropped. Past the end of
     * a row the inputs are zeros, so any of its groups will do. */
    template <tensor_type TYPE>
    DEVICE round_weights<TYPE> fetch_tile(uint32_t pass_row, uint32_t t, uint32_t round) const {
        round_weights<TYPE> weights;

        UNROLL for (uint32_t r = 0; r < TILE_LANE_ROWS; r++) {
            uint64_t place = min(tile_start(pass_row, t) + tile_row(r), n_rows - 1);
            const uint8_t *row = (t ? second_matrix : first_matrix) + place * row_bytes;

            UNROLL for (uint32_t g = 0; g < GROUPS<TYPE>; g++) {
                uint32_t index = group_of<TYPE>(round, g);

                weights.groups[g][r] = fetch_weights<TYPE, true>(
                    row, n_groups, HAS_SUPERBLOCKS<TYPE> ? index : min(index, n_groups - 1));
                if constexpr (GROUPS<TYPE> > 1) {
                    if (g > 0)
                        set_superblock(weights.groups[g][r], {});
                    /* AMD's compiler would merge the groups' loads, then wait to split them. */
                    keep_order();
                }
            }
        }
        return weights;
    }

    template <tensor_type TYPE> DEVICE round_inputs<TYPE> fetch_inputs(uint32_t round) const {
        round_inputs<TYPE> inputs;

        UNROLL for (uint32_t i = 0; i < GROUPS<TYPE> * SLOT_TILES * TILE_LANE_ROWS; i++) {
            uint32_t g = i % GROUPS<TYPE>, s = i / GROUPS<TYPE> % SLOT_TILES;
            uint32_t r = i / GROUPS<TYPE> / SLOT_TILES;
            const uint8_t *pieces =
                reinterpret_cast<const uint8_t *>(a.input.values) +
                (input_offsets[2 * s + r] + 16 * interleaved_piece(group_of<TYPE>(round, g), 0));

            UNROLL for (uint32_t h = 0; h < 2; h++) {
                inputs.halves[g][h][s].rows[r] =
                    join(load_at<u32x4>(pieces, interleaved_piece(0, 2 * h)),
                         load_at<u32x4>(pieces, interleaved_piece(0, 2 * h + 1)));
            }
        }
        return inputs;
    }

    /* Looking points up takes loads, which must not queue behind the next fetch. */
    template <tensor_type TYPE>
    DEVICE static auto look_up_points(const round_weights<TYPE> &stored, uint32_t round) {
        if constexpr (HAS_POINTS(TYPE)) {
            round_weights<TYPE, group> decoded;

            UNROLL for (uint32_t r = 0; r < TILE_LANE_ROWS; r++) {
                decoded.groups[0][r] =
                    decode_weights(stored.groups[0][r], group_of<TYPE>(round, 0));
            }
            return decoded;
        } else {
            return stored;
        }
    }

    template <typename Form> DEVICE static auto decode(const Form &weights, uint32_t index) {
        if constexpr (COMMON)
            return decode_relative(weights, index);
        else
            return decode_weights(weights, index);
    }

    template <tensor_type TYPE, typename Form>
    DEVICE static void add_products(const round_weights<TYPE, Form> &stored,
                                    const round_inputs<TYPE> &inputs, uint32_t round,
                                    tile_sum (&sums)[SLOT_TILES]) {
        UNROLL for (uint32_t i = 0; i < GROUPS<TYPE> * 2; i++) {
            uint32_t g = i / 2, h = i % 2;
            strip weights;

            UNROLL for (uint32_t r = 0; r < TILE_LANE_ROWS; r++) {
                Form own = stored.groups[g][r];
                if constexpr (GROUPS<TYPE> > 1)
                    set_superblock(own, stored.groups[0][r]);
                auto decoded = decode(own, group_of<TYPE>(round, g));

                weights.rows[r] =
                    join(piece_halves(decoded, 2 * h), piece_halves(decoded, 2 * h + 1));
            }
            UNROLL for (uint32_t s = 0; s < SLOT_TILES; s++) {
                sums[s] = tile_multiply_strips(sums[s], weights, inputs.halves[g][h][s]);
            }
        }
    }

    template <tensor_type TYPE, typename Form>
    DEVICE static void multiply_tile(const round_weights<TYPE, Form> &stored,
                                     const round_inputs<TYPE> &inputs, uint32_t round,
                                     tile_sum (&sums)[SLOT_TILES]) {
        if constexpr (COMMON) {
            tile_sum relative[SLOT_TILES] = {};

            add_products(stored, inputs, round, relative);
            UNROLL for (uint32_t i = 0; i < SLOT_TILES * 8; i++) {
                uint32_t s = i / 8, e = i % 8;

                sums[s][e] += relative[s][e] * superblock_unit(stored.groups[0][tile_lane_row(e)]);
            }
        } else {
            add_products(stored, inputs, round, sums);
        }
    }

    /* With eight slots, half of each product is never stored. Where that half takes instructions
     * of its own, the compiler drops them. */
    DEVICE void stage_sums(const tile_sum (&sums)[ROW_TILES][SLOT_TILES], uint32_t buffer) {
        UNROLL for (uint32_t i = 0; i < SLOT_TILES * ROW_TILES * 8; i++) {
            uint32_t e = i % 8, t = i / 8 % ROW_TILES, s = i / 8 / ROW_TILES;
            uint32_t index = s * TILE + tile_column(e);

            if (index < SLOTS)
                shared.sums[buffer][wave_index()][index][t * TILE + tile_row(tile_lane_row(e))] =
                    sums[t][s][e];
        }
    }

    /* To finish a pass, a thread takes OWN rows of a slot, so a wave takes OWN slots of a team.
     * With a pair, half of the threads have the rows of `up`, and those store the results. */
    static constexpr uint32_t OWN = SLOTS == 8 ? 1 : 4, SLOT_LANES = ROW_TILES * TILE / OWN;
    using own_values = vector<float, OWN>;

    DEVICE own_values sum_team(const float *first) const {
        constexpr uint32_t APART = sizeof(shared.sums[0][0]) / sizeof(own_values);
        own_values sum = 0;

        /* Long matrices mostly have one team, and all its waves wait for this sum. */
        if (SLOTS == 8 && a.team_waves.value == WAVES) {
            UNROLL for (uint32_t w = 0; w < WAVES; w++) {
                sum += load_at<own_values>(first, w * APART);
            }
            return sum;
        }
        _Pragma("unroll 4") for (uint32_t w = 0; w < a.team_waves.value; w++) {
            sum += load_at<own_values>(first, w * APART);
        }
        return sum;
    }

    DEVICE void finish_rows(uint32_t pass_row, uint32_t buffer, uint32_t item) const {
        uint32_t team = item / SLOTS, index = item % SLOTS + lane_index() / SLOT_LANES;
        /* The loop around this has no registers to spare for what follows from the lane. */
        uint32_t own = afresh(lane_index()) % SLOT_LANES * OWN, team_rows = FEW_PASS_ROWS(paired);
        uint32_t row = pass_row + team * team_rows + (own & (team_rows - 1));
        uint32_t place = first_row + min(row, n_rows - OWN);
        bool second = paired && own >= TILE;
        const float *bias = second ? p.up_bias : p.bias;
        float *out = p.out + static_cast<uint64_t>(shared.slots[index]) * p.rows + place;
        own_values sum = sum_team(&shared.sums[buffer][team * a.team_waves.value][index][own]) *
                         shared.scales[index];
        own_values previous = 0;

        /* Waiting for these loads also waits for the next weights, so it stays in the branch. */
        if (p.bias || p.up_bias || finish_reads_output(a.products.finish)) {
            previous = finish_reads_output(a.products.finish) ? load<own_values>(out) : 0;
            sum += bias ? load<own_values>(bias + (run.expert * p.rows + place)) : 0;
            await_fetch(sum + previous);
        }
        UNROLL for (uint32_t e = 0; e < OWN; e++) {
            float gate = shuffle_xor<float>(sum[e], SLOT_LANES / 2);

            sum[e] = finish_value(a.products, sum[e], paired ? gate : previous[e]);
        }
        if (row < n_rows && index < run.count && second == paired)
            store(out, sum);
    }

    /* The last waves do this, as they have the fewest rounds. */
    DEVICE void finish_pass(uint32_t pass_row, uint32_t buffer) const {
        block_barrier(); /* the sums are staged */
        NO_UNROLL for (uint32_t item = (WAVES - 1 - uniform(wave_index())) * OWN;
                       item < a.n_teams * SLOTS; item += WAVES * OWN) {
            if (item % SLOTS < run.count)
                finish_rows(pass_row, buffer, item);
        }
    }

    /* What a wave has fetched or is fetching. */
    template <tensor_type TYPE> struct operands {
        round_weights<TYPE> first, second;
        round_inputs<TYPE> inputs;
    };

    /* The wave takes the two tiles in turn, and the next one's loads are in flight meanwhile. Each
     * step is a branch of its own, which keeps NVIDIA's assembler from moving the loads to the end.
     */
    template <tensor_type TYPE>
    DEVICE void multiply_round(operands<TYPE> &held, uint32_t row, uint32_t round,
                               uint32_t next_row, uint32_t next_round,
                               tile_sum (&sums)[ROW_TILES][SLOT_TILES]) const {
        auto weights = look_up_points(held.first, round);

        await_fetch(weights);
        await_fetch(held.inputs);
        if (tile_start(row, 1) < n_rows)
            held.second = fetch_tile<TYPE>(row, 1, round);
        if (tile_start(row, 0) < n_rows)
            multiply_tile(weights, held.inputs, round, sums[0]);

        weights = look_up_points(held.second, round);
        await_fetch(weights);
        if (tile_start(next_row, 0) < n_rows)
            held.first = fetch_tile<TYPE>(next_row, 0, next_round);
        if (tile_start(row, 1) < n_rows)
            multiply_tile(weights, held.inputs, round, sums[1]);
        if (next_round != round)
            held.inputs = fetch_inputs<TYPE>(next_round);
    }

    template <tensor_type TYPE> DEVICE void multiply_rows() {
        uint32_t n_rounds = divide_up(n_groups, GROUPS<TYPE> * TILE_ROW_LANES);
        uint32_t pass_rows = a.n_teams * FEW_PASS_ROWS(paired), stride = a.team_waves.value;
        uint32_t first_round = min(column_wave, n_rounds - 1);
        operands<TYPE> held = {{}, {}, fetch_inputs<TYPE>(first_round)};

        /* The inputs go first, while the touched weights are on their way. */
        keep_load_order();
        held.first = fetch_tile<TYPE>(0, 0, first_round);
        keep_order();
        NO_UNROLL for (uint32_t row = 0, pass = 0; row < n_rows; row += pass_rows, pass++) {
            tile_sum sums[ROW_TILES][SLOT_TILES] = {};
            uint32_t round = row + team_row < n_rows ? column_wave : n_rounds;

            NO_UNROLL for (; round < n_rounds; round += stride) {
                bool last = round + stride >= n_rounds;

                multiply_round(held, row, round, last ? row + pass_rows : row,
                               last ? column_wave : round + stride, sums);
            }
            if constexpr (few_shared<SLOTS>::BUFFERS == 1)
                block_barrier(); /* the last pass is finished */
            stage_sums(sums, pass % few_shared<SLOTS>::BUFFERS);
            finish_pass(row, pass % few_shared<SLOTS>::BUFFERS);
        }
    }

    template <tensor_type TYPE> DEVICE void multiply_type() {
        if constexpr (TYPE != TENSOR_F32)
            multiply_rows<TYPE>();
    }

    DEVICE void stage_slots() {
        uint32_t index = lane_index() % SLOTS, slot = slot_of_run(a, run, index);

        shared.slots[index] = slot;
        shared.scales[index] = a.input.scales[input_of_slot(a, slot)] / (COMMON ? RELATIVE_ONE : 1);
    }

    DEVICE void share_out() {
        uint32_t wave = uniform(wave_index()), team = quotient(wave, a.team_waves);

        paired = a.products.finish == FINISH_GATE_PAIR;
        first_row = (block_y() - p.first_block) * p.block_rows;
        n_rows = min(p.block_rows, p.rows - first_row);
        row_bytes = p.row_bytes;
        n_groups = divide_up(a.columns, GROUP_VALUES);
        /* Waves that are left over get no row. */
        team_row = team < a.n_teams ? team * FEW_PASS_ROWS(paired) : n_rows;
        column_wave = wave - team * a.team_waves.value;

        const uint8_t *gate = p.weights, *up = p.up;
        uint64_t offset =
            run.expert * p.expert_bytes + static_cast<uint64_t>(first_row) * row_bytes;
        first_matrix = gate + offset;
        second_matrix = (paired ? up : gate) + offset;

        UNROLL for (uint32_t i = 0; i < SLOT_TILES * TILE_LANE_ROWS; i++) {
            uint32_t s = i % SLOT_TILES, r = i / SLOT_TILES;
            uint32_t slot = slot_of_run(a, run, s * TILE + tile_row(r));

            input_offsets[2 * s + r] = 16 * interleaved_row(a.input, input_of_slot(a, slot));
        }
        if (wave == WAVES - 1)
            stage_slots();
    }

    DEVICE void multiply(uint32_t touched) {
        share_out();
        await_touch(touched);
        WITH_TYPE_OF(COMMON, p.type, multiply_type)
    }
};

/* If DENSE, the launch is known to have no experts, which shortens the way to the first fetch. */
template <uint32_t SLOTS, bool COMMON = false, bool DENSE = false>
DEVICE void multiply_run(const matmul_arguments &original) {
    __shared__ few_shared<SLOTS> shared;
    matmul_arguments a = original;
    uint32_t touched = 0;

    if constexpr (DENSE) {
        a.lists = {};
        a.products.slots_per_input = DIVISOR_OF(1U);
    }
    if (a.first.start && wave_index() < TOUCHING_WAVES)
        touched = touch_weights(a.first, 0, block_y(), thread_index());
    keep_load_order();

    const slot_run run = run_of_block(a, SLOTS);
    if (run.count > 0)
        few_block<SLOTS, COMMON>{a, product_of_block(original.products, block_y()), shared, run}
            .multiply(touched);
}

KERNEL(FEW_THREADS(8), 1) matmul_few_8_dense(const matmul_arguments a) {
    multiply_run<8, true, true>(a);
}

KERNEL(FEW_THREADS(8), 1) matmul_few_8_experts(const matmul_arguments a) {
    multiply_run<8, true>(a);
}

KERNEL(FEW_THREADS(8), 1) matmul_few_8(const matmul_arguments a) {
    multiply_run<8>(a);
}

KERNEL(FEW_THREADS(16), 1) matmul_few_16(const matmul_arguments a) {
    multiply_run<16>(a);
}

KERNEL(FEW_THREADS(32), 1) matmul_few_32(const matmul_arguments a) {
    multiply_run<32>(a);
}
