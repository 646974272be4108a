/* Attention for one token, with its rotation and its entry in the cache in the same launch.
 *
 * A *team* of neighbouring lanes takes a position, with eight values of the head for each lane.
 * Every team keeps a softmax of its own, and they are merged at the end.
 *
 * A short context is bound by latency, so attend_whole gives each head a block and is done. A long
 * one is bound by reading the cache, so attend_split spreads the positions over the whole GPU and
 * reads them once for several heads; merge_splits then puts the parts together. */
#include "kernels/gpu/heads.h"

constexpr uint32_t WAVES = ATTENTION_THREADS / WAVE_SIZE;

template <uint32_t HEADS> struct attention_shared {
    alignas(32) float queries[HEADS][ATTENTION_HEAD_SIZE_MAX];
    alignas(16) half key[ATTENTION_HEAD_SIZE_MAX], value[ATTENTION_HEAD_SIZE_MAX];
    alignas(32) float wave_values[HEADS][WAVES][ATTENTION_HEAD_SIZE_MAX];
    softmax_state wave_states[HEADS][WAVES];
};

/* A block's share of the work, and a thread's place in it. */
struct share {
    uint32_t kv_head, first_head, n_heads;
    uint32_t position;
    uint32_t team_size, team, n_teams, column;
};

template <uint32_t HEADS> struct partial {
    f32x8 queries[HEADS], values[HEADS];
    softmax_state states[HEADS];
};

/* A team's next positions. Those from `n_valid` on hold zeros. */
template <uint32_t STEPS> struct entries {
    f16x8 keys[STEPS], values[STEPS];
    uint32_t n_valid;
};

template <uint32_t STEPS>
DEVICE entries<STEPS> fetch_entries(const attention_arguments &a, const share &work, uint32_t first,
                                    uint32_t end) {
    const half *keys = cache_row(a, a.key_cache, work.kv_head, 0);
    const half *values = cache_row(a, a.value_cache, work.kv_head, 0);
    entries<STEPS> next = {};

    UNROLL for (uint32_t s = 0; s < STEPS; s++) {
        uint32_t position = first + s * work.n_teams + work.team;
        uint32_t offset = position * a.head_size + work.column;

        next.n_valid += position < end;
        if (position < end && work.column < a.head_size) {
            next.keys[s] = load<f16x8>(keys + offset);
            next.values[s] = load<f16x8>(values + offset);
        }
    }
    return next;
}

template <uint32_t HEADS, uint32_t STEPS>
DEVICE void absorb(partial<HEADS> &own, const entries<STEPS> &next, uint32_t team_size) {
    float scores[HEADS][STEPS];

    UNROLL for (uint32_t i = 0; i < HEADS * STEPS; i++) {
        scores[i % HEADS][i / HEADS] =
            dot(own.queries[i % HEADS], convert<f32x8>(next.keys[i / HEADS]));
    }
    NO_UNROLL for (uint32_t mask = 1; mask < team_size; mask *= 2) {
        UNROLL for (uint32_t i = 0; i < HEADS * STEPS; i++) {
            scores[i % HEADS][i / HEADS] += shuffle_xor(scores[i % HEADS][i / HEADS], mask);
        }
    }
    UNROLL for (uint32_t h = 0; h < HEADS; h++) {
        softmax_state &state = own.states[h];
        float highest = state.highest;

        UNROLL for (uint32_t s = 0; s < STEPS; s++) {
            scores[h][s] = s < next.n_valid ? scores[h][s] : -__builtin_inff();
            highest = max(highest, scores[h][s]);
        }
        float fade = fast_exp2(state.highest - highest);
        state = {highest, state.total * fade};
        own.values[h] *= fade;
        UNROLL for (uint32_t s = 0; s < STEPS; s++) {
            float weight = fast_exp2(scores[h][s] - highest);

            state.total += weight;
            own.values[h] += weight * convert<f32x8>(next.values[s]);
        }
    }
}

