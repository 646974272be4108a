/* Attention for single tokens and short spans, a row at a time. If there are new keys, the same
 * launch rotates them and puts them in the cache.
 *
 * A *team* of neighbouring lanes takes a position, with eight values of the head for each lane, or
 * sixteen for the largest heads. Every team keeps a softmax of its own, and they are merged at the
 * end.
 *
 * A short context is bound by latency, so attend_whole gives each head a block and is done. A long
 * one is bound by reading the cache, so attend_split spreads the positions over the whole GPU and
 * reads them once for several heads; merge_splits then puts the parts together. */
#include "kernels/gpu/attention-output.h"
#include "kernels/gpu/rotation.h"

constexpr uint32_t WAVE_COLUMNS = 8 * WAVE_SIZE;

template <uint32_t HEADS, uint32_t SIZE> struct token_memory {
    /* The queries, and then each new token's key and value. Only attend_whole takes several. */
    alignas(32) float heads[HEADS + 2 * (HEADS == 1 ? ATTENTION_SHORT_SPAN_MAX : 1)][SIZE];
    alignas(32) float wave_values[HEADS][WAVES][SIZE];
    softmax_state wave_states[HEADS][WAVES];
};

/* A block takes HEADS heads of at most SIZE values. In a *round* each team takes STEPS
 * neighbouring positions. Rounds are aligned, so that each lies in one page and can be read whole.
 */
