/* Mixtures of experts: choosing them, and summing their results, with no trip to the host. */
#include "kernels/gpu/route.h"

KERNEL(WAVE_SIZE, 1) route(const route_arguments a) {
    store_route(a, block_x());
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
