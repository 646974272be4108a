/* Matrices times one vector, which is nearly all of decoding and is bound by reading the weights.
 *
 * One launch normalises and quantises the input, multiplies up to four matrices by it, and adds
 * the bias and the residual or applies the gate. Every block prepares the input for itself, which
 * costs less than a launch of its own would.
 *
 * A wave takes two rows at a time, so that they share its reads of the input: a row of the gate
 * with the same row of `up`, or else a row from each half of the matrix.
 *
 * For the last matrix of a mixture of experts, the waves are dealt out among the token's experts,
 * so that the block has all the terms of its rows and can sum them itself. */
#include "kernels/gpu/product.h"

constexpr uint32_t WAVES = MATVEC_THREADS / WAVE_SIZE;
constexpr uint32_t GROUPS_MAX = MATVEC_COLUMNS_MAX / GROUP_VALUES;
/* The columns that a block prepares in one pass. */
constexpr uint32_t PASS_COLUMNS = MATVEC_THREADS * 8;

struct matvec_shared {
    /* The input in signed bytes: each group's two halves, and its scale and its sum. It is padded
     * with zeros to a whole wave of groups. */
    u32x4 bytes[2][GROUPS_MAX];
    f32x2 scale_and_sum[GROUPS_MAX];
    float wave_squares[WAVES];
    f32x2 results[MATVEC_THREADS];
};

/* A wave's share of the work. */
struct share {
    const uint8_t *rows[2]; /* of the block's first pair, in the wave's expert */
    uint32_t row_bytes, n_pairs;
    uint32_t first_pair, pair_stride; /* it takes every so many of the block's pairs */
    product_input input;
    uint32_t first_input, n_inputs; /* the rows that the block prepares */
    uint32_t choice;                /* which of those the wave multiplies by */
    uint32_t padded_columns;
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

/* Memory would otherwise stand idle until the input is ready. Asking for more than it delivers in
 * that time only delays the loads that follow. */
DEVICE void prefetch_weights(const share &work) {
    constexpr uint32_t LINE_BYTES = 128, AHEAD_BYTES = 12 * 1024;
    uint32_t at = (work.first_pair * WAVE_SIZE + lane_index()) * LINE_BYTES;

    if (at < min(work.n_pairs * work.row_bytes, AHEAD_BYTES)) {
        prefetch(work.rows[0] + at);
        prefetch(work.rows[1] + at);
    }
}

/* Quantises N passes of the input from `first` on, and returns the thread's sum of squares. */
template <uint32_t N>
DEVICE float prepare_passes(const share &work, uint32_t first, matvec_shared &shared) {
    uint32_t padded = work.n_inputs * work.padded_columns;
    uint32_t column = first + thread_index() * 8;
    input_piece pieces[N];
    float squares = 0;

    UNROLL for (uint32_t i = 0; i < N; i++) {
        uint32_t at = column + i * PASS_COLUMNS;
        /* The test spares most launches a division. */
        uint32_t row = work.n_inputs == 1 ? 0 : min(at / work.padded_columns, work.n_inputs - 1);

        pieces[i] = load_input(work.input, work.first_input + row, at - row * work.padded_columns);
    }
    if (first == 0)
        prefetch_weights(work);

    uint32_t wave_column = first + uniform(wave_index()) * WAVE_SIZE * 8;
    UNROLL for (uint32_t i = 0; i < N; i++) {
        if (wave_column + i * PASS_COLUMNS < padded) {
            squares += dot(pieces[i].values, pieces[i].values);
            quantise_piece(pieces[i].values * pieces[i].norm, column + i * PASS_COLUMNS, shared);
        }
    }
    return squares;
}

/* A long input takes two passes at a time, so that their loads overlap. */
DEVICE void prepare_input(const share &work, matvec_shared &shared) {
    uint32_t padded = work.n_inputs * work.padded_columns;
    float squares = 0;

    if (padded <= PASS_COLUMNS) {
        squares = prepare_passes<1>(work, 0, shared);
    } else {
        NO_UNROLL for (uint32_t at = 0; at < padded; at += 2 * PASS_COLUMNS) {
            squares += prepare_passes<2>(work, at, shared);
        }
    }
    squares = lanes_sum(squares);
    if (lane_index() == 0)
        shared.wave_squares[wave_index()] = squares;
}

/* In each step a lane takes one *unit* of both rows: a group, or a piece of a row of floats. */
struct cursor {
    uint32_t pair, first_unit, stride;

