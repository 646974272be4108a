/* What a holder has only just taken is gone from the host's headroom, but still counts as promised
 * until a scan and then a reading show whose it is. So before a waiter is told that there is no
 * room, and before anything is drained for it, the holders are counted once more. */
#include "brokerd/core/internal.h"

/* After this the figures that there are must do. */
#define RECOUNT_MAX_USEC USEC_PER_SEC

/* A lease that runs alone to be measured may be ended for the waiter, and needs its peak first. */
static bool needs_count(const struct lease *holder, const struct obstacle *obstacle) {
    struct budget unclaimed = budget_unclaimed(holder);

    if (holder->card != obstacle->card || holder->state != LEASE_ACTIVE)
        return false;
    if (obstacle->cause == WAIT_HELD)
        return holder->request.share && !request_has_size(&holder->request);
    return obstacle->cause == WAIT_NO_ROOM && (unclaimed.vram_bytes || unclaimed.host_bytes);
}

bool recount_is_pending(struct core *core, struct lease *waiter, const struct obstacle *obstacle) {
    struct recount *recount = &waiter->recount;
    bool needed = false, measured = true;

    LIST_FOREACH(struct lease, holder, &core->granted, granted_link) {
        if (recount->done || !needs_count(holder, obstacle))
            continue;
        if (!recount->begun_stamp)
            *recount = (struct recount){core->now_usec, core_stamp(core)};

        needed = true;
        if (holder->measured_stamp > recount->begun_stamp)
            continue;
        measured = false;
        holder->scan_urgent = true;
        if (holder->routine_scan_stamp < recount->begun_stamp)
            holder->scan_wanted = MAX(holder->scan_wanted, SCAN_ROUTINE);
    }
    if (!needed)
        return false;

    if (measured && !recount->measured_stamp) {
        recount->measured_stamp = core_stamp(core);
        obstacle->card->reading_wanted = true;
    }
    recount->done =
        (recount->measured_stamp && obstacle->card->reading_stamp > recount->measured_stamp) ||
        core_is_due(core, recount->begun_usec, RECOUNT_MAX_USEC);
    return !recount->done;
}
