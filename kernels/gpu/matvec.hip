/* Matrices times one vector, which is nearly all of decoding and is bound by reading the weights.
 *
 * One launch normalises and quantises the input, multiplies up to four matrices by it, and adds
 * the bias and the residual or applies the gate. Every block prepares the input for itself, which
 * costs less than a launch of its own would. For the same reason it can choose the experts, or add
 * up the scores that they are chosen by.
 *
 * In a *step* a wave takes one chunk of the columns of four rows, which share its reads of the
 * input. With a gate, the second and the fourth are rows of `up`. The steps' sums meet in shared
 * memory, so even a block with few rows has work for all its waves.
 *
 * For the last matrix of a mixture of experts, the waves are dealt out among the token's experts,
 * so that the block has all the terms of its rows and can sum them itself.
 *
 * A small matrix is read in a microsecond or two, so each instruction before the first fetch and
 * after the last one counts. The first waves touch the block's weights as soon as they know its
 * expert, so that the memory works while the block finds its rows. */
#include "kernels/gpu/matvec-input.h"
#include "kernels/gpu/route.h"

static_assert(MATVEC_THREADS == ROUTE_EXPERTS_MAX);
constexpr uint32_t TOUCHING_WAVES = 6;

struct matvec_shared {
    union {
        quantised_input input;
        f32x4 results[MATVEC_THREADS / 4]; /* for the next router */
    };
    float sums[MATVEC_STEPS_MAX * MATVEC_STEP_ROWS];
};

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
 * would not see that their pointers are to global memory. If COMMON, every matrix is of a common
 * type. */
