#include "probe/sys/pool-estimate.h"

/* Unaccounted RAM wanders, since free pages on per-CPU lists are in no line of /proc/meminfo. The
 * level may recover from a dip of this size, and the result leaves as much out. */
#define NOISE_BYTES ((int64_t)(256 * MIB))
/* Larger figures are nonsense, and could overflow the signed sums. */
#define PLAUSIBLE_MAX_BYTES (1024 * TIB)

uint64_t pool_estimate_update(struct pool_estimate *estimate, uint64_t gtt_bytes,
                              uint64_t unaccounted_bytes) {
    if (gtt_bytes > PLAUSIBLE_MAX_BYTES || unaccounted_bytes > PLAUSIBLE_MAX_BYTES)
        return 0;

    int64_t unexplained_bytes = (int64_t)unaccounted_bytes - (int64_t)gtt_bytes;
    int64_t gtt_rise_bytes = (int64_t)gtt_bytes - estimate->gtt_bytes;
    int64_t level_bytes = 0;

    /* The pool shrinks with the unexplained RAM, but grows only by what has left GTT. */
    if (estimate->started)
        level_bytes = MIN(estimate->level_bytes + unexplained_bytes - estimate->unexplained_bytes,
                          MAX(estimate->peak_bytes, 0) + MAX(-gtt_rise_bytes, 0));
    /* New buffers may have come from a part of the pool that filled before the first reading. */
    if (level_bytes < 0 && gtt_rise_bytes > 0)
        level_bytes = MIN(level_bytes + gtt_rise_bytes, 0);

    int64_t dip_bytes = estimate->peak_bytes - level_bytes;
    bool is_noise = dip_bytes > 0 && dip_bytes <= NOISE_BYTES;
    *estimate = (struct pool_estimate){
        .started = true,
        .gtt_bytes = (int64_t)gtt_bytes,
        .unexplained_bytes = unexplained_bytes,
        .level_bytes = level_bytes,
        .peak_bytes = is_noise ? estimate->peak_bytes : level_bytes,
    };
    return (uint64_t)MAX(level_bytes - NOISE_BYTES, 0);
}
