/* Estimates TTM's pool where the kernel does not report it: the RAM that was seen to leave a card's
 * GTT and has not turned up in any line of /proc/meminfo since. It errs low. */
#pragma once

#include "common/units.h"

/* A zeroed struct has seen nothing. */
struct pool_estimate {
    bool started;
    int64_t gtt_bytes, unexplained_bytes; /* at the last reading */
    /* Negative while the kernel has freed a buffer's pages and still counts the buffer in GTT. */
    int64_t level_bytes;
    int64_t peak_bytes; /* how far the level may recover with no fall in GTT */
};

/* Takes one reading and returns the estimate. `unaccounted_bytes` includes `gtt_bytes`. */
uint64_t pool_estimate_update(struct pool_estimate *estimate, uint64_t gtt_bytes,
                              uint64_t unaccounted_bytes);