/* A wave each for the queries, the key and the value. */
template <uint32_t HEADS>
DEVICE void prepare_token(const attention_arguments &a, const share &work,
                          attention_shared<HEADS> &shared) {
    uint32_t wave = wave_index();

    if (wave < HEADS) {
        uint32_t head = work.first_head + min(wave, work.n_heads - 1);

        rotate_head(a, head_of(a.queries, a.token, a.n_heads, head, a.head_size), a.query_norm,
                    a.n_rotated, work.position, shared.queries[wave]);
    } else if (wave < HEADS + 2) {
        bool key = wave == HEADS;

        rotate_head(
            a, head_of(key ? a.keys : a.values, a.token, a.n_kv_heads, work.kv_head, a.head_size),
            key ? a.key_norm : nullptr, key ? a.n_rotated : 0, work.position,
            key ? shared.key : shared.value);
    }
}

/* The token's own position is not read back from the cache, where another block may still be
 * putting it. One team takes it from shared memory. */
template <uint32_t HEADS>
DEVICE void absorb_token(const attention_arguments &a, const share &work, bool stores,
                         const attention_shared<HEADS> &shared, partial<HEADS> &own) {
    entries<1> entry = {};

    entry.n_valid = work.team == 0;
    if (work.team == 0 && work.column < a.head_size) {
        entry.keys[0] = load<f16x8>(shared.key + work.column);
        entry.values[0] = load<f16x8>(shared.value + work.column);
        if (stores) {
            store(cache_row(a, a.key_cache, work.kv_head, work.position) + work.column,
                  entry.keys[0]);
            store(cache_row(a, a.value_cache, work.kv_head, work.position) + work.column,
                  entry.values[0]);
        }
    }
    absorb(own, entry, work.team_size);
}

template <uint32_t HEADS>
DEVICE void merge_teams(const share &work, partial<HEADS> &own, attention_shared<HEADS> &shared) {
    NO_UNROLL for (uint32_t mask = work.team_size; mask < WAVE_SIZE; mask *= 2) {
        UNROLL for (uint32_t h = 0; h < HEADS; h++) {
            softmax_state &state = own.states[h];
            float highest = max(state.highest, shuffle_xor(state.highest, mask));
            float fade = fast_exp2(state.highest - highest);

            state = {highest, state.total * fade + shuffle_xor(state.total * fade, mask)};
            own.values[h] *= fade;
            UNROLL for (uint32_t i = 0; i < 8; i++) {
                own.values[h][i] += shuffle_xor<float>(own.values[h][i], mask);
            }
        }
    }
    UNROLL for (uint32_t h = 0; h < HEADS; h++) {
        if (lane_index() < work.team_size)
            store(&shared.wave_values[h][wave_index()][work.column], own.values[h]);
        if (lane_index() == 0)
            shared.wave_states[h][wave_index()] = own.states[h];
    }
}

struct merged {
    softmax_state state;
    float value;
};

/* One value of a head, from up to N parts that lie `stride` apart. */
template <uint32_t N>
DEVICE merged merge_parts(const softmax_state *states, const float *values, uint32_t stride,
                          uint32_t n_parts) {
    merged parts[N], all = {{NO_SCORE, 0}, 0};

    UNROLL for (uint32_t i = 0; i < N; i++) {
        uint32_t part = min(i, n_parts - 1), offset = part * stride;

        parts[i] = {states[part], values[offset]};
        all.state.highest = max(all.state.highest, parts[i].state.highest);
    }
    UNROLL for (uint32_t i = 0; i < N; i++) {
        float weight = i < n_parts ? fast_exp2(parts[i].state.highest - all.state.highest) : 0;

        all.state.total += weight * parts[i].state.total;
        all.value += weight * parts[i].value;
    }
    return all;
}

