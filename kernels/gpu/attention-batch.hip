/* Attention for a span of many tokens, on the matrix units, with a running softmax so that no
 * matrix of scores is ever stored.
 *
 * A *query* is one head of one token. Those that share a KV head are numbered token by token, and
 * a wave takes sixteen of them. */
#include "kernels/gpu/rotation.h"
#include "kernels/gpu/tile.h"

constexpr uint32_t WAVES = ATTENTION_THREADS / WAVE_SIZE;

template <bool BYTES>
DEVICE void store_head(const attention_arguments &a, const float *head, uint8_t *part,
                       uint32_t position) {
    NO_UNROLL for (uint32_t first = 0; first < a.head_size; first += 8 * WAVE_SIZE) {
        uint32_t column = first + 8 * lane_index();
        entry values = make_entry<BYTES>(column < a.head_size ? load<f32x8>(head + column) : 0);

        if (column < a.head_size)
            store_entry<BYTES>(a, part, position, column, values);
    }
}

template <uint32_t SIZE> DEVICE void rotate_heads(const attention_arguments &a, float *rotated) {
    uint32_t head = block_x() * WAVES + wave_index(), row = block_y();
    bool key = head < a.n_heads + a.n_kv_heads;
    bool cached = has_new_keys(a) && head >= a.n_heads && head < a.n_heads + 2 * a.n_kv_heads;
    uint32_t kv_head = head - a.n_heads - (key ? 0 : a.n_kv_heads);
    row_state place = a.state->rows[row];

    if (head < a.n_heads || cached) {
        head_kind kind = !cached ? HEAD_QUERY : key ? HEAD_KEY : HEAD_VALUE;
        rotating_head<SIZE> own = {a, a.heads[kind]};

        own.fetch(row, cached ? kv_head : head, place.position);
        if (cached)
            own.template rotate_to<true>(rotated);
        else
            own.template rotate_to<false>(query_of(a, row, head));
    }
    block_barrier(); /* the keys and values are rotated */
    if (!cached)
        return;

    uint8_t *part = (key ? a.key_cache : a.value_cache) +
                    page_offset(a, pages_of(a, place.slot)[place.position / PAGE_TOKENS], kv_head);
    if (a.byte_cache)
        store_head<true>(a, rotated, part, place.position);
    else
        store_head<false>(a, rotated, part, place.position);
}

/* Rotates the queries in place, and fills the caches. A wave takes a head: x runs over those of the
 * queries, keys and values in turn, y over rows. */
KERNEL(ATTENTION_THREADS, 1) rotate_batch(const attention_arguments a) {
    struct rotated_heads {
        alignas(32) float of_wave[WAVES][ATTENTION_HEAD_SIZE_MAX];
    };
    __shared__ rotated_heads rotated;

    if (a.head_size <= 128)
        rotate_heads<128>(a, rotated.of_wave[wave_index()]);
    else
        rotate_heads<ATTENTION_HEAD_SIZE_MAX>(a, rotated.of_wave[wave_index()]);
}

/* Heads are padded with zeros to SIZE values. A wave has registers for 128 columns of its queries
 * and outputs, so a larger head is divided among PARTS waves, which add up their scores. A step
 * takes as many positions as fit in shared memory. */
template <uint32_t SIZE> struct tiling {
    static constexpr uint32_t PARTS = ATTENTION_TILE_PARTS(SIZE), COLUMNS = SIZE / PARTS;
    static constexpr uint32_t KEYS = PAGE_TOKENS / PARTS;
    static constexpr uint32_t KEY_TILES = KEYS / TILE, COLUMN_TILES = COLUMNS / TILE;

    union memory {
        alignas(16) half queries[WAVES][TILE][COLUMNS + TILE_PADDING];
        struct {
            union {
                alignas(16) half keys[KEYS][SIZE + TILE_PADDING];
                f32x4 scores[WAVES][PARTS > 1 ? 2 * KEY_TILES : 1][WAVE_SIZE];
            };
            /* Transposed, and in the order of value_row(). */
            alignas(16) half values[SIZE][KEYS + TILE_PADDING];
        } step;
    };
};

