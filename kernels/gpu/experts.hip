/* Mixtures of experts: choosing them, and summing their results, with no trip to the host. */
#include "kernels/gpu/rank.h"

constexpr uint32_t LANE_EXPERTS = ROUTE_EXPERTS_MAX / WAVE_SIZE;

/* The n-th highest of the lanes' best keys is a floor for the n highest of all, and few pass it. */
KERNEL(WAVE_SIZE, 1) route(const route_arguments a) {
    __shared__ uint64_t bests[WAVE_SIZE], passed[ROUTE_EXPERTS_MAX], chosen[WAVE_SIZE];
    const float *scores = a.scores + static_cast<uint64_t>(block_x()) * a.n_experts;
    uint32_t lane = thread_index(), n_passed = 0;
    uint64_t keys[LANE_EXPERTS], best = 0;

    UNROLL for (uint32_t i = 0; i < LANE_EXPERTS; i++) {
        uint32_t expert = i * WAVE_SIZE + lane;
        uint64_t key = make_key(scores[min(expert, a.n_experts - 1)], expert);

        keys[i] = expert < a.n_experts ? key : 0;
        best = max(best, keys[i]);
    }
    bests[lane] = best;
    block_barrier();

    uint32_t floor_lane = wave_ballot(rank_among(best, bests, WAVE_SIZE) == a.n_used - 1);
    uint64_t floor = bests[__builtin_ctz(floor_lane)];
    UNROLL for (uint32_t i = 0; i < LANE_EXPERTS; i++) {
        uint32_t votes = wave_ballot(keys[i] >= floor);

        if (keys[i] >= floor)
            passed[n_passed + __builtin_popcount(votes & ((1U << lane) - 1))] = keys[i];
        n_passed += __builtin_popcount(votes);
    }
    block_barrier();

    NO_UNROLL for (uint32_t i = lane; i < n_passed; i += WAVE_SIZE) {
        uint32_t rank = rank_among(passed[i], passed, n_passed);

        if (rank < a.n_used)
            chosen[rank] = passed[i];
    }
    block_barrier();

    bool used = lane < a.n_used;
    uint64_t mine = chosen[used ? lane : 0];
    float weight = used ? fast_exp2((key_value(mine) - key_value(chosen[0])) * LOG2_E) : 0;
    weight *= fast_reciprocal(lanes_sum(weight)) * (a.scales ? a.scales[key_index(mine)] : 1);
    if (used) {
        a.experts[block_x() * a.n_used + lane] = static_cast<int32_t>(key_index(mine));
        a.weights[block_x() * a.n_used + lane] = weight;
    }
}

KERNEL(MIX_THREADS, 1) mix_experts(const mix_arguments a) {
    uint32_t column = block_x() * MIX_THREADS + thread_index(), token = block_y();
    if (column >= a.width)
        return;

    float *out = a.out + static_cast<uint64_t>(token) * a.width + column;
    float sum = a.accumulate ? *out : 0;
    _Pragma("unroll 8") for (uint32_t j = 0; j < a.n_used; j++) {
        uint64_t slot = token * a.n_used + j;

        sum += a.weights[slot] * a.slots[slot * a.width + column];
    }
    *out = sum;
}