/* x runs over the KV head's query heads, HEADS at a time, y over KV heads, z over splits. */
template <uint32_t HEADS, uint32_t STEPS>
DEVICE share attend(const attention_arguments &a, attention_shared<HEADS> &shared) {
    uint32_t team_bits = 31 - __builtin_clz(a.head_size / 4 - 1);
    share work = {
        .kv_head = block_y(),
        .first_head = block_y() * a.group_size + block_x() * HEADS,
        .n_heads = min(HEADS, a.group_size - block_x() * HEADS),
        .position = a.state->position + a.token,
        .team_size = 1U << team_bits,
        .team = thread_index() >> team_bits,
        .n_teams = static_cast<uint32_t>(ATTENTION_THREADS) >> team_bits,
        .column = (thread_index() & ((1U << team_bits) - 1)) * 8,
    };
    uint32_t span = HEADS == 1 ? work.position : divide_up(work.position, a.n_splits);
    uint32_t first = block_z() * span, end = min(first + span, work.position);

    entries<STEPS> next = fetch_entries<STEPS>(a, work, first, end);
    prepare_token(a, work, shared);
    block_barrier(); /* the token is rotated */

    partial<HEADS> own = {};
    UNROLL for (uint32_t h = 0; h < HEADS; h++) {
        own.states[h].highest = NO_SCORE;
        if (work.column < a.head_size)
            own.queries[h] = load<f32x8>(&shared.queries[h][work.column]) * (a.scale * LOG2_E);
    }
    if (block_z() == 0 && wave_index() == 0)
        absorb_token(a, work, block_x() == 0, shared, own);
    NO_UNROLL while (first < end) {
        entries<STEPS> now = next;

        first += STEPS * work.n_teams;
        if (first < end)
            next = fetch_entries<STEPS>(a, work, first, end);
        absorb(own, now, work.team_size);
    }
    merge_teams(work, own, shared);
    block_barrier(); /* every wave's part is in */
    return work;
}

template <uint32_t HEADS>
DEVICE merged merge_waves(const attention_shared<HEADS> &shared, uint32_t h, uint32_t column) {
    return merge_parts<WAVES>(shared.wave_states[h], &shared.wave_values[h][0][column],
                              ATTENTION_HEAD_SIZE_MAX, WAVES);
}

DEVICE void write_output(const attention_arguments &a, uint32_t head, merged all) {
    head_of(a.out, a.token, a.n_heads, head, a.head_size)[thread_index()] =
        all.value * fast_reciprocal(all.state.total);
}

KERNEL(ATTENTION_THREADS, 1) attend_whole(const attention_arguments a) {
    __shared__ attention_shared<1> shared;
    share work = attend<1, 4>(a, shared);

    if (thread_index() < a.head_size)
        write_output(a, work.first_head, merge_waves(shared, 0, thread_index()));
}

KERNEL(ATTENTION_THREADS, 1) attend_split(const attention_arguments a) {
    __shared__ attention_shared<ATTENTION_SHARED_HEADS> shared;
    share work = attend<ATTENTION_SHARED_HEADS, 2>(a, shared);

    NO_UNROLL for (uint32_t i = thread_index(); i < work.n_heads * a.head_size;
                   i += ATTENTION_THREADS) {
        uint32_t h = i / a.head_size, column = i % a.head_size;
        uint32_t part = (work.first_head + h) * a.n_splits + block_z();
        merged all = merge_waves(shared, h, column);

        a.split_values[part * a.head_size + column] = all.value;
        if (column == 0)
            a.split_states[part] = all.state;
    }
}

/* A block a head. */
KERNEL(ATTENTION_THREADS, 1) merge_splits(const attention_arguments a) {
    uint32_t part = block_x() * a.n_splits, offset = part * a.head_size + thread_index();

    if (thread_index() < a.head_size)
        write_output(a, block_x(),
                     merge_parts<ATTENTION_SPLITS_MAX>(
                         a.split_states + part, a.split_values + offset, a.head_size, a.n_splits));
}