template <uint32_t SIZE, bool BYTES> struct span_attention {
    using shape = tiling<SIZE>;
    static constexpr uint32_t PARTS = shape::PARTS, COLUMNS = shape::COLUMNS, KEYS = shape::KEYS;
    static constexpr uint32_t KEY_TILES = shape::KEY_TILES, COLUMN_TILES = shape::COLUMN_TILES;
    /* A thread moves so many entries of a step's keys, and as many of its values. */
    static constexpr uint32_t PIECES = SIZE / 8, MOVES = KEYS * PIECES / ATTENTION_THREADS;

    const attention_arguments &a;
    typename shape::memory &shared;
    span_state span{};
    uint32_t first_query{}, last{}; /* of the block{}; `last` is the last position that it sees */
    tile queries[COLUMN_TILES]{};
    tile_sum outputs[COLUMN_TILES]{};
    softmax_state states[TILE_LANE_ROWS]{};
    entry moving[MOVES]{};

    static DEVICE uint32_t first_column() {
        return wave_index() % PARTS * COLUMNS;
    }

    DEVICE uint32_t wave_query(uint32_t tile_row) const {
        return first_query + wave_index() / PARTS * TILE + tile_row;
    }

    DEVICE uint32_t token_of(uint32_t query) const {
        return min(query / a.group_size, span.n_tokens - 1);
    }

    DEVICE uint32_t head_of_query(uint32_t query) const {
        return block_y() * a.group_size + query % a.group_size;
    }

    /* x is the first position that the query sees, and y the last. */
    DEVICE u32x2 visible_to(uint32_t query) const {
        uint32_t position = span.position + token_of(query);

        return {first_visible(a, position),
                last_visible(a, position, span.position + span.n_tokens)};
    }

    DEVICE void load_queries() {
        uint32_t row = lane_index() / 2, query = wave_query(row);
        const float *values = query_of(a, span.first_row + token_of(query), head_of_query(query));

        UNROLL for (uint32_t i = 0; i < COLUMNS / 8; i += 2) {
            uint32_t piece = i + lane_index() % 2, column = first_column() + 8 * piece;

            store_at(shared.queries[wave_index()][row], piece,
                     convert<f16x8>(column < a.head_size ? load<f32x8>(values + column) : 0));
        }
        block_barrier(); /* the queries are staged */
        UNROLL for (uint32_t c = 0; c < COLUMN_TILES; c++) {
            queries[c] =
                tile_load_left(&shared.queries[wave_index()][0][c * TILE], COLUMNS + TILE_PADDING);
        }
        block_barrier(); /* their memory is free */
    }

    /* In these two, x is the position in the step and y the piece of the head. A thread takes the
     * values of two neighbouring positions, which become one word when they are transposed. */
    static DEVICE u32x2 key_place(uint32_t move) {
        uint32_t i = move * ATTENTION_THREADS + thread_index();

        return {i / PIECES, i % PIECES};
    }

    static DEVICE u32x2 value_place(uint32_t move) {
        uint32_t patch = move / 2 * WAVES + wave_index();

        return {patch / (PIECES / 8) * 8 + lane_index() / 8 * 2 + move % 2,
                patch % (PIECES / 8) * 8 + lane_index() % 8};
    }

    /* Neighbouring columns go to different tiles. That spreads the transposing stores over the
     * banks, and leaves each lane with runs of neighbouring outputs. */
    static DEVICE uint32_t value_row(uint32_t column) {
        return column / COLUMNS * COLUMNS + column % COLUMN_TILES * TILE +
               column % COLUMNS / COLUMN_TILES;
    }

    /* What lies past `last` may never have been written, and may be NaN, so `last` stands in for
     * it. Columns past the head read its last piece, and are multiplied by zero or dropped. */
    template <bool VALUES> DEVICE void fetch(uint32_t page, uint32_t first) {
        const uint8_t *part =
            (VALUES ? a.value_cache : a.key_cache) + page_offset(a, page, block_y());

        UNROLL for (uint32_t i = 0; i < MOVES; i++) {
            u32x2 at = VALUES ? value_place(i) : key_place(i);

            moving[i] = fetch_entry<BYTES>(a, part, min(first + at.x, last),
                                           min(8 * at.y, a.head_size - 8));
        }
    }

    DEVICE void stage_keys() {
        UNROLL for (uint32_t i = 0; i < MOVES; i++) {
            store_at(shared.step.keys[key_place(i).x], key_place(i).y,
                     expand_entry<BYTES>(moving[i]));
        }
    }

    DEVICE void stage_values() {
        if constexpr (BYTES) {
            UNROLL for (entry &values : moving) {
                values.z = needed_now(values.z);
            }
        }
        UNROLL for (uint32_t i = 0; i < MOVES; i += 2) {
            f16x8 even = expand_entry<BYTES>(moving[i]), odd = expand_entry<BYTES>(moving[i + 1]);
            u32x2 at = value_place(i);

            UNROLL for (uint32_t j = 0; j < 8; j++) {
                store_at(shared.step.values[value_row(8 * at.y + j)], at.x / 2,
                         f16x2{even[j], odd[j]});
            }
        }
    }

    DEVICE void multiply_keys(tile_sum (&scores)[KEY_TILES]) const {
        UNROLL for (uint32_t i = 0; i < COLUMN_TILES * KEY_TILES; i++) {
            uint32_t c = i / KEY_TILES, k = i % KEY_TILES;
            const half *corner = &shared.step.keys[k * TILE][first_column() + c * TILE];

            scores[k] =
                tile_multiply(scores[k], queries[c], tile_load_right(corner, SIZE + TILE_PADDING));
        }
    }

    DEVICE void offer_scores(const tile_sum (&scores)[KEY_TILES]) {
        UNROLL for (uint32_t i = 0; i < 2 * KEY_TILES; i++) {
            shared.step.scores[wave_index()][i][lane_index()] =
                i % 2 ? scores[i / 2].hi : scores[i / 2].lo;
        }
    }

    DEVICE void gather_scores(tile_sum (&scores)[KEY_TILES]) const {
        UNROLL for (uint32_t i = KEY_TILES; i < PARTS * KEY_TILES; i++) {
            uint32_t k = i % KEY_TILES, low = 2 * k;
            const auto &other = shared.step.scores[wave_index() ^ (i / KEY_TILES)];

            scores[k] += join(other[low][lane_index()], other[low + 1][lane_index()]);
        }
    }

    DEVICE void mask(tile_sum (&scores)[KEY_TILES], uint32_t first) const {
        u32x2 visible[TILE_LANE_ROWS];

        UNROLL for (uint32_t r = 0; r < TILE_LANE_ROWS; r++) {
            visible[r] = visible_to(wave_query(tile_row(r)));
        }
        UNROLL for (uint32_t i = 0; i < KEY_TILES * 8; i++) {
            uint32_t k = i / 8, e = i % 8, position = first + k * TILE + tile_column(e);

            if (position < visible[tile_lane_row(e)].x || position > visible[tile_lane_row(e)].y)
                scores[k][e] = -__builtin_inff();
        }
    }

    /* Turns scores into weights, and fades what came before to match. */
    DEVICE void soften(tile_sum (&scores)[KEY_TILES]) {
        float highest[TILE_LANE_ROWS], fades[TILE_LANE_ROWS], scale = a.scale * LOG2_E;
        bool rose = false;

        UNROLL for (float &of_row : highest) {
            of_row = -__builtin_inff();
        }
        UNROLL for (uint32_t i = 0; i < KEY_TILES * 8; i++) {
            uint32_t r = tile_lane_row(i % 8);

            highest[r] = max(highest[r], scores[i / 8][i % 8]);
        }
        UNROLL for (uint32_t r = 0; r < TILE_LANE_ROWS; r++) {
            highest[r] = max(tile_row_max(highest[r]) * scale, states[r].highest);
            rose |= highest[r] > states[r].highest;
            fades[r] = fast_exp2(states[r].highest - highest[r]);
            states[r] = {highest[r], states[r].total * fades[r]};
        }
        /* Deep in a context, few steps bring a new highest score. */
        if (wave_ballot(rose)) {
            UNROLL for (uint32_t i = 0; i < COLUMN_TILES * 8; i++) {
                outputs[i / 8][i % 8] *= fades[tile_lane_row(i % 8)];
            }
        }
        UNROLL for (uint32_t i = 0; i < KEY_TILES * 8; i++) {
            uint32_t k = i / 8, e = i % 8, r = tile_lane_row(e);

            scores[k][e] = fast_exp2(scores[k][e] * scale - highest[r]);
            states[r].total += scores[k][e];
        }
    }

    DEVICE void multiply_values(const tile_sum (&weights)[KEY_TILES]) {
        UNROLL for (uint32_t k = 0; k < KEY_TILES; k++) {
            tile rounded = tile_from_sum(weights[k]);

            UNROLL for (uint32_t c = 0; c < COLUMN_TILES; c++) {
                const half *corner = &shared.step.values[first_column() + c * TILE][k * TILE];

                outputs[c] = tile_multiply(outputs[c], rounded,
                                           tile_load_right(corner, KEYS + TILE_PADDING));
            }
        }
    }

    DEVICE void write_row(uint32_t r, uint32_t query, softmax_state state) const {
        uint32_t row = span.first_row + token_of(query), head = head_of_query(query);
        uint32_t part = split_index(a, row, head, block_z());
        bool whole = a.n_splits == 1;
        float factor = whole ? output_factor(state, load_sink(a, head)) : 1;
        float *out = whole ? head_of(a.out, row, a.n_heads, head, a.head_size)
                           : head_of(a.split_values, 0, 0, part, a.head_size);

        if (!whole && first_column() + tile_column(0) == 0)
            a.split_states[part] = state;
        UNROLL for (uint32_t e = 0; e < 8; e++) {
            uint32_t column = first_column() + COLUMN_TILES * tile_column(e);
            vector<float, COLUMN_TILES> run;

            if (tile_lane_row(e) != r || column >= a.head_size)
                continue;
            UNROLL for (uint32_t c = 0; c < COLUMN_TILES; c++) {
                run[c] = outputs[c][e] * factor;
            }
            if (whole && a.gated) {
                UNROLL for (uint32_t c = 0; c < COLUMN_TILES; c++) {
                    run[c] *= gate_factor(load_gate(a, row, head, column + c));
                }
            }
            store(out + column, run);
        }
    }

    /* Each fetch is issued just after a barrier, and used just before the next. A barrier on AMD
     * waits for the loads in flight, so only this order lets them overlap the arithmetic. */
    DEVICE void absorb_steps(uint32_t first, uint32_t end, u32x2 visible_to_all) {
        const uint32_t *pages = pages_of(a, span.slot);
        uint32_t page = pages[first / PAGE_TOKENS];

        fetch<false>(page, first);
        stage_keys();
        NO_UNROLL for (; first < end; first += KEYS) {
            uint32_t next = first + KEYS < end ? first + KEYS : first;
            tile_sum scores[KEY_TILES] = {};

            block_barrier(); /* the keys are staged, and the last values are used up */
            fetch<true>(page, first);
            page = pages[next / PAGE_TOKENS];
            keep_order();
            multiply_keys(scores);
            keep_order();
            if constexpr (PARTS > 1) {
                block_barrier(); /* the keys are used up */
                offer_scores(scores);
            }
            stage_values();

            block_barrier(); /* the values are staged, and the keys are used up */
            page = needed_now(page);
            fetch<false>(page, next);
            keep_order();
            if constexpr (PARTS > 1)
                gather_scores(scores);
            if (first < visible_to_all.x || first + KEYS - 1 > visible_to_all.y)
                mask(scores, first);
            soften(scores);
            multiply_values(scores);
            keep_order();
            if constexpr (PARTS > 1)
                block_barrier(); /* the scores are used up */
            stage_keys();
        }
    }

    DEVICE void run() {
        constexpr uint32_t QUERIES = ATTENTION_TILE_QUERIES(SIZE);

        span = a.state->spans[a.span];
        /* The last queries see the most positions, so their blocks start first. */
        first_query = (divide_up(span.n_tokens * a.group_size, QUERIES) - 1 - block_x()) * QUERIES;

        u32x2 earliest = visible_to(first_query), latest = visible_to(first_query + QUERIES - 1);
        uint32_t first = earliest.x / KEYS * KEYS;
        uint32_t length = round_up(divide_up(latest.y + 1 - first, a.n_splits), KEYS);

        last = latest.y;
        first += block_z() * length;
        UNROLL for (softmax_state &state : states) {
            state.highest = NO_SCORE;
        }
        load_queries();
        if (first <= last)
            absorb_steps(first, min(first + length, last + 1), {latest.x, earliest.y});
        UNROLL for (uint32_t r = 0; r < TILE_LANE_ROWS; r++) {
            softmax_state state = {states[r].highest, tile_row_sum(states[r].total)};

            if (wave_query(tile_row(r)) < span.n_tokens * a.group_size)
                write_row(r, wave_query(tile_row(r)), state);
        }
    }
};

/* x runs over a KV head's queries, y over KV heads, z over splits. */
template <uint32_t SIZE> DEVICE void attend_span(const attention_arguments &a) {
    __shared__ typename tiling<SIZE>::memory shared;

    if (a.byte_cache)
        span_attention<SIZE, true>{a, shared}.run();
    else
        span_attention<SIZE, false>{a, shared}.run();
}

KERNEL(ATTENTION_THREADS, 2) attend_span_64(const attention_arguments a) {
    attend_span<64>(a);
}

KERNEL(ATTENTION_THREADS, 1) attend_span_128(const attention_arguments a) {
    attend_span<128>(a);
}

KERNEL(ATTENTION_THREADS, 1) attend_span_256(const attention_arguments a) {
    attend_span<256>(a);
}

KERNEL(ATTENTION_THREADS, 1) attend_span_512(const attention_arguments a) {
    attend_span<512>(a);
}
