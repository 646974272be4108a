/* Choosing a token's experts from its router's scores. */
#pragma once

#include "kernels/gpu/rank.h"

constexpr uint32_t PASSED_MAX = ROUTE_EXPERTS_MAX / WAVE_SIZE * ROUTE_USED_MAX;

struct route_shared {
    alignas(16) uint64_t keys[ROUTE_EXPERTS_MAX], passed[PASSED_MAX];
};

/* How many of WAVE_SIZE keys are higher. Four neighbouring lanes pass the same key, and each gets
 * the count for a quarter of them. */
DEVICE uint32_t count_quarter(uint64_t key, const uint64_t *keys) {
    uint32_t count = 0;

    UNROLL for (uint32_t i = 0; i < WAVE_SIZE / 2; i += 4) {
        auto two = load_at<vector<uint64_t, 2>>(keys, i + lane_index() % 4);

        count += (two.x > key) + (two.y > key);
    }
    return count;
}

/* A thread with no expert gets a score below every expert's. */
DEVICE float load_score(const route_arguments &a, uint32_t token) {
    uint32_t t = thread_index();

    return t < a.n_experts ? a.scores[token * a.n_experts + t] : -__builtin_inff();
}

/* Writes the best keys, in order, to `chosen` in shared memory. The whole block calls this, and
 * each thread passes what load_score() gave it. The experts are ranked within sets of WAVE_SIZE
 * first, which leaves few to be ranked against each other. */
DEVICE void choose_experts(const route_arguments &a, float score, route_shared &shared,
                           uint64_t *chosen) {
    constexpr uint32_t AT_ONCE = ROUTE_THREADS / 4;
    uint32_t t = thread_index(), n_sets = divide_up(a.n_experts, WAVE_SIZE);
    uint32_t n_passed = round_up(n_sets * a.n_used, WAVE_SIZE);

    if (t < n_sets * WAVE_SIZE)
        shared.keys[t] = make_key(score, t);
    shared.passed[t % PASSED_MAX] = 0;
    block_barrier();

    NO_UNROLL for (uint32_t i = t / 4; i < n_sets * WAVE_SIZE; i += AT_ONCE) {
        uint32_t set = i / WAVE_SIZE;
        uint32_t rank =
            lanes_sum<4>(count_quarter(shared.keys[i], &shared.keys[i - i % WAVE_SIZE]));

        if (rank < a.n_used)
            shared.passed[set * a.n_used + rank] = shared.keys[i];
    }
    block_barrier();

    NO_UNROLL for (uint32_t i = t / 4; i < n_passed; i += AT_ONCE) {
        uint32_t rank = 0;

        NO_UNROLL for (uint32_t first = 0; first < n_passed; first += WAVE_SIZE) {
            rank += count_quarter(shared.passed[i], shared.passed + first);
        }
        rank = lanes_sum<4>(rank);
        if (rank < a.n_used)
            chosen[rank] = shared.passed[i];
    }
    block_barrier();
}

/* Stores the chosen experts and their weights. One wave calls this. */
DEVICE void store_route(const route_arguments &a, uint32_t token, const uint64_t *chosen) {
    uint32_t lane = lane_index();
    bool used = lane < a.n_used;
    uint64_t mine = chosen[used ? lane : 0];
    float weight = used ? fast_exp2((key_value(mine) - key_value(chosen[0])) * LOG2_E) : 0;

    weight *= fast_reciprocal(lanes_sum(weight)) * (a.scales ? a.scales[key_index(mine)] : 1);
    if (used) {
        a.experts[token * a.n_used + lane] = static_cast<int32_t>(key_index(mine));
        a.weights[token * a.n_used + lane] = weight;
    }
}
