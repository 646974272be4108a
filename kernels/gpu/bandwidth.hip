/* A plain read of memory, whose speed is the ceiling for decoding. */
#include "kernels/gpu/portable.h"

KERNEL(READ_THREADS, 2) read_memory(const read_arguments a) {
    constexpr uint32_t IN_FLIGHT = 4, SPAN = IN_FLIGHT * READ_THREADS;
    const auto *pieces = static_cast<const u32x4 *>(a.memory);
    u32x4 mixed = 0;

    for (uint64_t at = static_cast<uint64_t>(block_x()) * SPAN + thread_index(); at < a.n_pieces;
         at += static_cast<uint64_t>(a.n_blocks) * SPAN) {
        UNROLL for (uint64_t i = 0; i < IN_FLIGHT; i++) {
            mixed ^= pieces[min(at + i * READ_THREADS, a.n_pieces - 1)];
        }
    }
    if ((mixed.x ^ mixed.y ^ mixed.z ^ mixed.w) == READ_MARK)
        *a.sink = 1;
}
