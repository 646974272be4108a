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
    order_remove(core, lease);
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

    return waiter->client == CLIENT_PRESENT &&
           (waiter->card || gives_up_usec > core->now_usec + QUICKEST_DRAIN_USEC);
}

/* Two engines that both queue again must not take the card from each other whenever they are idle.
 * A gateway's passive request is only for a model that nobody has asked for. */
static bool may_return_over(const struct request *holder, const struct request *passive) {
    bool holder_returns = !holder->from_gateway && (holder->requeues || holder->passive);

    return !passive->from_gateway && (passive->has_work || !holder_returns);
}

/* A person who chats is idle between any two turns. */
static usec_t patience(const struct core *core, const struct request *holder) {
    if (holder->priority == PRIORITY_BATCH)
        return 0;
    return holder->patience_usec == USEC_INFINITY ? core->policy->patience_usec
                                                  : holder->patience_usec;
}

usec_t drain_yield_time(const struct core *core, const struct lease *holder,
                        const struct lease *waiter) {
    const struct request *held = &holder->request, *wanted = &waiter->request;
    usec_t idle_usec =
        holder->idle ? saturating_add(holder->idle_usec, patience(core, held)) : USEC_INFINITY;

    if (holder->state != LEASE_ACTIVE || held->pinned || holder->client != CLIENT_PRESENT ||
        leases_share_gateway(holder, waiter))
        return USEC_INFINITY;
    if (wanted->passive)
        return may_return_over(held, wanted) ? idle_usec : USEC_INFINITY;
    if ((holder->parent && held->from_gateway) || (holder->went_ahead && held->passive))
        return 0;
    if (wanted->priority < held->priority)
        return idle_usec;
    return holder->idle || holder->went_ahead
               ? 0
               : saturating_add(holder->turn_began_usec, held->min_turn_usec);
}

static bool yields_to(struct core *core, const struct lease *holder, const struct lease *waiter) {
    return may_drain(core, waiter) && core_is_due(core, drain_yield_time(core, holder, waiter), 0);
}

/* What was only learned is not asked of an empty card. */
static bool has_memory_without(const struct core *core, const struct lease *waiter,
                               const struct core_card *card, struct budget relief, int n_gone) {
    const struct request *request = &waiter->request;

    LIST_FOREACH(struct lease, holder, &core->granted, granted_link)
        n_gone -= gate_competes(holder, waiter, card);
    if (n_gone == 0) {
        relief.vram_bytes += request->vram_learned ? fit_budget(waiter, card).vram_bytes : 0;
        relief.host_bytes += request->host_learned ? fit_budget(waiter, card).host_bytes : 0;
    }
    return gate_has_memory(core, waiter, card, &relief);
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

    if (clearing.n_leaving == 0 ||
        !has_memory_without(core, waiter, card, clearing.relief, clearing.n_leaving))
        return -EBUSY;
    return clearing.n_drained;
}

bool drain_cannot_help(const struct core *core, const struct lease *waiter,
                       const struct core_card *card) {
    struct clearing clearing = {0};

    if (!card_has_reading_since(card, waiter->queued_stamp) ||
        gate_has_memory(core, waiter, card, &clearing.relief))
        return false;

    LIST_FOREACH(struct lease, holder, &core->granted, granted_link)
        if (gate_competes(holder, waiter, card) && holder->state != LEASE_STUCK &&
            (!holder->request.pinned || is_leaving(holder)))
            clearing_add(&clearing, holder, waiter);
    return clearing.n_leaving == 0 ||
           !has_memory_without(core, waiter, card, clearing.relief, clearing.n_leaving);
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

enum drain_cause core_drain_code(const struct core *core, const struct lease *lease) {
    const struct request *request = &lease->request;
    bool yields = lease->drain == DRAIN_MAX_TIME && (!request->pinned || request->requeues) &&
                  max_time(core, lease) < request->max_time_usec;

    return yields ? DRAIN_EVICT : lease->drain;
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
