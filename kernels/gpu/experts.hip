/* Mixtures of experts: choosing them, and summing their results, with no trip to the host. */
#include "kernels/gpu/rank.h"

KERNEL(ROUTE_THREADS, 1) route(const route_arguments a) {
    __shared__ uint64_t keys[ROUTE_THREADS];
    __shared__ float chosen[WAVE_SIZE], scales[WAVE_SIZE];
    uint32_t t = thread_index(), first_slot = block_x() * a.n_used;
    float score = t < a.n_experts ? a.scores[block_x() * a.n_experts + t] : 0;

    keys[t] = make_key(score, t);
    block_barrier();

    uint32_t rank = t < a.n_experts ? rank_among(keys[t], keys, a.n_experts) : a.n_used;
    if (rank < a.n_used) {
        a.experts[first_slot + rank] = static_cast<int32_t>(t);
        chosen[rank] = score;
        scales[rank] = a.scales ? a.scales[t] : 1;
    }
    block_barrier();
    if (wave_index() > 0)
        return;

    float weight = t < a.n_used ? fast_exp2((chosen[t] - chosen[0]) * LOG2_E) : 0;
    float total = lanes_sum(weight);
    if (t < a.n_used)
        a.weights[first_slot + t] = weight * fast_reciprocal(total) * scales[t];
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
