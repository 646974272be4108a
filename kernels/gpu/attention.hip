/* Attention for single tokens and short spans, a row at a time. If a.keys is set, the same launch
 * rotates the new keys and puts them in the cache.
 *
 * A *team* of neighbouring lanes takes a position, with eight values of the head for each lane, or
 * sixteen for the largest heads. Every team keeps a softmax of its own, and they are merged at the
 * end.
 *
 * A short context is bound by latency, so attend_whole gives each head a block and is done. A long
 * one is bound by reading the cache, so attend_split spreads the positions over the whole GPU and
 * reads them once for several heads; merge_splits then puts the parts together. */
#include "kernels/gpu/half-rows.h"
#include "kernels/gpu/heads.h"

constexpr uint32_t WAVES = ATTENTION_THREADS / WAVE_SIZE;
constexpr uint32_t WAVE_COLUMNS = 8 * WAVE_SIZE;

struct merged {
    softmax_state state;
    float value;
};

/* One value of a head, from each wave's part. The parts lie `stride` apart. */
DEVICE merged merge_parts(const softmax_state *states, const float *values, uint32_t stride) {
    merged all = {{NO_SCORE, 0}, 0};

    UNROLL for (uint32_t i = 0; i < WAVES; i++) {
        all.state.highest = max(all.state.highest, states[i].highest);
    }
    UNROLL for (uint32_t i = 0; i < WAVES; i++) {
        float weight = fast_exp2(states[i].highest - all.state.highest);

        all.state.total += weight * states[i].total;
        all.value += weight * values[static_cast<uint64_t>(i) * stride];
    }
    return all;
}

DEVICE void write_output(const attention_arguments &a, uint32_t row, uint32_t head, uint32_t column,
                         merged all) {
    float value = all.value * output_factor(a, head, all.state) * output_gate(a, row, head, column);

    head_of(a.out, row, a.n_heads, head, a.head_size)[column] = value;
    /* A mean of the cache's halves fits a half, so the row needs no scaling. */
    if (a.halves.values) {
        store_half(a.halves, row, head * a.head_size + column, value);
        a.halves.scales[row] = 1;
    }
}

template <uint32_t HEADS, uint32_t SIZE> struct token_memory {
    /* Each token of the span has a key and a value. Only attend_whole has room for several. */
    alignas(32) float queries[HEADS][SIZE],
        span[HEADS == 1 ? 2 * ATTENTION_SHORT_SPAN_MAX : 2][SIZE];
    alignas(32) float wave_values[HEADS][WAVES][SIZE];
    softmax_state wave_states[HEADS][WAVES];
};

