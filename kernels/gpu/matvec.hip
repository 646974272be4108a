/* Matrices times one vector, which is nearly all of decoding and is bound by reading the weights.
 *
 * One launch normalises and quantises the input, multiplies up to four matrices by it, and adds
 * the bias and the residual or applies the gate. Every block prepares the input for itself, which
 * costs less than a launch of its own would. For the same reason it can choose the experts.
 *
 * In a *step* a wave takes one chunk of the columns of four rows, which share its reads of the
 * input. With a gate, the second and the fourth are rows of `up`. The steps' sums meet in shared
 * memory, so even a block with few rows has work for all its waves.
 *
 * For the last matrix of a mixture of experts, the waves are dealt out among the token's experts,
 * so that the block has all the terms of its rows and can sum them itself.
 *
 * A small matrix is read in a microsecond or two, so each instruction before the first fetch and
 * after the last one counts. */
#include "kernels/gpu/product.h"
#include "kernels/gpu/route.h"

constexpr uint32_t WAVES = MATVEC_THREADS / WAVE_SIZE;
constexpr uint32_t GROUPS_MAX = MATVEC_COLUMNS_MAX / GROUP_VALUES;
/* The columns that a block prepares in one pass. */
constexpr uint32_t PASS_COLUMNS = MATVEC_THREADS * 8;
static_assert(MATVEC_THREADS == ROUTE_THREADS);

struct matvec_shared {
    /* The input in signed bytes: each group's two halves, and its scale and its sum. */
    u32x4 bytes[2][GROUPS_MAX];
    f32x2 scale_and_sum[GROUPS_MAX];
    float wave_squares[WAVES];
    uint64_t chosen[ROUTE_USED_MAX];
    union {
        route_shared route;
        float sums[MATVEC_STEPS_MAX][MATVEC_STEP_ROWS];
    };
};