template <uint32_t HEADS, uint32_t SIZE, uint32_t STEPS, bool BYTES> struct token_attention {
    static constexpr uint32_t PIECES = (SIZE + WAVE_COLUMNS - 1) / WAVE_COLUMNS;
    static constexpr uint32_t TEAM_SIZE_MIN = ATTENTION_THREADS * STEPS / PAGE_TOKENS;

    /* A team's next positions. */
    template <uint32_t N> struct entries {
        entry keys[N][PIECES], values[N][PIECES];
    };

    const attention_arguments a; /* a copy, for the reason that matvec.hip gives */
    const head_rows *kinds;      /* a.heads, which would keep the copy out of registers */
    token_memory<HEADS, SIZE> &shared;
    uint32_t row{}, split{}, first_head{}, n_heads{}, position{};
    uint32_t first_seen{}, first_round{}, end{}; /* of the block's positions in the cache */
    uint32_t first_new{}, n_new{};               /* its positions that are not there yet */
    uint32_t team_size{}, team{}, n_teams{}, first_column{};
    const uint32_t *pages{};
    f32x8 queries[HEADS][PIECES]{}, sums[HEADS][PIECES]{};
    softmax_state states[HEADS]{};

    DEVICE uint32_t round_tokens() const {
        return STEPS * n_teams;
    }

    /* The first position of the round that holds this one. */
    DEVICE uint32_t round_of(uint32_t within) const {
        return within & -round_tokens();
    }

    DEVICE uint32_t column(uint32_t piece) const {
        return first_column + piece * WAVE_COLUMNS;
    }

    DEVICE f32x8 shared_piece(const float *head, uint32_t piece) const {
        return column(piece) < a.head_size ? load<f32x8>(head + column(piece)) : 0;
    }

    /* The round that holds this position. Past the last column, lanes read that one again. */
    DEVICE entries<STEPS> fetch(uint32_t page, uint32_t within) const {
        uint64_t offset = page_offset(a, page, block_y());
        uint32_t first = round_of(within) % PAGE_TOKENS;
        entries<STEPS> next;

        UNROLL for (uint32_t i = 0; i < STEPS * PIECES; i++) {
            uint32_t s = i / PIECES, p = i % PIECES, at = first + team * STEPS + s;
            uint32_t from = min(column(p), a.head_size - 8);

            __builtin_assume(at < PAGE_TOKENS);
            next.keys[s][p] = fetch_entry<BYTES>(a, a.key_cache + offset, at, from);
            next.values[s][p] = fetch_entry<BYTES>(a, a.value_cache + offset, at, from);
        }
        return next;
    }

    template <uint32_t N> DEVICE void score(const entries<N> &next, float (&scores)[HEADS][N]) {
        UNROLL for (uint32_t i = 0; i < N * PIECES; i++) {
            f32x8 key = convert<f32x8>(expand_entry<BYTES>(next.keys[i / PIECES][i % PIECES]));

            UNROLL for (uint32_t h = 0; h < HEADS; h++) {
                scores[h][i / PIECES] += dot(queries[h][i % PIECES], key);
            }
        }
        UNROLL for (uint32_t mask = 1; mask < WAVE_SIZE; mask *= 2) {
            if (mask >= team_size)
                continue;
            UNROLL for (uint32_t i = 0; i < HEADS * N; i++) {
                scores[i % HEADS][i / HEADS] += shuffle_xor(scores[i % HEADS][i / HEADS], mask);
            }
        }
    }

    /* The team's entries begin at position `first`. Those before first_seen, or from `until` on,
     * are left out. */
    template <uint32_t N>
    DEVICE void absorb(const entries<N> &next, uint32_t first, uint32_t until) {
        float scores[HEADS][N] = {};
        bool seen[N];

        score(next, scores);
        UNROLL for (uint32_t s = 0; s < N; s++) {
            seen[s] = first + s - first_seen < until - first_seen;
        }
        UNROLL for (uint32_t h = 0; h < HEADS; h++) {
            float highest = states[h].highest;

            UNROLL for (uint32_t s = 0; s < N; s++) {
                scores[h][s] = seen[s] ? scores[h][s] : -__builtin_inff();
                highest = max(highest, scores[h][s]);
            }
            float fade = fast_exp2(states[h].highest - highest);
            states[h] = {highest, states[h].total * fade};
            UNROLL for (f32x8 &sum : sums[h]) {
                sum *= fade;
            }
            UNROLL for (uint32_t s = 0; s < N; s++) {
                float weight = fast_exp2(scores[h][s] - highest);

                states[h].total += weight;
                UNROLL for (uint32_t p = 0; p < PIECES; p++) {
                    /* What is not in use may hold a NaN. */
                    entry value = seen[s] ? next.values[s][p] : 0;

                    sums[h][p] += weight * convert<f32x8>(expand_entry<BYTES>(value));
                }
            }
        }
    }

    /* The block rotates its queries, and then the new keys and values. Past those, a wave repeats
     * the last query. */
    DEVICE rotating_head<SIZE> fetch_head(uint32_t i) const {
        uint32_t j = i - HEADS;
        bool query = j >= 2 * n_new;
        uint32_t at = query ? position : first_new + j / 2;
        rotating_head<SIZE> head = {a, kinds[query ? HEAD_QUERY : HEAD_KEY + j % 2]};

        head.fetch(row + at - position, query ? first_head + min(i, n_heads - 1) : block_y(), at);
        return head;
    }

    /* Rotates the heads while the first round's loads are in flight, and returns that round. */
    DEVICE entries<STEPS> rotate_heads() {
        uint32_t page = pages[(first_round < end ? first_round : position) / PAGE_TOKENS];
        rotating_head<SIZE> head = fetch_head(wave_index());
        entries<STEPS> next = fetch(afresh(page), first_round);
        keep_load_order();
        /* A wave with no room among the heads has nothing to keep, and its own row is still free.
         */
        bool has_room = HEADS == 1 || wave_index() < HEADS + 2;

        head.template rotate_to<true>(has_room ? shared.heads[wave_index()]
                                               : shared.wave_values[0][wave_index()]);
        NO_UNROLL for (uint32_t i = uniform(wave_index()) + WAVES;
                       HEADS == 1 && i < HEADS + 2 * n_new; i += WAVES) {
            fetch_head(i).template rotate_to<true>(shared.heads[i]);
        }
        return next;
    }

    DEVICE uint32_t own_new() const {
        return n_teams - 1 - team;
    }

    /* A new position is not read from the cache, where another block may still be putting it. A
     * team takes it from shared memory, and stores it in `page` if it is the row's own. The last
     * teams do that, as they often have one round less. */
    DEVICE void absorb_new(uint32_t page) {
        uint32_t own = own_new(), index = HEADS + 2 * min(own, n_new - 1);
        uint64_t offset = page_offset(a, page, block_y());
        entries<1> fresh;

        UNROLL for (uint32_t p = 0; p < PIECES; p++) {
            fresh.keys[0][p] = make_entry<BYTES>(shared_piece(shared.heads[index], p));
            fresh.values[0][p] = make_entry<BYTES>(shared_piece(shared.heads[index + 1], p));
            if (first_new + own == position && block_x() == 0 && column(p) < a.head_size) {
                store_entry<BYTES>(a, a.key_cache + offset, position, column(p), fresh.keys[0][p]);
                store_entry<BYTES>(a, a.value_cache + offset, position, column(p),
                                   fresh.values[0][p]);
            }
        }
        absorb(fresh, first_new + own, first_new + n_new);
    }

    /* A wave stops at the first round in which none of its teams has a position. */
    DEVICE void absorb_cached(entries<STEPS> next) {
        NO_UNROLL for (uint32_t first = uniform(first_round + team * STEPS); first < end;
                       first += round_tokens()) {
            uint32_t after = first + round_tokens();
            entries<STEPS> now = next;

            await_fetch(now);
            if (after < end)
                next = fetch(pages[after / PAGE_TOKENS], after);
            absorb(now, round_of(first) + team * STEPS, end);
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

    DEVICE merged merge_waves(uint32_t h, uint32_t at) const {
        return merge_parts(shared.wave_states[h], &shared.wave_values[h][0][at], SIZE);
    }

    DEVICE void write_heads() const {
        NO_UNROLL for (uint32_t i = thread_index(); i < n_heads * a.head_size;
                       i += ATTENTION_THREADS) {
            uint32_t h = i / a.head_size, at = i - h * a.head_size;
            uint32_t part = split_index(a, row, first_head + h, split);
            merged all = merge_waves(h, at);

            if (a.n_splits == 1) {
                write_output(a, row, load_output_end(a, row, first_head + h, at), all);
                continue;
            }
            a.split_values[part * a.head_size + at] = all.value;
            if (at == 0)
                a.split_states[part] = all.state;
        }
    }

    DEVICE uint32_t count_splits() const {
        return HEADS == 1 ? 1 : a.n_splits;
    }

    DEVICE void share_out_heads() {
        /* attend_whole is faster if the size of its teams is a constant. */
        uint32_t lanes =
            max((HEADS == 1 || PIECES > 1 ? SIZE / PIECES : a.head_size) / 8, TEAM_SIZE_MIN);
        uint32_t team_bits = 32 - __builtin_clz(lanes - 1);

        row = a.first_row + block_z() / count_splits();
        split = block_z() % count_splits();
        first_head = block_y() * a.group_size + block_x() * HEADS;
        n_heads = HEADS == 1 ? 1 : min(HEADS, a.group_size - block_x() * HEADS);
        team_size = 1U << team_bits;
        team = thread_index() >> team_bits;
        n_teams = static_cast<uint32_t>(ATTENTION_THREADS) >> team_bits;
        first_column = (thread_index() & (team_size - 1)) * 8;
    }

    /* The last split takes the new positions. */
    DEVICE void share_out_positions(row_state place) {
        uint32_t last = last_visible(a, place.position, place.span_end);

        position = place.position;
        pages = pages_of(a, place.slot);
        first_new = has_new_keys(a) ? place.span_start : last + 1;
        n_new = split == count_splits() - 1 ? last + 1 - first_new : 0;
        first_seen = first_visible(a, position);
        first_round = round_of(first_seen);
        end = first_new > first_seen ? first_new : 0;
        if constexpr (HEADS > 1) {
            uint32_t length =
                round_of(divide_up(last + 1 - first_round, a.n_splits) + round_tokens() - 1);

            first_round += split * length;
            end = min(end, first_round + length);
        }
    }

    DEVICE void run() {
        share_out_heads();
        share_out_positions(bit_cast<row_state>(load_at<u32x4>(a.state->rows, row)));

        uint32_t own_page = pages[position / PAGE_TOKENS];
        entries<STEPS> first = rotate_heads();
        block_barrier(); /* the heads are rotated */
        UNROLL for (uint32_t i = 0; i < HEADS * PIECES; i++) {
            states[i / PIECES].highest = NO_SCORE;
            queries[i / PIECES][i % PIECES] =
                shared_piece(shared.heads[i / PIECES], i % PIECES) * (a.scale * LOG2_E);
        }
        if (wave_ballot(own_new() < n_new))
            absorb_new(own_page);

        output_end own = {};
        if constexpr (HEADS == 1)
            own = load_output_end(a, row, first_head, min(thread_index(), a.head_size - 1));
        absorb_cached(first);
        merge_teams();
        block_barrier(); /* every wave's part is in */
        if constexpr (HEADS > 1)
            write_heads();
        else if (thread_index() < a.head_size)
            write_output(a, row, own, merge_waves(0, thread_index()));
    }
};

/* x runs over a KV head's query heads, HEADS at a time, y over KV heads, and z over the splits of
 * each row in turn. */
template <uint32_t HEADS, uint32_t SIZE, uint32_t STEPS>
DEVICE void attend(const attention_arguments &a) {
    __shared__ token_memory<HEADS, SIZE> shared;

    if (!a.byte_cache)
        token_attention<HEADS, SIZE, STEPS, false>{a, a.heads, shared}.run();
    else
        token_attention<HEADS, SIZE, STEPS, true>{a, a.heads, shared}.run();
}

KERNEL(ATTENTION_THREADS, 2) attend_whole_128(const attention_arguments a) {
    attend<1, 128, 4>(a);
}

KERNEL(ATTENTION_THREADS, 2) attend_whole_256(const attention_arguments a) {
    attend<1, 256, 4>(a);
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
    output_end end = load_output_end(a, row, block_x(), min(column, a.head_size - 1));
    keep_load_order();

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
        write_output(a, row, end, all);
}