template <bool COMMON> struct vector_block {
    const matvec_arguments a;
    matvec_shared &shared;
    input_quantiser quantiser{shared.input}; /* with mixing, all the experts' inputs are one row */
    product p{};
    bool gated{};
    uint32_t wave{}, first_row{}, n_rows{};
    uint32_t choice{}, expert{}; /* which of the token's experts the wave takes, and its number */
    uint32_t first_step{}, n_steps{};
    float weight{};
    const uint8_t *first_matrix{}, *second_matrix{};
    uint32_t apart_bytes{}; /* from a step's first row to its third */

    DEVICE uint32_t slot_of(uint32_t term) const {
        return block_z() * a.token_slots + block_y() + term;
    }

    DEVICE float weight_of(uint32_t term) const {
        return a.mix_weights ? a.mix_weights[slot_of(term)] : 1;
    }

    DEVICE void find_expert() {
        first_step = quotient(wave_index(), a.n_mixed);
        choice = wave_index() - first_step * a.n_mixed.value;
        if (a.experts)
            expert = a.experts[slot_of(choice)];
        if (a.route.n_experts)
            expert = expert_of_rank(a.route, block_z(), block_y(), block_y());
    }

    DEVICE void load_held_input() {
        quantiser.input = {a.input.rows + (block_z() * a.token_values + block_y() * a.slot_values),
                           a.input.norm, a.input.columns * a.n_mixed.value, a.input.epsilon};
        quantiser.load_held();
        weight = weight_of(choice);
    }

    DEVICE void share_out(const products &all) {
        p = product_of_block(all, afresh(block_x()));
        wave = uniform(wave_index());
        first_step = uniform(first_step);
        gated = a.products.finish == FINISH_GATE_PAIR;
        first_row = (block_x() - p.first_block) * p.block_rows;
        n_rows = min(p.block_rows, p.rows - first_row);
        /* Waves that are left over get no step. */
        if (first_step < a.mixed_waves)
            n_steps = divide_up(n_rows << gated, MATVEC_STEP_ROWS) * p.chunks.value;
    }

    DEVICE void locate_rows() {
        uint64_t offset = expert * p.expert_bytes + static_cast<uint64_t>(first_row) * p.row_bytes;

        first_matrix = in_global(p.weights) + offset;
        second_matrix = gated ? in_global(p.up) + offset : first_matrix + p.row_bytes;
        apart_bytes = gated ? p.row_bytes : 2 * p.row_bytes;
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
                stored.rows[r] = fetch_piece<TYPE, true>(row + 0, unit);
            else
                stored.rows[r] = fetch_group<TYPE, true>(row, n_units, unit);
        }
    }

    /* Makes the other loads that a step needs, so that none queues behind the next fetch. */
    template <tensor_type TYPE>
    DEVICE auto complete_step(const stored_step &stored, uint32_t step) const {
        if constexpr (IS_FLOAT_TYPE(TYPE)) {
            product_input own = {quantiser.input.rows, a.input.norm, a.input.columns, 0};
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
            u32x8 bytes = join(shared.input.bytes[0][at], shared.input.bytes[1][at]);
            f32x2 scale_and_sum = shared.input.scale_and_sum[at];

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

    /* Multiplies one step while the next one's loads are in flight, and returns whether there is a
     * next one. `next` may be `stored`. */
    template <tensor_type TYPE>
    DEVICE bool take_step(uint32_t &step, const stored_step &stored, stored_step &next) {
        auto now = complete_step<TYPE>(stored, step);

        await_fetch(now);
        if (step + a.mixed_waves < n_steps)
            fetch_step<TYPE>(step + a.mixed_waves, next);
        /* As a branch, this also keeps the wait for that fetch from moving into the step. */
        if (step < n_steps)
            shared.sums[(step * a.n_mixed.value + choice) * MATVEC_STEP_ROWS + lane_index() / 8] =
                weight * sum_four(multiply_step<TYPE>(now, unit_of(step)));
        step += a.mixed_waves;
        return step < n_steps;
    }

    template <tensor_type TYPE> DEVICE void multiply_rows(float &factor) {
        uint32_t step = first_step;
        stored_step even, odd;

        fetch_step<TYPE>(step < n_steps ? step : 0, even);
        keep_order();
        quantiser.quantise_held(wave);
        block_barrier(); /* the input is ready */
        if (a.input.norm && wave_finishes())
            factor = quantiser.factor();

        /* Taking two buffers in turn saves copying one, for twice the code. */
        NO_UNROLL for (bool more = true; more;) {
            if constexpr (COMMON)
                more = take_step<TYPE>(step, even, odd) && take_step<TYPE>(step, odd, even);
            else
                more = take_step<TYPE>(step, even, even);
        }
    }

    /* At the end a thread finishes each row. The last waves do, as they are the least busy. */
    DEVICE bool wave_finishes() const {
        return (WAVES - 1 - wave) * WAVE_SIZE < n_rows << gated;
    }

    DEVICE uint32_t own_place() const {
        return (WAVES - 1 - wave) * WAVE_SIZE + lane_index();
    }

    /* What a thread needs to finish its row. */
    struct row_end {
        float *out;          /* NULL if the thread stores nothing */
        uint32_t first_term; /* in shared.sums */
        float factor, bias, previous;
    };

    DEVICE uint32_t count_terms() const {
        return p.chunks.value * a.n_mixed.value;
    }

    DEVICE row_end load_row_end() const {
        uint32_t own = min(own_place(), (n_rows << gated) - 1), row = first_row + (own >> gated);
        uint64_t out_row = a.mix_weights ? block_z() : slot_of(0);
        float *out = in_global(p.out) + (out_row * p.rows + row);
        const float *bias = in_global((own & gated) ? p.up_bias : p.bias);
        uint32_t within = own % MATVEC_STEP_ROWS;
        row_end end = {own == own_place() && (own & gated) == gated ? out : nullptr,
                       (own - within) * count_terms() + within, 1, 0, 0};

        NO_UNROLL for (uint32_t j = 0; bias && j < a.n_mixed.value; j++) {
            uint32_t of_term = a.mix_weights ? a.experts[slot_of(j)] : expert;

            end.bias += weight_of(j) * bias[of_term * p.rows + row];
        }
        if (finish_reads_output(a.products.finish))
            end.previous = *out;
        return end;
    }

    /* Returns what the thread stored, or 0. */
    DEVICE float finish_row(const row_end &end, const products &all) const {
        constexpr uint32_t AT_ONCE = 8;
        uint32_t n_terms = count_terms();
        float sum = 0;

        block_barrier(); /* the sums are ready */
        if (!wave_ballot(end.out != nullptr))
            return 0;
        __builtin_assume(n_terms > 0);
        NO_UNROLL for (uint32_t done = 0; done < n_terms; done += AT_ONCE) {
            const float *terms = shared.sums + (done * MATVEC_STEP_ROWS + end.first_term);

            UNROLL for (uint32_t i = 0; i < AT_ONCE; i++) {
                sum += i < n_terms - done ? load_at<float>(terms, i * MATVEC_STEP_ROWS) : 0;
            }
        }

        float value = sum * end.factor + end.bias, gate = shuffle_xor(value, 1);
        if (!end.out)
            return 0;
        return *in_global(end.out) = finish_value(all, value, gated ? gate : end.previous);
    }

    DEVICE void finish_with_router(const row_end &end, const matvec_arguments &original) const {
        router_share router = {original.router, first_row, n_rows / 4};

        router.fetch();
        float result = finish_row(end, original.products);
        store_at(shared.results, own_place(), result);
        block_barrier(); /* the results are in */
        router.add_scores(shared.results);
        if (wave_ballot(result != 0))
            router.add_squares(result);
        if (block_x() == 0)
            clear_sums(in_global(original.router.next_sums));
    }

    /* What is needed late comes from the original arguments, and takes no registers until then. */
    DEVICE void run(const matvec_arguments &original) {
        row_end end = {nullptr, 0, 1, 0, 0};
        uint32_t touched = 0;

        find_expert();
        if (wave_index() < TOUCHING_WAVES)
            touched =
                touch_weights(a.first, expert, block_x(), first_step * WAVE_SIZE + lane_index());
        keep_load_order();
        load_held_input();
        keep_load_order();

        share_out(original.products);
        quantiser.quantise_rest(wave);
        if (wave_finishes()) {
            if (a.route.n_experts && wave == WAVES - 1 && block_x() == 0 && block_y() == 0)
                store_route(a.route, block_z());
            end = load_row_end();
        }
        locate_rows();
        await_touch(touched);
        quantiser.await_held();
        await_fetch(weight);
        WITH_TYPE_OF(COMMON, p.type, multiply_rows, end.factor)
        if (original.router.n_experts == 0)
            finish_row(end, original.products);
        else
            finish_with_router(end, original);
    }
};

template <bool COMMON> DEVICE void multiply_vector(const matvec_arguments &a) {
    __shared__ matvec_shared shared;

    vector_block<COMMON>{a, shared}.run(a);
}

KERNEL(MATVEC_THREADS, 1) matvec(const matvec_arguments a) {
    multiply_vector<false>(a);
}

KERNEL(MATVEC_THREADS, 1) matvec_common(const matvec_arguments a) {
    multiply_vector<true>(a);
}