    /* Returns whether that finished a pair. */
    DEVICE bool advance(uint32_t n_units) {
        bool finished = first_unit + WAVE_SIZE >= n_units;

        first_unit = finished ? 0 : first_unit + WAVE_SIZE;
        pair += finished ? stride : 0;
        return finished;
    }
};

struct stored_step {
    stored_group rows[2];
};

/* Past the end of a row or of the share, lanes read something harmless rather than branch. */
template <tensor_type TYPE>
DEVICE stored_step fetch_step(const share &work, uint32_t n_units, cursor at) {
    bool inside = at.pair < work.n_pairs;
    uint32_t unit = inside ? min(at.first_unit + lane_index(), n_units - 1) : 0;
    uint32_t offset = inside ? at.pair * work.row_bytes : 0;
    stored_step step;

    UNROLL for (uint32_t r = 0; r < 2; r++) {
        if constexpr (IS_FLOAT_TYPE(TYPE))
            step.rows[r] = fetch_piece<TYPE, load_passing>(work.rows[r] + offset, unit);
        else
            step.rows[r] = fetch_group<TYPE, load_passing>(work.rows[r] + offset, n_units, unit);
    }
    return step;
}

template <uint32_t STEPS> struct stored_round {
    stored_step steps[STEPS];
};

template <tensor_type TYPE, uint32_t STEPS>
DEVICE stored_round<STEPS> fetch_round(const share &work, uint32_t n_units, cursor &at) {
    stored_round<STEPS> round;

    UNROLL for (stored_step &step : round.steps) {
        step = fetch_step<TYPE>(work, n_units, at);
        at.advance(n_units);
    }
    return round;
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

template <tensor_type TYPE>
DEVICE f32x2 multiply_step(const share &work, const matvec_shared &shared, const stored_step &step,
                           uint32_t unit) {
    if constexpr (IS_FLOAT_TYPE(TYPE)) {
        input_piece piece = load_input(work.input, work.first_input + work.choice, unit * 8);
        f32x8 x = piece.values * piece.norm;

        return {dot(decode_piece<TYPE>(step.rows[0]), x), dot(decode_piece<TYPE>(step.rows[1]), x)};
    } else {
        unit += work.choice * (work.padded_columns / GROUP_VALUES);
        u32x8 bytes = join(shared.bytes[0][unit], shared.bytes[1][unit]);
        f32x2 input = shared.scale_and_sum[unit];

        /* Decoding needs only a group's place in its superblock, which is the same in every step.
         */
        return {dot_group<TYPE>(decode_group<TYPE>(step.rows[0], lane_index()), bytes, input),
                dot_group<TYPE>(decode_group<TYPE>(step.rows[1], lane_index()), bytes, input)};
    }
}

/* Sums both values over the wave for the shuffles of one: each half of it takes one over. */
DEVICE void store_sums(f32x2 sums, f32x2 &result) {
    uint32_t mine = lane_index() / 16;
    float sum = (mine ? sums.y : sums.x) + shuffle_xor(mine ? sums.x : sums.y, 16);

    sum = lanes_sum<16>(sum);
    if (lane_index() % 16 == 0)
        reinterpret_cast<float *>(&result)[mine] = sum;
}

/* While a wave multiplies one round of steps, the loads of the next are in flight. */
template <tensor_type TYPE> DEVICE void multiply_rows(const share &work, matvec_shared &shared) {
    constexpr uint32_t STEPS = TYPE == TENSOR_F32 ? 1 : 2; /* as many as the registers hold */
    uint32_t n_units = divide_up(work.input.columns, IS_FLOAT_TYPE(TYPE) ? 8 : GROUP_VALUES);
    cursor now = {work.first_pair, 0, work.pair_stride}, ahead = now;
    f32x2 sums = 0;

    auto next = fetch_round<TYPE, STEPS>(work, n_units, ahead);
    block_barrier(); /* the input is ready */
    NO_UNROLL while (now.pair < work.n_pairs) {
        auto round = next;

        if (ahead.pair < work.n_pairs)
            next = fetch_round<TYPE, STEPS>(work, n_units, ahead);
        UNROLL for (const stored_step &step : round.steps) {
            uint32_t pair = now.pair;
            if (pair >= work.n_pairs)
                break;

            sums += multiply_step<TYPE>(work, shared, step, now.first_unit + lane_index());
            if (now.advance(n_units)) {
                store_sums(sums, shared.results[work.choice * work.n_pairs + pair]);
                sums = 0;
            }
        }
    }
}

KERNEL(MATVEC_THREADS, 1) matvec(const matvec_arguments a) {
    __shared__ matvec_shared shared;
    const product &p = product_of_block(a.products, block_x());
    uint32_t finish = a.products.finish, wave = uniform(wave_index());
    bool gated = finish == FINISH_GATE_PAIR, mixes = a.mix_weights;
    uint32_t first_slot = block_y() * a.n_mixed;
    uint32_t choice = mixes ? min(wave / a.mixed_waves, a.n_mixed - 1) : 0;

    /* With an odd number of rows, the middle one is in two pairs, and is written as the second. */
    uint32_t apart = gated ? 0 : p.rows / 2;
    uint32_t first_pair = (block_x() - p.first_block) * p.block_pairs;
    uint32_t n_pairs = min(p.block_pairs, p.rows - apart - first_pair);
    uint32_t expert = a.experts ? a.experts[first_slot + choice] : 0;
    uint64_t offset = static_cast<uint64_t>(first_pair) * p.row_bytes + expert * p.expert_bytes;
    const uint8_t *second = gated ? p.up : p.weights + static_cast<uint64_t>(apart) * p.row_bytes;
    share work = {
        .rows = {p.weights + offset, second + offset},
        .row_bytes = p.row_bytes,
        .n_pairs = n_pairs,
        /* Waves that are left over get no pair. */
        .first_pair = wave < a.n_mixed * a.mixed_waves ? wave - choice * a.mixed_waves : n_pairs,
        .pair_stride = a.mixed_waves,
        .input = a.input,
        /* The test spares most launches a division. */
        .first_input = first_slot == 0 ? 0 : first_slot / a.products.slots_per_input,
        .n_inputs = a.n_mixed,
        .choice = choice,
        .padded_columns = round_up(a.input.columns, MATVEC_STEP),
    };

    prepare_input(work, shared);

    /* At the end a thread finishes a pair of one expert. What it needs for that is loaded now. */
    uint32_t t = thread_index(), term = mixes ? t / n_pairs : 0;
    uint32_t row = first_pair + t - term * n_pairs;
    float *out = p.out + static_cast<uint64_t>(block_y()) * p.rows + row;
    bool has_term = t < a.n_mixed * n_pairs, finishes = t < n_pairs;
    const float *first_bias = p.bias, *up_bias = p.up_bias;
    const float *second_bias = gated ? up_bias : first_bias;
    f32x2 bias = 0, previous = 0;
    float weight = has_term && mixes ? a.mix_weights[first_slot + term] : 1;
    if (has_term && mixes && first_bias)
        expert = a.experts[first_slot + term];
    if (has_term && first_bias)
        bias.x = first_bias[expert * p.rows + row];
    if (has_term && second_bias)
        bias.y = second_bias[expert * p.rows + row + apart];
    if (finishes && finish_reads_output(finish))
        previous = f32x2{out[0], out[apart]};

    WITH_TYPE(p.type, multiply_rows, work, shared)
    float factor =
        norm_factor(a.input, lanes_sum<WAVES>(shared.wave_squares[lane_index() % WAVES]));
    block_barrier(); /* the results are ready */

    f32x2 values = has_term ? (shared.results[t] * factor + bias) * weight : 0;
    if (mixes) {
        shared.results[t] = values;
        block_barrier(); /* the terms are weighted */
        for (uint32_t j = 1; finishes && j < a.n_mixed; j++)
            values += shared.results[j * n_pairs + t];
    }
    if (!finishes)
        return;

    if (gated) {
        *out = apply_gate(a.products.curve, values.x, values.y);
        return;
    }
    if (row < apart)
        out[0] = finish_value(a.products, values.x, previous.x);
    out[apart] = finish_value(a.products, values.y, previous.y);
}
