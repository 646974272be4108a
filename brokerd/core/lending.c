/* Whether a request borrows the card of a lease that it was made from. Such a request could never
 * be served from the queue, because the lease that is in its way waits for it. */
#include "brokerd/core/internal.h"

static bool is_inside(const struct lease *lease, const struct lease *outer) {
    while (lease && lease != outer)
        lease = lease->parent;
    return lease != NULL;
}

struct lease *core_innermost(const struct enclosure *enclosures, size_t n_enclosures,
                             bool owner_counts) {
    struct lease *found = NULL;

    for (size_t i = 0; i < n_enclosures; i++)
        if ((owner_counts || !enclosures[i].is_owner) && !enclosures[i].same_holder &&
            !is_inside(found, enclosures[i].lease))
            found = enclosures[i].lease;
    return found;
}

static bool can_lend(const struct lease *lender, const struct lease *waiter) {
    return lease_is_on_card(lender) && !lender->request.vfio &&
           request_accepts(&waiter->request, &lender->card->info);
}

static void lend(struct core *core, struct lease *lender, struct lease *waiter) {
    lease_set_parent(waiter, lender);
    if (lease_is_queued(waiter))
        core_touch(core, waiter);
}

void core_asked_from_inside(struct core *core, struct lease *waiter,
                            const struct enclosure *enclosures, size_t n_enclosures) {
    /* A shell execs its last command, so a wrapper can be the very process that owns a lease. A
     * program that owns one lease and merely asks for another must queue. */
    struct lease *lender = core_innermost(enclosures, n_enclosures, waiter->request.from_wrapper);

    /* Threads and loops that each ask for a lease must take turns, and not run together. */
    for (size_t i = 0; i < n_enclosures; i++)
        if (enclosures[i].same_holder)
            waiter->own_lease_number = enclosures[i].lease->number;

    /* Whoever is inside one of several companions is inside them all. */
    for (size_t i = 0; i < n_enclosures && lender && !can_lend(lender, waiter); i++)
        if (lease_has_companions(lender) && lease_has_companions(enclosures[i].lease))
            lender = enclosures[i].lease;

    if (!lender || waiter->request.no_borrow || lender == waiter->parent ||
        !can_lend(lender, waiter))
        return;

    lend(core, lender, waiter);
}

/* A model's own engine is no job, so a call from it counts as one from the job that it serves. */
bool core_called_from(struct core *core, struct lease *waiter, struct lease *lender) {
    while (lender && lender->request.from_gateway)
        lender = lender->parent;
    if (!lender || waiter->state != LEASE_WAITING || !can_lend(lender, waiter) ||
        (waiter->parent && !is_inside(lender, waiter->parent)))
        return false;

    lend(core, lender, waiter);
    return true;
}
