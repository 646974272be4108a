#include "brokerd/core/doubt.h"

/* The two pools round a buffer's size differently. */
#define MOVE_SLACK_BYTES MIB

static uint64_t distance(int64_t a, int64_t b) {
    return (uint64_t)(a > b ? a - b : b - a);
}

bool doubt_needs_figures(const struct client_memory *memory) {
    return client_memory_may_share(memory) > 0 || memory->displaced_bytes[POOL_VRAM] != 0 ||
           memory->displaced_bytes[POOL_GTT] != 0;
}

uint64_t doubt_between(const struct client_memory *before, const struct client_memory *after) {
    static const struct client_memory absent;

    before = before ?: &absent;
    after = after ?: &absent;
    uint64_t shared_bytes = MAX(client_memory_may_share(before), client_memory_may_share(after));
    uint64_t bytes = 0;

    for (int pool = 0; pool < N_POOLS; pool++) {
        if (before->shared_unknown || after->shared_unknown) {
            bytes += distance((int64_t)before->resident_bytes[pool],
                              (int64_t)after->resident_bytes[pool]);
            continue;
        }

        /* Private buffers change pools too, but only the shared ones can be miscounted. */
        uint64_t displaced = distance(before->displaced_bytes[pool], after->displaced_bytes[pool]);
        bytes += MIN(displaced, shared_bytes);
        bytes += distance((int64_t)before->shared_bytes[pool], (int64_t)after->shared_bytes[pool]);
    }
    return bytes;
}

uint64_t doubt_find_move(const int64_t change_bytes[static N_POOLS], uint64_t doubt_bytes) {
    int64_t rise = MAX(change_bytes[POOL_VRAM], change_bytes[POOL_GTT]);
    int64_t fall = -MIN(change_bytes[POOL_VRAM], change_bytes[POOL_GTT]);

    if (rise <= 0 || fall <= 0)
        return 0;

    /* Doubt blurs the match. But a rise that doubt covers needs no other excuse, and is carried. */
    uint64_t slack_bytes = MOVE_SLACK_BYTES + (doubt_bytes < (uint64_t)rise ? doubt_bytes : 0);
    if (distance(rise, fall) > slack_bytes)
        return 0;

    uint64_t bytes = (uint64_t)MIN(rise, fall);
    return bytes <= FRAMEBUFFER_MAX_BYTES ? bytes : 0;
}