/* A block takes HEADS heads of at most SIZE values. A team has STEPS positions in flight. */
template <uint32_t HEADS, uint32_t SIZE, uint32_t STEPS, bool BYTES> struct token_attention {
    static constexpr uint32_t PIECES = (SIZE + WAVE_COLUMNS - 1) / WAVE_COLUMNS;

    /* A team's next positions. */
    struct entries {
        entry keys[STEPS][PIECES], values[STEPS][PIECES];
    };

    const attention_arguments &a;
    token_memory<HEADS, SIZE> &shared;
    uint32_t row{}, split{}, first_head{}, n_heads{}, position{};
    uint32_t first_new{}, n_new{}; /* the positions that are not in the cache yet */
    uint32_t team_size{}, team{}, n_teams{}, first_column{};
    const uint32_t *pages{};
    f32x8 queries[HEADS][PIECES]{}, sums[HEADS][PIECES]{};
    softmax_state states[HEADS]{};

    DEVICE uint32_t column(uint32_t piece) const {
        return first_column + piece * WAVE_COLUMNS;
    }

    DEVICE f32x8 shared_piece(const float *head, uint32_t piece) const {
        return column(piece) < a.head_size ? load<f32x8>(head + column(piece)) : 0;
    }

    /* Past the last position or column, lanes read that one again rather than branch. */
    DEVICE entries fetch(uint32_t first, uint32_t end) const {
        entries next;

        UNROLL for (uint32_t i = 0; i < STEPS * PIECES; i++) {
            uint32_t s = i / PIECES, p = i % PIECES, at = min(first + s * n_teams + team, end - 1);
            uint32_t from = min(column(p), a.head_size - 8);
            uint64_t offset = page_offset(a, pages[at / PAGE_TOKENS], block_y());

            next.keys[s][p] = fetch_entry<BYTES>(a, a.key_cache + offset, at, from);
            next.values[s][p] = fetch_entry<BYTES>(a, a.value_cache + offset, at, from);
        }
        return next;
    }

    DEVICE void score(const entries &next, float (&scores)[HEADS][STEPS]) {
        UNROLL for (uint32_t i = 0; i < STEPS * PIECES; i++) {
            f32x8 key = convert<f32x8>(expand_entry<BYTES>(next.keys[i / PIECES][i % PIECES]));

            UNROLL for (uint32_t h = 0; h < HEADS; h++) {
                scores[h][i / PIECES] += dot(queries[h][i % PIECES], key);
            }
        }
        UNROLL for (uint32_t mask = 1; mask < WAVE_SIZE; mask *= 2) {
            if (mask >= team_size)
                continue;
            UNROLL for (uint32_t i = 0; i < HEADS * STEPS; i++) {
                scores[i % HEADS][i / HEADS] += shuffle_xor(scores[i % HEADS][i / HEADS], mask);
            }
        }
    }

    /* `n_left` counts the block's positions from the first team's first on. */
    DEVICE void absorb(const entries &next, uint32_t n_left) {
        float scores[HEADS][STEPS] = {};

        score(next, scores);
        UNROLL for (uint32_t h = 0; h < HEADS; h++) {
            float highest = states[h].highest;

            UNROLL for (uint32_t s = 0; s < STEPS; s++) {
                scores[h][s] = s * n_teams + team < n_left ? scores[h][s] : -__builtin_inff();
                highest = max(highest, scores[h][s]);
            }
            float fade = fast_exp2(states[h].highest - highest);
            states[h] = {highest, states[h].total * fade};
            UNROLL for (f32x8 &sum : sums[h]) {
                sum *= fade;
            }
            UNROLL for (uint32_t s = 0; s < STEPS; s++) {
                float weight = fast_exp2(scores[h][s] - highest);

                states[h].total += weight;
                UNROLL for (uint32_t p = 0; p < PIECES; p++) {
                    /* What is not in use may hold a NaN. */
                    entry value = s * n_teams + team < n_left ? next.values[s][p] : 0;

                    sums[h][p] += weight * convert<f32x8>(expand_entry<BYTES>(value));
                }
            }
        }
    }

    /* The heads are the queries, and then the new keys and values. */
    DEVICE void rotate(uint32_t i) {
        uint32_t j = i - HEADS, at = i < HEADS ? position : first_new + j / 2;
        head_source source =
            i < HEADS ? query_source(a, row, first_head + min(i, n_heads - 1))
                      : key_or_value_source(a, j % 2 == 0, row + at - position, block_y());
        float *out = i < HEADS ? shared.queries[i] : shared.span[j];

        rotate_head<SIZE>(a, source, at, out);
    }

    /* The first turn is outside the loop, where its loads need not wait for the cache's. */
    DEVICE void rotate_heads() {
        uint32_t wave = uniform(wave_index()), n = HEADS + 2 * n_new;

        if (wave < n)
            rotate(wave);
        NO_UNROLL for (uint32_t i = wave + WAVES; HEADS == 1 && i < n; i += WAVES) {
            rotate(i);
        }
    }

    /* A new position is not read from the cache, where another block may still be putting it. Its
     * team takes it from shared memory, and stores it if it is the row's own. */
    DEVICE void take_new(entries &next, uint32_t first, uint32_t end) {
        UNROLL for (uint32_t i = 0; i < STEPS * PIECES; i++) {
            uint32_t s = i / PIECES, p = i % PIECES, at = first + s * n_teams + team;
            bool is_new = at >= first_new && at < end;
            if (!wave_ballot(is_new))
                continue;

            uint32_t index = is_new ? 2 * (at - first_new) : 0;
            entry key = make_entry<BYTES>(shared_piece(shared.span[index], p));
            entry value = make_entry<BYTES>(shared_piece(shared.span[index + 1], p));
            if (is_new) {
                next.keys[s][p] = key;
                next.values[s][p] = value;
            }
            if (is_new && at == position && block_x() == 0 && column(p) < a.head_size) {
                uint64_t offset = page_offset(a, pages[at / PAGE_TOKENS], block_y());

                store_entry<BYTES>(a, a.key_cache + offset, at, column(p), key);
                store_entry<BYTES>(a, a.value_cache + offset, at, column(p), value);
            }
        }
    }

    DEVICE void merge_teams() {
        UNROLL for (uint32_t mask = 1; mask < WAVE_SIZE; mask *= 2) {
            if (PIECES > 1 || mask < team_size)
                continue;
            UNROLL for (uint32_t h = 0; h < HEADS; h++) {
                float highest = max(states[h].highest, shuffle_xor(states[h].highest, mask));
                float fade = fast_exp2(states[h].highest - highest), total = states[h].total * fade;

                states[h] = {highest, total + shuffle_xor(total, mask)};
                sums[h][0] *= fade;
                UNROLL for (uint32_t i = 0; i < 8; i++) {
                    sums[h][0][i] += shuffle_xor<float>(sums[h][0][i], mask);
                }
            }
        }
        UNROLL for (uint32_t i = 0; i < HEADS * PIECES; i++) {
            uint32_t h = i / PIECES, p = i % PIECES;

            if (lane_index() < team_size)
                store(&shared.wave_values[h][wave_index()][column(p)], sums[h][p]);
            if (lane_index() == 0)
                shared.wave_states[h][wave_index()] = states[h];
        }
    }

    DEVICE void merge_waves() {
        NO_UNROLL for (uint32_t i = thread_index(); i < n_heads * a.head_size;
                       i += ATTENTION_THREADS) {
            uint32_t h = HEADS == 1 ? 0 : i / a.head_size, at = i - h * a.head_size;
            uint32_t part = split_index(a, row, first_head + h, split);
            merged all = merge_parts(shared.wave_states[h], &shared.wave_values[h][0][at], SIZE);

            if (HEADS == 1 || a.n_splits == 1) {
                write_output(a, row, first_head + h, at, all);
                continue;
            }
            a.split_values[part * a.head_size + at] = all.value;
            if (at == 0)
                a.split_states[part] = all.state;
        }
    }

    /* Finds this thread's place, and returns the range of positions for its block. */
    DEVICE u32x2 share_out() {
        /* attend_whole is faster if the size of its teams is a constant. */
        uint32_t team_bits =
            PIECES > 1 ? 5 : 31 - __builtin_clz((HEADS == 1 ? SIZE : a.head_size) / 4 - 1);
        uint32_t n_splits = HEADS == 1 ? 1 : a.n_splits;

        row = a.first_row + block_z() / n_splits;
        split = block_z() % n_splits;
        first_head = block_y() * a.group_size + block_x() * HEADS;
        n_heads = min(HEADS, a.group_size - block_x() * HEADS);
        team_size = 1U << team_bits;
        team = thread_index() >> team_bits;
        n_teams = static_cast<uint32_t>(ATTENTION_THREADS) >> team_bits;
        first_column = (thread_index() & (team_size - 1)) * 8;

        auto place = bit_cast<row_state>(load_at<u32x4>(a.state->rows, row));
        position = place.position;
        pages = pages_of(a, place.slot);

        uint32_t first = first_visible(a, position);
        uint32_t end = last_visible(a, position, place.span_end) + 1;
        first_new = a.keys ? place.span_start : end;
        n_new = end - first_new;
        uint32_t length = divide_up(end - first, n_splits);
        first += split * length;
        return {first, min(first + length, end)};
    }

    DEVICE void run() {
        u32x2 range = share_out();
        entries next = fetch(range.x, range.y);

        rotate_heads();
        block_barrier(); /* the token is rotated */
        UNROLL for (uint32_t i = 0; i < HEADS * PIECES; i++) {
            states[i / PIECES].highest = NO_SCORE;
            queries[i / PIECES][i % PIECES] =
                shared_piece(shared.queries[i / PIECES], i % PIECES) * (a.scale * LOG2_E);
        }
        NO_UNROLL for (uint32_t first = range.x; first < range.y; first += STEPS * n_teams) {
            entries now = next;

            await_fetch(now);
            if (first + STEPS * n_teams > first_new)
                take_new(now, first, range.y);
            if (first + STEPS * n_teams < range.y)
                next = fetch(first + STEPS * n_teams, range.y);
            absorb(now, range.y - first);
        }
        merge_teams();
        block_barrier(); /* every wave's part is in */
        merge_waves();
    }
};

