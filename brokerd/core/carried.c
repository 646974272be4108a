/* Losses that add up. Doubt can hide a small loss in any one lease, so each card carries the sum of
 * the rises that it has excused, and a lease that takes the sum past doubt-max-mib is stuck. */
#include "brokerd/core/internal.h"

/* The pool's carried loss as it would be with this lease's rise in it. */
static struct carried_loss add_lease(const struct lease *lease, enum pool pool) {
    struct carried_loss carried = lease->card->carried[pool];
    int64_t start = lease->saved_baseline[pool];

    /* What the baseline fell before this lease comes off the sum. What it rose is no lease's. */
    carried.sum_bytes = MIN(carried.sum_bytes, baseline_above(start, carried.origin));
    carried.origin = start - (int64_t)carried.sum_bytes;
    carried.sum_bytes = baseline_above((int64_t)carried.sum_bytes + lease->rise_bytes[pool], 0);
    return carried;
}

uint64_t carried_with(const struct lease *lease, enum pool pool) {
    return lease->saved_baseline[pool] == BASELINE_UNKNOWN ? 0 : add_lease(lease, pool).sum_bytes;
}

bool carried_is_too_much(const struct core *core, const struct lease *lease) {
    for (int pool = 0; pool < card_guarded_pools(lease->card); pool++)
        if (lease->excess_bytes[pool] > core->policy->tolerance_bytes &&
            carried_with(lease, pool) > core->policy->doubt_max_bytes)
            return true;
    return false;
}

void carried_update(const struct lease *lease, enum outcome outcome) {
    struct core_card *card = lease->card;

    for (int pool = 0; pool < card_guarded_pools(card); pool++) {
        uint64_t before_bytes = card->carried[pool].sum_bytes;

        if (outcome == OUTCOME_WRITTEN_OFF)
            card->carried[pool] = (struct carried_loss){0};
        else if (lease->doubt_bytes > 0 && lease->saved_baseline[pool] != BASELINE_UNKNOWN)
            card->carried[pool] = add_lease(lease, pool);
        card->unsaved |= before_bytes > 0 || card->carried[pool].sum_bytes > 0;
    }
}