/* Four neighbouring lanes hold a group between them. */
DEVICE void quantise_piece(f32x8 values, uint32_t column, matvec_shared &shared) {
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

template <tensor_type TYPE> DEVICE float dot_group(const group &weights, u32x8 bytes, f32x2 input) {
    constexpr uint32_t SECOND = HAS_TWO_SCALES(TYPE);
    int sums[2] = {};

    UNROLL for (uint32_t w = 0; w < 8; w++) {
        int &sum = sums[w < 4 ? 0 : SECOND];
        sum = dot4(weights.words[w], bytes[w], sum);
    }
    float total = weights.scales.x * static_cast<float>(sums[0]);
    if constexpr (SECOND)
        total += weights.scales.y * static_cast<float>(sums[1]);
    if constexpr (TYPE == TENSOR_Q2_K) { /* the only type whose halves differ in offset */
        int last = 0;

        UNROLL for (uint32_t w = 4; w < 8; w++) {
            last = dot4(EACH_BYTE, bytes[w], last);
        }
        total += (weights.offsets.y - weights.offsets.x) * static_cast<float>(last);
    }
    if constexpr (HAS_OFFSET<TYPE>)
        return total * input.x + weights.offsets.x * input.y;
    return total * input.x;
}

/* Sums each of four values over the wave, for about the shuffles of one. The n-th eight lanes get
 * the sum of the n-th. */
DEVICE float sum_four(f32x4 values) {
    bool high = lane_index() & 16, odd = lane_index() & 8;
    f32x2 kept = high ? values.hi : values.lo, given = high ? values.lo : values.hi;

    kept += f32x2{shuffle_xor<float>(given.x, 16), shuffle_xor<float>(given.y, 16)};
    return lanes_sum<8>((odd ? kept.y : kept.x) + shuffle_xor(odd ? kept.x : kept.y, 8));
}

/* A lane's *unit* of each row: a group, or a piece of a row of floats. */
struct stored_step {
    stored_group rows[MATVEC_STEP_ROWS];
};

struct decoded_step {
    group rows[MATVEC_STEP_ROWS];
};

struct float_step {
    stored_step stored;
    f32x8 input;
};

/* One thread's part in a block. It has copies of the arguments: through a reference, AMD's compiler
 * would not see that their pointers are to global memory. */
struct vector_block {
    const matvec_arguments a;
    const product p;
    matvec_shared &shared;
    bool gated{};
    uint32_t wave{}, first_row{}, n_rows{};
    product_input input{};       /* with mixing, the inputs of all the token's experts as one row */
    uint32_t choice{}, expert{}; /* which of the token's experts the wave takes, and its number */
    uint32_t first_step{}, n_steps{};
    float weight{}, squares{};
    const uint8_t *first_matrix{}, *second_matrix{};
    uint32_t apart_bytes{}; /* from a step's first row to its third */

    DEVICE uint32_t slot_of(uint32_t term) const {
        return block_z() * a.token_slots + block_y() + term;
    }

    DEVICE float weight_of(uint32_t term) const {
        return a.mix_weights ? a.mix_weights[slot_of(term)] : 1;
    }

    DEVICE void share_out() {
        wave = uniform(wave_index());
        gated = a.products.finish == FINISH_GATE_PAIR;
        first_row = (block_x() - p.first_block) * p.block_rows;
        n_rows = min(p.block_rows, p.rows - first_row);
        first_step = quotient(wave, a.n_mixed);
        /* Waves that are left over get no step. */
        if (first_step < a.mixed_waves)
            n_steps = divide_up(n_rows << gated, MATVEC_STEP_ROWS) * p.chunks.value;
    }

    DEVICE void locate_rows() {
        uint64_t offset = expert * p.expert_bytes + static_cast<uint64_t>(first_row) * p.row_bytes;

        first_matrix = p.weights + offset;
        second_matrix = gated ? p.up + offset : first_matrix + p.row_bytes;
        apart_bytes = gated ? p.row_bytes : 2 * p.row_bytes;
    }

    /* Whether the wave has a part in the pass that begins at this column. */
    DEVICE bool has_columns(uint32_t first) const {
        return first + wave_index() * WAVE_SIZE * 8 < input.columns;
    }

    DEVICE input_piece load_pass(uint32_t first) const {
        return load_input(input, 0, first + thread_index() * 8);
    }

    DEVICE f32x8 apply_norm(const input_piece &piece) {
        squares += dot(piece.values, piece.values);
        return piece.values * piece.norm;
    }

    DEVICE void prepare_later_passes() {
        NO_UNROLL for (uint32_t first = PASS_COLUMNS; has_columns(first); first += PASS_COLUMNS) {
            quantise_piece(apply_norm(load_pass(first)), first + thread_index() * 8, shared);
        }
    }

    template <tensor_type TYPE> DEVICE uint32_t count_units() const {
        return divide_up(a.input.columns, IS_FLOAT_TYPE(TYPE) ? 8 : GROUP_VALUES);
    }

    DEVICE uint32_t unit_of(uint32_t step) const {
        return remainder(step, p.chunks) * WAVE_SIZE + lane_index();
    }

    /* Past the end of a row, lanes read its last unit rather than branch. Past the last row, they
     * read the room that the plan leaves there. */
    template <tensor_type TYPE> DEVICE void fetch_step(uint32_t step, stored_step &stored) const {
        uint32_t n_units = count_units<TYPE>(), unit = min(unit_of(step), n_units - 1);
        uint32_t offset = quotient(step, p.chunks) * 2 * apart_bytes;

        UNROLL for (uint32_t r = 0; r < MATVEC_STEP_ROWS; r++) {
            near_row row = {r % 2 ? second_matrix : first_matrix, offset + r / 2 * apart_bytes};

            if constexpr (IS_FLOAT_TYPE(TYPE))
                stored.rows[r] = fetch_piece<TYPE, load_passing>(row + 0, unit);
            else
                stored.rows[r] = fetch_group<TYPE, load_passing>(row, n_units, unit);
        }
    }

    /* Makes the other loads that a step needs, so that none queues behind the next fetch. */
    template <tensor_type TYPE>
    DEVICE auto complete_step(const stored_step &stored, uint32_t step) const {
        if constexpr (IS_FLOAT_TYPE(TYPE)) {
            product_input own = {input.rows, input.norm, a.input.columns, 0};
            input_piece piece = load_input(own, choice, unit_of(step) * 8);

            return float_step{stored, piece.values * piece.norm};
        } else if constexpr (HAS_POINTS(TYPE)) {
            decoded_step decoded;

            UNROLL for (uint32_t r = 0; r < MATVEC_STEP_ROWS; r++) {
                decoded.rows[r] = decode_group<TYPE>(stored.rows[r], lane_index());
                keep_order(); /* all the rows at once would take too many registers */
            }
            return decoded;
        } else {
            return stored;
        }
    }

    template <tensor_type TYPE, typename Step>
    DEVICE f32x4 multiply_step(const Step &step, uint32_t unit) const {
        f32x4 sums;

        if constexpr (IS_FLOAT_TYPE(TYPE)) {
            UNROLL for (uint32_t r = 0; r < MATVEC_STEP_ROWS; r++) {
                sums[r] = dot(decode_piece<TYPE>(step.stored.rows[r]), step.input);
            }
        } else {
            uint32_t n_units = count_units<TYPE>(), at = choice * n_units + min(unit, n_units - 1);
            u32x8 bytes = join(shared.bytes[0][at], shared.bytes[1][at]);
            f32x2 scale_and_sum = shared.scale_and_sum[at];

            scale_and_sum = unit < n_units ? scale_and_sum : 0;
            UNROLL for (uint32_t r = 0; r < MATVEC_STEP_ROWS; r++) {
                /* Decoding needs only a group's place in its superblock. */
                sums[r] = dot_group<TYPE>(decode_group<TYPE>(step.rows[r], lane_index()), bytes,
                                          scale_and_sum);
                keep_order(); /* decoding all the rows at once would take too many registers */
            }
        }
        return sums;
    }

    /* While a wave prepares the input or multiplies one step, the next one's loads are in flight.
     */
    template <tensor_type TYPE> DEVICE void multiply_rows(f32x8 values) {
        uint32_t step = first_step;
        stored_step next;

        fetch_step<TYPE>(step < n_steps ? step : 0, next);
        keep_order();
        if (has_columns(0))
            quantise_piece(values, thread_index() * 8, shared);
        if (input.norm)
            shared.wave_squares[wave] = lanes_sum(squares);
        block_barrier(); /* the input is ready */
        if (input.norm)
            squares = lanes_sum<WAVES>(shared.wave_squares[lane_index() % WAVES]);
        float factor = weight * norm_factor(input, squares);

        NO_UNROLL do {
            auto now = complete_step<TYPE>(next, step);

            await_fetch(now);
            if (step + a.mixed_waves < n_steps)
                fetch_step<TYPE>(step + a.mixed_waves, next);
            /* As a branch, this also keeps the wait for that fetch from moving into the step. */
            if (step < n_steps)
                shared.sums[step * a.n_mixed.value + choice][lane_index() / 8] =
                    factor * sum_four(multiply_step<TYPE>(now, unit_of(step)));
            step += a.mixed_waves;
        }
        while (step < n_steps)
            ;
    }

    /* At the end a thread finishes each row. The last waves do, as they have the least else to do.
     */
    DEVICE bool wave_finishes() const {
        return (WAVES - 1 - wave) * WAVE_SIZE < n_rows << gated;
    }

    DEVICE uint32_t own_place() const {
        return (WAVES - 1 - wave) * WAVE_SIZE + lane_index();
    }

    /* What a thread needs to finish its row. */
    struct row_end {
        uint64_t place; /* in p.out */
        float bias, previous;
    };

    DEVICE row_end load_row_end() const {
        uint32_t row = first_row + min(own_place() >> gated, n_rows - 1);
        uint64_t out_row = a.mix_weights ? block_z() : slot_of(0);
        const float *bias = (own_place() & gated) ? p.up_bias : p.bias;
        row_end end = {out_row * p.rows + row, 0, 0};

        NO_UNROLL for (uint32_t j = 0; bias && j < a.n_mixed.value; j++) {
            uint32_t of_term = a.mix_weights ? a.experts[slot_of(j)] : expert;

            end.bias += weight_of(j) * bias[of_term * p.rows + row];
        }
        if (finish_reads_output(a.products.finish))
            end.previous = p.out[end.place];
        return end;
    }

    DEVICE void finish_row(const row_end &end) const {
        uint32_t own = own_place(), n_terms = p.chunks.value * a.n_mixed.value;
        bool inside = own < n_rows << gated;
        uint32_t first = (inside ? own : 0) / MATVEC_STEP_ROWS * n_terms;
        float value = end.bias;

        _Pragma("unroll 4") for (uint32_t i = 0; i < n_terms; i++) {
            value += shared.sums[first + i][own % MATVEC_STEP_ROWS];
        }
        float gate = shuffle_xor(value, 1);
        if (inside && (own & gated) == gated)
            p.out[end.place] = finish_value(a.products, value, gated ? gate : end.previous);
    }

    DEVICE void run() {
        /* Whatever the first fetch must wait for is loaded first. */
        input = {a.input.rows + (block_z() * a.token_values + block_y() * a.slot_values),
                 a.input.norm, a.input.columns * a.n_mixed.value, a.input.epsilon};
        choice = remainder(wave_index(), a.n_mixed);
        expert = a.experts ? a.experts[slot_of(choice)] : 0;
        weight = weight_of(choice);
        float score = a.route.scores ? load_score(a.route, block_z()) : 0;
        input_piece piece = load_pass(0);

        share_out();
        if (a.route.scores) {
            choose_experts(a.route, score, shared.route, shared.chosen);
            expert = key_index(shared.chosen[block_y()]);
        }
        prepare_later_passes();

        row_end end = {};
        if (wave_finishes()) {
            end = load_row_end();
            if (a.route.scores && wave == WAVES - 1 && block_x() == 0 && block_y() == 0)
                store_route(a.route, block_z(), shared.chosen);
        }
        locate_rows();
        f32x8 values = apply_norm(piece);
        await_fetch(values);
        WITH_TYPE(p.type, multiply_rows, values)
        block_barrier(); /* the sums are ready */
        if (wave_finishes())
            finish_row(end);
    }
};

KERNEL(MATVEC_THREADS, 1) matvec(const matvec_arguments a) {
    __shared__ matvec_shared shared;

    vector_block{a, product_of_block(a.products, block_x()), shared}.run();
}
