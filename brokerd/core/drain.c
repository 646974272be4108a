/* Asking a holder to leave: for a waiter, or because its time is up. */
#include <stdarg.h>

#include "brokerd/core/internal.h"

/* The warning comes a tenth of the limit ahead, but no more than this. */
#define WARNING_LEAD_MAX_USEC (5 * USEC_PER_MINUTE)

/* A waiter with less time left would cost an engine its place, and be gone before the card is. */
#define QUICKEST_DRAIN_USEC (100 * USEC_PER_MSEC)

void drain_begin(struct core *core, struct lease *lease, enum drain_cause cause, const char *format,
                 ...) {
    va_list arguments;

    if (!lease_is_running(lease) || cause <= lease->drain)
        return;

    va_start(arguments, format);
    (void)vsnprintf(lease->reason, sizeof(lease->reason), format, arguments);
    va_end(arguments);

    if (lease->state == LEASE_ACTIVE)
        lease->state = LEASE_DRAINING;
    lease->drain = cause;
    lease->drain_usec = core->now_usec;
    lease->drain_stamp = core_stamp(core);
    lease->park = PARK_NONE;
    list_remove(&lease->queue_link);
    core->counters.drains++;
    core_touch(core, lease);
    CORE_REPORT(core, "lease.draining", lease, .detail = lease->reason);
}

static bool is_leaving(const struct lease *holder) {
    return holder->state == LEASE_RELEASING ||
           (holder->state == LEASE_DRAINING && holder->client == CLIENT_PRESENT);
}

static bool may_drain(const struct core *core, const struct lease *waiter) {
    usec_t gives_up_usec = saturating_add(waiter->queued_usec, waiter->request.wait_usec);

    return !waiter->request.passive && waiter->client == CLIENT_PRESENT &&
           (waiter->card || gives_up_usec > core->now_usec + QUICKEST_DRAIN_USEC);
}

static bool yields_to(struct core *core, const struct lease *holder, const struct lease *waiter) {
    if (holder->state != LEASE_ACTIVE || holder->request.pinned ||
        holder->client != CLIENT_PRESENT || !may_drain(core, waiter))
        return false;
    if (leases_share_gateway(holder, waiter))
        return false;
    if (holder->idle || (holder->parent && holder->request.from_gateway))
        return true;
    return waiter->request.priority >= holder->request.priority &&
           core_is_due(core, holder->turn_began_usec, holder->request.min_turn_usec);
}

/* What the card and the host would look like with some holders gone. */
struct clearing {
    struct budget relief;
    int n_leaving, n_drained;
};

static void clearing_add(struct clearing *clearing, const struct lease *holder,
                         const struct lease *waiter) {
    gate_add_relief(&clearing->relief, holder, waiter);
    clearing->n_leaving++;
}

static void clear_holder(struct core *core, struct clearing *clearing, struct lease *holder,
                         const struct lease *waiter, bool act) {
    clearing_add(clearing, holder, waiter);
    clearing->n_drained++;
    if (act)
        drain_begin(core, holder, DRAIN_YIELD, "%s (%s) is waiting for %s", waiter->id,
                    priority_to_string(waiter->request.priority), holder->card->info.id);
}

/* Of sized neighbours, only as many go as it takes: the idle first, then by rising priority. */
static void clear_neighbours(struct core *core, struct clearing *clearing,
                             const struct lease *waiter, const struct core_card *card, bool act) {
    for (int rank = -1; rank <= PRIORITY_HOLD; rank++)
        LIST_FOREACH(struct lease, holder, &core->granted, granted_link) {
            if (gate_has_memory(core, waiter, card, &clearing->relief))
                return;
            if (gate_competes(holder, waiter, card) && lease_is_sized(holder) &&
                rank == (holder->idle ? -1 : (int)holder->request.priority) &&
                yields_to(core, holder, waiter))
                clear_holder(core, clearing, holder, waiter, act);
        }
}

static int clear_card(struct core *core, const struct lease *waiter, const struct core_card *card,
                      bool act) {
    if (!card_has_reading(card) || card->reading_stamp < waiter->queued_stamp ||
        gate_waits_for_stowaway(core, waiter, card))
        return -EBUSY;

    struct clearing clearing = {0};
    LIST_FOREACH(struct lease, holder, &core->granted, granted_link) {
        if (!gate_competes(holder, waiter, card))
            continue;

        if (is_leaving(holder))
            clearing_add(&clearing, holder, waiter);
        else if (lease_is_sized(holder) && lease_is_sized(waiter))
            continue;
        else if (yields_to(core, holder, waiter))
            clear_holder(core, &clearing, holder, waiter, act);
        else
            return -EBUSY;
    }
    if (lease_is_sized(waiter))
        clear_neighbours(core, &clearing, waiter, card, act);

    if (clearing.n_leaving == 0 || !gate_has_memory(core, waiter, card, &clearing.relief))
        return -EBUSY;
    return clearing.n_drained;
}

int drain_count(struct core *core, const struct lease *waiter, const struct core_card *card) {
    return clear_card(core, waiter, card, false);
}

void drain_for(struct core *core, const struct lease *waiter, const struct core_card *card) {
    (void)clear_card(core, waiter, card, true);
}

/* The cap is for jobs. A hold is the administrator's own. */
static usec_t max_time(const struct core *core, const struct lease *lease) {
    if (lease->request.priority == PRIORITY_HOLD)
        return lease->request.max_time_usec;
    return MIN(lease->request.max_time_usec, core->policy->max_time_usec);
}

usec_t core_time_limit(const struct core *core, const struct lease *lease) {
    return saturating_add(lease->turn_began_usec, max_time(core, lease));
}

void drain_advance(struct core *core, struct lease *lease) {
    usec_t limit_usec = max_time(core, lease);

    if (lease->request.from_gateway && lease->parent && !lease_is_running(lease->parent))
        drain_begin(core, lease, DRAIN_YIELD, "%s, which it borrowed from, has ended",
                    lease->parent->id);

    if (limit_usec == USEC_INFINITY || !lease_is_on_card(lease))
        return;

    usec_t lead_usec = MIN(limit_usec / 10, WARNING_LEAD_MAX_USEC);
    if (!lease->warned && core_is_due(core, lease->turn_began_usec, limit_usec - lead_usec)) {
        lease->warned = true;
        core_touch(core, lease);
        CORE_REPORT(core, "lease.expiring", lease, .detail = "its max-time is nearly up");
    }
    if (core_is_due(core, lease->turn_began_usec, limit_usec))
        drain_begin(core, lease, DRAIN_MAX_TIME, "%s has reached its max-time of %s", lease->id,
                    FORMAT_DURATION(limit_usec));
}