/* x runs over a KV head's query heads, HEADS at a time, y over KV heads, and z over the splits of
 * each row in turn. */
template <uint32_t HEADS, uint32_t SIZE, uint32_t STEPS>
DEVICE void attend(const attention_arguments &a) {
    __shared__ token_memory<HEADS, SIZE> shared;

    if (a.byte_cache)
        token_attention<HEADS, SIZE, STEPS, true>{a, shared}.run();
    else
        token_attention<HEADS, SIZE, STEPS, false>{a, shared}.run();
}

KERNEL(ATTENTION_THREADS, 2) attend_whole_128(const attention_arguments a) {
    attend<1, 128, 3>(a);
}

KERNEL(ATTENTION_THREADS, 2) attend_whole_256(const attention_arguments a) {
    attend<1, 256, 3>(a);
}

KERNEL(ATTENTION_THREADS, 1) attend_split(const attention_arguments a) {
    attend<ATTENTION_SHARED_HEADS(256), 256, 2>(a);
}

KERNEL(ATTENTION_THREADS, 1) attend_split_512(const attention_arguments a) {
    attend<ATTENTION_SHARED_HEADS(512), 512, 2>(a);
}

/* x runs over heads, y over rows, and z over a head's columns. A lane weighs each split. */
KERNEL(ATTENTION_THREADS, 1) merge_splits(const attention_arguments a) {
    static_assert(ATTENTION_SPLITS_MAX == WAVE_SIZE);
    __shared__ float weights[WAVE_SIZE];
    uint32_t row = a.first_row + block_y(), first = split_index(a, row, block_x(), 0);
    uint32_t column = block_z() * ATTENTION_THREADS + thread_index(), last = a.n_splits - 1;
    uint32_t offset = first * a.head_size + min(column, a.head_size - 1);
    softmax_state own = a.split_states[first + min(lane_index(), last)];
    float values[WAVE_SIZE];

    UNROLL for (uint32_t i = 0; i < WAVE_SIZE; i++) {
        values[i] = a.split_values[offset + min(i, last) * a.head_size];
    }
    merged all = {{lanes_max(own.highest), 0}, 0};
    float weight = lane_index() <= last ? fast_exp2(own.highest - all.state.highest) : 0;

    all.state.total = lanes_sum(weight * own.total);
    if (wave_index() == 0)
        weights[lane_index()] = weight;
    block_barrier();
    UNROLL for (uint32_t i = 0; i < WAVE_SIZE; i++) {
        all.value += weights[i] * values[i];
    }
    if (column < a.head_size)
        write_output(a, row, block_x(), column, all);
}
