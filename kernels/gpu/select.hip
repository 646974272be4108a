/* The highest logits, so that sampling needs a few bytes from the device and not all of them. */
#include "kernels/gpu/rank.h"

constexpr uint32_t THREAD_KEYS = SELECT_SPAN / SELECT_THREADS;

DEVICE void load_keys(const select_arguments &a, uint64_t (&keys)[THREAD_KEYS]) {
    uint32_t first = block_x() * SELECT_SPAN + thread_index(), last = a.n_inputs - 1;
    uint32_t row = block_y() * a.n_inputs;

    if (a.values) {
        UNROLL for (uint32_t i = 0; i < THREAD_KEYS; i++) {
            uint32_t index = first + i * SELECT_THREADS;
            keys[i] = make_key(a.values[row + min(index, last)], index);
        }
    } else {
        UNROLL for (uint32_t i = 0; i < THREAD_KEYS; i++) {
            keys[i] = a.keys[row + min(first + i * SELECT_THREADS, last)];
        }
    }
    UNROLL for (uint32_t i = 0; i < THREAD_KEYS; i++) {
        keys[i] = first + i * SELECT_THREADS <= last ? keys[i] : 0;
    }
}

/* The n-th highest of the threads' best keys is a floor for the n highest of all. Few keys pass it,
 * and none outside those n threads. */
KERNEL(SELECT_THREADS, 1) select_top(const select_arguments a) {
    __shared__ uint64_t bests[SELECT_THREADS], passed[SELECT_WANTED_MAX * THREAD_KEYS], floor;
    __shared__ uint32_t n_passed;
    uint64_t keys[THREAD_KEYS], best = 0;
    uint32_t t = thread_index();

    load_keys(a, keys);
    UNROLL for (uint64_t key : keys) {
        best = max(best, key);
    }
    bests[t] = best;
    if (t == 0) {
        floor = 1;
        n_passed = 0;
    }
    block_barrier();

    if (best != 0 && rank_among(best, bests, SELECT_THREADS) == a.n_wanted - 1)
        floor = best;
    block_barrier();

    uint64_t lowest = floor;
    if (best >= lowest) {
        UNROLL for (uint64_t key : keys) {
            if (key >= lowest)
                passed[__atomic_fetch_add(&n_passed, 1, __ATOMIC_RELAXED)] = key;
        }
    }
    block_barrier();

    for (uint32_t i = t; i < max(n_passed, a.n_wanted); i += SELECT_THREADS) {
        uint64_t key = i < n_passed ? passed[i] : 0;
        uint32_t rank = i < n_passed ? rank_among(key, passed, n_passed) : i;

        if (rank < a.n_wanted)
            a.out[(block_y() * a.n_wanted + rank) * a.n_blocks + block_x()] = key;
    }
}
